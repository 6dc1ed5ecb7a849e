"""Instructions at which a warp's threads meet: shuffles, votes, `__syncwarp`, matrix products."""

import numpy as np

from farm.ptx.block import WARP, Block, Fault, first, listed
from farm.ptx.registers import KNOWN, UNDEFINED, UNKNOWN, Numbers, Threads, Value
from farm.ptx.syntax import Instruction

_ALL = 2**WARP - 1


class Warps:
    """Threads meet when all the live ones in their mask wait with that opcode and that mask."""

    def __init__(self, block: Block) -> None:
        self._block = block
        self._masks = np.zeros_like(block.numbers)
        self._keys = np.zeros_like(block.numbers)  # Equal for threads that can meet.
        self._opcodes: dict[str | int, int] = {}
        self.waiting: Threads = np.zeros_like(block.live)

    def arrive(self, pc: int, threads: Threads) -> None:
        block, instruction = self._block, self._block.code[pc]
        if is_matrix := block.flow.meetings[pc] == "matrix":
            if threads.all():
                return self._leave(pc, threads)
            masks = np.full_like(self._masks, _ALL)
        else:
            masks = block.exact(instruction.operands[-1], threads, pc) & _ALL
        if (outside := threads & (masks >> block.lanes & 1 == 0)).any():
            mask = f"{masks[first(outside)]:#010x}"
            raise Fault(f"{instruction.line}\n{listed(outside)}: not in the mask, which is {mask}")
        opcode = self._opcodes.setdefault(
            pc if is_matrix else instruction.opcode, len(self._opcodes)
        )
        self._masks[threads], self._keys[threads] = (
            masks[threads],
            masks[threads] + (opcode << WARP),
        )
        block.waits_at[threads] = pc
        self.waiting = self.waiting | threads
        return None

    def settle(self) -> bool:
        block = self._block
        if not self.waiting.any():
            return False
        met = np.zeros_like(self.waiting)
        for key in np.unique(self._keys[self.waiting]):
            here = self.waiting & (self._keys == key)
            met |= here & (self._masks & self._as_masks(block.live & ~here) == 0)
        groups = block.by_pc(met)
        offered = block.registers.unknown
        for pc, threads in groups:
            if block.code[pc].name in ("shfl", "vote"):
                own = block.registers.read(block.code[pc].sources[0])
                offered = own.where(threads, offered)
        for pc, threads in groups:
            self._leave(pc, threads, offered)
        self.waiting = self.waiting & ~met
        return bool(groups)

    def deadlock(self) -> Fault:
        block, thread = self._block, first(self.waiting)
        here = block.warp_of(thread) & self.waiting & (self._keys == self._keys[thread])
        named = block.warp_of(thread) & (self._masks[thread] >> block.lanes & 1 == 1)
        return Fault(
            f"{block.code[block.waits_at[thread]].line}\n{listed(here)}: waiting here for all of "
            f"the mask {self._masks[thread]:#010x}, but the rest do not come with it\n"
            + block.whereabouts(named & block.live & ~here)
        )

    def _leave(self, pc: int, threads: Threads, offered: Value | None = None) -> None:
        block, instruction = self._block, self._block.code[pc]
        values = [block.registers.unknown] * len(instruction.written)
        present = self._masks & self._as_masks(block.live) if offered else self._masks
        if offered and instruction.name == "shfl":
            values = self._shuffle(pc, threads, offered, present)
        elif offered and instruction.name == "vote":
            values = [self._vote(instruction, offered, present)]
        elif instruction.name == "elect":
            values[-1] = block.registers.known(present & -present == 1 << block.lanes)
        elif offered and block.flow.meetings[pc] == "matrix" and (present[threads] != _ALL).any():
            few = threads & block.warp_of(first(threads & (present != _ALL)))
            needs = f"`{instruction.name}` needs all {WARP} threads of a warp"
            raise Fault(f"{instruction.line}\n{needs}, and has only {listed(few)}")
        for name, value in zip(instruction.written, values, strict=False):
            block.registers.write(name, value, threads)
        block.waits_at[threads] = -1
        block.send(threads, pc + 1)

    def _shuffle(self, pc: int, threads: Threads, offered: Value, present: Numbers) -> list[Value]:
        block, instruction = self._block, self._block.code[pc]
        by, packed = (block.registers.read(operand) for operand in instruction.sources[1:3])
        lanes, step, segment = block.lanes, by.bits & 31, packed.bits >> 8 & 31
        edge = lanes & segment | packed.bits & 31 & ~segment
        [mode] = {"up", "down", "bfly", "idx"}.intersection(instruction.parts)
        wanted = {"up": lanes - step, "down": lanes + step, "bfly": lanes ^ step}.get(
            mode, lanes & segment | step & ~segment
        )
        in_range = wanted >= edge if mode == "up" else wanted <= edge
        lane = np.where(in_range, wanted, lanes)
        source, sure = block.numbers - lanes + lane, (by.doubt == KNOWN) & (packed.doubt == KNOWN)
        absent = sure & (present >> lane & 1 == 0)
        if (absent & threads).any():
            block.watch(block.live)
        doubt = np.select([absent, sure], [UNDEFINED + pc, offered.doubt[source]], UNKNOWN)
        return [Value(offered.bits[source], doubt), Value(in_range * 1, ~sure * UNKNOWN)]

    def _vote(self, instruction: Instruction, offered: Value, present: Numbers) -> Value:
        ayes = self._as_masks(offered.bits & 1 == 1) & present
        outcomes = {"all": ayes == present, "any": ayes != 0, "ballot": ayes}
        outcomes["uni"] = outcomes["all"] | ~outcomes["any"]
        [mode] = outcomes.keys() & instruction.parts
        unsure = self._as_masks(offered.doubt != KNOWN) & present != 0
        return Value(outcomes[mode] * 1, unsure * UNKNOWN)

    def _as_masks(self, threads: Threads) -> Numbers:
        """For each thread, those of its warp that are among these."""
        return np.packbits(threads, bitorder="little").view("<u4").astype(np.int64).repeat(WARP)
