"""Text, tables and JSON that are safe to print on a terminal."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from pydantic_core import to_json
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

console = Console(stderr=True, highlight=False)
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def plain(text: str, style: str = "") -> Text:
    """A candidate chooses much of what is printed, and must not drive the terminal."""
    return Text(_CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text), style)


def print_table(headings: Sequence[str], rows: Iterable[Iterable[str | Text | None]]) -> None:
    """A column with nothing in it is left out."""
    cells = [[c if isinstance(c, Text) else plain(c or "") for c in row] for row in rows]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    used = [any(row[number] for row in cells) for number, _ in enumerate(headings)]
    for heading in itertools.compress(headings, used):
        table.add_column(heading, overflow="fold")
    for row in cells:
        table.add_row(*itertools.compress(row, used))
    output = Console(highlight=False)
    if not output.is_terminal:
        output.width = 200
    output.print(table)


def print_fields(fields: Iterable[tuple[str, object]]) -> None:
    for name, value in fields:
        if value:
            print(plain(f"{name:<13}{value}".replace("\n", "\n" + " " * 13)))


def print_json(value: object) -> None:
    """One line of ASCII, so that no terminal acts on it."""
    print(to_json(value, ensure_ascii=True).decode().replace("\x7f", "\\u007f"), flush=True)


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in Counter(counts).most_common())


def figure(value: float | None, form: str) -> str:
    return "" if value is None else form.format(value)


def back_ends(chosen: Mapping[str, Sequence[str]]) -> str:
    return "; ".join(f"{kind} {', '.join(names)}" for kind, names in chosen.items())
