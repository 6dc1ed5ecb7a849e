"""farm status"""

import json as json_format
from contextlib import closing
from typing import Any

from typer import Exit

from farm.cli.display import plain
from farm.cli.options import Address, Json


def status(json: Json = False, address: Address = None) -> None:
    """Say whether a farm is running, and what it is doing. The exit status is 1 if none is."""
    from actors.connection import Connection, NotRunning

    try:
        with closing(Connection(address, start=False)) as connection:
            report = connection.status()
    except NotRunning as error:
        print(json_format.dumps({"running": False}) if json else error)
        raise Exit(1) from None
    if json:
        print(json_format.dumps({"running": True, **report}))
    else:
        print_status(report)


def print_status(report: dict[str, Any]) -> None:
    mlflow = report["mlflow_error"] or (
        "up to date" if report["mlflow_caught_up"] else "catching up"
    )
    lines = {
        "address": report["address"],
        "home": report["home"],
        "devices": ", ".join(report["devices"]),
        "candidates": f"{report['in_progress']} in progress, {report['finished']} finished",
        "MLflow": mlflow,
    }
    if url := report.get("jobs_url"):
        lines["jobs"] = (
            f"RAY_AUTH_TOKEN_PATH={report['token_path']} ray job submit --address {url} ..."
        )
    for name, value in lines.items():
        print(plain(f"{name:<11}{value}"))
