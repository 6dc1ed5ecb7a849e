"""A change to vLLM as a candidate: its region's baseline, on a patched vLLM or on a wheel."""

import os
import re
import shutil
import subprocess
import tempfile
from importlib.metadata import distribution
from pathlib import Path

from farm.regions import REGIONS
from farm.schema.errors import incomplete, invalid_task, rejection, shorten
from farm.sources.reading import MAX_BYTES, Unreadable, read_text
from farm.sources.source import FOLDER, Source, parse
from farm.sources.wheels import Wheel
from farm.tasks import TaskSource
from farm.tasks.region_folder import RegionFolder

SUFFIXES = (".patch", ".diff")
_COMPILED = re.compile(r"csrc/|cmake/|CMakeLists\.txt")
_MOVED = re.compile(r"^(?:rename|copy) from (.*)", re.MULTILINE)


def is_patch(text: str, path: Path) -> bool:
    """Never bare text: a patch needs no kernel of its own, which a policy must not discover."""
    return path.suffix in SUFFIXES or bool(re.search("(?m)^diff --git ", text) and not parse(text))


def _baseline(task: TaskSource | None) -> str:
    baselines = {name: text for name in REGIONS if (text := RegionFolder(name).baseline)}
    if not task or task.source or task.name not in baselines:
        names = ", ".join(baselines)
        raise invalid_task(f"pass --task, with one whose baseline is vLLM's own code: {names}")
    return baselines[task.name]


def wheel_as_candidate(path: Path, task: TaskSource | None) -> Source:
    baseline, wheel = _baseline(task), Wheel.at(path)
    return Source(
        text=baseline, files={f"{FOLDER}/wheel.json": wheel.model_dump_json()}, wheel=wheel
    )


def as_candidate(text: str, path: Path, task: TaskSource | None) -> Source:
    baseline, patch = _baseline(task), text.removesuffix("\n") + "\n"
    with tempfile.TemporaryDirectory() as folder:
        overlay = _applied(patch, Path(folder))
    if sum(len(changed or "") for changed in overlay.values()) + len(patch) > MAX_BYTES:
        raise Unreadable(f"{path} and the files that it changes are over the limit of 1 MiB")
    return Source(text=baseline, files={f"{FOLDER}/change.patch": patch}, overlay=overlay)


def _applied(patch: str, folder: Path) -> dict[str, str | None]:
    vllm = distribution("vllm")

    def git_apply(*flags: str) -> str:
        if not (git := shutil.which("git")):
            raise incomplete("a patch is applied with git, which is not installed")
        done = subprocess.run(
            [git, "apply", *flags],
            input=patch,
            cwd=folder,
            env={"GIT_DIR": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"},  # As if in no repository.
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if done.returncode:
            why = done.stderr[max(0, done.stderr.find("error: ")) :]
            words = f"the patch does not apply to vLLM {vllm.version}:\n{why}"
            raise rejection("syntax", shorten(words), "L0")
        return done.stdout

    changed = [line.split("\t", 2)[-1] for line in git_apply("--numstat", "-z").split("\0")[:-1]]
    if compiled := next(filter(_COMPILED.match, changed), None):
        raise incomplete(f"the patch changes {compiled}, so build vLLM with it, and give the wheel")
    names = [name for name in [*changed, *_MOVED.findall(patch)] if name.startswith("vllm/")]
    if not names or any(".." in Path(name).parts for name in names):
        words = "the patch must change files under vllm/, named from the root of its repository"
        raise rejection("syntax", words, "L0")
    for name in names:
        if os.path.isfile(shipped := str(vllm.locate_file(name))):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(shipped, folder / name)
    git_apply("--verbose", "--whitespace=nowarn", "--include=vllm/*")
    if link := next((name for name in names if (folder / name).is_symlink()), None):
        raise rejection("syntax", f"the patch makes a symbolic link, {link}", "L0")
    return {
        name: read_text(folder / name, may_be_empty=True) if os.path.isfile(folder / name) else None
        for name in sorted(names)
    }
