"""The command line. Commands import Ray only when they run, so that --help is quick."""

import os
import sys

import typer

from farm.cli import (
    champion,
    constraints,
    doctor,
    down,
    export,
    funnel,
    leaderboard,
    prune,
    regions,
    results,
    show,
    status,
    tasks,
    ui,
    up,
    verify,
)
from farm.cli.display import console, plain
from farm.errors import FarmError
from farm.home import QUIET_MLFLOW

BAD_USAGE = 2


def _app() -> typer.Typer:
    return typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _run(app: typer.Typer) -> None:
    os.environ["RAY_DISABLE_FAILURE_SIGNAL_HANDLER"] = "1"  # It answers SIGTERM with a C++ trace.
    os.environ.update(QUIET_MLFLOW)
    try:
        app()
    except FarmError as error:
        console.print(plain(f"farm: {error}"), soft_wrap=True)
        sys.exit(BAD_USAGE)


def main() -> None:
    app = _app()
    app.info.help = "Verify GPU kernels: parse, compile, check, benchmark and serve."
    commands = (
        verify.verify, results.results, show.show, leaderboard.leaderboard, funnel.funnel,
        constraints.constraints, champion.champion, export.export, ui.ui, prune.prune,
        regions.regions, doctor.doctor, up.up, status.status, down.down,
    )  # fmt: skip
    for command in commands:
        app.command()(command)
    task_commands = _app()
    task_commands.command()(tasks.check)
    app.add_typer(task_commands, name="tasks", help="Commands on tasks.")
    _run(app)


def verify_kernel() -> None:
    app = _app()
    app.command()(verify.verify)
    _run(app)
