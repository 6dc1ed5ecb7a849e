"""`__syncthreads` and named barriers. Warps arrive whole, less the threads that have exited."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from farm.ptx.block import WARP, Block, Fault, first, listed
from farm.ptx.registers import Threads
from farm.ptx.syntax import Instruction


class Barriers:
    def __init__(self, block: Block) -> None:
        self._block = block
        self._names = np.zeros_like(block.numbers)
        self._counts = np.zeros_like(block.numbers)  # 0 for the whole block.
        self._gathering: Threads = np.zeros_like(block.live)  # Their warp is not yet whole.
        self._held: dict[int, Threads] = defaultdict(lambda: np.zeros_like(block.live))
        self._arrived: Counter[int] = Counter()  # Threads, in whole warps.
        # Who passed a `__syncthreads` while others were at another, and where all then were.
        self._early: dict[int, tuple[Threads, Fault]] = {}
        self._passed: set[int] = set()  # Where the whole block last met.

    def arrive(self, pc: int, threads: Threads) -> None:
        block, instruction = self._block, self._block.code[pc]
        name, *count = (
            instruction.sources[:-1] if "red" in instruction.parts else instruction.sources
        )
        self._names[threads] = block.exact(name, threads, pc)[threads]
        self._counts[threads] = block.exact(count[0], threads, pc)[threads] if count else 0
        for written in instruction.written:
            block.registers.write(written, block.registers.unknown, threads)
        block.waits_at[threads] = pc
        self._gathering = self._gathering | threads

    def settle(self) -> bool:
        block, before = self._block, self._gathering
        if before.any() and np.array_equal(before, block.live) and self._is_plain(before):
            self._gathering = np.zeros_like(before)
            self._open(before)
            return True
        whole = ~(block.live & ~before).reshape(-1, WARP).any(1).repeat(WARP) & before
        for number in np.unique(block.numbers[whole] // WARP):
            self._count(whole & block.warp_of(number * WARP))
        opened = False
        for name, held in self._held.items():
            if held.any() and np.array_equal(held, block.live):  # The rest have exited.
                opened = self._complete(name)
        return opened or bool(whole.any())

    def deadlock(self) -> Fault:
        block = self._block
        pc, here = block.by_pc(block.live)[0]
        words = f"{listed(here)}: waiting at this barrier, which the rest do not reach"
        return Fault(f"{block.code[pc].line}\n{words}\n{block.whereabouts(block.live & ~here)}")

    def _is_plain(self, threads: Threads) -> bool:
        """All at one barrier, of which nothing else is asked."""
        places, names = self._block.waits_at[threads], self._names[threads]
        return not (np.ptp(places) or np.ptp(names) or self._counts[threads].any())

    def _count(self, warp: Threads) -> None:
        block, thread = self._block, first(warp)
        instruction = block.code[block.waits_at[thread]]
        if np.ptp(self._names[warp]) or (np.ptp(block.waits_at[warp]) and self._aligned(warp)):
            raise self._parted(warp, "threads of one warp")
        name, count = int(self._names[thread]), int(self._counts[thread])
        self._gathering = self._gathering & ~warp
        self._arrived[name] += WARP
        if "arrive" in instruction.parts:
            block.release(warp)
        else:
            self._held[name] = self._held[name] | warp
        if count and self._arrived[name] >= count:
            self._complete(name)

    def _complete(self, name: int) -> bool:
        block, held = self._block, self._held[name]
        self._held[name], self._arrived[name] = np.zeros_like(held), 0
        groups = block.by_pc(held)
        parted = groups[1:] and not self._counts[held].any() and self._aligned(held)
        fault = self._parted(held, "warps") if parted else None
        self._open(held)
        if fault:
            # Hardware pairs them, which is right as long as each side has its own barriers.
            self._early |= {pc: (threads, fault) for pc, threads in groups}
            block.warnings.append(str(fault))
        return True

    def _open(self, threads: Threads) -> None:
        block = self._block
        for pc, group in block.by_pc(threads) if self._early else []:
            early, fault = self._early.get(pc, (group, None))
            if fault and not (early & block.live).any():
                raise Fault(f"{fault}\nso {listed(group)} stay a barrier behind the rest")
        if threads.any() and not self._counts[threads].any():
            self._refuse_bypass({pc for pc, _ in block.by_pc(threads)})
        block.release(threads)

    def _refuse_bypass(self, barriers: set[int]) -> None:
        """A thread may exit before a barrier, but not go round it to the reads that it guards."""
        block, passed = self._block, self._passed
        accesses = dict(self._accesses_of_the_exited())
        block.began, self._passed = {}, barriers
        for barrier in barriers if accesses else []:
            guarded = accesses.keys() & block.flow.after(barrier, passed)
            if again := barrier in passed:
                # They have left its loop, and PTX does not tell a `break` from a `return`.
                guarded -= block.flow.before(barrier)
            reads = [pc for pc in guarded if re.match(r"ld\b.*\.shared", block.code[pc].opcode)]
            if guarded:
                pc = min(reads or guarded)
                words = (
                    f"{block.code[barrier].line}\n{listed(accesses[pc])}: going round this barrier "
                    f"while the rest wait at it, and on to {block.code[pc].line}"
                )
                if reads and not again:
                    raise Fault(words)
                block.warnings.append(words)

    def _accesses_of_the_exited(self) -> Iterator[tuple[int, Threads]]:
        """Since the whole block last met."""
        block = self._block
        for start, threads in block.began.items():
            if (exited := threads & ~block.live).any():
                run = range(start, min(block.flow.next_to_matter[start] + 1, block.flow.end))
                yield from ((pc, exited) for pc in run if _is_access(block.code[pc]))

    def _aligned(self, threads: Threads) -> bool:
        instructions = (self._block.code[pc] for pc, _ in self._block.by_pc(threads))
        return all(each.name == "bar" or "aligned" in each.parts for each in instructions)

    def _parted(self, threads: Threads, who: str) -> Fault:
        block = self._block
        line = block.code[block.waits_at[threads].min()].line
        return Fault(f"{line}\n{who} wait at different barriers\n{block.whereabouts(threads)}")


def _is_access(instruction: Instruction) -> bool:
    """Of memory that threads share, by every thread that comes to it."""
    own = any(space in instruction.opcode for space in (".param", ".local", ".const", ".nc"))
    return instruction.name in ("ld", "st", "atom", "red") and not (own or instruction.guard)
