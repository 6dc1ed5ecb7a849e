"""farm prefetch"""

from contextlib import closing
from typing import Annotated

from typer import Exit, Option

from farm.cli import display
from farm.host import hardware
from farm.schema.config_files import load_options
from farm.schema.errors import FarmError, Halt


def prefetch(
    serving: Annotated[
        str | None, Option(help="As for `farm verify`. By default, every built-in set-up.")
    ] = None,
) -> None:
    from farm.sandbox.device_context import DeviceContextOwner
    from serving import kernel_cache
    from serving.prefetch import build_kernels

    options, failed = load_options("full", serving), False
    if not (gpus := hardware.visible_gpus()):
        raise FarmError("this machine has no GPU, and only a GPU's engines need the kernel cache")
    if kernel_cache.lacks_downloads(gpus[0]):
        kernel_cache.download(gpus[0])
    with closing(DeviceContextOwner(gpus[0], [])) as owner:
        for setup in (setup for setup in options.serving if setup.device == "cuda"):
            if len(devices := gpus[: setup.devices]) < setup.devices:
                raise FarmError(f"the set-up {setup.name} needs {setup.devices} GPUs")
            try:
                chosen = build_kernels(setup, owner.device_context, devices, options.profile.limits)
                outcome = display.back_ends(chosen)
            except Halt as halt:
                outcome, failed = f"failed: {halt.failure.feedback}", True
            print(display.plain(f"{setup.name}: {outcome}"), flush=True)
    print(display.plain(f"the cache is {kernel_cache.folder_for(gpus[0])}"))
    raise Exit(int(failed))
