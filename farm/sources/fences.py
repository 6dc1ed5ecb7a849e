"""The fenced code blocks of Markdown as models write it, found by a CommonMark parser.

Only fences and block quotes matter here, and any other line is prose. That also keeps the parse
linear, as lazy continuation lines are what would make a quote be read again and again.
"""

import re
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, fence

_MARKER = re.compile(r"`{3,}+|~{3,}+")
_LIST_ITEM = re.compile(r"(?:[-*+]|\d+[.)]) +")
_LANGUAGE = re.compile(r"[\w+]+\s*")
_CODE_INDENT = 4  # At which CommonMark would take a fence for code.


class Block(NamedTuple):
    line: int  # Of its first line of code, from 0.
    code: str


def _loose_fence(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """CommonMark's, but it may open at any depth, or after a list's marker, a tag or a sentence."""
    text = state.src[state.bMarks[line] + state.tShift[line] : state.eMarks[line]]
    if not (marker := _MARKER.search(text)):
        return False
    before, after = text[: marker.start()], text[marker.end() :]
    introduced = before.rstrip().endswith((":", ">")) and not after.strip()
    if _LIST_ITEM.fullmatch(before):
        state.sCount[line] += len(before)
    elif before and not (introduced or _LANGUAGE.fullmatch(after)):
        return False
    state.tShift[line] += len(before)
    state.blkIndent = state.sCount[line] * (state.sCount[line] >= _CODE_INDENT)
    found = fence(state, line, end, silent)
    state.blkIndent = 0
    return found


def _prose(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    if not silent:
        state.line = line + 1
    return True


_PARSER = MarkdownIt("zero").enable(["code", "blockquote"]).disable("inline")
_PARSER.block.ruler.after("blockquote", "prose", _prose, {"alt": ["blockquote"]})
_PARSER.block.ruler.after("blockquote", "loose_fence", _loose_fence)
_PARSER.block.ruler.at("code", lambda *_: False)  # Enabled, it keeps a docstring's fence inside.


def blocks_in(text: str) -> list[Block]:
    tokens = (token for token in _PARSER.parse(text) if token.type == "fence")
    return [Block(t.map[0] + 1, t.content) for t in tokens if t.map and t.content.strip()]
