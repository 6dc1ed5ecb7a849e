"""Who is ahead. Only results on the same task, hardware, set-up and rules are compared."""

import polars as pl

from farm.schema.record import Record
from farm.tracking.champions import ChampionKey, reigning
from farm.tracking.journal import Journal

BOARD = ChampionKey._fields
SPEEDUP = "l3_speedup_vs_baseline"
IS_RIGHT = pl.col("l2_pass") & pl.col("verdict").is_in(["promoted", "passed", "incomplete"])
_SHOWN = (
    "target_region", "hardware", "serving", "rules", "baseline", "rank", "champion",
    "candidate_id", "record_id", "candidate_path", "verdict", "dsl", SPEEDUP, "l3_time_us",
    "l4_speedup_vs_baseline", "l4_speedup_ci_lower", "l4_speedup_ci_upper", "task_sha256",
    "timestamp", "proof",
)  # fmt: skip


def contenders(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Those found right, and not rolled back. A replay's seed was no secret, so it is left out."""
    return rows.filter(IS_RIGHT, pl.col("replay_of").is_null(), ~pl.col("rolled_back"))


def bests(rows: pl.LazyFrame) -> pl.LazyFrame:
    """The `offset` of the fastest in each board, or of its first if none was timed."""
    fastest = pl.col("offset").get(pl.col(SPEEDUP).fill_null(0).arg_max())
    return contenders(rows).group_by(BOARD).agg(fastest).select("offset")


def standings(rows: pl.LazyFrame, everything: pl.LazyFrame, *columns: str) -> pl.LazyFrame:
    """Each board in order: its champion, then each source by its latest timed result.

    It gives `offset`, `champion`, `rank`, when the source was `first_seen`, and these columns.
    """
    champions = reigning(everything).select("offset").collect().to_series().implode()
    champion, timed = pl.col("offset").is_in(champions), pl.col(SPEEDUP).is_not_null()
    return (
        contenders(rows)
        .with_columns(
            board=pl.struct(BOARD).hash(),
            entry=pl.struct(*BOARD, "source_sha256").hash(),
            champion=champion,
            precedence=champion * 2**62 + timed * 2**61 + pl.col("offset"),
            speedup=pl.col(SPEEDUP).fill_null(0),
        )
        .with_columns(first_seen=pl.col("timestamp").min().over("entry"))
        .filter(pl.col("precedence") == pl.col("precedence").max().over("entry"))
        .sort("champion", "speedup", "offset", descending=[True, True, False])
        .with_columns(rank=pl.int_range(1, pl.len() + 1).over("board"))
        .select("offset", "champion", "rank", "first_seen", *columns)
    )


def leaderboard(rows: pl.LazyFrame, everything: pl.LazyFrame, top: int) -> pl.DataFrame:
    """The first `top` of each board."""
    leading = standings(rows, everything).filter(pl.col("rank") <= top)
    ranks = leading.select("offset", "champion", "rank").collect()
    chosen = rows.filter(pl.col("offset").is_in(ranks["offset"].implode()))
    return (
        chosen.join(ranks.lazy(), on="offset")
        .sort("target_region", *BOARD, "rank")
        .select(_SHOWN)
        .collect()
    )


def promoted_record(record_id: str | None, rows: pl.LazyFrame, journal: Journal) -> Record | None:
    """That of a champion, present or past."""
    if not record_id:
        return None
    offsets = rows.filter("promoted", record_id=record_id).select("offset").collect()
    return next(iter(journal.intact(offsets["offset"])), None)
