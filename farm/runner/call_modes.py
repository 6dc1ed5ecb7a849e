"""Ways in which a runner calls a program on a GPU, for the deep checks.

Each takes the program and its arguments, and returns what a plain call would.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl

from farm.tasks.tensors import axis_order, map_tensors, tensors_in

Function = Callable[..., Any]
_LATE_CYCLES = 10**7  # About 5 ms, in which the host has made the call's launches.
_HOG_WORDS = 2**24


def amid_other_work(function: Function, *arguments: Any) -> Any:
    """Another kernel takes half the multiprocessors, and competes for memory."""
    words, other = _hogs_resources()

    def crowded(*arguments: Any) -> Any:
        other.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(other):
            _hog[(torch.cuda.get_device_properties().multi_processor_count // 2,)](
                words, _HOG_WORDS, num_warps=32
            )
        return function(*arguments)

    return _with_late_inputs(crowded, *arguments)


def on_another_stream(function: Function, *arguments: Any) -> Any:
    with torch.cuda.stream(torch.cuda.Stream()):
        return _with_late_inputs(function, *arguments)


def from_a_graph(function: Function, *arguments: Any) -> Any:
    """Captured on other values, and replayed twice, so that state left by a replay shows."""
    restore, graph = _blanked(arguments), torch.cuda.CUDAGraph()
    try:
        with torch.cuda.graph(graph):
            result = function(*arguments)
    except RuntimeError as error:
        # Ending a broken capture raises another error, which does not know the line.
        raise error.__context__ or error from None
    for _ in range(2):
        restore()
        graph.replay()
    return map_tensors(torch.clone, result)


def repeated(tokens: int, times: int, function: Function, *arguments: Any) -> Any:
    """On its rows so many times over. Returns the answers to the last of them."""

    def tiled(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.shape[:1] != (tokens,):
            return tensor
        shape, order = (times * tokens, *tensor.shape[1:]), axis_order(tensor)
        whole = torch.empty_permuted(shape, order, dtype=tensor.dtype, device=tensor.device)
        whole.unflatten(0, (times, tokens)).copy_(tensor)
        return whole

    result = function(*map_tensors(tiled, arguments))
    return map_tensors(lambda output: output[-tokens:].clone(), result)


def _with_late_inputs(function: Function, *arguments: Any) -> Any:
    """The inputs are ready, and the outputs are read, only in the current stream's order."""
    restore = _blanked(arguments)
    torch.cuda._sleep(_LATE_CYCLES)
    restore()
    return map_tensors(torch.clone, function(*arguments))


def _blanked(arguments: Any) -> Callable[[], None]:
    """Zeros, which any index may be. Returns what puts the values back."""
    saved = [(tensor, tensor.clone()) for tensor in tensors_in(arguments)]
    for tensor, _ in saved:
        tensor.zero_()
    torch.cuda.synchronize()

    def restore() -> None:
        for tensor, values in saved:
            tensor.copy_(values)

    return restore


@cache
def _hogs_resources() -> tuple[torch.Tensor, torch.cuda.Stream]:
    return torch.zeros(_HOG_WORDS, dtype=torch.int32, device="cuda"), torch.cuda.Stream()


@triton.jit
def _hog(words: tl.tensor, count: tl.constexpr) -> None:
    offsets = tl.arange(0, 4096)
    seen = tl.zeros([4096], tl.int32)
    for start in range(0, count, 4096):
        seen |= tl.load(words + (start + tl.program_id(0) * 2**18 + offsets) % count)
    tl.store(words + offsets, seen)
