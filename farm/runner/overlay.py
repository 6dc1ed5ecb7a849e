"""A runner's own copy of its program's files, and of any vLLM that came with them."""

import json
import os
import pkgutil
import shutil
import sys
import sysconfig
import tempfile
from importlib.metadata import distribution
from pathlib import Path, PurePath

from farm.sources.source import FOLDER, NEVER_REPLACED, OVERLAY, UNPACKED
from farm.sources.unchanged import place


def working_copy(source: Path) -> Path:
    """Puts a copy of the program on Python's path. Many write beside themselves, to build.

    It is in the scratch folder that the levels share, so what is built there keeps its path.
    """
    copy = Path(os.environ["HOME"], "source")
    if not copy.exists():
        unneeded = shutil.ignore_patterns(UNPACKED, "calls.pt")
        shutil.copytree(source, copy, symlinks=True, ignore=unneeded)
    for folder in (copy, copy / FOLDER):
        _put_before_installed(folder)
    return copy


def mount(source: Path) -> None:
    """Puts its vLLM on Python's path: a wheel, or the installed one with some files changed."""
    if (source / OVERLAY).exists():
        write(Path(root := tempfile.mkdtemp()), json.loads((source / OVERLAY).read_bytes()))
        sys.path.insert(0, root)
    elif (source / UNPACKED).exists():
        sys.path.insert(0, str(source / UNPACKED))


def _put_before_installed(folder: Path) -> None:
    """Its modules win even over those that the zygote has imported."""
    sys.path.insert(sys.path.index(sysconfig.get_path("purelib")), str(folder))
    own = {module.name for module in pkgutil.iter_modules([str(folder)])} - NEVER_REPLACED
    for name in [name for name in sys.modules if name.partition(".")[0] in own]:
        del sys.modules[name]


def write(root: Path, texts: dict[str, str | None]) -> None:
    """It is used by putting `root` first on Python's path."""
    changes = {PurePath(name): text for name, text in texts.items()}
    installed = Path(str(distribution("vllm").locate_file("")))
    folders = {folder for name in changes for folder in name.parents[:-1]}
    for folder in sorted(folders):
        (root / folder).mkdir()
        for shipped in (installed / folder).glob("*"):
            if (name := folder / shipped.name) in folders or name in changes:
                continue
            place(shipped, root / name)
    for name, text in changes.items():
        if text is not None:
            (root / name).write_text(text, "utf-8")
