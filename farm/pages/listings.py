"""Source and diffs as HTML: coloured, and with the lines that the feedback blames marked."""

from typing import NamedTuple

from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import TextLexer, find_lexer_class_for_filename

from farm.cli.display import plain
from farm.pages.failing_lines import failing_lines
from farm.sources.source import FOLDER, Source
from farm.tracking.diffs import diff, named

# Colouring and diffing can take quadratic time, and a browser is slow to lay out many lines.
MAX_COLOURED, MAX_COLOURED_LINE, MAX_LINES, MAX_DIFFED_LINES = 2**16, 500, 5000, 2000
_CONTEXT = 3


class Line(NamedTuple):
    number: int
    html: Markup
    blamed: bool


class Listing(NamedTuple):
    name: str
    lines: list[Line]
    left_out: int  # Lines past the limit.

    def excerpt(self) -> list[Line]:
        """The blamed lines, and those around them."""
        blamed = [line.number for line in self.lines if line.blamed]
        near = {number + step for number in blamed for step in range(-_CONTEXT, _CONTEXT + 1)}
        return [line for line in self.lines if line.number in near]


def listings(source: Source, feedback: str) -> list[Listing]:
    files = {name: text.rstrip("\n").split("\n") for name, text in _files(source).items()}
    blamed = set(failing_lines(files, feedback))
    found, room, colours = [], MAX_LINES, MAX_COLOURED
    for name, lines in files.items():
        shown = lines[:room]
        text = plain("\n".join(shown)).plain
        room, colours = room - len(shown), colours - len(text)
        coloured = colours >= 0 and all(len(line) <= MAX_COLOURED_LINE for line in shown)
        lexer = (coloured and find_lexer_class_for_filename(name)) or TextLexer
        html = highlight(text, lexer(stripnl=False), HtmlFormatter(nowrap=True)).split("\n")
        numbered = enumerate(html[: len(shown)], 1)
        marked = [Line(n, Markup(line), (name, n) in blamed) for n, line in numbered]
        found.append(Listing(name, marked, len(lines) - len(shown)))
    return found


def diff_lines(champion: Source, candidate: Source) -> list[tuple[str, str]] | None:
    """Each line's kind and text. None if either source is too long to compare quickly."""
    sides = [_files(champion), _files(candidate)]
    if any(sum(text.count("\n") for text in s.values()) > MAX_DIFFED_LINES for s in sides):
        return None
    kinds = {
        "--- champion/": "file",
        "+++ candidate/": "file",
        "@": "hunk",
        "+": "added",
        "-": "cut",
    }
    return [
        (next((kind for start, kind in kinds.items() if line.startswith(start)), "same"), line)
        for line in diff(*sides)
    ]


def _files(source: Source) -> dict[str, str]:
    return {path.removeprefix(f"{FOLDER}/"): text for path, text in named(source.authored).items()}
