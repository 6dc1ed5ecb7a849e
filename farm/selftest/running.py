"""Choosing the checks, running them side by side, and the report."""

import re
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import as_completed
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field

from farm.schema.errors import FarmError, Halt, is_out_of_memory, shorten
from farm.selftest import in_vllm, verdicts
from farm.selftest.base import Check, Failed, Rig, Skipped

CHECKS = [*in_vllm.CHECKS, *verdicts.CHECKS]
# An engine that was refused before it started, or a sanitizer that was short of the CPU.
_CROWDED = re.compile(r"[Ff]ree memory|(memcheck|consan) did not finish")


class Result(BaseModel):
    name: str
    claim: str
    outcome: Literal["held", "failed", "skipped"]
    seen: str
    seconds: float


class Report(BaseModel):
    hardware: str
    arch: str | None
    versions: dict[str, str]
    started: datetime = Field(default_factory=lambda: datetime.now(UTC))
    seconds: float = 0
    results: list[Result] = []
    not_run: list[str]  # They were not chosen, or the run was cut short.


def chosen(names: list[str]) -> list[Check]:
    """A name is a check's, or that of its group, which comes before the slash."""
    known = {check.name: {check.name, check.name.partition("/")[0]} for check in CHECKS}
    if unknown := set(names).difference(*known.values()):
        raise FarmError(f"there is no check {min(unknown)}: see `farm selftest --list`")
    return [check for check in CHECKS if not names or known[check.name] & set(names)]


def results_of(checks: list[Check], rig: Rig) -> Iterator[Result]:
    """As they end. One that the others left too little memory or time is run again by itself."""
    for timings in (False, True):
        stage = [check for check in checks if check.timed == timings]
        crowded = []
        begun = {rig.threads.submit(_result_of, check, rig): check for check in stage}
        for ended in as_completed(begun):
            if _was_crowded(result := ended.result()) and len(stage) > 1:
                crowded.append(begun[ended])
            else:
                yield result
        yield from (_result_of(check, rig) for check in crowded)


def _was_crowded(result: Result) -> bool:
    return result.outcome == "failed" and bool(
        _CROWDED.search(result.seen) or is_out_of_memory(result.seen)
    )


def _result_of(check: Check, rig: Rig) -> Result:
    began = time.monotonic()
    outcome: Literal["held", "failed", "skipped"] = "failed"
    try:
        outcome, seen = "held", check.run(rig)
    except Skipped as reason:
        outcome, seen = "skipped", str(reason)
    except (Failed, FarmError) as found:
        seen = str(found)
    except Halt as halt:
        outcome = "skipped" if halt.failure.verdict == "incomplete" else "failed"
        seen = f"an engine failed: {halt.failure.feedback}"
    except Exception:  # noqa: BLE001
        seen = traceback.format_exc()
    seconds = round(time.monotonic() - began, 1)
    return Result(
        name=check.name, claim=check.claim, outcome=outcome, seen=shorten(seen), seconds=seconds
    )
