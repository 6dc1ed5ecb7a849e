"""The command line. Only the command that runs is imported, so that --help is quick."""

import os
import sys
from importlib import import_module

import typer

from farm.host.children import child_environment, with_own_packages
from farm.host.home import QUIET_MLFLOW
from farm.schema.errors import FarmError

BAD_USAGE = 2
# Each is the function of its name, in the module of its name.
COMMANDS = {
    "verify": "Take candidates through the levels, and print a verdict for each.",
    "results": "Print the records of a batch.",
    "show": "Print a candidate's latest record.",
    "leaderboard": "Rank the candidates that were found right, with the champion first.",
    "funnel": "Say how many candidates fall at each level and why, and give KernelBench's fast_p.",
    "constraints": "Print what a task's failures teach, ready to paste into a generator's prompt.",
    "champion": "Print a task's promotions, roll back its champion, or export kernels to vLLM.",
    "export": "Write the records' flat fields to a Parquet file.",
    "ui": "Open the leaderboard in a browser: TASK's board, or else an overview of every task.",
    "prune": (
        "Delete old MLflow runs and sources. The journal, champions and each task's best stay."
    ),
    "regions": "List the built-in regions, or print one as a file that is ready to verify.",
    "capture": "Serve a model, rank its modules by what they could gain, and write each as a task.",
    "doctor": "Say what this machine, or each node of a cluster, can verify, and how to mend it.",
    "selftest": "Check the farm on this machine's GPU, and write a report of what held.",
    "prefetch": "Download and build the kernels that L4's engines need, as they have no network.",
    "up": "Start a farm that outlives its callers, or change its bounds and its gateway.",
    "status": (
        "Say whether a farm is running, and what it is doing. The exit status is 1 if none is."
    ),
    "down": "Stop the farm. A Ray cluster that it did not start goes on.",
}


def _find_own_packages() -> None:
    """A caller's PYTHONPATH may hold an `actors` or a `serving` of its own."""
    sys.path[:] = with_own_packages(sys.path)
    os.environ.update(child_environment(os.environ))


def _app() -> typer.Typer:
    return typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _add(app: typer.Typer, name: str, *, runs: bool) -> None:
    function = getattr(import_module(f"farm.cli.{name}"), name) if runs else lambda: None
    app.command(name, help=COMMANDS[name])(function)


def _run(app: typer.Typer) -> None:
    os.environ["RAY_DISABLE_FAILURE_SIGNAL_HANDLER"] = "1"  # It answers SIGTERM with a C++ trace.
    os.environ.update(QUIET_MLFLOW)
    try:
        app()
    except (FarmError, OSError) as error:
        if isinstance(error, OSError) and not error.filename:
            raise
        from farm.cli.display import console, plain

        console.print(plain(f"farm: {error}"), soft_wrap=True)
        sys.exit(BAD_USAGE)


def main() -> None:
    _find_own_packages()
    app, task_commands = _app(), _app()
    app.info.help = "Verify GPU kernels: parse, compile, check, benchmark and serve."
    for name in COMMANDS:
        _add(app, name, runs=name in sys.argv[1:])
    if "tasks" in sys.argv[1:]:
        task_commands.command()(import_module("farm.cli.tasks").check)
    app.add_typer(task_commands, name="tasks", help="Commands on tasks.")
    _run(app)


def verify_kernel() -> None:
    _find_own_packages()
    app = _app()
    _add(app, "verify", runs=True)
    _run(app)
