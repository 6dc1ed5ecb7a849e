"""Records, for people."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from pydantic_core import to_json
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from farm.errors import LEVELS
from farm.record import Record

console = Console(stderr=True, highlight=False)
_COLOURS = {"promoted": "bold green", "passed": "green", "rejected": "red", "error": "bold red"}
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


def _verdict(record: Record) -> Text:
    words = filter(None, [record.verdict, record.failed_level, record.error_class])
    return plain(" ".join(words), _COLOURS.get(record.verdict, "yellow"))


def headline(record: Record) -> Text:
    return plain(f"{record.name}: ") + _verdict(record)


def _passed(record: Record) -> str:
    passed = [level for level in LEVELS if record.passed(level)]
    return "-".join(dict.fromkeys(passed[:1] + passed[-1:]))


def print_results(records: list[Record]) -> None:
    rows = (
        (
            record.name,
            record.target_region,
            _verdict(record),
            _passed(record),
            figure(record.l3_time_us, "{:.4g}"),
            figure(record.l3_speedup_vs_baseline, "{:.2f}x"),
            figure(record.l4_speedup_vs_baseline, "{:.3f}x"),
        )
        for record in records
    )
    print_table(("candidate", "task", "verdict", "passed", "µs", "speedup", "serving"), rows)
    output = Console(highlight=False, soft_wrap=True)
    for record in records:
        if record.feedback:
            output.print(Text("\n") + headline(record), plain(record.feedback), sep="\n")
        for name, check in (record.deep or {}).items():
            for warning in check.warnings:
                heading = plain(f"\n{record.name}: warning from the {name} check", "yellow")
                output.print(heading, plain(warning), sep="\n")
    output.print()


def print_funnel(records: list[Record], batch_id: str) -> None:
    levels = [f"{level} {sum(bool(r.passed(level)) for r in records)}" for level in LEVELS]
    verdicts = tally(Counter(str(record.verdict) for record in records))
    console.print(plain(" > ".join([f"{len(records)} submitted", *levels])), soft_wrap=True)
    console.print(plain(f"batch {batch_id}: {verdicts}"), soft_wrap=True)
