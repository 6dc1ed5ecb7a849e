"""Reads Triton's IR, in the form that it prints."""

import re
import struct
from dataclasses import dataclass, field
from functools import cache
from pathlib import PurePath
from typing import NamedTuple

from farm.proofs.outcomes import Unknown
from farm.sources.source import MAIN

_VALUE = re.compile(r"%[\w.$#-]+")
_TYPE = re.compile(r"(?:tensor<((?:\d+x)+))?(!tt\.ptr<\w+|!tt\.tensordesc<\w+|b?f\d+\w*|i\d+)")
_OP = re.compile(r'(?:((?:%[\w.$-]+(?::\d+)?(?:, )?)+) = )?"?([\w.]+)"?(.*)')
_LOCATION = re.compile(r" loc\((#loc\d*)\)$")
# They change no value. Any op that the prover does not know ends the proof, even if it is unused.
_IGNORED = ("tt.assert", "tt.print", "llvm.intr.assume", "ttg.barrier", "gpu.barrier")
_KNOWN = {
    "addptr", "atomic_rmw", "bitcast", "broadcast", "clampf", "descriptor_load", "descriptor_store",
    "dot", "expand_dims", "extern_elementwise", "fp_to_fp", "func", "get_num_programs",
    "get_program_id", "int_to_ptr", "join", "load", "make_range", "make_tensor_descriptor",
    "precise_divf", "precise_sqrt", "reduce", "reduce.return", "reshape", "return", "scan",
    "scan.return", "splat", "split", "store", "trans", "unsplat",
}  # fmt: skip
_PURE = ("arith", "math")
# What a CUDA thread has besides. The last operand of the first three says whether they run.
BARRIER, WARP_BARRIER, SHUFFLE = "nvvm.barrier", "nvvm.bar.warp.sync", "nvvm.shfl.sync"
SHARED_ARRAY, UNSET = "memref.global", "ub.poison"
_OF_THREADS = (BARRIER, WARP_BARRIER, SHUFFLE, SHARED_ARRAY, UNSET)
_CONTROL = ("scf.for", "scf.if", "scf.yield", "scf.while", "scf.condition", "cf.cond_br", "cf.br")
LOOPS = ("scf.for", "scf.while")


class Type(NamedTuple):
    shape: tuple[int, ...]
    element: str

    @property
    def is_float(self) -> bool:
        return self.element[0] in "bf"

    @property
    def bits(self) -> int:
        found = re.match(r"(?:i|b?f)(\d+)", self.element)
        return int(found[1]) if found else 64

    @property
    def pointee(self) -> "Type":
        return Type(self.shape, self.element.removeprefix("!tt.ptr<"))


@dataclass(eq=False)
class Value:
    type: Type
    block: "Block"
    op: "Op | None"  # None for a parameter of the block.
    number: int  # Among the op's results, or the block's parameters.
    users: list["Op"] = field(default_factory=list)


@dataclass(eq=False)
class Block:
    owner: "Op | None"
    loops: tuple["Op", ...] = ()  # That it is inside, from the outermost.
    parameters: list[Value] = field(default_factory=list)
    ops: list["Op"] = field(default_factory=list)
    # The branches that lead here, and whether each does so when its condition holds.
    entries: list[tuple["Op", bool]] = field(default_factory=list)

    @property
    def yielded(self) -> list[Value]:
        return self.ops[-1].operands


@dataclass(eq=False)
class Op:
    name: str
    text: str  # After its name.
    block: Block
    operands: list[Value]
    position: int  # In the text.
    place: str = ""  # The line of the source, such as "line 12".
    results: list[Value] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)

    def attribute(self, name: str) -> str:
        found = re.search(rf'\b{name} = (?:array<i32: ([^>]*)|"?([\w-]+))', self.text)
        return found[1] or found[2] if found else ""

    @property
    def is_shared(self) -> bool:
        """Whether it makes a pointer into shared memory, or goes through one."""
        return "{shared}" in self.text

    @property
    def word(self) -> str:
        """The first after its name: a predicate, an axis or a literal."""
        return self.text.split()[0].removeprefix("dense<").rstrip(",>")

    @property
    def literal(self) -> int | float:
        element, word = self.results[0].type.element, self.word
        if element[0] == "i":
            return word == "true" if word in ("true", "false") else int(word)
        if not word.startswith("0x"):
            return float(word)
        layout = {"f16": ">e", "bf16": ">f", "f32": ">f", "f64": ">d"}[element]
        return struct.unpack(layout, bytes.fromhex(word[2:] + "0000" * (element == "bf16")))[0]


class Kernel(NamedTuple):
    parameters: list[Value]
    ops: list[Op]  # In the order of the text.


def _types(text: str) -> list[Type]:
    return [Type(tuple(map(int, s.split("x")[:-1])), t) for s, t in _TYPE.findall(text)]


def _result_types(name: str, text: str) -> list[Type]:
    if "->" in text:
        return _types(text.rpartition("->")[2])
    found = _types(text.rpartition(" : ")[2]) if " : " in text else [Type((), "i1")]
    match name:
        case "tt.addptr":
            return found[:1]
        case "tt.load":
            return [found[0].pointee]
        case "arith.cmpi" | "arith.cmpf":
            return [Type(found[0].shape, "i1")]
        case "tt.make_tensor_descriptor":
            return [Type((), "!tt.tensordesc")]
    return found[-1:]


def _places(text: str) -> dict[str, str]:
    """For each location, the innermost line that is in the candidate's own files."""
    places: dict[str, str] = {}
    for name, body in re.findall(r"^(#loc\d*) = loc\((.*)\)$", text, re.MULTILINE):
        if (found := re.fullmatch(r'"(.*)":(\d+):\d+', body)) and "-packages/" not in found[1]:
            file = PurePath(found[1]).name
            places[name] = f"line {found[2]}" if file == MAIN else f"{file}, line {found[2]}"
        else:
            inner = (places.get(other) for other in re.findall(r"#loc\d*", body))
            places[name] = next(filter(None, inner), "")
    return places


class _Parser:
    def __init__(self, text: str) -> None:
        self._places = _places(text)
        self._values: dict[str, Value] = {}
        self._labels: dict[str, Block] = {}
        self._block = Block(None)
        self._unnamed: list[list[str]] = []  # The results of each open op, until it closes.
        self.ops: list[Op] = []

    def read(self, line: str) -> None:
        place = found[1] if (found := _LOCATION.search(line)) else ""
        line, owner = _LOCATION.sub("", line), self._block.owner
        if line.startswith("}") and owner:
            self._close(owner, line, self._places.get(place, ""))
        elif line.startswith("^") and owner and owner.name != "tt.func":
            self._define_parameters(line)
        elif line.startswith("^"):
            self._block = self._labels[line.partition(":")[0]]
        elif found := _OP.fullmatch(line):
            self._op(found[1], found[2], found[3], self._places.get(place, ""))
        elif line != "}":
            raise Unknown(f"its IR has a line that cannot be read: {line[:80]}")

    def _op(self, results: str | None, name: str, text: str, place: str) -> None:
        if name in _IGNORED or name == "module":
            return
        dialect, _, short = name.partition(".")
        known = short in _KNOWN if dialect == "tt" else dialect in _PURE
        known |= name in _CONTROL + _OF_THREADS
        if not known or "pure = false" in text or (name == "tt.func" and self.ops):
            raise Unknown(f"{place or 'a kernel'} uses {name}")
        names = _VALUE.findall(text) if name != "tt.func" else []
        # In a loop's header, each name before an `=` is a parameter.
        parameters = re.findall(rf"({_VALUE.pattern}) = ", text)
        operands = [self._values[other] for other in names if other not in parameters]
        op = Op(name, text, self._block, operands, len(self.ops), place)
        self.ops.append(op)
        self._block.ops.append(op)
        for operand in operands:
            operand.users.append(op)
        named = [
            f"{base}#{n}" if count else base
            for base, _, count in (part.partition(":") for part in (results or "").split(", "))
            for n in range(int(count or bool(base)))
        ]
        if dialect == "cf":
            self._branch(op)
        elif text.endswith("{"):
            self._unnamed.append(named)
            self._open(op)
            if name == "tt.func":
                self._define_parameters(text)
            carried = [value.type for value in operands[2 * (name == "scf.for") :]]
            self._block.parameters += self._define(parameters, carried, None)
        elif named:
            op.results = self._define(named, _result_types(name, text) * len(named), op)

    def _branch(self, op: Op) -> None:
        if "(" in op.text:
            raise Unknown(f"{op.place} passes values to a branch")
        for label, holds in zip(re.findall(r"\^\w+", op.text), (True, False), strict=False):
            block = self._labels.setdefault(label, Block(self._block.owner))
            if block.ops:
                raise Unknown(f"{op.place} branches backwards")
            block.entries.append((op, holds))

    def _open(self, op: Op) -> None:
        self._block = Block(op, op.block.loops + (op,) * (op.name in LOOPS))
        op.blocks.append(self._block)

    def _close(self, op: Op, line: str, place: str) -> None:
        if line.endswith("{") and not line.startswith("} {"):  # `else`, or a while's `do`.
            self._open(op)
            return
        self._block, op.place = op.block, place
        names = self._unnamed.pop()
        if op.name.startswith("scf.") and names:
            types = [value.type for value in op.blocks[0].yielded[op.name == "scf.while" :]]
        else:
            types = _types(line.rpartition("->")[2])
        op.results = self._define(names, types, op)

    def _define_parameters(self, text: str) -> None:
        declared = re.findall(rf"({_VALUE.pattern}): (\S+)", text)
        types = [_types(kind)[0] for _, kind in declared]
        self._block.parameters = self._define([name for name, _ in declared], types, None)

    def _define(self, names: list[str], types: list[Type], op: Op | None) -> list[Value]:
        values = [Value(types[n], self._block, op, n) for n in range(len(names))]
        self._values.update(zip(names, values, strict=True))
        return values


@cache
def parse(text: str) -> Kernel:
    parser = _Parser(text)
    for line in map(str.strip, text.splitlines()):
        if line and not line.startswith("#loc"):
            parser.read(line)
    return Kernel(parser.ops[0].blocks[0].parameters, parser.ops)
