"""Champions in MLflow's registry: a model for each title, and a version for each promotion."""

import re
from typing import Any

from mlflow import MlflowClient

from farm.schema.record import Record
from farm.tracking.mlflow.descriptions import describe_model, describe_version
from farm.tracking.mlflow.store import Store
from farm.tracking.rules import rules_of

ALIAS = "champion"


def model_name(record: Record) -> str:
    rules, label = (rules_of(record.options) or "").replace("--", ""), record.serving or ""
    setup = label[:54] + label[54:][-18:]  # A long one keeps the hashes that end it.
    parts = [record.target_region, (record.task_sha256 or "")[:12], record.hardware, setup, rules]
    return ".".join(re.sub(r"[^\w-]+", "-", part)[:72] for part in parts if part)


def crown(store: Store, record: Record, run: Any, deposed: Record | None) -> None:
    client, name, run_id = store.client, model_name(record), run.info.run_id
    tags = {
        "kernel": run.info.run_name,
        "record_id": record.record_id,
        "beat": record.champion_id or "the baseline",
    }
    if not client.search_registered_models(f"name = '{name}'"):
        client.create_registered_model(name, description=describe_model(record, store.site))
    versions = client.search_model_versions(f"run_id = '{run_id}'") or [
        client.create_model_version(
            name,
            f"{run.info.artifact_uri}/kernel",
            run_id,
            tags=tags,
            description=describe_version(record, deposed, store.site),
        )
    ]
    client.set_registered_model_alias(name, ALIAS, versions[0].version)


def versions_of(client: MlflowClient, record: Record) -> dict[str, Any]:
    """The versions of the model that it was promoted in, by their records' ids."""
    found = client.search_model_versions(f"name = '{model_name(record)}'")
    return {version.tags.get("record_id"): version for version in found}


def hand_over(
    client: MlflowClient, former: Record, heir: Record | None, reason: str | None
) -> None:
    """With no heir the baseline is the champion again, and no version has the alias."""
    name, versions = model_name(former), versions_of(client, former)
    if version := versions.get(former.record_id):
        client.set_model_version_tag(name, version.version, "rolled_back", "true")
        if reason:
            client.set_model_version_tag(name, version.version, "retired", reason)
    if heir and (version := versions.get(heir.record_id)):
        client.set_registered_model_alias(name, ALIAS, version.version)
    elif versions:
        client.delete_registered_model_alias(name, ALIAS)
