"""Writing the folders that vLLM finds a plugin or a model in."""

import json
import re
import shutil
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from farm.host.toolchain import NVCC_PARTS
from farm.languages import LANGUAGES, detect
from farm.schema.config import ServingSetup
from farm.schema.record import Record
from farm.sources.source import Source
from farm.tasks.info import Place, TaskInfo
from serving import PACKAGE

_PROJECT = """[project]
name = "{name}"
version = "{version}"
dependencies = {needs}

[project.entry-points."vllm.general_plugins"]
{name} = "{name}:register"

[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
"""


def write_plugin(folder: Path, kernel: Source, task_info: TaskInfo) -> None:
    """Installed by putting `folder` on Python's path."""
    write_package(folder / PACKAGE, kernel, task_info)
    _declare(folder, PACKAGE, "vllm.general_plugins", f"{PACKAGE}:register")


def export_plugin(folder: Path, record: Record, kernel: Source, task_info: TaskInfo) -> None:
    """Installed by pip. A task's later champion has the same name, and so takes its place."""
    words = re.findall(r"[a-z0-9]+", str(record.target_region).lower())
    name = "_".join([PACKAGE, *words])
    write_package(folder / name, kernel, task_info)
    (folder / name / "record.json").write_text(record.model_dump_json(indent=2), "utf-8")
    # A user's region imports the farm, and its file is the plugin's reference.
    packages = ["vllm", *(["kernel-farm"] if record.task_sha256 else [])]
    needs = [f"{package}=={record.versions[package]}" for package in packages]
    if LANGUAGES[detect(kernel)].uses_nvcc:
        needs += [f"{package}=={version(package)}" for package in NVCC_PARTS]
    project = _PROJECT.format(
        name=name,
        version=f"{record.timestamp:%Y%m%d.%H%M%S}",
        needs=json.dumps(needs),
    )
    (folder / "pyproject.toml").write_text(project)


def write_package(package: Path, kernel: Source, task_info: TaskInfo) -> None:
    kernel.write(package / "kernel")
    shared = Path(__file__).parents[1] / "farm/runner/relative_sources.py"
    for path in [*Path(__file__).with_name("plugin").glob("*.py"), shared]:
        shutil.copyfile(path, package / path.name)
    (package / "reference.py").write_text(task_info.reference.text, "utf-8")
    if isinstance(task_info.place, Place):
        place = {"module": "layer", **asdict(task_info.place)}
    else:
        place = {"module": "vllm_hook"}
        (package / "vllm_hook.py").write_text(task_info.place or "", "utf-8")
    language = LANGUAGES[detect(kernel)]
    builds_cuda = language.is_extension and language.uses_nvcc
    (package / "place.json").write_text(json.dumps(place | {"builds_cuda": builds_cuda}))


def write_model(folder: Path, setup: ServingSetup, weights: list[Path]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for path in weights:
        (folder / path.name).symlink_to(path.resolve())
    (folder / "config.json").write_text(setup.model.model_dump_json())
    if setup.device == "cpu":
        _declare(folder, "kernel_farm_cpu", "vllm.platform_plugins", "serving.package:cpu_platform")


def cpu_platform() -> str:
    return "serving.cpu.platform.TorchCpuPlatform"


def _declare(folder: Path, name: str, group: str, target: str) -> None:
    metadata = folder / f"{name}-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")
