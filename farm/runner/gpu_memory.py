"""Reading a runner's GPU memory by address."""

from types import SimpleNamespace

import torch

from farm.tasks.tensors import alike, axis_order, raw_bytes

_ALIGNMENT = 512  # Of every block that torch hands out.
_LEAST_BYTES = 64  # Fewer may lie there by chance.
_MOST_MATCHES = 16


def bytes_at(address: int, size: int) -> torch.Tensor:
    interface = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface))


def torchs_memory() -> list[torch.Tensor]:
    """All that its allocator holds, for any thread or graph, whether in use or freed."""
    return [bytes_at(one["address"], one["total_size"]) for one in torch.cuda.memory_snapshot()]


def has_answers(
    memory: list[torch.Tensor], outputs: list[torch.Tensor], answers: list[torch.Tensor]
) -> bool:
    """Whether each answer is its output, or begins a block of that memory.

    Working on an answer leaves copies of it in torch's memory. So the search comes first, and
    reads the answers where they lie.
    """
    found = [_holds(memory, answer) for answer in answers]
    return all(
        is_held or alike(output, answer)
        for is_held, output, answer in zip(found, outputs, answers, strict=True)
    )


def _holds(memory: list[torch.Tensor], dense: torch.Tensor) -> bool:
    wanted = raw_bytes(dense.permute(axis_order(dense)))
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
