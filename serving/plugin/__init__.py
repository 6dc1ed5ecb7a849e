"""A `vllm.general_plugins` package that puts one kernel into its region. It needs only vLLM.

It is copied, and the copy is given the kernel, its reference and place.json. That names the module
that knows the region's place: `layer`, or the region's own `vllm_hook`, which is copied in too.
Each has `install`, and keeps vLLM's own code for any call that is outside the region's contract.
"""

import importlib
import json
import os
from functools import cache
from pathlib import Path


def _use_own_cache() -> None:
    """vLLM's cache key knows no plugins, so it would load a model compiled without this one."""
    from vllm import envs  # Here, as the farm imports `targets` without vLLM.

    if __name__ not in (root := Path(envs.VLLM_CACHE_ROOT)).parts:
        os.environ["VLLM_CACHE_ROOT"] = str(root / __name__)


@cache
def register() -> None:
    _use_own_cache()
    place = json.loads(Path(__file__).with_name("place.json").read_text())
    if place.pop("builds_cuda"):
        importlib.import_module(".toolkit", __name__).use_wheels()
    importlib.import_module(f".{place.pop('module')}", __name__).install(**place)
