"""Ranks what a capture has seen, and writes its folder."""

import json
import re
from collections import defaultdict
from pathlib import Path

import yaml
from pydantic import BaseModel

from farm.definitions.schema import size_of
from farm.schema.config import ServingSetup
from farm.schema.errors import FarmError
from serving.capture import files
from serving.capture.program import Captured, Observed, any_layer

ENTRIES = _TASKS, _STARTERS, _SETUP, _MANIFEST, _REPORT = (
    "tasks", "starters", files.SETUP_FILE, "manifest.jsonl", "capture.json",
)  # fmt: skip
_OUTSIDE = "vLLM's own work around the model, such as sampling"


class Region(BaseModel):
    name: str
    time_share: float
    task: Path
    starter: Path
    roofline: float  # The least time that its work could take, as a share of its time.
    most_gain: float  # In throughput, by Amdahl's law, if it took that least time.
    modules: list[str]


class Uncaptured(BaseModel):
    name: str
    time_share: float
    reason: str


class Report(BaseModel):
    regions: list[Region]  # The most to gain first.
    uncaptured: list[Uncaptured]


def require_room(folder: Path) -> None:
    """Starters are there to be edited, so none is overwritten."""
    folder.mkdir(parents=True, exist_ok=True)
    if taken := [entry for entry in ENTRIES if (folder / entry).exists()]:
        raise FarmError(f"{folder} already has {taken[0]}: give --out another folder")


def write(folder: Path, observed: Observed, setup: ServingSetup) -> Report:
    total, reasons = sum(observed.seconds.values()), observed.reasons | {"": _OUTSIDE}
    regions: list[Region] = []
    for entry in (_TASKS, _STARTERS):
        (folder / entry).mkdir()
    for one in observed.captured:
        if not files.has_starter(one.program):
            reasons |= dict.fromkeys(one.paths, "a starter has no kernel for any of its ops")
            continue
        name = _name(one, setup, {region.name for region in regions})
        task, starter = (folder / entry / f"{name}.py" for entry in (_TASKS, _STARTERS))
        task.write_text(files.task(one, setup), "utf-8")
        starter.write_text(files.starter(name, one.program, setup.device), "utf-8")
        seconds = sum(observed.seconds.get(path, 0) for path in one.paths)
        least_s = min(seconds, _least_s(one, observed, setup))
        regions.append(
            Region(
                name=name,
                time_share=seconds / total,
                task=task,
                starter=starter,
                roofline=least_s / seconds if seconds else 1,
                most_gain=total / (total - seconds + least_s) - 1,
                modules=one.paths,
            )
        )
    regions.sort(key=lambda region: -region.most_gain)
    report = Report(regions=regions, uncaptured=_uncaptured(observed.seconds, regions, reasons))
    lines = (
        {"candidate": f"{_STARTERS}/{r.name}.py", "task": f"{_TASKS}/{r.name}.py"} for r in regions
    )
    (folder / _MANIFEST).write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    (folder / _SETUP).write_text(
        yaml.safe_dump(setup.model_dump(exclude={"regions"}), sort_keys=False)
    )
    (folder / _REPORT).write_text(report.model_dump_json(indent=2), "utf-8")
    return report


def _uncaptured(
    seconds: dict[str, float], regions: list[Region], reasons: dict[str, str]
) -> list[Uncaptured]:
    """The layers of a stack share one entry."""
    captured = {path for region in regions for path in region.modules}
    shares = defaultdict[tuple[str, str], float](float)
    for path in seconds.keys() - captured:
        name = any_layer(path) or "(no module)"
        shares[name, reasons.get(path, "it ran only under the full load")] += seconds[path]
    total = sum(seconds.values())
    return [
        Uncaptured(name=name, time_share=own / total, reason=reason)
        for (name, reason), own in sorted(shares.items(), key=lambda item: -item[1])
    ]


def _least_s(one: Captured, observed: Observed, setup: ServingSetup) -> float:
    flops, read, written = files.work(one.program, setup)
    peak = max(observed.peak_flops.get(tensor.dtype, 0) for tensor in one.program.inputs)
    peak = peak or observed.peak_flops["bfloat16"]

    def least_s(**sizes: int) -> float:
        moved = size_of(f"{read} + {written}", sizes)
        return max(size_of(flops, sizes) / peak, moved / observed.peak_bytes)

    return sum(calls * least_s(tokens=tokens) for tokens, calls in one.calls.items())


def _name(one: Captured, setup: ServingSetup, taken: set[str]) -> str:
    """The model's type, and the modules' own path within their layer, or else their class."""
    tails = {re.split(r"\b\d+\b|^\w+(?=\.)", path)[-1] for path in one.paths}
    kind = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", one.kind)
    own = tails.pop() if len(tails) == 1 else ""
    config = json.loads(setup.config_json or setup.model.model_dump_json())
    model_type = str(config.get("model_type", "model"))
    words = f"{model_type} {own or kind.lower().removeprefix(model_type)}"
    name = "_".join(re.findall(r"[a-z0-9]+", words.lower()))
    return next(
        n for n in (name, *(f"{name}_{i + 2}" for i in range(len(taken)))) if n not in taken
    )
