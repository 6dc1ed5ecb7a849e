"""Guards whose value is unknown."""

from collections import Counter

import numpy as np

from farm.ptx.block import Block, Undecided
from farm.ptx.flow import Detour
from farm.ptx.registers import KNOWN, Threads
from farm.ptx.syntax import Instruction, names_in


class Forks:
    def __init__(self, block: Block) -> None:
        self._block = block
        self._guesses: Counter[int] = Counter()

    @property
    def guessed(self) -> bool:
        return bool(self._guesses)

    def passing(self, pc: int, threads: Threads) -> Threads:
        """Those that run this guarded instruction. The others are sent on."""
        block, instruction = self._block, self._block.code[pc]
        bits, doubt = block.registers.read(guard := instruction.guard or "")
        unsure, holds = threads & (doubt != KNOWN), bits & 1 == 1
        if unsure.any():
            detour = self._detour(pc)
            if not detour.meetings:
                self._skip(instruction, detour, unsure)
                threads = threads & ~unsure
            elif self._are_uniform([guard], threads):
                holds = np.full_like(holds, self._guess(pc, detour))
            else:
                words = "which threads come here depends on memory, floats or unknown arguments"
                raise Undecided(f"{block.code[detour.meetings[0]].line}\n{words}")
        block.send(threads & ~holds, pc + 1)
        return threads & holds

    def gives_all_the_same(self, instruction: Instruction, threads: Threads) -> bool:
        """A load is taken to, if its address is the same and cannot be in a thread's own memory."""
        if instruction.name == "ld":
            alike = any(space in instruction.opcode for space in ("global", "shared", "const"))
            alike |= instruction.sources[0].strip("[]").partition("+")[0] in self._parameters
        else:
            alike = bool(instruction.sources) and instruction.name not in ("atom", "call")
        return alike and self._are_uniform(instruction.sources, threads)

    @property
    def _parameters(self) -> dict[str, int]:
        return self._block.flow.kernel.parameters

    def _are_uniform(self, operands: list[str], threads: Threads) -> bool:
        names = {name for operand in operands for name in names_in(operand)}
        registers, whole = self._block.registers, np.array_equal(threads, self._block.live)
        return whole and all(registers.is_uniform(n, threads) for n in names - {*self._parameters})

    def _detour(self, pc: int) -> Detour:
        flow, instruction = self._block.flow, self._block.code[pc]
        if instruction.name not in ("bra", "brx", "ret", "exit"):
            return Detour(pc + 1, set(instruction.written), [pc] if pc in flow.meetings else [])
        if not (detour := flow.detour(pc)):
            raise Undecided(f"{instruction.line}\nit may never end")
        return detour

    def _skip(self, instruction: Instruction, detour: Detour, threads: Threads) -> None:
        """No thread's meeting hangs on the guard, so both ways come to the same."""
        registers = self._block.registers
        uniform = self.gives_all_the_same(instruction, threads) and self._are_uniform(
            [instruction.guard or "", *instruction.written], threads
        )
        for name in detour.written:
            registers.write(name, registers.unknown, threads, uniform=uniform)
        self._block.send(threads, detour.end)

    def _guess(self, pc: int, detour: Detour) -> bool:
        """The whole block goes one way: first into the detour, and the next time out of it."""
        self._guesses[pc] += 1
        return (detour.end == pc + 1) == bool(self._guesses[pc] % 2)
