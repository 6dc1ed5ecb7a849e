"""PTX text as kernels: instructions, with their jumps resolved and their lines of source."""

import re
import string
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath

# No pattern gives back what it has taken, and none needs an end, so that parsing is linear.
_COMMENT = re.compile(r'("[^"\n]*+")|//.*|/\*(?s:.*?)(?:\*/|\Z)')
_FILE = re.compile(r'\.file\s++(\d++)\s++"([^"\n]*+)')
_HEADER = re.compile(r"\.(entry|func)\s([^;{]*+)(\{?)")
_SIGNATURE = re.compile(r"\s*+(?:\([^)]*+\)\s*+)?([\w$]++)\s*+(?:\(([^)]*+))?")
_SHARED = re.compile(r"(\.extern\s++)?(?<![\w.])\.shared\s([^;]*+)")
_BITS = re.compile(r"\.[a-z]++(\d{1,3})\b")
_WORD = re.compile(r"[\w$]++")
_NUMBER = re.compile(r"\d{1,9}")
_PIECE = re.compile(r"\s*+(?:([{}])|\.loc\s(.*)|([\w$]++)\s*+:(?!:)|([^;]*+);)")
_STATEMENT = re.compile(r"(?:@(!?\s*[%\w$]+)\s+)?([\w.:]+)(.*)", re.DOTALL)
_OPERAND = re.compile(r"(?:\{[^}]*+|\[[^]]*+|\([^)]*+|[^,])++")
_NAME = re.compile(r"(?<![\w$%])[%$a-zA-Z_][\w$.]*")
_WRITE_NOTHING = {"bra", "brx", "bar", "barrier", "call", "nanosleep"}
_MAX_SCOPES = 64
SHARED_STEP = 2**18  # Between the made-up addresses of shared arrays. The dynamic one is first.


class Malformed(ValueError):
    """Text that no compiler writes."""


@dataclass
class Instruction:
    opcode: str
    operands: list[str]
    guard: str | None  # `%p` or `!%p`.
    line: str  # Of the candidate's source, ready to show.
    target: int | None = None  # Of a `bra`.

    @cached_property
    def parts(self) -> list[str]:
        return self.opcode.split(".")

    @cached_property
    def name(self) -> str:
        return self.parts[0]

    @cached_property
    def written(self) -> list[str]:
        silent = self.name in _WRITE_NOTHING and "red" not in self.parts
        first = self.operands[0] if self.operands else ""
        return [] if silent or first.startswith("[") else names_in(first)

    @cached_property
    def sources(self) -> list[str]:
        return self.operands[1:] if self.written else self.operands


@dataclass
class Function:
    name: str
    parameters: dict[str, int]  # Their sizes in bytes.
    code: list[Instruction]


@dataclass
class Module:
    kernels: dict[str, Function] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)
    shared: dict[str, int] = field(default_factory=dict)  # Made-up addresses, by symbol.
    static_bytes: dict[str, int] = field(default_factory=dict)  # Of shared arrays.


def names_in(operand: str) -> list[str]:
    return _NAME.findall(operand)


def parse(ptx: str, sources: dict[str, str]) -> Module:
    """`sources` has the text of the candidate's own files, by the names that the compiler saw."""
    ptx = _COMMENT.sub(lambda match: match[1] or "", ptx)
    shown = {
        name: [line.strip()[:200] for line in text.split("\n")] for name, text in sources.items()
    }
    files = {number: PurePath(path).name for number, path in _FILE.findall(ptx)}
    own = {number: (name, shown[name]) for number, name in files.items() if name in shown}
    module, position = Module(), 0
    for number, (dynamic, declaration) in enumerate(_SHARED.findall(ptx), start=2):
        module.shared[_name_and_count(declaration)[0]] = (1 if dynamic else number) * SHARED_STEP
        module.static_bytes |= {} if dynamic else _sizes(declaration)
    while header := _HEADER.search(ptx, position):
        position = header.end()
        if header[3] and (signature := _SIGNATURE.match(header[2])):
            name, listed = signature.groups("")
            code, position = _body(ptx, position, _Lines(own, name))
            functions = module.kernels if header[1] == "entry" else module.functions
            functions[name] = Function(name, _sizes(listed), code)
    return module


def _sizes(listed: str) -> dict[str, int]:
    """Of variables, in bytes."""
    sizes = {}
    for declaration in listed.split(","):
        if bits := _BITS.search(declaration):
            name, count = _name_and_count(declaration)
            sizes[name] = int(bits[1]) // 8 * count
    return sizes


def _name_and_count(declaration: str) -> tuple[str, int]:
    """Of a variable, which may be an array."""
    start, _, size = declaration.partition("[")
    count = _NUMBER.match(size)
    return ["", *_WORD.findall(start)][-1], int(count[0]) if count else 1


class _Lines:
    """The candidate's innermost line, and the kernel's own line that it was inlined at."""

    def __init__(self, own: dict[str, tuple[str, list[str]]], function: str) -> None:
        self._own, self.current = own, function
        self._seen: dict[tuple[str, ...], tuple[str, str]] = {}

    def move(self, directive: str) -> None:
        place, _, caller = directive.partition("inlined_at")
        if len(here := tuple(_NUMBER.findall(place)[:3])) < 2:
            raise Malformed(f"a .loc names no line: {directive[:80]}")
        file, number, *_ = here
        name, lines = self._own.get(file, ("", []))
        self.current, root = self._seen.get(tuple(caller.split()), (self.current, ""))
        if 0 < int(number) <= len(lines):
            called = f" (from line {root})" if root not in ("", number) else ""
            self.current = f"{name}, line {number}{called}: {lines[int(number) - 1]}"
            root = root or number
        self._seen[here] = self.current, root


@dataclass
class _Scope:
    """Inline assembly reuses names in braces of its own, so those get the scope's position."""

    position: int
    names: set[str] = field(default_factory=set)
    counts: dict[str, int] = field(default_factory=dict)  # Of numbered registers, by their stem.

    def declare(self, statement: str) -> None:
        listed = re.findall(r"([%\w$]++)(?:<(\d{1,9})>)?", re.sub(r"\.\w+", " ", statement))
        self.names |= {name for name, count in listed if not count}
        self.counts |= {name: int(count) for name, count in listed if count}

    def __contains__(self, name: str) -> bool:
        stem = name.rstrip(string.digits)
        number = _NUMBER.fullmatch(name, len(stem))
        return name in self.names or bool(number and int(number[0]) < self.counts.get(stem, 0))


def _body(ptx: str, position: int, lines: _Lines) -> tuple[list[Instruction], int]:
    """A function's instructions, and the position of its end."""
    scopes, labels = [_Scope(position)], dict[str, int]()
    code: list[tuple[Instruction, list[_Scope]]] = []
    while scopes:
        if not (piece := _PIECE.match(ptx, position)) or len(scopes) > _MAX_SCOPES:
            raise Malformed(f"a function has no end, or over {_MAX_SCOPES} nested scopes")
        position, (brace, place, label, statement) = piece.end(), piece.groups()
        if brace:
            scopes = [*scopes, _Scope(position)] if brace == "{" else scopes[:-1]
        elif place is not None:
            lines.move(place)
        elif label:
            scopes[-1].names.add(label)
            labels[f"{label}${scopes[-1].position}"] = len(code)
        elif statement.startswith(".reg") and len(scopes) > 1:
            scopes[-1].declare(statement)
        elif statement[:1] != "." and (found := _STATEMENT.match(statement)):
            operands = _OPERAND.findall("".join(found[3].split()))
            code.append((Instruction(found[2], operands, found[1], lines.current), scopes))
    for instruction, around in code:
        if len(around) > 1 or instruction.name == "bra":
            _qualify(instruction, around)
        if instruction.name == "bra":
            instruction.target = labels.get("".join(instruction.operands))
            if instruction.target is None:
                raise Malformed(f"{instruction.line}\na branch names no label")
    return [instruction for instruction, _ in code], position


def _qualify(instruction: Instruction, scopes: list[_Scope]) -> None:
    def innermost(name: re.Match[str]) -> str:
        found = (f"{name[0]}${scope.position}" for scope in reversed(scopes) if name[0] in scope)
        return next(found, name[0])

    instruction.operands = [_NAME.sub(innermost, operand) for operand in instruction.operands]
    instruction.guard = instruction.guard and _NAME.sub(innermost, instruction.guard)
