"""What each of a thread's instructions does, in scalar Triton IR."""

import re
import struct

import networkx as nx

from farm.ptx.scalar_ir import ScalarIr, Unsupported, Value
from farm.ptx.syntax import Function, Instruction, names_in

Registers = dict[str, Value]
_TYPE = re.compile(r"[bsu](?:8|16|32|64)|b?f(?:16|32|64)|pred")
_WIDTHS = {"%p": "i1", "%rs": "i16", "%r": "i32", "%rd": "i64"}
_PLACE = re.compile(r"%(n?)(ctaid|tid)\.([xyz])")
_ADDRESS = re.compile(r"\[([%\w$]+)(?:\+(-?\d+))?\]")
# They round, or advise a cache. Any other modifier must be known to the instruction that has it.
_HARMLESS = re.compile(r"r[nzmp]|ftz|approx|full|NaN|nc|ca|cg|cs|lu|wb|wt|L[12]::.*|relaxed|gpu|to")
_LIBRARY = {
    "ex2": "exp2", "lg2": "log2",
    **{name: name for name in (
        "add", "sub", "mul", "div", "fma", "neg", "abs", "min", "max", "rcp", "sqrt", "rsqrt",
        "exp", "exp2", "expm1", "log", "log2", "log1p", "tanh", "erf", "sin", "cos", "pow",
    )},
}  # fmt: skip
_INTEGER = {
    "add": "addi", "sub": "subi", "and": "andi", "or": "ori", "xor": "xori", "shl": "shli",
    "shr": "shr{}i", "div": "div{}i", "rem": "rem{}i", "min": "min{}i", "max": "max{}i",
}  # fmt: skip
_UNSIGNED_TESTS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}


def _types_of(instruction: Instruction) -> list[str]:
    return [part for part in instruction.parts if _TYPE.fullmatch(part)]


def _plain(kind: str) -> str:
    """A type of PTX's, as Triton's IR writes it."""
    return "i1" if kind == "pred" else kind if "f" in kind else f"i{kind[1:]}"


def _floats_in(code: list[Instruction]) -> dict[str, str]:
    """The registers that hold floats, with their types. A load or a move may only say `.b32`."""
    copies, known = nx.utils.UnionFind(), {}
    for one in code:
        types = _types_of(one)
        if one.name in ("mov", "selp"):
            copies.union(*(name for operand in one.operands[:3] for name in names_in(operand)))
        for n, operand in enumerate(one.operands[: 3 if one.name == "selp" else None]):
            kind = types[min(n, len(types) - 1)] if types else ""
            if "f" in kind and operand[0] != "[" and (n or one.name != "setp"):
                known.update(dict.fromkeys(names_in(operand), kind))
    by_group = {copies[name]: kind for name, kind in known.items()}
    return {name: by_group[copies[name]] for name in list(copies) if copies[name] in by_group}


class Instructions:
    def __init__(self, kernel: Function, arguments: tuple[bytes, ...], ir: ScalarIr) -> None:
        self._ir, self._floats = ir, _floats_in(kernel.code)
        self._arguments = dict(zip(kernel.parameters, arguments, strict=True))

    def guard_of(self, instruction: Instruction, registers: Registers) -> Value:
        guard = registers[(instruction.guard or "").lstrip("!")]
        return self._ir.negation(guard) if (instruction.guard or "")[0] == "!" else guard

    def emit(self, instruction: Instruction, runs: Value, registers: Registers) -> None:
        """Updates the registers. `runs` says whether the thread gets here."""
        self._now, self._registers, self._ir.line = instruction, registers, instruction.line
        types = _types_of(instruction)
        others = (part for part in instruction.parts[1:] if part not in types)
        modifiers = [part for part in others if not _HARMLESS.fullmatch(part)]
        if instruction.guard or not types:
            raise self._unsupported()
        if instruction.name in ("ld", "st", "atom", "red"):
            self._access(runs, types[0], [word for word in modifiers if word != "global"])
        else:
            self._set(instruction.operands[0], self._result(types, modifiers), types[0])

    def _unsupported(self) -> Unsupported:
        now = self._now
        takes_an_address = now.name == "mov" and re.match(r"[a-zA-Z_]", now.operands[-1])
        is_elsewhere = takes_an_address or {"shared", "local", "const"}.intersection(now.parts)
        what = "memory that is no tensor's, such as shared memory" if is_elsewhere else now.opcode
        return Unsupported(self._now.line, f"the prover does not model {what}")

    def _set(self, register: str, value: Value, kind: str) -> None:
        """A load or a conversion extends an integer to the width of its register."""
        if {"{", "|"} & set(register) or (value.type[0] != "i") != (register in self._floats):
            raise self._unsupported()
        width = _WIDTHS.get(register.rstrip("0123456789"), value.type)
        is_integer = value.type[0] == "i"
        self._registers[register] = self._resized(value, width, kind) if is_integer else value

    def _get(self, operand: str, kind: str) -> Value:
        kind = self._floats.get(operand, _plain(kind)) if kind[0] == "b" else _plain(kind)
        if place := _PLACE.fullmatch(operand):
            name = "num_programs" if place[1] else "program_id"
            return self._ir.op(f"tt.get_{name} {'t' * (place[2] == 'tid')}{place[3]}", "i32")
        if re.fullmatch(r"0[fd][0-9A-F]+|-?\d+|0x[0-9A-Fa-f]+U?", operand):
            is_hex = operand[1:2].isalpha()
            return self._constant(
                int(operand[2:].rstrip("U"), 16) if is_hex else int(operand), kind
            )
        value = self._registers.get(operand)
        if value and value.type[0] == kind[0] == "i" and int(value.type[1:]) > int(kind[1:]):
            return self._resized(value, kind, "u")
        if not value or value.type != kind:
            raise self._unsupported()
        return value

    def _constant(self, bits: int, kind: str) -> Value:
        width = int(re.sub(r"\D", "", kind))
        raw = (bits % 2**width).to_bytes(max(width // 8, 1), "little")
        if kind[0] == "i":
            return self._ir.constant(int.from_bytes(raw, "little", signed=True), kind)
        layout = {"f16": "<e", "f64": "<d"}.get(kind, "<f")
        return self._ir.constant(struct.unpack(layout, b"\0\0" * (kind == "bf16") + raw)[0], kind)

    def _resized(self, value: Value, kind: str, sign: str) -> Value:
        if value.type == kind:
            return value
        is_wider = int(kind[1:]) > int(value.type[1:])
        name = f"ext{'s' if sign[0] == 's' else 'u'}i" if is_wider else "trunci"
        return self._ir.op(f"arith.{name}", kind, value)

    def _result(self, types: list[str], modifiers: list[str]) -> Value:
        ir, (destination, *sources), kind = self._ir, self._now.operands, types[-1]
        sign = "s" if kind[0] == "s" else "u"
        match self._now.name, modifiers:
            case ("mov", []) | ("cvta", ["global"]):
                return self._get(sources[0], self._floats.get(destination, kind))
            case "selp", []:
                a, b = (self._get(x, self._floats.get(destination, kind)) for x in sources[:2])
                return ir.select(self._get(sources[2], "pred"), a, b)
            case "setp", [test] if len(sources) == 2:
                test = _UNSIGNED_TESTS.get(test, test)
                name = f"cmpf o{test.removesuffix('u')}" if "f" in kind else f"cmpi {sign}{test}"
                return ir.op(f"arith.{name},", "i1", *(self._get(x, kind) for x in sources))
            case "cvt", [] if len(sources) == 1 and ("f" in types[0] or "f" not in kind):
                value, wanted = self._get(sources[0], kind), _plain(types[0])
                if "f" not in wanted:
                    return self._resized(value, wanted, sign)
                return ir.op("arith.extf" if "f" in kind else f"arith.{sign}itofp", wanted, value)
            case name, [] if "f" in kind and name in _LIBRARY:
                return ir.op(f"math.{_LIBRARY[name]}", kind, *(self._get(x, kind) for x in sources))
            case (("mul" | "mad"), ["lo" | "wide" | "hi" as part]) if "f" not in kind:
                return self._product(part, kind, sources)
            case (("shl" | "shr") as name, []):
                value, amount = self._get(sources[0], kind), self._get(sources[1], "u32")
                return ir.op(f"arith.{_INTEGER[name].format(sign)}", value.type, value, amount)
            case name, [] if name in _INTEGER and "f" not in kind:
                a, b = (self._get(x, kind.replace("b", "u")) for x in sources)
                return ir.op(f"arith.{_INTEGER[name].format(sign)}", a.type, a, b)
            case "not", [] if kind == "pred":
                return ir.negation(self._get(sources[0], kind))
            case (("neg" | "not") as name, []):
                value = self._get(sources[0], kind.replace("b", "u"))
                start = ir.constant(-(name == "not"), value.type)
                return ir.op("arith.subi", value.type, start, value)
        raise self._unsupported()

    def _product(self, part: str, kind: str, sources: list[str]) -> Value:
        ir, bits = self._ir, int(kind[1:])
        if part != "lo" and bits == 64:
            raise self._unsupported()
        width = f"i{bits if part == 'lo' else 2 * bits}"
        factors = (self._resized(self._get(x, kind), width, kind) for x in sources[:2])
        product = ir.op("arith.muli", width, *factors)
        if part == "hi":
            high = ir.op("arith.shrsi", width, product, ir.constant(bits, width))
            product = self._resized(high, f"i{bits}", kind)
        if sources[2:]:
            term = self._get(sources[2], f"u{product.type[1:]}")
            return ir.op("arith.addi", product.type, product, term)
        return product

    def _access(self, runs: Value, kind: str, modifiers: list[str]) -> None:
        name, operands = self._now.name, self._now.operands
        is_read = name in ("ld", "atom")
        place = _ADDRESS.fullmatch(operands[is_read])
        allowed = [["add"]] if name in ("atom", "red") else [[], ["v2"], ["v4"]]
        is_parameter = name == "ld" and modifiers[:1] == ["param"]
        if not place or modifiers[is_parameter:] not in allowed:
            raise self._unsupported()
        size = int(re.sub(r"\D", "", kind)) // 8
        for n, register in enumerate(operands[0 if name == "ld" else -1].strip("{}").split(",")):
            offset = int(place[2] or 0) + n * size
            element = self._floats.get(register, _plain(kind))
            if is_parameter and place[1] in self._arguments:
                raw = self._arguments[place[1]][offset : offset + size]
                self._set(register, self._constant(int.from_bytes(raw, "little"), element), kind)
            elif name == "ld":
                pointer = self._pointer(place[1], offset, element, "{low_bits}")
                self._set(register, self._ir.op("tt.load", element, pointer, runs), kind)
            else:
                self._store(place[1], offset, self._get(register, element.replace("i", "u")), runs)

    def _store(self, base: str, offset: int, value: Value, runs: Value) -> None:
        """The compiler stores a float's zero as an integer's, which has the same bits."""
        pointer = self._pointer(base, offset, value.type, "{any_format}" * (value.literal == 0))
        adds = f"tt.atomic_rmw {'f' * (value.type[0] != 'i')}add,"
        name = "tt.store" if self._now.name == "st" else adds
        before = self._ir.op(name, value.type, pointer, value, runs)
        if self._now.name == "atom":
            self._registers[self._now.operands[0]] = before

    def _pointer(self, base: str, offset: int, element: str, attributes: str) -> Value:
        ir = self._ir
        address = ir.op("arith.addi", "i64", self._get(base, "u64"), ir.constant(offset, "i64"))
        return ir.op("tt.int_to_ptr", f"!tt.ptr<{element}>", address, attributes=attributes)
