"""What each of a thread's instructions does, in scalar Triton IR."""

import math
import re
import string
import struct
from functools import partial, reduce

from farm.ptx.block import WARP
from farm.ptx.floats import ADDRESS, bits_of, literal_in, types_of
from farm.ptx.scalar_ir import ScalarIr, Unsupported, Value
from farm.ptx.syntax import Instruction

Registers = dict[str, Value]
_BARRIERS = ("bar", "barrier")
_WIDTHS = {"%p": "i1", "%rs": "i16", "%r": "i32", "%rd": "i64"}
_PLACE = re.compile(r"%(n?)(ctaid|tid)\.([xyz])")
# They round, or advise a cache. Any other modifier must be known to the instruction that has it.
_HARMLESS = re.compile(
    r"r[nzmp]|(no)?ftz|approx|full|NaN|nc|ca|cg|cs|lu|wb|wt|L[12]::.*|relaxed|gpu|to|volatile"
    r"|align\d+"
)
_LIBRARY = {
    "ex2": "exp2", "lg2": "log2",
    **{name: name for name in (
        "add", "sub", "mul", "div", "fma", "neg", "abs", "rcp", "sqrt", "rsqrt",
        "exp", "exp2", "expm1", "log", "log2", "log1p", "tanh", "erf", "sin", "cos", "pow",
    )},
}  # fmt: skip
_INTEGER = {
    "add": "addi", "sub": "subi", "and": "andi", "or": "ori", "xor": "xori", "shl": "shli",
    "shr": "shr{}i", "div": "div{}i", "rem": "rem{}i", "min": "min{}i", "max": "max{}i",
}  # fmt: skip
_UNSIGNED_TESTS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}


def _plain(kind: str) -> str:
    """A type of PTX's, as Triton's IR writes it."""
    return "i1" if kind == "pred" else kind if "f" in kind else f"i{kind[1:]}"


class Instructions:
    def __init__(
        self,
        arguments: dict[str, bytes],
        floats: dict[str, str],
        shared: dict[str, int],
        ir: ScalarIr,
    ) -> None:
        """`floats` has the types of registers that hold them, and `shared` arrays' addresses."""
        self._arguments, self._floats, self._ir = arguments, floats, ir
        self._symbols = {name: str(value) for name, value in (shared | {"WARP_SZ": WARP}).items()}

    def unset(self, register: str) -> Value:
        if kind := self._floats.get(register):
            return self._ir.constant(math.nan, kind)
        return self._ir.op("ub.poison", _WIDTHS.get(register.rstrip(string.digits), "i32"))

    def guard_of(self, instruction: Instruction, registers: Registers) -> Value:
        guard = registers[(instruction.guard or "").lstrip("!")]
        return self._ir.negation(guard) if (instruction.guard or "")[0] == "!" else guard

    def emit(self, instruction: Instruction, runs: Value, registers: Registers) -> None:
        """Updates the registers. `runs` says whether the thread gets here."""
        self._now, self._registers, self._ir.line = instruction, registers, instruction.line
        types = types_of(instruction)
        others = (part for part in instruction.parts[1:] if part not in types)
        modifiers = [part for part in others if not _HARMLESS.fullmatch(part)]
        if instruction.guard or not (types or instruction.name in _BARRIERS):
            raise self._unsupported()
        if instruction.name in _BARRIERS:
            self._barrier(runs, modifiers)
        elif instruction.name == "shfl":
            self._shuffle(runs, types[0], modifiers)
        elif instruction.name in ("ld", "st", "atom", "red"):
            self._access(runs, types[0], modifiers)
        else:
            self._set(instruction.operands[0], self._result(types, modifiers), types[0])

    def _unsupported(self) -> Unsupported:
        now = self._now
        takes_an_address = now.name == "mov" and re.match(r"[a-zA-Z_]", now.operands[-1])
        is_elsewhere = takes_an_address or {"local", "const"}.intersection(now.parts)
        what = "local or constant memory" if is_elsewhere else now.opcode
        return Unsupported(self._now.line, f"the prover does not model {what}")

    def _barrier(self, runs: Value, modifiers: list[str]) -> None:
        words = [word for word in modifiers if word not in ("cta", "aligned")]
        if words not in (["sync"], ["warp", "sync"]):
            raise self._unsupported()
        operands = [self._get(x, "u32") for x in self._now.operands]
        name = "nvvm.bar.warp.sync" if "warp" in words else "nvvm.barrier"
        self._ir.op(name, "i1", *operands, runs)

    def _shuffle(self, runs: Value, kind: str, modifiers: list[str]) -> None:
        results, source, *how = self._now.operands
        register, *predicates = results.split("|")
        value = self._get(source, self._floats.get(register, kind))
        operands = [self._get(x, "u32") for x in how]
        found = self._ir.op(f"nvvm.shfl.sync {modifiers[1]},", value.type, value, *operands, runs)
        self._set(register, found, kind)
        self._registers |= {name: self.unset(name) for name in predicates}

    def _set(self, register: str, value: Value, kind: str) -> None:
        """A load or a conversion extends an integer to the width of its register."""
        if {"{", "|"} & set(register) or (value.type[0] != "i") != (register in self._floats):
            raise self._unsupported()
        width = _WIDTHS.get(register.rstrip(string.digits), value.type)
        is_integer = value.type[0] == "i"
        self._registers[register] = self._resized(value, width, kind) if is_integer else value

    def _get(self, operand: str, kind: str) -> Value:
        kind = _plain(kind)
        operand = self._symbols.get(operand, operand)
        if place := _PLACE.fullmatch(operand):
            name = "num_programs" if place[1] else "program_id"
            return self._ir.op(f"tt.get_{name} {'t' * (place[2] == 'tid')}{place[3]}", "i32")
        if (literal := literal_in(operand)) is not None:
            return self._constant(literal, kind)
        value = self._registers.get(operand)
        if value and value.type[0] == kind[0] == "i" and int(value.type[1:]) > int(kind[1:]):
            return self._resized(value, kind, "u")
        if not value or value.type != kind:
            raise self._unsupported()
        return value

    def _constant(self, bits: int, kind: str) -> Value:
        width = bits_of(kind)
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
            case "cvt", ["sat"] if types == ["f32", "f32"]:
                ends = (ir.constant(end, kind) for end in (0.0, 1.0))
                return ir.op("tt.clampf", kind, self._get(sources[0], kind), *ends)
            case (("min" | "max") as name, []) if "f" in kind:  # Of two, or of three.
                values = [self._get(x, kind) for x in sources]
                return reduce(partial(ir.op, f"math.{name}", kind), values)
            case name, [] if "f" in kind and name in _LIBRARY:
                return ir.op(f"math.{_LIBRARY[name]}", kind, *(self._get(x, kind) for x in sources))
            case (("mul" | "mad"), ["lo" | "wide" | "hi" as part]) if "f" not in kind:
                return self._product(part, kind, sources)
            case (("shl" | "shr") as name, []):
                value, amount = self._get(sources[0], kind), self._get(sources[1], "u32")
                return ir.op(f"arith.{_INTEGER[name].format(sign)}", value.type, value, amount)
            case name, [] if name in _INTEGER and "f" not in kind:
                a, b = (self._get(x, kind) for x in sources)
                return ir.op(f"arith.{_INTEGER[name].format(sign)}", a.type, a, b)
            case "not", [] if kind == "pred":
                return ir.negation(self._get(sources[0], kind))
            case (("neg" | "not") as name, []):
                value = self._get(sources[0], kind)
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
        space, *rest = (word.removesuffix("::cta") for word in modifiers or ["global"])
        if space == "add":  # A generic address.
            space, rest = "global", modifiers
        place = ADDRESS.fullmatch(operands[name in ("ld", "atom")])
        register = operands[0 if name == "ld" else -1]
        element = self._floats.get(register, _plain(kind))
        is_known = space in ("global", "shared") and rest == ["add"] * (name in ("atom", "red"))
        if not place or bits_of(element) != bits_of(kind):
            raise self._unsupported()
        base, offset, attributes = place[1], int(place[2] or 0), f"{{{space}}}"
        attributes += " {read_only}" * ("nc" in self._now.parts)
        if aligned := re.search(r"\.align(\d+)", self._now.opcode):
            attributes += f" {{alignment = {aligned[1]}}}"
        if (name, space) == ("ld", "param") and base in self._arguments:
            raw = self._arguments[base][offset : offset + bits_of(kind) // 8]
            self._set(register, self._constant(int.from_bytes(raw, "little"), element), kind)
        elif not is_known:
            raise self._unsupported()
        elif name == "ld":
            pointer = self._pointer(base, offset, element, f"{attributes} {{low_bits}}")
            loaded = self._ir.op("tt.load", element, pointer, runs, attributes=attributes)
            self._set(register, loaded, kind)
        else:
            value = self._get(register, element.replace("i", "u"))
            self._store(base, offset, value, runs, attributes)

    def _store(self, base: str, offset: int, value: Value, runs: Value, attributes: str) -> None:
        """The compiler stores a float's zero as an integer's, which has the same bits."""
        attributes += " {any_format}" * (value.literal == 0)
        pointer = self._pointer(base, offset, value.type, attributes)
        adds = f"tt.atomic_rmw {'f' * (value.type[0] != 'i')}add,"
        name = "tt.store" if self._now.name == "st" else adds
        before = self._ir.op(name, value.type, pointer, value, runs, attributes=attributes)
        if self._now.name == "atom":
            self._registers[self._now.operands[0]] = before

    def _pointer(self, base: str, offset: int, element: str, attributes: str) -> Value:
        ir = self._ir
        start = self._get(base, "u32" if "shared" in attributes else "u64")
        address = ir.op("arith.addi", start.type, start, ir.constant(offset, start.type))
        return ir.op("tt.int_to_ptr", f"!tt.ptr<{element}>", address, attributes=attributes)
