"""A private vLLM for one process: a wheel, or the installed one with some files changed."""

import json
import shutil
import sys
import tempfile
from importlib.metadata import distribution
from pathlib import Path, PurePath

from farm.source import OVERLAY, UNPACKED


def mount(source: Path) -> None:
    if (source / OVERLAY).exists():
        write(Path(root := tempfile.mkdtemp()), json.loads((source / OVERLAY).read_bytes()))
        sys.path.insert(0, root)
    elif (source / UNPACKED).exists():
        sys.path.insert(0, str(source / UNPACKED))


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
            # A module finds its tuning files from its own real path, which a link would lead away.
            if shipped.suffix == ".py":
                shutil.copy2(shipped, root / name)
            else:
                (root / name).symlink_to(shipped)
    for name, text in changes.items():
        if text is not None:
            (root / name).write_text(text, "utf-8")
