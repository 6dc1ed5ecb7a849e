"""Which registers hold floats, and code in which each holds only one.

A load or a move may only say `.b32`, and a register may hold two halves. Every rewrite here keeps
the bits, and the prover checks each access against its tensor's type, so a wrong guess only ends
a proof.
"""

import re
from dataclasses import replace
from itertools import accumulate

import networkx as nx

from farm.ptx.scalar_ir import Unsupported
from farm.ptx.syntax import Instruction, names_in

_TYPE = re.compile(r"[bsu](?:8|16|32|64)|b?f(?:16|32|64)(?:x2)?|pred")
ADDRESS = re.compile(r"\[([%\w$]+)(?:\+(-?\d+))?\]")
_COPIED = {"mov": 2, "selp": 3, "shfl": 2}  # How many of its first operands have one type.
Code = list[Instruction]


def types_of(instruction: Instruction) -> list[str]:
    return [part for part in instruction.parts if _TYPE.fullmatch(part)]


def bits_of(kind: str) -> int:
    size, _, count = kind.lstrip("bfisu").partition("x")
    return int(size) * int(count or 1) if size.isdigit() else 1


def literal_in(operand: str) -> int | None:
    """Its bits, if it is a number."""
    if found := re.fullmatch(r"(-?\d+)U?|0[xfd]([0-9A-Fa-f]+)U?", operand):
        return int(found[1]) if found[1] else int(found[2], 16)
    return None


def unpacked(code: Code) -> tuple[Code, dict[str, str]]:
    """With no vectors or pairs, and the type of each register that holds a float."""
    code = _rewritten([_scalars(one) for one in code])
    halves = {kind.removesuffix("x2") for one in code for kind in types_of(one) if "f16" in kind}
    shifted = _bfloats_by_shifts(code)
    guess = "bf16" if shifted else min(halves, default="f32")
    for bits in (64, 32):
        pairs = {name for one in code for name in _pairs_in(one, bits)}
        pairs |= shifted | _widened_halves(code) if bits == 32 else set()
        if bits > bits_of(guess):  # A zero that is only stored to shared memory may be of any type.
            others = [one for one in code if one.name != "st" or "shared" not in one.opcode]
            pairs |= _only_copied(others, bits) - _addresses_in(code)
        pairs = set(_spread(code, dict.fromkeys(pairs, "")))
        code = _rewritten([_halved(one, pairs, bits // 2) for one in code])
    guessed = dict.fromkeys(_only_copied(code, bits_of(guess)), guess)
    return code, guessed | _floats_in(code)


def _rewritten(parts: list[Code]) -> Code:
    starts = [0, *accumulate(map(len, parts))]
    return [
        one if one.target is None else replace(one, target=starts[one.target])
        for several in parts
        for one in several
    ]


def _like(one: Instruction, opcode: str, *operands: str) -> Instruction:
    return replace(one, opcode=opcode, operands=list(operands))


def _items(operand: str) -> list[str]:
    return operand.strip("{}").split(",")


def _accesses(one: Instruction, opcode: str, registers: list[str], bits: int) -> Code:
    """A load or a store of each register in turn. One that loads its own base comes last.

    The first says how the whole must be aligned, with a made-up modifier.
    """
    if not (place := ADDRESS.fullmatch(one.operands[one.name == "ld"])):
        return [one]
    found, aligned = [], opcode
    if "align" not in opcode:
        aligned = opcode.replace(".", f".align{len(registers) * bits // 8}.", 1)
    for n, register in sorted(enumerate(registers), key=lambda item: item[1] == place[1]):
        address = f"[{place[1]}+{int(place[2] or 0) + n * bits // 8}]"
        operands = (register, address) if one.name == "ld" else (address, register)
        found.append(_like(one, re.sub(r"\.align\d+", "", opcode) if n else aligned, *operands))
    return found


def _scalars(one: Instruction) -> Code:
    if one.name not in ("ld", "st") or not (vector := re.search(r"\.v[248]\b", one.opcode)):
        return [one]
    registers = _items(one.operands[one.name == "st"])
    return _accesses(one, one.opcode.replace(vector[0], ""), registers, bits_of(one.parts[-1]))


def _copied(one: Instruction) -> list[str]:
    """The operands that it gives one value."""
    operands = [x.partition("|")[0] for x in one.operands[: _COPIED.get(one.name, 0)]]
    return [] if any(x[0] == "{" for x in operands) else operands


def _spread(code: Code, known: dict[str, str]) -> dict[str, str]:
    """To the registers that these are copied to or from."""
    copies = nx.utils.UnionFind(known)
    for one in code:
        copies.union(*(name for operand in _copied(one) for name in names_in(operand)))
    by_group = {copies[name]: kind for name, kind in known.items()}
    return {name: by_group[copies[name]] for name in list(copies) if copies[name] in by_group}


def _typed(one: Instruction) -> dict[str, str]:
    """The registers that it says are floats, or pairs of them."""
    types, found = types_of(one), dict[str, str]()
    for n, operand in enumerate(one.operands[: 3 if one.name == "selp" else None]):
        kind = types[min(n, len(types) - 1)] if types else ""
        if "f" in kind and operand[0] not in "[{" and (n or one.name != "setp"):
            found |= dict.fromkeys(names_in(operand), kind)
    return found


def _floats_in(code: Code) -> dict[str, str]:
    return _spread(code, {name: kind for one in code for name, kind in _typed(one).items()})


def _only_copied(code: Code, bits: int) -> set[str]:
    """Registers of that width that are only loaded, stored and moved, as in a copy of a tile."""
    written = {name for one in code for name in one.written}
    moved, used = set[str](), set[str]()
    for one in code:
        data = _copied(one)
        if one.name in ("ld", "st") and bits_of(one.parts[-1]) == bits:
            moved.update(data := [one.operands[one.name == "st"]])
        used.update(*(names_in(x) for x in one.operands if x not in data), _typed(one))
        used.update(name for x in data for name in names_in(x) if name not in written)
    moved, used = (
        set(_spread(code, dict.fromkeys(names, ""))) for names in (moved & written, used)
    )
    return moved - used


def _addresses_in(code: Code) -> set[str]:
    return {found[1] for one in code for x in one.operands if (found := ADDRESS.fullmatch(x))}


def _half_taken(one: Instruction) -> int | None:
    """A float32 whose low bits are 0 is a bfloat16. Which half of its source would that be?"""
    return {"shl.b32 16": 0, "and.b32 -65536": 1}.get(" ".join([one.opcode, *one.operands[2:]]))


def _bfloats_by_shifts(code: Code) -> set[str]:
    floats = _floats_in(code)
    shifts = (one for one in code if _half_taken(one) is not None and one.operands[0] in floats)
    return {one.operands[1] for one in shifts}


def _widened_halves(code: Code) -> set[str]:
    """The 32-bit registers that 16-bit floats travel in, as they do through a shuffle."""
    floats, orders = _floats_in(code), {"cvt.u32.u16": 1, "cvt.u16.u32": -1}
    sides = (one.operands[:: orders[one.opcode]] for one in code if one.opcode in orders)
    return {wide for wide, narrow in sides if narrow in floats}


def _pairs_in(one: Instruction, bits: int) -> list[str]:
    if one.opcode == f"mov.b{bits}" and any(x[0] == "{" for x in one.operands):
        return [name for x in one.operands if x[0] != "{" for name in names_in(x)]
    return [name for name, kind in _typed(one).items() if "x2" in kind and bits_of(kind) == bits]


def _halves(operand: str, pairs: set[str], bits: int) -> list[str]:
    """The low one first. A float32 or a predicate that goes with a pair is not halved."""
    if operand in pairs:
        return [f"{operand}.0", f"{operand}.1"]
    if (literal := literal_in(operand)) is not None:
        return [str(literal >> shift & 2**bits - 1) for shift in (0, bits)]
    return _items(operand) if operand[0] == "{" else [operand, operand]


def _halved(one: Instruction, pairs: set[str], bits: int) -> Code:
    if pairs.isdisjoint(name for operand in one.operands for name in names_in(operand)):
        return [one]
    whole, half, wide = bits_of((types_of(one) or [""])[0]), f"b{bits}", f"u{2 * bits}"
    opcode, move = ".".join([*one.parts[:-1], half]), f"mov.{half}"
    split = [_halves(operand, pairs, bits) for operand in one.operands]
    sides = list(zip(*split, strict=False))
    match one.name, one.operands:
        case ("ld", [data, _]) | ("st", [_, data]) if data in pairs and whole == 2 * bits:
            return _accesses(one, opcode, _halves(data, pairs, bits), bits)
        case "ld", [data, _] if data in pairs and one.parts[-1] in (half, f"u{bits}"):
            return [_like(one, opcode, *sides[0]), _like(one, move, sides[1][0], "0")]
        case "st", [_, data] if data in pairs and whole == bits:
            return [_like(one, opcode, *sides[0])]
        case (("mov" | "selp"), _) if whole == 2 * bits and set(map(len, split)) == {2}:
            return [_like(one, opcode, *side) for side in sides if side[0] != "_"]
        case "shfl", [data, source, *how] if source in pairs:
            halves = zip(_halves(data.partition("|")[0], pairs, bits), split[1], strict=True)
            return [_like(one, opcode, *side, *how) for side in halves]
        case "cvt", [data, high, low] if data in pairs and "x2" in one.opcode:
            single = one.opcode.replace("x2", "")
            return [_like(one, single, to, x) for to, x in zip(split[0], (low, high), strict=True)]
        case "cvt", [data, source] if one.opcode == f"cvt.{wide}.u{bits}" and source not in pairs:
            return [_like(one, move, *sides[0]), _like(one, move, sides[1][0], "0")]
        case "cvt", [data, _] if one.opcode == f"cvt.u{bits}.{wide}" and data not in pairs:
            return [_like(one, move, *sides[0])]
        case _, [data, _, _] if (n := _half_taken(one)) is not None and data not in pairs:
            return [_like(one, "cvt.f32.bf16", data, split[1][n])]
        case _ if one.parts[-1].endswith("x2") and pairs.issuperset(one.operands):
            return [_like(one, one.opcode.removesuffix("x2"), *side) for side in sides]
    raise Unsupported(one.line, f"the prover does not model {one.opcode} on packed values")
