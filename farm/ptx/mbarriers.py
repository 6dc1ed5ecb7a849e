"""mbarriers, under a schedule that keeps warps waiting for as long as others can run."""

from dataclasses import dataclass

import numpy as np

from farm.ptx.block import Block, Fault, Undecided, first, listed
from farm.ptx.registers import Threads

# A wait that fails may be only a peek. After this many in a row, it is a loop that never ends.
MAX_FAILED_WAITS = 8
_WORK = {"ld", "st", "atom", "red", "cp", "ldmatrix", "stmatrix", "wgmma", "wmma", "tcgen05"}
_OF_CLUSTERS = ("mapa", "multicast", "cta_group::2")


@dataclass
class _Barrier:
    address: int
    expected: int
    pending: int
    phase: int = 0
    arrived_at: int = 0  # The pc of its latest arrival.
    # A copy's bytes are often in a descriptor, so any copy is taken to bring all that is expected.
    expects_copy: bool = False
    has_copy: bool = False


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
        if not self._barriers and any(w in i.opcode for i in block.code for w in _OF_CLUSTERS):
            raise Undecided(f"{instruction.line}\nother blocks of a cluster may arrive on it")
        action = _action(instruction.parts)
        result = block.registers.unknown
        if action:
            last = max(n for n, operand in enumerate(instruction.sources) if operand[0] == "[")
            address, *rest = instruction.sources[last:]
            addresses = block.exact(address, threads, pc) & 0xFFFFFFFF
            counted = rest and "_tx" not in instruction.opcode
            numbers = block.exact(rest[0], threads, pc) if counted else np.ones_like(addresses)
            if action.endswith("_wait"):
                self._addresses[threads] = addresses[threads]
                self._parities[threads] = numbers[threads] & 1
                block.waits_at[threads] = pc
                self.waiting = self.waiting | threads
                return
            phases = np.zeros_like(addresses)
            for thread in np.flatnonzero(threads):
                phases[thread] = self._act(pc, action, int(addresses[thread]), int(numbers[thread]))
            result = block.registers.known(phases)
        for name in instruction.written:
            block.registers.write(name, result, threads)
        block.send(threads, pc + 1)

    def refuse_if_lapped(self, pc: int, threads: Threads) -> None:
        """Only once they do some work. TileLang has idle warps follow a pipeline, uncounted."""
        instruction = self._block.code[pc]
        for late, fault in self._lapped.values():
            works = instruction.name in _WORK and "param" not in instruction.parts
            if (works or "arrive" in instruction.parts) and (late & threads).any():
                raise fault

    def settle(self) -> bool:
        """Only when nothing else can run: ends a copy, or else lets one warp go on."""
        copying = [barrier for barrier in self._barriers.values() if barrier.pending == 0]
        copied, able = [each for each in copying if each.has_copy], self._satisfied()
        if copied or (copying and not able.any()):
            self._end_phase((copied or copying)[0])
        elif able.any():
            self._failed_waits = 0
            thread = np.flatnonzero(able)[-1 if self._last_first else 0]
            self._answer(able & self._block.warp_of(thread), passed=True)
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

    def _act(self, pc: int, action: str, address: int, count: int) -> int:
        """For one thread. Returns the phase that it acts in."""
        if action == "init":
            self._barriers[address] = _Barrier(address, count, count)
        barrier, instruction = self._barrier(pc, address), self._block.code[pc]
        phase, self._failed_waits = barrier.phase, 0
        barrier.expects_copy |= "expect_tx" in instruction.parts
        barrier.has_copy |= action == "complete_tx"
        if action.startswith("arrive"):
            barrier.arrived_at = pc
            barrier.pending -= count
            barrier.expected -= count if action == "arrive_drop" else 0
            if barrier.pending < 0:
                words = "this can be one arrival more than its mbarrier's phase has left to count"
                raise Fault(f"{instruction.line}\n{words}")
            if barrier.pending == 0 and not barrier.expects_copy:
                self._end_phase(barrier)
        return phase

    def _end_phase(self, barrier: _Barrier) -> None:
        block = self._block
        if (late := self._satisfied() & (self._addresses == barrier.address)).any():
            fault = Fault(
                f"{block.code[barrier.arrived_at].line}\nthis can end phase {barrier.phase} of an "
                f"mbarrier before all have seen the one before it end, and a late waiter then "
                f"misses that\n{block.whereabouts(late)}"
            )
            self._lapped.setdefault(late.tobytes(), (late, fault))
            block.watch(late)
            self._answer(late, passed=True)
        # Once all have dropped out, none is left to end another phase.
        barrier.phase, barrier.pending = barrier.phase + 1, barrier.expected or 1
        barrier.expects_copy = barrier.has_copy = False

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


def _action(parts: list[str]) -> str | None:
    """As `mbarrier` names it. None for one that changes nothing here."""
    if parts[0] == "mbarrier":
        return None if parts[1] in ("inval", "pending_count") else parts[1]
    if "mbarrier::complete_tx::bytes" in parts:
        return "complete_tx"
    return "arrive" if parts[0] == "tcgen05" or "noinc" in parts else None
