"""The code in a model's reply: that of its final answer, and never a draft in its reasoning."""

import ast
import re
from collections import defaultdict

from farm.sources.fences import Block, blocks_in
from farm.sources.reading import Unreadable
from farm.sources.source import parse

_REASONING = "think|thinking|reasoning"
_OPENS_REASONING = re.compile(rf"^[ \t]*+<(?:{_REASONING})>|<\|channel\|>analysis", re.MULTILINE)
_ENDS_REASONING = re.compile(rf"</(?:{_REASONING})>|<\|channel\|>final<\|message\|>")
# Such as </answer>, </s> and <|im_end|>. DeepSeek's have full-width bars.
_END_TOKEN = r"<(?:/\w++|[|\uff5c][^<>\n]*+|end_of_turn|eos)>"
_TOKENS_AFTER_FENCE = re.compile(rf"^([ \t]*+(?:`{{3,}}+|~{{3,}}+))[ \t]*+{_END_TOKEN}.*", re.M)
_LAST_TOKENS = re.compile(rf"(?:{_END_TOKEN}\s*+)++")
_STARTS_AS_CODE = re.compile(r"\s*+(?:#include\b|#pragma\b|//|/\*|\{\s*+\"|diff --git )")
# What an answer defines: a KernelBench model, another task's function, or a .cu file's.
_ENTRY_POINTS = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"^(?:class \w+New\b|ModelNew *=)",
        r"^(?:def (?:run|custom_kernel|\w+_kernel_impl)\(|run *=)",
        r"^(?:extern \"C\" )?void run *\(",
    )
]
_DEFINITION = re.compile(r"^(?:def |class )(\w++)|^(\w++) *=", re.MULTILINE)


def code_in(text: str) -> str:
    """On the lines where it stood. Text that is not a reply is returned as it is."""
    if parse(text) or _STARTS_AS_CODE.match(text):
        return text
    answer = _final_answer(text)
    blocks = blocks_in(_TOKENS_AFTER_FENCE.sub(r"\1", answer))
    for entry_point in _ENTRY_POINTS:
        if defining := [block for block in blocks if entry_point.search(block.code)]:
            return _in_place(_with_needed(defining[-1], blocks))
    if not blocks or any(entry_point.search(answer) for entry_point in _ENTRY_POINTS):
        return answer
    return _in_place([max(blocks, key=lambda block: len(block.code))])


def _final_answer(text: str) -> str:
    """What comes before it is blanked."""
    start = max((end.end() for end in _ENDS_REASONING.finditer(text)), default=0)
    if _OPENS_REASONING.search(text, start) or not text[start:].strip():
        raise Unreadable("the reply ends in its reasoning, with no final answer")
    end = text.rfind("</answer>", start)
    opening = text.rfind("<answer>", start, max(end, 0))
    if opening >= 0 and "\n" in text[opening:end].strip():  # One line is only about the code.
        start, text = opening + len("<answer>"), text[:end]
    for tokens in _LAST_TOKENS.finditer(text, start):
        if tokens.end() == len(text):
            return "\n" * text.count("\n", 0, start) + text[start : tokens.start()]
    return "\n" * text.count("\n", 0, start) + text[start:]


def _with_needed(entry: Block, blocks: list[Block]) -> list[Block]:
    """Adds the blocks that define what it lacks, such as the kernel that a wrapper launches."""
    definers: dict[str, list[Block]] = defaultdict(list)
    names = {block: _names_in(block.code) for block in blocks}
    for block, (defined, _) in names.items():
        for name in defined:
            definers[name].append(block)
    chosen, known = [entry], set(names[entry][0])
    for block in chosen:
        for name in names[block][1]:
            if name not in known and (found := definers.get(name)):
                earlier = [one for one in found if one.line < entry.line]
                chosen.append(best := earlier[-1] if earlier else found[0])
                known |= names[best][0]
    return sorted(chosen)


def _names_in(code: str) -> tuple[set[str], list[str]]:
    """Those that it defines for other blocks, and those that it lacks, the called ones first."""
    if not (tree := parse(code)):
        # A broken kernel must be judged too, to be told of its syntax error. A log must not.
        return {found[1] for found in _DEFINITION.finditer(code) if found[1]}, []
    defined, bound, used, launched = set[str](), set[str](), set[str](), set[str]()
    for statement in tree.body:
        own = set()
        for node in ast.walk(statement):
            match node:
                case ast.Call(ast.Name(name) | ast.Subscript(ast.Name(name))):
                    launched.add(name)
                case ast.Name(name, ast.Load()):
                    used.add(name)
                case ast.Name(name) | ast.arg(name) | ast.FunctionDef(name) | ast.ClassDef(name):
                    own.add(name)
                case ast.alias(name, alias):
                    own.add(alias or name.partition(".")[0])
        bound |= own
        defined |= (
            {statement.name} if isinstance(statement, ast.FunctionDef | ast.ClassDef) else own
        )
    return defined, sorted(used - bound, key=lambda name: (name not in launched, name))


def _in_place(blocks: list[Block]) -> str:
    parts, line = [], 0
    for block in blocks:
        parts += ["\n" * (block.line - line), block.code]
        line = block.line + block.code.count("\n")
    return "".join(parts)
