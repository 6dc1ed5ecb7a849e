"""One program of a launch: any element of any of its values, as a formula or an index.

Nothing is run. A value is worked out backwards from its definition, at one symbolic position in its
tile and one symbolic iteration of each loop around it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any, NamedTuple

from farm.plans.plan import ADDRESS_STEP
from farm.proofs import arithmetic, formulas, indices, loops, scalars, ttir
from farm.proofs.constants import Constants
from farm.proofs.indices import FALSE, TRUE, Index, index, ravel, unravel, wrapped
from farm.proofs.loops import Pointer, Position, Scope
from farm.proofs.outcomes import Unknown
from farm.proofs.scalars import Value, integer
from farm.proofs.ttir import Block, Op
from farm.ptx.syntax import SHARED_STEP

LOADS = ("tt.load", "tt.descriptor_load")
_AXES = ("x", "y", "z", "tx", "ty", "tz")  # A CUDA thread has the last three.
STORES = ("tt.store", "tt.descriptor_store", "tt.atomic_rmw")
MEETINGS = (ttir.BARRIER, ttir.WARP_BARRIER, ttir.SHUFFLE)

_ELEMENTS = {
    "float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64", "bool": "i8",
    "int8": "i8", "int16": "i16", "int32": "i32", "int64": "i64",
}  # fmt: skip


class Descriptor(NamedTuple):
    base: Pointer
    shape: list[Index]
    strides: list[Index]


@dataclass(frozen=True)
class Surroundings:
    """What the programs of a launch share."""

    grid: tuple[Index, ...]
    arguments: list[Any]
    dtypes: list[str]  # Of the buffers.
    constants: Constants
    read: Callable[[Op, Pointer, "Program", Scope], Value]  # What a load finds at an address.
    shuffle: Callable[[Op, "Program", Scope], Value]
    note: Callable[[Op, formulas.Formula], None]  # Hears which line made each formula.


class Program:
    def __init__(self, surroundings: Surroundings, ids: tuple[Index, ...]) -> None:
        self._around, self.ids = surroundings, ids
        self._values: dict[tuple[ttir.Value, Position, Scope], Any] = {}
        self.overflows: list[Index] = []  # What each op that may overflow loses.
        self.loop = cache(
            lambda op, scope: loops.Loop(
                op, scope, self.value, lambda: scalars.may_hold(self.reaches(op.block, scope))
            )
        )

    def value(self, value: ttir.Value, at: Position, scope: Scope) -> Any:
        key = value, at if value.type.shape else (), scope[: len(value.block.loops)]
        if key not in self._values:
            found = self._values[key] = self._work_out(*key)
            if value.op and isinstance(found, formulas.Formula):
                self._around.note(value.op, found)
        return self._values[key]

    def address(self, op: Op, at: Position, scope: Scope) -> Pointer:
        """Of a load or a store."""
        place = self.value(op.operands[0], at, scope)
        if not isinstance(place, Descriptor):
            return place
        where = self._coordinates(op, place, at, scope)
        return place.base + sum(i * stride for i, stride in zip(where, place.strides, strict=True))

    def makes(self, op: Op, at: Position, scope: Scope) -> Value:
        """Whether it makes a load, a store or a meeting. If not, its operands may be unknown."""
        if (reached := self.reaches(op.block, scope)) is FALSE:
            return FALSE
        return scalars.both(reached, self._mask(op, at, scope))

    def _mask(self, op: Op, at: Position, scope: Scope) -> Value:
        if "descriptor" in op.name:
            place = self.value(op.operands[0], (), scope)
            return indices.within(self._coordinates(op, place, at, scope), place.shape)
        if op.name in MEETINGS:
            return self.value(op.operands[-1], at, scope)
        masks = op.operands[1:2] if op.name in LOADS else op.operands[2:]
        return self.value(masks[0], at, scope) if masks else TRUE

    def _coordinates(self, op: Op, place: Descriptor, at: Position, scope: Scope) -> list[Index]:
        starts = [self.value(start, (), scope) for start in op.operands[1 : 1 + len(place.shape)]]
        at = (FALSE,) * (len(starts) - len(at)) + at
        return [start + i for start, i in zip(starts, at, strict=True)]

    def reaches(self, block: Block, scope: Scope) -> Value:
        """Whether it runs that block, in that iteration."""
        op = block.owner
        if op is None or op.name == "tt.func":
            ways = [self._takes(branch, holds) for branch, holds in block.entries]
            return reduce(scalars.either, ways) if ways else TRUE
        outside = self.reaches(op.block, scope)
        if op.name == "scf.if":
            return scalars.both(outside, self._holds(op, block is op.blocks[0], scope))
        if op.name not in ttir.LOOPS:
            raise Unknown(f"{op.place} touches memory inside {op.name}")
        depth = len(op.block.loops)
        is_test = block is not op.blocks[-1]  # A while's, which runs once more than its body.
        count = self.loop(op, scope[:depth]).count + is_test
        return scalars.both(outside, scope[depth].counter < count)

    def _takes(self, branch: Op, holds: bool) -> Value:
        taken = self._holds(branch, holds, ()) if branch.operands else TRUE
        return scalars.both(self.reaches(branch.block, ()), taken)

    def _holds(self, op: Op, truth: bool, scope: Scope) -> Value:
        condition = self.value(op.operands[0], (), scope)
        return condition if truth else scalars.negation(condition)

    def _work_out(self, value: ttir.Value, at: Position, scope: Scope) -> Any:
        op, owner = value.op, value.block.owner
        if op is None and owner and owner.name in ttir.LOOPS:
            return self.loop(owner, scope[:-1]).parameter(value, at, scope[-1])
        if op is None:
            return self._argument(value)
        if op.name in ttir.LOOPS:
            return self.loop(op, scope).result(value.number, at)
        if (source := _source(op, value.number, at)) is not None:
            return self.value(op.operands[0], source, scope)
        return self._result(op, value.number, at, scope)

    def _argument(self, parameter: ttir.Value) -> Any:
        given, *later = self._around.arguments[parameter.number :]
        if rank := parameter.type.element.count("x") * ("tensordesc" in parameter.type.element):
            return Descriptor(given, later[:rank], later[rank : 2 * rank])
        if parameter.type.element[0] == "!":
            return given if isinstance(given, Pointer) else self._pointer(given, parameter)
        return (
            formulas.real(given) if parameter.type.is_float else wrapped(given, parameter.type.bits)
        )

    def _pointer(self, address: Index, value: ttir.Value) -> Pointer:
        """From an address in bytes, as host code was told it."""
        buffer, dtypes = round(address.shift / ADDRESS_STEP) - 1, self._around.dtypes
        if not (0 <= buffer < len(dtypes) and dtypes[buffer] in _ELEMENTS):
            raise Unknown("a pointer is into no tensor that the prover knows")
        own = ttir.Type((), _ELEMENTS[dtypes[buffer]])
        wanted = value.type.pointee
        attributes = value.op.text if value.op else ""
        fits = (
            own == wanted
            or ("any_format" in attributes and own.bits == wanted.bits)
            or ("low_bits" in attributes and (own.element, wanted.element) == ("i64", "i32"))
        )
        if not (fits and address % (size := own.bits // 8) is FALSE):
            raise Unknown(f"it takes {dtypes[buffer]} as {wanted.element}, or misaligned")
        return Pointer(buffer, (address - (buffer + 1) * ADDRESS_STEP) // size)

    def _result(self, op: Op, number: int, at: Position, scope: Scope) -> Any:
        def operand(n: int, position: Position = at) -> Any:
            return self.value(op.operands[n], position, scope)

        match op.name:
            case "arith.constant":
                if isinstance(literal := op.literal, float):
                    return formulas.real(self._around.constants.exact(literal))
                return index(literal)
            case "tt.make_range":
                return at[0] + int(op.attribute("start"))
            case "tt.get_program_id":
                return self.ids[_AXES.index(op.word)]
            case "tt.get_num_programs":
                return self._around.grid[_AXES.index(op.word)]
            case "tt.addptr":
                return operand(0) + integer(operand(1))
            case "tt.bitcast" if op.operands[0].type.element == "!tt.ptr<i1":
                return operand(0)
            case "tt.make_tensor_descriptor" if "nan" not in op.text:
                base, *sizes = map(operand, range(len(op.operands)))
                return Descriptor(base, sizes[: len(sizes) // 2], sizes[len(sizes) // 2 :])
            case "tt.load" | "tt.descriptor_load":
                return self._load(op, at, scope)
            case "tt.join":
                return _select(at[-1] < 1, operand(0, at[:-1]), operand(1, at[:-1]))
            case "arith.select" | "scf.if":
                arms = [block.yielded[number] for block in op.blocks] or op.operands[1:]
                if isinstance(condition := operand(0), Index) and not condition.terms:
                    return self.value(arms[1 - condition.shift], at, scope)
                return _select(condition, *(self.value(arm, at, scope) for arm in arms))
            case "arith.andi" if operand(0) is FALSE:  # In dead code, the other may divide by 0.
                return FALSE
            case ttir.SHUFFLE:
                return self._around.shuffle(op, self, scope)
            case ttir.UNSET:
                raise Unknown("it may read an integer that it has not set")
            case "tt.int_to_ptr" if op.is_shared:
                return _shared_pointer(integer(operand(0)), op)
            case "tt.int_to_ptr":
                return self._pointer(integer(operand(0)), op.results[0])
            case "tt.dot" if op.results[0].type.is_float:
                return operand(2) + scalars.reduction(
                    "add",
                    op.operands[0].type.shape[-1],
                    lambda k: operand(0, (*at[:-1], k)) * operand(1, (*at[:-2], k, at[-1])),
                )
            case "tt.reduce" | "tt.scan":
                return self._combined(op, at, scope)
            case "tt.atomic_rmw" | "tt.dot" | "tt.make_tensor_descriptor":
                raise Unknown(f"{op.place} uses {op.name} in a way that the prover does not model")
        operands = list(map(operand, range(len(op.operands))))
        if not all(isinstance(x, Value) for x in operands):
            raise Unknown(f"{op.place} uses {op.name} on a pointer")
        if not isinstance(exact := arithmetic.apply(op, *operands), Index):
            return exact
        if (kept := wrapped(exact, op.results[0].type.bits)) is not exact:
            self.overflows.append(exact - kept)
        return kept

    def _load(self, op: Op, at: Position, scope: Scope) -> Value:
        """Where it is masked off and has no `other`, NVIDIA's back end gives 0."""
        has_other = op.name == "tt.load" and len(op.operands) > 2
        loaded = self.value(op.operands[2], at, scope) if has_other else FALSE
        if (mask := self._mask(op, at, scope)) is not FALSE:
            pointer = self.address(op, at, scope)
            offset = indices.assuming(scalars.may_hold(mask), pointer.offset)
            found = self._around.read(op, Pointer(pointer.buffer, offset), self, scope)
            loaded = scalars.select(mask, found, loaded)
        if (kind := op.results[0].type).is_float:
            return formulas.real(loaded)
        return wrapped(loaded, kind.bits) if isinstance(loaded, Index) else loaded

    def _combined(self, op: Op, at: Position, scope: Scope) -> Value:
        """A reduction or a scan. Its tree has any order, so only four combiners are safe."""
        [block], axis = op.blocks, int(op.attribute("axis"))
        name = arithmetic.plain_name(block.ops[0])
        is_plain = len(block.ops) == 2 and set(block.ops[0].operands) == set(block.parameters)
        if not (is_plain and block.yielded == block.ops[0].results and name in _COMBINERS):
            raise Unknown(f"{op.place} has a reduction that is no sum, product, maximum or minimum")
        source, after = op.operands[0], at[axis + (op.name == "tt.scan") :]
        size = count = index(source.type.shape[axis])
        is_reversed = op.attribute("reverse") == "true"
        if op.name == "tt.scan":
            count = size - at[axis] if is_reversed else at[axis] + 1

        def term(k: Index) -> Value:
            x = self.value(source, (*at[:axis], size - 1 - k if is_reversed else k, *after), scope)
            is_count = isinstance(x, Index) and name != "mul" and 0 <= x.low <= x.high <= 1
            if not (source.type.is_float or (is_count and source.type.bits >= 32)):
                raise Unknown(f"{op.place} reduces integers")
            return x

        return scalars.reduction(name, count, term)


_COMBINERS = ("add", "mul", "maximum", "minimum")


def _shared_pointer(address: Index, op: Op) -> Pointer:
    """Its buffer is minus its array's number, and its offset is in bytes."""
    number = (address.shift + SHARED_STEP // 16) // SHARED_STEP  # It may start a little before.
    if number < 1:
        raise Unknown(f"{op.place} has an address in no shared array")
    return Pointer(-number, address - number * SHARED_STEP)


def _select(condition: Value, a: Any, b: Any) -> Any:
    if not isinstance(a, Pointer):
        return scalars.select(condition, a, b)
    if a.buffer != b.buffer:
        raise Unknown("a pointer may be into either of two tensors")
    return Pointer(a.buffer, indices.choice(integer(condition), a.offset, b.offset))


def _source(op: Op, number: int, at: Position) -> Position | None:
    """For an op that only moves elements, the position in its operand."""
    shape = op.operands[0].type.shape if op.operands else ()
    match op.name:
        case "tt.splat" | "tt.unsplat":
            return (FALSE,) * len(shape)
        case "tt.broadcast":
            return tuple(i if size > 1 else FALSE for i, size in zip(at, shape, strict=True))
        case "tt.expand_dims":
            return at[: (axis := int(op.attribute("axis")))] + at[axis + 1 :]
        case "tt.trans":
            order = [int(axis) for axis in op.attribute("order").split(",")]
            return tuple(at[order.index(axis)] for axis in range(len(at)))
        case "tt.split":
            return (*at, index(number))
        case "tt.reshape":
            if "allow_reorder" in op.text and not _is_only_reduced(op.results[0]):
                raise Unknown(f"{op.place} lets the compiler reorder a tile")
            return unravel(ravel(at, op.results[0].type.shape), shape)
    return None


def _is_only_reduced(value: ttir.Value) -> bool:
    return len(value.type.shape) == 1 and all(
        _is_only_reduced(user.results[0]) if user.name == "arith.extf" else user.name == "tt.reduce"
        for user in value.users
    )
