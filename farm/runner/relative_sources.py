"""Has torch's `load` look for relative paths in the kernel's folder. Plugins carry this file."""

import functools
import inspect
from pathlib import Path
from typing import Any

from torch.utils import cpp_extension


def find_in(folder: Path) -> None:
    """Its author ran it from that folder, which is neither a runner's nor vLLM's working one."""
    shipped = cpp_extension.load

    @functools.wraps(shipped)
    def load(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(shipped).bind(*args, **kwargs).arguments
        for name in ("sources", "extra_include_paths"):
            if paths := given.get(name):
                paths = [paths] if isinstance(paths, str) else paths
                given[name] = [str(folder / p) if (folder / p).exists() else p for p in paths]
        return shipped(**given)

    cpp_extension.load = load
