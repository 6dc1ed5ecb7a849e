"""Who is ahead. Only results on the same task, hardware, set-up and baseline are compared."""

import polars as pl

from farm.tracking.champions import Title, reigning

BOARD = Title._fields
SPEEDUP = "l3_speedup_vs_baseline"
_SHOWN = (
    "target_region", "hardware", "serving", "baseline", "rank", "champion", "candidate_id",
    "record_id", "candidate_path", "verdict", "dsl", SPEEDUP, "l3_time_us",
    "l4_speedup_vs_baseline", "l4_speedup_ci_lower", "l4_speedup_ci_upper", "task_sha256",
    "timestamp",
)  # fmt: skip


def contenders(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Those found right, and not rolled back. A replay's seed was no secret, so it is left out."""
    return rows.filter(
        pl.col("l2_pass"),
        pl.col("verdict").is_in(["promoted", "passed", "incomplete"]),
        pl.col("replay_of").is_null(),
        ~pl.col("rolled_back"),
    )


def bests(rows: pl.LazyFrame) -> pl.LazyFrame:
    """The `offset` of the fastest in each board, or of its first if none was timed."""
    fastest = pl.col("offset").get(pl.col(SPEEDUP).fill_null(0).arg_max())
    return contenders(rows).group_by(BOARD).agg(fastest).select("offset")


def leaderboard(rows: pl.LazyFrame, everything: pl.LazyFrame, top: int) -> pl.DataFrame:
    """The first `top` of each board: its champion, then each source by its latest timed result."""
    champions = reigning(everything).select("offset").collect().to_series().implode()
    champion, timed = pl.col("offset").is_in(champions), pl.col(SPEEDUP).is_not_null()
    ranks = (
        contenders(rows)
        .select(
            "offset",
            board=pl.struct(BOARD).hash(),
            entry=pl.struct(*BOARD, "source_sha256").hash(),
            champion=champion,
            precedence=champion * 2**62 + timed * 2**61 + pl.col("offset"),
            speedup=pl.col(SPEEDUP).fill_null(0),
        )
        .filter(pl.col("precedence") == pl.col("precedence").max().over("entry"))
        .sort("champion", "speedup", "offset", descending=[True, True, False])
        .select("offset", "champion", rank=pl.int_range(1, pl.len() + 1).over("board"))
        .filter(pl.col("rank") <= top)
        .collect()
    )
    chosen = rows.filter(pl.col("offset").is_in(ranks["offset"].implode()))
    return (
        chosen.join(ranks.lazy(), on="offset")
        .sort("target_region", *BOARD, "rank")
        .select(_SHOWN)
        .collect()
    )
