"""Which runs a farm wrote, in an MLflow store that other farms and people may share."""

from typing import Any

import polars as pl

from farm.tracking.mlflow.store import OURS, start_time


class Ownership:
    """Goes by the journal, and not by a tag of the farm's own, which older runs would lack."""

    def __init__(self, rows: pl.LazyFrame) -> None:
        records = rows.select("record_id", "timestamp", "batch_id").drop_nulls().collect()
        batches = records.unique("batch_id", keep="first")
        self._runs = {
            *(("record", id_, start_time(time)) for id_, time, _ in records.iter_rows()),
            *(("summary", id_, start_time(time)) for _, time, id_ in batches.iter_rows()),
        }

    def wrote(self, run: Any) -> bool:
        kind = run.data.tags.get(OURS)
        id_ = run.data.tags.get("record_id" if kind == "record" else "batch_id")
        return (kind, id_, run.info.start_time) in self._runs
