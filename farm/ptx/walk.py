"""Taking the threads of a launch's first and last blocks through its kernel."""

import itertools
from collections.abc import Iterator

import numpy as np

from farm.ptx import arithmetic
from farm.ptx.barriers import Barriers
from farm.ptx.block import Block, Fault, Launch, Sizes, Undecided, first, listed
from farm.ptx.flow import aborts
from farm.ptx.forks import Forks
from farm.ptx.mbarriers import Mbarriers
from farm.ptx.registers import UNDEFINED, Threads, Value, literal
from farm.ptx.syntax import Instruction, names_in
from farm.ptx.warps import Warps

MAX_STEPS = 60_000  # Of one block. A count, so that a verdict does not depend on the host's speed.


def warnings_for(launch: Launch) -> Iterator[str]:
    """What could not be decided. Raises a Fault."""
    kinds = set(launch.flow.meetings.values())
    x, y, z = launch.grid or (1, 1, 1)
    indices = dict.fromkeys([(0, 0, 0), (x - 1, y - 1, z - 1)] if kinds and x * y * z else [])
    orders = [False, True] if "mbarrier" in kinds else [False]
    for index, last_first in itertools.product(indices, orders):
        walk = _Walk(launch, index, last_first=last_first)
        try:
            walk.run()
        except Undecided as limit:
            yield f"{limit}, so it was followed no further"
        except Fault as fault:
            grid = f" of {launch.grid}" if launch.grid else ""
            where = f"in block {index}{grid}, with {launch.block} threads"
            if not walk.forks.guessed:
                raise Fault(f"{str(fault).strip()}\n{where}") from None
            yield f"{str(fault).strip()}\n{where}, if the values in memory lead it there"
        yield from walk.block.warnings


class _Walk:
    def __init__(self, launch: Launch, index: Sizes, *, last_first: bool) -> None:
        self.block = block = Block(launch, index)
        self._arguments = dict(zip(launch.flow.kernel.parameters, launch.arguments, strict=False))
        self._warps, self._barriers = Warps(block), Barriers(block)
        self._mbarriers = Mbarriers(block, last_first=last_first)
        self.forks = Forks(block)

    def run(self) -> None:
        block, pc = self.block, 0
        for _ in range(MAX_STEPS):
            if block.ready:
                pc = min(block.ready)  # So that threads which parted tend to join again.
                self._step(pc, block.ready.pop(pc))
            elif not block.live.any():
                return
            elif not (self._warps.settle() or self._barriers.settle() or self._mbarriers.settle()):
                stuck = (each for each in (self._mbarriers, self._warps) if each.waiting.any())
                raise next(stuck, self._barriers).deadlock()
        raise Undecided(f"{block.code[pc].line}\nit runs for over {MAX_STEPS:,} steps")

    def _step(self, pc: int, threads: Threads) -> None:
        block, instruction = self.block, self.block.code[pc]
        if instruction.guard and not (threads := self.forks.passing(pc, threads)).any():
            return
        self._mbarriers.refuse_if_lapped(pc, threads)
        match block.flow.meetings.get(pc, instruction.name):
            case "masked" | "matrix":
                self._warps.arrive(pc, threads)
            case "barrier" if pc in block.flow.meetings:
                self._barriers.arrive(pc, threads)
            case "mbarrier":
                self._mbarriers.arrive(pc, threads)
            case "call" if pc in block.flow.meetings:
                raise Undecided(f"{instruction.line}\nit calls a function that is not inlined")
            case "brx":
                raise Undecided(f"{instruction.line}\nit jumps through a table")
            case "bra" | "ret" | "exit":
                target = instruction.target
                block.send(threads, block.flow.end if target is None else target)
            case _ if aborts(instruction):
                raise Undecided(f"{instruction.line}\nit aborts here")
            case _:
                self._compute(instruction, threads)
                block.send(threads, pc + 1)

    def _compute(self, instruction: Instruction, threads: Threads) -> None:
        registers = self.block.registers
        if self.block.watched is not None and instruction.name in ("st", "atom", "red"):
            self._check_stored(instruction, threads)
        if instruction.opcode.startswith("ld.param"):
            values = self._parameters(instruction)
        else:
            values = arithmetic.results(instruction, registers) if instruction.written else []
        unknown = values and values[0].doubt.any()
        uniform = bool(unknown) and self.forks.gives_all_the_same(instruction, threads)
        for name, value in zip(instruction.written, values, strict=True):
            registers.write(name, value, threads, uniform=uniform)

    def _parameters(self, load: Instruction) -> list[Value]:
        registers, kind = self.block.registers, arithmetic.integer_type(load.parts[-1])
        name, _, offset = load.sources[0].strip("[]").partition("+")
        if not (kind and (data := self._arguments.get(name))):
            return [registers.unknown] * len(load.written)
        size, start = kind.width // 8, literal(offset or "0")
        numbers = np.frombuffer(data, f"<i{size}", len(load.written), start or 0)
        return [registers.known(number) for number in kind.of(numbers).astype(np.int64)]

    def _check_stored(self, store: Instruction, threads: Threads) -> None:
        """A shuffle may read from an absent thread, as long as nothing uses what it got."""
        block = self.block
        for name in (name for operand in store.sources[1:] for name in names_in(operand)):
            doubt = block.registers.read(name).doubt
            if (storing := threads & (doubt >= UNDEFINED)).any():
                words = (
                    f"{block.code[doubt[first(storing)] - UNDEFINED].line}\nthis shuffle reads a "
                    f"thread that has exited or is not in its mask, and the undefined value is "
                    f"stored\n{listed(storing)}: at {store.line}"
                )
                if "global" in store.parts:
                    raise Fault(words)
                block.warnings.append(words)
