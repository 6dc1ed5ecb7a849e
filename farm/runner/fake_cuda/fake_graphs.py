"""CUDA graphs for a runner with no GPU: torch's ops and Triton's launches, made again on replay."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from farm.patching import Target
from farm.patching.triton import JIT_RUN
from farm.runner.fake_cuda.fake_device import StandIn
from farm.tasks.tensors import tensors_in


class _Capture(TorchDispatchMode):
    """On a GPU captured work does not run. Here it runs, for its outputs, and is then undone."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Callable[[], Any]] = []
        self._before: dict[int, tuple[torch.UntypedStorage, torch.UntypedStorage]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = partial(func, *args, **(kwargs or {}))
        if func.is_view or torch.Tag.inplace_view in func.tags:
            return call()
        self._remember(call)
        result = call()
        self.steps.append(partial(_compute_into, tensors_in(result), call))
        return result

    def launch(self, call: partial[Any]) -> Any:
        with _disable_current_modes():
            self._remember(call)
            self.steps.append(call)
            return call()

    def undo(self) -> None:
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            for storage, old in self._before.values():
                storage.copy_(old)

    def _remember(self, call: partial[Any]) -> None:
        with torch._C.DisableTorchFunction():
            for tensor in tensors_in((call.args, call.keywords)):
                storage = tensor.untyped_storage()
                if not tensor.is_meta and storage.data_ptr() not in self._before:
                    self._before[storage.data_ptr()] = storage, storage.clone()


def _compute_into(outputs: list[torch.Tensor], call: Callable[[], Any]) -> None:
    for output, new in zip(outputs, tensors_in(call()), strict=True):
        if new is not output:
            output.copy_(new)


class Graph(StandIn):
    real = torch.cuda.CUDAGraph
    capturing = False

    def __init__(self, keep_graph: bool = False) -> None:
        self.reset()

    def reset(self) -> None:
        self._capture, self._ending = _Capture(), ExitStack()

    def capture_begin(self, *_: Any, **__: Any) -> None:
        capture, run = self._capture, JIT_RUN.get()
        JIT_RUN.replace(lambda *args, **kwargs: capture.launch(partial(run, *args, **kwargs)))
        Graph.capturing = True
        self._ending.callback(JIT_RUN.replace, run)
        self._ending.callback(capture.undo)
        self._ending.enter_context(capture)

    def capture_end(self) -> None:
        Graph.capturing = False
        self._ending.close()

    def replay(self) -> None:
        for step in self._capture.steps:
            step()

    def instantiate(self) -> None:
        pass

    def pool(self) -> tuple[int, int]:
        return torch.cuda.graph_pool_handle()


class _Capturing:
    def __init__(self, cuda_graph: Graph, *_: Any, **__: Any) -> None:
        self._graph = cuda_graph

    def __enter__(self) -> None:
        self._graph.capture_begin()

    def __exit__(self, *_: object) -> None:
        self._graph.capture_end()


def install() -> None:
    Target(torch.cuda, "CUDAGraph").replace(Graph)
    Target(torch.cuda, "graph").replace(_Capturing)
    Target(torch.cuda, "is_current_stream_capturing").replace(lambda: Graph.capturing)
