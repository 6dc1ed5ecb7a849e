"""mbarriers, under a schedule that keeps warps waiting for as long as others can run.

A copy is taken to end when it is announced, so `expect_tx` holds no phase open.
"""

from dataclasses import dataclass

import numpy as np

from farm.ptx.block import Block, Fault, Undecided, first, listed
from farm.ptx.registers import Threads

# A wait that fails may be only a peek. After this many in a row, it is a loop that never ends.
MAX_FAILED_WAITS = 8
_WORK = {"ld", "st", "atom", "red", "cp", "ldmatrix", "stmatrix", "wgmma", "wmma", "tcgen05"}
_WITHOUT_EFFECT = {"inval", "expect_tx", "complete_tx", "pending_count"}


@dataclass
class _Barrier:
    expected: int
    pending: int
    phase: int = 0


class Mbarriers:
    def __init__(self, block: Block, *, last_first: bool) -> None:
        self._block, self._last_first = block, last_first
        self._barriers: dict[int, _Barrier] = {}
        self._addresses = np.zeros_like(block.numbers)
        self._parities = np.zeros_like(block.numbers)
        self._failed_waits = 0
        self._lapped: dict[bytes, tuple[Threads, Fault]] = {}
        self.waiting: Threads = np.zeros_like(block.live)

    def arrive(self, pc: int, threads: Threads) -> None:
        block, instruction = self._block, self._block.code[pc]
        parts = instruction.parts
        action = parts[1] if instruction.name == "mbarrier" else "arrive"
        if "shared::cluster" in parts and _has_cluster(block):
            raise Undecided(f"{instruction.line}\nother blocks of its cluster may arrive on it")
        if action in _WITHOUT_EFFECT or (instruction.name == "cp" and "noinc" not in parts):
            for name in instruction.written:
                block.registers.write(name, block.registers.unknown, threads)
            return block.send(threads, pc + 1)
        address, *rest = instruction.sources
        addresses = block.exact(address, threads, pc) & 0xFFFFFFFF
        counted = rest and "expect_tx" not in parts
        numbers = block.exact(rest[0], threads, pc) if counted else np.ones_like(addresses)
        if action == "init":
            pairs = zip(addresses[threads].tolist(), numbers[threads].tolist(), strict=True)
            self._barriers |= {at: _Barrier(count, count) for at, count in pairs}
        elif action.endswith("_wait"):
            self._addresses[threads], self._parities[threads] = (
                addresses[threads],
                numbers[threads] & 1,
            )
            block.waits_at[threads] = pc
            self.waiting = self.waiting | threads
            return None
        else:
            phases = np.zeros_like(addresses)
            for thread in np.flatnonzero(threads):
                at, count = int(addresses[thread]), int(numbers[thread])
                phases[thread] = self._count(pc, at, count, drops=action == "arrive_drop")
            for name in instruction.written:
                block.registers.write(name, block.registers.known(phases), threads)
        return block.send(threads, pc + 1)

    def refuse_if_lapped(self, pc: int, threads: Threads) -> None:
        """Only once they do some work. TileLang has idle warps follow a pipeline, uncounted."""
        instruction = self._block.code[pc]
        for late, fault in self._lapped.values():
            works = instruction.name in _WORK and "param" not in instruction.parts
            if (works or "arrive" in instruction.parts) and (late & threads).any():
                raise fault

    def settle(self) -> bool:
        """Lets one warp go on, and only when nothing else can."""
        able = np.flatnonzero(self._satisfied())
        if len(able):
            self._failed_waits = 0
            warp = self._block.warp_of(able[-1 if self._last_first else 0])
            self._answer(self._satisfied() & warp, passed=True)
        elif self.waiting.any() and self._failed_waits < MAX_FAILED_WAITS:
            self._failed_waits += 1
            self._answer(self.waiting, passed=False)
        else:
            return False
        return True

    def deadlock(self) -> Fault:
        block = self._block
        groups = block.by_pc(self.waiting)
        waits = [(pc, at, self._barrier(pc, int(self._addresses[first(at)]))) for pc, at in groups]
        # One that some have arrived on is likelier the cause than one that is idle behind it.
        pc, here, barrier = min(waits, key=lambda wait: wait[2].pending == wait[2].expected)
        lacks = f"it lacks {barrier.pending} of its {barrier.expected} arrivals"
        words = f"{listed(here)}: waiting for ever on phase {barrier.phase} of an mbarrier: {lacks}"
        return Fault(f"{block.code[pc].line}\n{words}\n{block.whereabouts(block.live & ~here)}")

    def _count(self, pc: int, address: int, arrivals: int, *, drops: bool) -> int:
        """Returns the phase that they arrive in."""
        block, barrier = self._block, self._barrier(pc, address)
        phase = barrier.phase
        barrier.pending -= arrivals
        barrier.expected -= arrivals if drops else 0
        self._failed_waits = 0
        if barrier.pending < 0:
            raise Fault(f"{block.code[pc].line}\nmore arrivals than its mbarrier has left to count")
        if barrier.pending == 0:
            if (late := self._satisfied() & (self._addresses == address)).any():
                self._lap(pc, phase, late)
            barrier.phase, barrier.pending = phase + 1, barrier.expected
        return phase

    def _lap(self, pc: int, phase: int, late: Threads) -> None:
        block = self._block
        fault = Fault(
            f"{block.code[pc].line}\nthis can end phase {phase} of an mbarrier before all have "
            f"seen the one before it end, and a late waiter then misses that\n"
            + block.whereabouts(late)
        )
        self._lapped.setdefault(late.tobytes(), (late, fault))
        block.watch(late)
        self._answer(late, passed=True)

    def _satisfied(self) -> Threads:
        satisfied = np.zeros_like(self.waiting)
        for address in np.unique(self._addresses[self.waiting]).tolist():
            if barrier := self._barriers.get(address):
                satisfied |= (self._addresses == address) & (self._parities != barrier.phase & 1)
        return satisfied & self.waiting

    def _answer(self, threads: Threads, *, passed: bool) -> None:
        block = self._block
        for pc, group in block.by_pc(threads):
            block.registers.write(block.code[pc].written[0], block.registers.known(passed), group)
        block.release(threads)
        self.waiting = self.waiting & ~threads

    def _barrier(self, pc: int, address: int) -> _Barrier:
        if address not in self._barriers:
            raise Undecided(f"{self._block.code[pc].line}\nits mbarrier was not seen to be set up")
        return self._barriers[address]


def _has_cluster(block: Block) -> bool:
    return any(each.name == "mapa" or "multicast" in each.opcode for each in block.code)
