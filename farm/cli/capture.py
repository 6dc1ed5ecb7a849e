"""farm capture"""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from farm.cli import display
from farm.cli.options import Json
from farm.host import hardware
from farm.host.hardware import Hardware
from farm.schema.config import Options, ServingSetup
from farm.schema.config_files import load_options
from farm.schema.errors import FarmError, Halt

if TYPE_CHECKING:
    from serving.capture.report import Report


def capture(
    model: Annotated[str, Argument(help="A Hugging Face id, a model's folder, or a set-up.")],
    out: Annotated[Path, Option(help="The folder for the tasks, starters and set-up.")],
    device: Annotated[str, Option(help="auto, cuda or cpu.")] = "auto",
    module: Annotated[
        list[str] | None,
        Option(help="Capture whole the modules whose path ends so, such as mlp or 'layers.*'."),
    ] = None,
    json: Json = False,
) -> None:
    from farm.sandbox.device_context import DeviceContextOwner
    from serving import kernel_cache
    from serving.capture import report, run

    options = load_options("full", model, device=device)
    setup, devices = _choose(options)
    report.require_room(out := out.resolve())
    display.console.print(display.plain(f"serving {setup.name} on {devices[0].name}", "dim"))
    try:
        kernel_cache.require(devices[0])
        with closing(DeviceContextOwner(devices[0], [])) as owner:
            limits = options.profile.limits
            observed = run.observe(setup, module or [], owner.device_context, devices, limits)
    except Halt as halt:
        raise FarmError(f"vLLM could not serve {setup.name}: {halt.failure.feedback}") from None
    _print(report.write(out, observed, setup), out, json=json)


def _choose(options: Options) -> tuple[ServingSetup, list[Hardware]]:
    """A GPU if there is one, and the model may have it."""
    present = {"cuda": hardware.visible_gpus(), "cpu": [hardware.this_cpu()]}
    wanted = [setup for setup in options.serving if options.device in ("auto", setup.device)]
    if not wanted:
        raise FarmError(f"{options.serving[0].name} is a set-up for {options.serving[0].device}")
    for setup in wanted:
        if len(devices := present[setup.device][: setup.devices]) == setup.devices:
            return setup, devices
    count = f"{wanted[0].devices} GPUs" if wanted[0].devices > 1 else "a GPU"
    raise FarmError(f"{wanted[0].name} needs {count}, and this machine has {len(present['cuda'])}")


def _print(report: "Report", out: Path, *, json: bool) -> None:
    if json:
        for region in report.regions:
            display.print_json(region)
    else:
        display.print_table(
            ["region", "modules", "time", "of its roofline", "most gain"],
            (
                [
                    r.name,
                    str(len(r.modules)),
                    *map("{:.1%}".format, (r.time_share, r.roofline, r.most_gain)),
                ]
                for r in report.regions
            ),
        )
    covered = sum(region.time_share for region in report.regions)
    lines = [f"not captured: {o.name}, {o.time_share:.1%}: {o.reason}" for o in report.uncaptured]
    lines.append(f"{len(report.regions)} regions cover {covered:.1%} of the time, and are in {out}")
    lines.append(f"verify their starters with: farm verify --batch {out / 'manifest.jsonl'}")
    display.console.print(display.plain("\n".join(lines)), soft_wrap=True)
