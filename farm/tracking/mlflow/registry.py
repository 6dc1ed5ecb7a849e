"""Champions in MLflow's registry: a model for each title, and a version for each promotion."""

import re
from typing import Any

from mlflow import MlflowClient

from farm.record import Record
from farm.tracking.rules import rules_of

ALIAS = "champion"


def model_name(record: Record) -> str:
    parts = [record.target_region, (record.task_sha256 or "")[:12], record.hardware, record.serving]
    parts.append((rules_of(record.options) or "").replace("--", ""))
    return ".".join(re.sub(r"[^\w-]+", "-", part)[:72] for part in parts if part)


def crown(client: MlflowClient, record: Record, run: Any, deposed: Record | None) -> None:
    name, run_id = model_name(record), run.info.run_id
    if not client.search_registered_models(f"name = '{name}'"):
        client.create_registered_model(name)
    versions = client.search_model_versions(f"run_id = '{run_id}'") or [
        client.create_model_version(
            name,
            f"{run.info.artifact_uri}/kernel",
            run_id,
            tags={"record_id": record.record_id, "beat": record.champion_id or "the baseline"},
            description=_lineage(record, deposed),
        )
    ]
    client.set_registered_model_alias(name, ALIAS, versions[0].version)


def hand_over(client: MlflowClient, former: Record, heir: Record | None) -> None:
    """With no heir the baseline is the champion again, and no version has the alias."""
    name = model_name(former)
    versions = {
        v.tags.get("record_id"): v for v in client.search_model_versions(f"name = '{name}'")
    }
    if version := versions.get(former.record_id):
        client.set_model_version_tag(name, version.version, "rolled_back", "true")
    if heir and (version := versions.get(heir.record_id)):
        client.set_registered_model_alias(name, ALIAS, version.version)
    elif versions:
        client.delete_registered_model_alias(name, ALIAS)


def _lineage(record: Record, deposed: Record | None) -> str:
    """A description is Markdown, so none of a user's text goes into it."""
    rival = f"the champion {deposed.record_id}" if deposed else "the baseline"
    gains = []
    if record.l3 and record.l3.speedup_vs_champion:
        gains.append(f"{record.l3.speedup_vs_champion} at L3")
    for level in record.l4.concurrencies if record.l4 else []:
        gains.append(f"{level.speedup_vs_champion} at concurrency {level.concurrency}")
    if record.confirmation:
        gains.append(f"{record.confirmation.speedup_vs_champion} when measured again")
    return f"Beat {rival}: {'; '.join(gains)}."
