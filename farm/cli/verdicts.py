"""Records, for people."""

from collections import Counter

from rich.console import Console
from rich.text import Text

from farm.cli.display import console, figure, plain, print_table, tally
from farm.schema.errors import LEVELS
from farm.schema.record import Record

_COLOURS = {"promoted": "bold green", "passed": "green", "rejected": "red", "error": "bold red"}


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
            record.proof.status if record.proof else None,
            figure(record.l3_time_us, "{:.4g}"),
            figure(record.l3_speedup_vs_baseline, "{:.2f}x"),
            figure(record.l4_speedup_vs_baseline, "{:.3f}x"),
        )
        for record in records
    )
    print_table(
        ("candidate", "task", "verdict", "passed", "proof", "µs", "speedup", "serving"), rows
    )
    output = Console(highlight=False, soft_wrap=True)
    for record in records:
        if record.feedback:
            output.print(Text("\n") + headline(record), plain(record.feedback), sep="\n")
        elif record.proof and record.proof.status == "differs":
            heading = plain(f"\n{record.name}: the prover finds a difference", "yellow")
            output.print(heading, plain(record.proof.reason or ""), sep="\n")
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
