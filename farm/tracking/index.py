"""The journal's flat fields as Parquet, so that a query does not parse gigabytes of JSON.

It is a cache: whoever queries brings it up to date, and deleting it loses nothing.
"""

import contextlib
import hashlib
import io
import itertools
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import polars as pl
from pydantic import ValidationError

from farm.host.atomic import atomic_write
from farm.host.home import Home
from farm.host.locks import lock
from farm.schema.record import Record
from farm.tracking.rollbacks import rollbacks
from farm.tracking.rules import RULE_TYPES, rules_column

MIN_PART_BYTES, MAX_PART_BYTES = 2**22, 2**26  # Of the journal. What is left is parsed each time.
_FINGERPRINT_BYTES = 2**14
_SPAN = re.compile(r"(?P<start>\d{16})-(?P<end>\d{16})-")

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
        "proof": pl.Struct({"status": pl.String}),
        "options": pl.Struct({**RULE_TYPES, "profile": pl.Struct({"track_all": pl.Boolean})}),
    }
)
_VERSION = hashlib.sha256(str(_SCHEMA).encode()).digest()


def scan(home: Home, since: int = 0) -> pl.LazyFrame:
    """A row for each record, in order. `task` identifies its task, and `offset` its line."""
    rows = _scan(home, since)
    return with_rollbacks(rows.filter(pl.col("offset") >= since) if since else rows, home)


def with_rollbacks(rows: pl.LazyFrame, home: Home) -> pl.LazyFrame:
    taken_back = pl.Series(list(rollbacks(home)), dtype=pl.String).implode()
    return rows.with_columns(rolled_back=pl.col("record_id").is_in(taken_back))


def _scan(home: Home, since: int) -> pl.LazyFrame:
    frames = [_rows([], 0).lazy()]
    if not home.journal.exists():
        return frames[0]
    with _writing(home) as storing, home.journal.open("rb") as journal:
        parts, start = _sound_parts(home, journal, since)
        frames += [pl.scan_parquet(parts, glob=False)] if parts else []
        journal.seek(start)
        while lines := [line for line in journal.readlines(MAX_PART_BYTES) if line[-1:] == b"\n"]:
            rows, end = _rows(lines, start), start + sum(map(len, lines))
            worth_storing = storing and end - start >= MIN_PART_BYTES
            part = _store(home, journal, rows, start, end) if worth_storing else None
            storing = part is not None
            frames.append(pl.scan_parquet(part, glob=False) if part else rows.lazy())
            if end - start < MAX_PART_BYTES:
                break
            start = journal.seek(end)
    return pl.concat(frames)


@contextlib.contextmanager
def _writing(home: Home) -> Iterator[bool]:
    """Takes the index's lock. Gives False if the home is read-only."""
    try:
        home.index.mkdir(exist_ok=True)
        held = lock(home.index / "lock")
    except OSError:
        held = None
    with held or contextlib.nullcontext():
        yield held is not None


def _sound_parts(home: Home, journal: IO[bytes], since: int) -> tuple[list[Path], int]:
    """The parts that reach past `since`, and where in the journal they end.

    A part that is damaged, is of another journal, or follows a gap is deleted.
    """
    parts, start = [], 0
    for part in sorted(home.index.glob("*.parquet")):
        with contextlib.suppress(OSError):
            span = _SPAN.match(part.name)
            end = int(span["end"]) if span and int(span["start"]) == start else 0
            if end and end <= since:
                start = end
            elif end and part.name == _name(journal, start, end, part.read_bytes()):
                parts.append(part)
                start = end
            else:
                part.unlink()
    return parts, start


def _name(journal: IO[bytes], start: int, end: int, parquet: bytes) -> str:
    """A part's name holds its span of the journal, a fingerprint of that, and its own checksum."""
    ending = os.pread(
        journal.fileno(), min(end, _FINGERPRINT_BYTES), max(0, end - _FINGERPRINT_BYTES)
    )
    fingerprint = hashlib.sha256(_VERSION + ending).hexdigest()[:16]
    return f"{start:016}-{end:016}-{fingerprint}-{zlib.crc32(parquet):08x}.parquet"


def _store(home: Home, journal: IO[bytes], rows: pl.DataFrame, start: int, end: int) -> Path | None:
    """None if the disk is full, which makes queries slow and no worse."""
    rows.write_parquet(parquet := io.BytesIO())
    part = home.index / _name(journal, start, end, parquet.getvalue())
    with contextlib.suppress(OSError):
        with atomic_write(part) as draft:
            draft.write_bytes(parquet.getvalue())
        return part
    return None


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
    # Polars writes a nested value back as text with its escapes undone, which is no longer JSON.
    escaped = [line.decode(errors="replace") if b"\\" in line else None for _, line in located]
    again = pl.lit(pl.Series(escaped, dtype=pl.String))
    labels = {
        name: pl.when(pl.col(name).is_not_null())
        .then(again)
        .str.json_path_match(f"$.{name}")
        .fill_null(pl.col(name))
        for name in ("tags", "state_vector")
    }
    return (
        rows.hstack([offsets])
        .with_columns(**labels)
        .filter(pl.col("record_id").is_not_null())
        .with_columns(
            task=pl.coalesce("task_sha256", "target_region"),
            timestamp=pl.col("timestamp").str.to_datetime("%+", time_zone="UTC", strict=False),
            proof=pl.col("proof").struct.field("status"),
            baseline=options.field("baseline"),
            rules=pl.col("options").map_batches(rules_column, pl.String),
            track_all=options.field("profile").struct.field("track_all").fill_null(True),
        )
        .drop("options")
        .unnest("code_features")
    )
