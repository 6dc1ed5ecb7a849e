"""The threads of one block: where each is, and what it holds."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from farm.ptx.flow import Flow
from farm.ptx.registers import KNOWN, Numbers, Registers, Threads

WARP = 32
Sizes = tuple[Any, ...]  # x, y and z.


class Fault(Exception):
    """The message starts with the line."""


class Undecided(Exception):
    """The message starts with the line."""


@dataclass(frozen=True)
class Launch:
    flow: Flow
    grid: Sizes | None  # None where it is not known.
    block: Sizes
    arguments: tuple[bytes | None, ...] = ()
    shared_bytes: int = 0  # Dynamic.


class Block:
    """Its arrays are padded to whole warps, with threads that have exited from the start."""

    def __init__(self, launch: Launch, index: Sizes) -> None:
        self.flow, self.code = launch.flow, launch.flow.code
        count = prod(launch.block)
        self.numbers = np.arange(-(-count // WARP) * WARP)
        self.lanes = self.numbers % WARP
        self.live: Threads = self.numbers < count
        self.ready: dict[int, Threads] = {0: self.live}  # By the pc that they run next.
        self.waits_at: Numbers = np.full_like(self.numbers, -1)
        self.watched: Threads | None = None  # They skip no instruction.
        # Since the whole block last met: who has run from which pc, to the next that matters.
        self.began: dict[int, Threads] = {}
        self.warnings: list[str] = []
        self.registers = Registers(len(self.numbers))
        x, y, _ = launch.block
        own = self.numbers % x, self.numbers // x % y, self.numbers // (x * y)
        triples = {"tid": own, "ntid": launch.block, "ctaid": index, "nctaid": launch.grid or ()}
        special = {
            f"%{name}.{axis}": value
            for name, triple in triples.items()
            for axis, value in zip("xyz", triple, strict=False)
        }
        special |= {"%laneid": self.lanes, "%lanemask_lt": (1 << self.lanes) - 1, "WARP_SZ": WARP}
        for name in [] if launch.grid else ["%nctaid.x", "%nctaid.y", "%nctaid.z"]:
            self.registers.write(name, self.registers.unknown, uniform=True)
        for name, value in (special | launch.flow.module.shared).items():
            self.registers.write(name, self.registers.known(value))

    def send(self, threads: Threads, pc: int) -> None:
        if not threads.any():
            return
        self.began[pc] = self.began[pc] | threads if pc in self.began else threads
        if self.watched is None or not (threads & self.watched).any():
            pc = self.flow.next_to_matter[pc]
        if pc == self.flow.end:
            self.live = self.live & ~threads
        else:
            self.ready[pc] = self.ready[pc] | threads if pc in self.ready else threads

    def watch(self, threads: Threads) -> None:
        self.watched = threads if self.watched is None else self.watched | threads

    def release(self, threads: Threads) -> None:
        for pc, group in self.by_pc(threads):
            self.send(group, pc + 1)
        self.waits_at[threads] = -1

    def by_pc(self, waiting: Threads) -> list[tuple[int, Threads]]:
        places = np.unique(self.waits_at[waiting]).tolist()
        return [(pc, waiting & (self.waits_at == pc)) for pc in places]

    def exact(self, operand: str, threads: Threads, pc: int) -> Numbers:
        bits, doubt = self.registers.read(operand)
        if (doubt[threads] != KNOWN).any():
            instruction = self.code[pc]
            raise Undecided(f"{instruction.line}\nan operand of `{instruction.name}` is not known")
        return bits

    def warp_of(self, thread: int) -> Threads:
        return self.numbers // WARP == thread // WARP

    def whereabouts(self, threads: Threads) -> str:
        """Of threads that wait."""
        places = self.by_pc(threads)[:3]
        return "\n".join(f"{listed(group)}: at {self.code[pc].line}" for pc, group in places)


def listed(threads: Threads) -> str:
    edges = np.flatnonzero(np.diff(threads, prepend=False, append=False)).reshape(-1, 2)
    runs = [f"{start}" if stop == start + 1 else f"{start}-{stop - 1}" for start, stop in edges]
    more = ", ..." if runs[4:] else ""
    return f"thread{'s' if threads.sum() > 1 else ''} {', '.join(runs[:4])}{more}"


def first(threads: Threads) -> int:
    return int(threads.argmax())
