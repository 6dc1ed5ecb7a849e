"""The journal's flat fields as Parquet, so that a query does not parse gigabytes of JSON.

It is a cache: whoever queries brings it up to date, and deleting it loses nothing.
"""

import contextlib
import hashlib
import itertools
import os
from pathlib import Path
from typing import IO

import polars as pl
from pydantic import ValidationError

from farm.drafts import draft_of
from farm.home import Home
from farm.locks import lock
from farm.record import Record
from farm.tracking.rollbacks import rollbacks

MIN_PART_BYTES, MAX_PART_BYTES = 2**22, 2**26  # Of the journal. What is left is parsed each time.
_FINGERPRINT_BYTES = 2**14

_TEXTS = (
    "record_id", "candidate_id", "batch_id", "tags", "candidate_path", "timestamp", "target_region",
    "dsl", "hardware", "verdict", "failed_level", "error_class", "feedback", "lesson",
    "state_vector", "source_sha256", "task_sha256", "serving", "champion_id", "reused_from",
    "replay_of",
)  # fmt: skip
_FLAGS = ("l0_pass", "l1_pass", "l2_pass", "l3_pass", "l4_pass", "promoted", "task_is_named")
_FIGURES = (
    "l1_compile_time_s", "l2_max_rtol", "l2_mean_rtol", "l3_time_us", "l3_tflops",
    "l3_bw_utilization", "l3_occupancy", "l3_speedup_vs_champion", "l3_speedup_vs_baseline",
    "l4_throughput_c512", "l4_speedup_vs_baseline", "l4_speedup_ci_lower", "l4_speedup_ci_upper",
)  # fmt: skip
_FEATURES = ("loc", "tile_m", "tile_k", "num_warps", "num_stages")
_SCHEMA = pl.Schema(
    {
        **dict.fromkeys(_TEXTS, pl.String()),
        **dict.fromkeys(_FLAGS, pl.Boolean()),
        **dict.fromkeys(_FIGURES, pl.Float64()),
        "constraints_active": pl.Int64(),
        "code_features": pl.Struct(dict.fromkeys(_FEATURES, pl.Int64)),
        "options": pl.Struct(
            {"baseline": pl.String, "profile": pl.Struct({"track_all": pl.Boolean})}
        ),
    }
)
_VERSION = hashlib.sha256(str(_SCHEMA).encode()).digest()


def scan(home: Home) -> pl.LazyFrame:
    """A row for each record, in order. `task` identifies its task, and `offset` its line."""
    taken_back = pl.Series(list(rollbacks(home)), dtype=pl.String).implode()
    return _scan(home).with_columns(rolled_back=pl.col("record_id").is_in(taken_back))


def _scan(home: Home) -> pl.LazyFrame:
    frames = [_rows([], 0).lazy()]
    if not home.journal.exists():
        return frames[0]
    home.index.mkdir(exist_ok=True)
    with lock(home.index / "lock"), home.journal.open("rb") as journal:
        parts = sorted(home.index.glob("*.parquet"))
        start = int(parts[-1].name.partition("-")[0]) if parts else 0
        if parts and parts[-1] != _part(home, journal, start):  # The journal has been replaced.
            while parts:
                parts.pop().unlink()
            start = 0
        frames += [pl.scan_parquet(parts, glob=False)] if parts else []
        journal.seek(start)
        storing = True
        while lines := [line for line in journal.readlines(MAX_PART_BYTES) if line[-1:] == b"\n"]:
            rows, end = _rows(lines, start), start + sum(map(len, lines))
            part = _part(home, journal, end)
            storing = storing and end - start >= MIN_PART_BYTES and _store(rows, part)
            frames.append(pl.scan_parquet(part, glob=False) if storing else rows.lazy())
            if end - start < MAX_PART_BYTES:
                break
            start = journal.seek(end)
    return pl.concat(frames)


def _part(home: Home, journal: IO[bytes], end: int) -> Path:
    ending = os.pread(
        journal.fileno(), min(end, _FINGERPRINT_BYTES), max(0, end - _FINGERPRINT_BYTES)
    )
    return home.index / f"{end:016}-{hashlib.sha256(_VERSION + ending).hexdigest()[:16]}.parquet"


def _store(rows: pl.DataFrame, part: Path) -> bool:
    """A full disk makes queries slow, and no worse."""
    with contextlib.suppress(OSError, pl.exceptions.PolarsError), draft_of(part) as draft:
        rows.write_parquet(draft)
    return part.exists()


def _rows(lines: list[bytes], start: int) -> pl.DataFrame:
    located = list(zip(itertools.accumulate(map(len, lines), initial=start), lines, strict=False))
    try:
        return _parse(located)
    except pl.exceptions.PolarsError:
        return _parse([(offset, line) for offset, line in located if _is_record(line)])


def _is_record(line: bytes) -> bool:
    with contextlib.suppress(ValidationError):
        return bool(Record.model_validate_json(line))
    return False


def _parse(located: list[tuple[int, bytes]]) -> pl.DataFrame:
    offsets = pl.Series("offset", [offset for offset, _ in located], pl.Int64)
    text = b"".join(line for _, line in located)
    rows = pl.read_ndjson(text, schema=_SCHEMA) if text else _SCHEMA.to_frame()
    options = pl.col("options").struct
    return (
        rows.hstack([offsets])
        .filter(pl.col("record_id").is_not_null())
        .with_columns(
            task=pl.coalesce("task_sha256", "target_region"),
            timestamp=pl.col("timestamp").str.to_datetime("%+", time_zone="UTC", strict=False),
            baseline=options.field("baseline"),
            track_all=options.field("profile").struct.field("track_all").fill_null(True),
        )
        .drop("options")
        .unnest("code_features")
    )
