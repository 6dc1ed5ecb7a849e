"""Which runs a farm wrote, in an MLflow store that other farms and people may share."""

from typing import Any

import polars as pl

from farm.tracking.mlflow.store import OURS, start_time


class Ownership:
    """Goes by the journal, and not by a tag of the farm's own, which older runs would lack."""

    def __init__(self, rows: pl.LazyFrame) -> None:
        records = rows.select("record_id", "timestamp", "batch_id").drop_nulls().collect()
        self._starts = {(id_, start_time(time)) for id_, time, _ in records.iter_rows()}
        self._batches = set(records["batch_id"].unique())

    def wrote(self, run: Any) -> bool:
        tags = run.data.tags
        if tags.get(OURS) == "summary":
            return tags.get("batch_id") in self._batches
        return OURS in tags and (tags.get("record_id"), run.info.start_time) in self._starts
