"""farm selftest"""

import os
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from farm.cli import display
from farm.host import hardware
from farm.host.atomic import atomic_write
from farm.host.home import Home
from farm.schema.errors import FarmError
from farm.verification.provenance import installed_versions


def selftest(
    checks: Annotated[
        list[str] | None, Argument(help="Checks, or groups such as `vllm-op`. By default, all.")
    ] = None,
    report: Annotated[Path, Option(help="Where to write the report.")] = Path("selftest.json"),
    list_: Annotated[bool, Option("--list", help="Print the checks, and run none.")] = False,
) -> None:
    running = import_module("farm.selftest.running")  # It loads torch.
    wanted = running.chosen(checks or [])
    if list_:
        display.print_table(("check", "what it shows"), ((c.name, c.claim) for c in wanted))
        return
    if not (gpus := hardware.visible_gpus()):
        raise FarmError("the self-test needs an NVIDIA GPU: `farm doctor` says what this host has")
    gpu, began = gpus[0], time.monotonic()
    found = running.Report(
        hardware=gpu.name,
        arch=gpu.arch,
        versions=installed_versions() | {"driver": gpu.driver},
        not_run=[check.name for check in running.CHECKS],
    )

    def save() -> None:
        found.seconds = round(time.monotonic() - began, 1)
        with atomic_write(report) as draft:
            draft.write_text(found.model_dump_json(indent=2), "utf-8")

    save()
    with ExitStack() as resources:
        folder = Path(resources.enter_context(tempfile.TemporaryDirectory()))
        if not Home.from_environment().is_owned():  # A running farm knows who else is timing.
            os.environ["FARM_HOME"] = str(folder / "home")
        for result in running.results_of(wanted, running.Rig(gpu, folder, resources)):
            found.results.append(result)
            found.not_run.remove(result.name)
            save()
            line = f"{result.outcome:<8}{result.name} ({result.seconds:.0f} s): {result.seen}"
            print(display.plain(line), flush=True)
    outcomes = Counter(result.outcome for result in found.results)
    summary = f"{display.tally(outcomes)} on {gpu.name}, in {found.seconds:.0f} s: see {report}"
    print(display.plain(summary))
    raise Exit(int("failed" in outcomes))
