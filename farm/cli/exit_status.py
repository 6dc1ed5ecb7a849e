"""The exit status of `farm verify`."""

from typing import Any, get_args

from farm.schema.errors import FarmError, Level, Verdict
from farm.schema.record import Record

UNCHECKED = "unchecked"
_CHOICES = (*get_args(Verdict), UNCHECKED)


def read_fail_on(names: str) -> set[str]:
    chosen = {name.strip() for name in names.split(",")} - {"none", ""}
    if unknown := chosen - set(_CHOICES):
        raise FarmError(f"--fail-on: {min(unknown)!r} is not one of {', '.join(_CHOICES)}")
    return chosen


def exit_status(records: list[Record], failing: set[str]) -> int:
    failed = failing & {record.verdict for record in records}
    if failed:
        return 3 if "error" in failed else 1
    return 4 if UNCHECKED in failing and any(map(_is_unchecked, records)) else 0


def _is_unchecked(record: Record) -> bool:
    """It stopped short of L2, or of the earlier level that was asked for, so it may be wrong."""
    options: dict[str, Any] = record.options
    needed: Level = min("L2", options["until"], options["profile"]["until"])
    return record.verdict == "incomplete" and not record.passed(needed)
