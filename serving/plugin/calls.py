"""Calling the kernel from inside vLLM."""

import importlib
import pkgutil
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch

runs = 0  # Of the kernel. Its name in a trace is no proof, as vLLM may launch one of that name too.


@cache
def _kernel() -> Any:
    """Imported on first use: vLLM loads plugins in its front end too, which does the measuring."""
    sys.path.insert(0, folder := str(Path(__file__).with_name("kernel")))
    importlib.import_module(".extension_builds", __package__).adapt_to(Path(folder))
    if Path(__file__).with_name("untuned.py").exists():  # For Helion: as it was judged.
        importlib.import_module(".untuned", __package__).never_autotune(under=folder)
    own = {module.name for module in pkgutil.iter_modules([folder])}  # They win, as in a runner.
    for name in [name for name in sys.modules if name.partition(".")[0] in own]:
        del sys.modules[name]
    return importlib.import_module(".kernel._candidate", __package__)


def reference(*arguments: Any) -> Any:
    return importlib.import_module(".reference", __package__).run(*arguments)


def may_decline() -> bool:
    return "supports" in vars(_kernel())


def supports(*arguments: Any) -> bool:
    return not may_decline() or bool(_kernel().supports(*arguments))


def run(*arguments: Any) -> Any:
    global runs
    runs += 1
    return _kernel().run(*arguments)


def custom_op(schema: str, call: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """For a place that torch.compile traces. It cannot see into the op, and a CUDA graph holds it.

    `torch.library.custom_op` would add more to each call than a small kernel takes.
    """
    name = f"{__package__}::region"  # Plugins for several regions may be installed together.
    torch.library.define(name, schema)
    torch.library.impl(name, "default", call)
    torch.library.register_fake(name, fake)
    return getattr(torch.ops, str(__package__)).region
