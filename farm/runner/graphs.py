"""CUDA graphs, whose replays hide from a watch what torch does in them."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode, _pop_mode, _push_mode

from farm.patching.torch import GRAPH_CAPTURE_BEGIN, GRAPH_CAPTURE_END, GRAPH_REPLAY
from farm.runner.watch import UNINITIALISED
from farm.tasks.dispatch import OpMode, op_name
from farm.tasks.tensors import address_of, map_tensors, tensors_in


class Tape(OpMode):
    """The ops of a capture, less those that read memory which only a kernel would have set."""

    def __init__(self) -> None:
        super().__init__()
        self._ops: list[tuple[Any, Any, dict[str, Any], list[torch.Tensor]]] = []
        self._tainted: set[int] = set()

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        addresses = set(map(address_of, tensors_in(result)))
        if op_name(func) in UNINITIALISED or self._tainted & set(map(address_of, tensors_in(args))):
            self._tainted |= addresses
        elif getattr(func, "namespace", None) == "aten":
            self._tainted -= addresses
            self._ops.append((func, args, kwargs, tensors_in(result)))
        return result

    def play(self) -> None:
        """Eagerly, and on copies of whatever it would change."""
        current: dict[int, torch.Tensor] = {}
        for func, args, kwargs, results in self._ops:
            args, kwargs = map_tensors(lambda t: current.get(id(t), t), (args, kwargs))
            if func._schema.is_mutable:
                args, kwargs = map_tensors(torch.clone, (args, kwargs))
            current.update(zip(map(id, results), tensors_in(func(*args, **kwargs)), strict=True))


def install(is_traced: Callable[[], bool]) -> None:
    """While `is_traced`, a replay first shows the active watch what torch computes in it."""
    begin, end, replay = GRAPH_CAPTURE_BEGIN.get(), GRAPH_CAPTURE_END.get(), GRAPH_REPLAY.get()

    def capture_begin(graph: Any, *args: Any, **kwargs: Any) -> None:
        begin(graph, *args, **kwargs)
        graph._farm_tape = Tape()
        _push_mode(graph._farm_tape)

    def capture_end(graph: Any) -> None:
        if isinstance(_get_current_dispatch_mode(), Tape):
            _pop_mode()
        end(graph)

    def traced_replay(graph: Any) -> None:
        if is_traced() and not torch.cuda.is_current_stream_capturing():
            graph._farm_tape.play()
        replay(graph)

    GRAPH_CAPTURE_BEGIN.replace(capture_begin)
    GRAPH_CAPTURE_END.replace(capture_end)
    GRAPH_REPLAY.replace(traced_replay)
