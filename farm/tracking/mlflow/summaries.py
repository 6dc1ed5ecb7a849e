"""One run for a whole batch, whose curves follow a training run as its candidates come in."""

import time

import polars as pl
from mlflow.entities import Metric

from farm.tracking.funnel import funnel
from farm.tracking.mlflow.descriptions import DESCRIPTION, describe_batch
from farm.tracking.mlflow.store import OURS, SUMMARIES, Store, start_time


def log_summary(store: Store, batch_id: str, rows: pl.LazyFrame) -> None:
    experiment_id, totals = store.experiment(SUMMARIES), funnel(rows)
    tags = {
        "batch_id": batch_id,
        OURS: "summary",
        DESCRIPTION: describe_batch(batch_id, store.site),
    }
    began = rows.select(pl.col("timestamp").first()).collect().item()
    run = store.summary_of(batch_id, began)
    run = run or store.client.create_run(experiment_id, start_time(began), tags, batch_id)
    values = {
        "submitted": totals.submitted,
        **{f"verdict.{verdict}": count for verdict, count in totals.verdicts.items()},
        **{f"passed.{gate.level}": gate.passed for gate in totals.levels},
        **{f"rejected.{g.level}.{why}": n for g in totals.levels for why, n in g.rejected.items()},
        **{f"fast_{share.p:g}": share.mean for share in totals.fast_p},
    }
    now = int(time.time() * 1000)
    metrics = [Metric(name, value, now, totals.submitted) for name, value in values.items()]
    store.client.log_batch(run.info.run_id, metrics)
    store.client.set_terminated(run.info.run_id)
