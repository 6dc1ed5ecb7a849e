"""farm status"""

from contextlib import closing
from typing import Any

from typer import Exit

from farm.cli import display
from farm.cli.options import Address, Json


def status(json: Json = False, address: Address = None) -> None:
    from actors.client.connection import Connection
    from farm.link.base import NotRunning

    try:
        with closing(Connection(address, start=False)) as connection:
            report = connection.status()
    except NotRunning as error:
        display.print_json({"running": False}) if json else print(error)
        raise Exit(1) from None
    display.print_json({"running": True, **report}) if json else print_status(report)


def print_status(report: dict[str, Any]) -> None:
    mlflow = "up to date" if report["mlflow_caught_up"] else "catching up"
    bounds = [f"{name}={value}" for name, value in report["bounds"]["labels"].items()]
    if (gpus := report["bounds"]["gpus"]) is not None:
        bounds.append(f"{gpus} GPUs")
    jobs = "RAY_AUTH_TOKEN_PATH={token_path} ray job submit --address {jobs_url} ..."
    display.print_fields(
        {
            "address": report["address"],
            "home": report["home"],
            "disk": report["disk_error"] and f"verdicts are waiting: {report['disk_error']}",
            "bounds": ", ".join(bounds),
            "devices": "\n".join(map(_device, report["devices"])) or "none",
            "unfinished": f"{report['unfinished']:,}, queued {sum(report['queued'].values()):,}",
            "finished": display.tally(report["verdicts"]),
            "retried": display.tally(report["setbacks"]),
            **{stage: _stage(figures) for stage, figures in report["stages"].items()},
            "MLflow": report["mlflow_error"] or mlflow,
            "gateway": report["gateway_url"],
            "jobs": "jobs_url" in report and jobs.format_map(report),
        }.items()
    )


def _device(device: dict[str, Any]) -> str:
    place = f" on {device['node']}" if device["node"] else ""
    busy = display.figure(device["busy_share"], ", {:.0%} busy")
    reason = f": {device['reason']}" if device["reason"] else ""
    return f"{device['name']}{place}, {device['state']}{busy}{reason}"


def _stage(figures: dict[str, Any]) -> str:
    times = f"median {figures['p50_s']:.3g} s, 95th percentile {figures['p95_s']:.3g} s"
    return f"{display.tally(figures['outcomes'])}; {times}"
