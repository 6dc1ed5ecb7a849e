"""Records, for people."""

import re
from collections import Counter
from pathlib import PurePath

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


def _name(record: Record) -> str:
    unnamed = record.candidate_id == record.record_id
    return (
        PurePath(record.candidate_path).name
        if unnamed and record.candidate_path
        else record.candidate_id
    )


def _verdict(record: Record) -> Text:
    words = filter(None, [record.verdict, record.failed_level, record.error_class])
    return plain(" ".join(words), _COLOURS.get(record.verdict, "yellow"))


def headline(record: Record) -> Text:
    return plain(f"{_name(record)}: ") + _verdict(record)


def print_results(records: list[Record]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in ("candidate", "task", "verdict", "passed", "µs", "speedup", "serving"):
        table.add_column(heading, overflow="fold")
    for record in records:
        passed = [level for level in LEVELS if record.passed(level)]
        table.add_row(
            plain(_name(record)),
            plain(record.target_region or ""),
            _verdict(record),
            "-".join(dict.fromkeys(passed[:1] + passed[-1:])),
            f"{record.l3_time_us:.4g}" if record.l3_time_us else "",
            f"{record.l3_speedup_vs_baseline:.2f}x" if record.l3_speedup_vs_baseline else "",
            f"{record.l4_speedup_vs_baseline:.3f}x" if record.l4_speedup_vs_baseline else "",
        )
    output = Console(highlight=False)
    if not output.is_terminal:
        output.width = 160
    output.print(table)
    for record in records:
        if record.feedback:
            output.print(
                Text("\n") + headline(record), plain(record.feedback), sep="\n", soft_wrap=True
            )
    output.print()


def print_funnel(records: list[Record], batch_id: str) -> None:
    levels = [f"{level} {sum(bool(r.passed(level)) for r in records)}" for level in LEVELS]
    verdicts = [
        f"{count} {verdict}" for verdict, count in Counter(r.verdict for r in records).most_common()
    ]
    console.print(plain(" > ".join([f"{len(records)} submitted", *levels])), soft_wrap=True)
    console.print(plain(f"batch {batch_id}: {', '.join(verdicts)}"), soft_wrap=True)
