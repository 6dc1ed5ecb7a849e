"""PTX text as kernels: instructions, with their jumps resolved and their lines of source."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath

_COMMENT = re.compile(r'(".*?")|//.*|/\*(?s:.*?)\*/')
_FUNCTION = re.compile(r"\.(entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)\s*(?:\(([^)]*)\))?[^;{]*\{")
_PARAMETER = re.compile(r"\.[a-z]+(\d+)\b.*?([\w$]+)\s*(?:\[(\d+)\])?\s*$", re.DOTALL)
_SHARED = re.compile(r"(\.extern\s+)?(?<![\w.])\.shared\s[^;]*?([\w$]+)\s*(?:\[\d*\]\s*)*;")
_PIECE = re.compile(r"\s*(?:([{}])|\.loc\s(.*)|([\w$]+)\s*:(?!:)|([^;]*);)")
_STATEMENT = re.compile(r"(?:@(!?\s*[%\w$]+)\s+)?([\w.:]+)(.*)", re.DOTALL)
_OPERAND = re.compile(r"(?:\{[^}]*\}|\[[^]]*\]|\([^)]*\)|[^,])+")
_NAME = re.compile(r"(?<![\w$%])[%$a-zA-Z_][\w$.]*")
_WRITE_NOTHING = {"bra", "brx", "bar", "barrier", "call", "nanosleep"}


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


def names_in(operand: str) -> list[str]:
    return _NAME.findall(operand)


def parse(ptx: str, sources: dict[str, str]) -> Module:
    """`sources` has the text of the candidate's own files, by the names that the compiler saw."""
    ptx = _COMMENT.sub(lambda match: match[1] or "", ptx)
    files = {n: PurePath(path).name for n, path in re.findall(r'\.file\s+(\d+)\s+"(.*?)"', ptx)}
    own = {n: (name, sources[name].split("\n")) for n, name in files.items() if name in sources}
    module = Module()
    for number, (dynamic, symbol) in enumerate(_SHARED.findall(ptx), start=2):
        module.shared[symbol] = (1 if dynamic else number) << 18
    for header in _FUNCTION.finditer(ptx):
        kind, name, listed = header.groups("")
        found = filter(None, map(_PARAMETER.search, listed.split(",")))
        parameters = {each[2]: int(each[1]) // 8 * int(each[3] or 1) for each in found}
        function = Function(name, parameters, _body(ptx, header.end(), _Lines(own, name)))
        (module.kernels if kind == "entry" else module.functions)[name] = function
    return module


class _Lines:
    """The candidate's innermost line, and the kernel's own line that it was inlined at."""

    def __init__(self, own: dict[str, tuple[str, list[str]]], function: str) -> None:
        self._own, self.current = own, function
        self._seen: dict[tuple[str, ...], tuple[str, str]] = {}

    def move(self, directive: str) -> None:
        place, _, caller = directive.partition("inlined_at")
        file, number, *_ = here = tuple(re.findall(r"\d+", place)[:3])
        name, lines = self._own.get(file, ("", []))
        self.current, root = self._seen.get(tuple(caller.split()), (self.current, ""))
        if 0 < int(number) <= len(lines):
            called = f" (from line {root})" if root not in ("", number) else ""
            self.current = f"{name}, line {number}{called}: {lines[int(number) - 1].strip()[:200]}"
            root = root or number
        self._seen[here] = self.current, root


def _body(ptx: str, position: int, lines: _Lines) -> list[Instruction]:
    """Inline assembly reuses names in braces of its own, so those get the scope's number."""
    scopes, labels = [dict[str, str]()], dict[str, int]()
    code: list[tuple[Instruction, list[dict[str, str]]]] = []
    while scopes and (piece := _PIECE.match(ptx, position)):
        position, (brace, place, label, statement) = piece.end(), piece.groups()
        if brace:
            scopes = [*scopes, {}] if brace == "{" else scopes[:-1]
        elif place:
            lines.move(place)
        elif label:
            labels[scopes[-1].setdefault(label, f"{label}${position}")] = len(code)
        elif statement.startswith(".reg") and len(scopes) > 1:
            scopes[-1] |= {name: f"{name}${position}" for name in _declared(statement)}
        elif statement[:1] != "." and (found := _STATEMENT.match(statement)):
            operands = _OPERAND.findall("".join(found[3].split()))
            code.append((Instruction(found[2], operands, found[1], lines.current), scopes))
    for instruction, around in code:
        if len(around) > 1 or instruction.name == "bra":
            _qualify(instruction, around)
        if instruction.name == "bra":
            instruction.target = labels[instruction.operands[0]]
    return [instruction for instruction, _ in code]


def _declared(statement: str) -> list[str]:
    listed = re.findall(r"([%\w$]+)(?:<(\d+)>)?", re.sub(r"\.\w+", " ", statement))
    return [f"{name}{n}" for name, count in listed for n in (range(int(count)) if count else [""])]


def _qualify(instruction: Instruction, scopes: list[dict[str, str]]) -> None:
    def innermost(name: re.Match[str]) -> str:
        return next((scope[name[0]] for scope in reversed(scopes) if name[0] in scope), name[0])

    instruction.operands = [_NAME.sub(innermost, operand) for operand in instruction.operands]
    instruction.guard = instruction.guard and _NAME.sub(innermost, instruction.guard)
