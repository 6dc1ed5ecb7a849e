"""Reading a runner's GPU memory by address."""

from types import SimpleNamespace

import torch

from farm.tasks.tensors import raw_bytes

_ALIGNMENT = 512  # Of every block that torch hands out.
_LEAST_BYTES = 64  # Fewer may lie there by chance.
_MOST_MATCHES = 16


def bytes_at(address: int, size: int) -> torch.Tensor:
    interface = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface))


def torchs_memory() -> list[torch.Tensor]:
    """All that its allocator holds, for any thread or graph, whether in use or freed."""
    return [bytes_at(one["address"], one["total_size"]) for one in torch.cuda.memory_snapshot()]


def holds(memory: list[torch.Tensor], tensor: torch.Tensor) -> bool:
    """Whether a block there begins with the tensor's bytes."""
    wanted = raw_bytes(tensor)
    if len(wanted) < _LEAST_BYTES:
        return False
    words = wanted[: len(wanted) // 8 * 8].view(torch.int64)
    anchor = int(words.argmax() if words.max() else words.argmin())  # Zeros are everywhere.
    for segment in memory:
        marks = segment.view(torch.int64)[anchor :: _ALIGNMENT // 8]
        starts = (marks == words[anchor]).nonzero()[:_MOST_MATCHES, 0] * _ALIGNMENT
        if any(torch.equal(segment[at : at + len(wanted)], wanted) for at in starts.tolist()):
            return True
    return False
