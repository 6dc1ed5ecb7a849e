"""Writing the folders that vLLM finds a plugin or a model in."""

import ast
import json
import re
import shutil
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple, Protocol

from farm.host.toolchain import NVCC_PARTS
from farm.languages import languages_in
from farm.languages.helion import HELION
from farm.schema.config import ServingSetup
from farm.schema.record import Record
from farm.sources.source import Source, tree_of
from farm.tasks.info import Place, TaskInfo
from farm.tasks.places import source_of
from serving import PACKAGE
from serving.plugin.targets import interface_of

_PLUGIN = Path(__file__).with_name("plugin")
_SHARED_WITH_RUNNERS = Path(__file__).parents[1] / "farm/runner/extension_builds.py"
_FOR_HELION = Path(__file__).parents[1] / "farm/languages/helion/untuned.py"
_IMPORTS_HELION = re.compile(r"^[ \t]*(from|import) [\w., ]*\bhelion\b", re.MULTILINE)
_PROJECT = """[project]
name = "{name}"
version = "{version}"
dependencies = {needs}

[project.entry-points."vllm.general_plugins"]
{entry_points}

[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[tool.hatch.build.targets.wheel]
packages = {packages}
"""


class Placed(Protocol):
    """What a plugin needs of a `TaskInfo`."""

    @property
    def reference(self) -> Source: ...
    @property
    def place(self) -> Place | str | None: ...


class Export(NamedTuple):
    record: Record
    kernel: Source
    task_info: TaskInfo


def write_plugin(folder: Path, kernel: Source, task_info: Placed, name: str = PACKAGE) -> None:
    """Installed by putting `folder` on Python's path."""
    write_package(folder / name, kernel, task_info)
    _declare(folder, name, "vllm.general_plugins", f"{name}:register")


def export_plugin(folder: Path, exports: list[Export]) -> None:
    """One project for pip, with a package for each kernel.

    A later export of the same task, or a later bundle, has the same name and so takes its place.
    """
    prefix = PACKAGE if len(exports) == 1 else f"{PACKAGE}_bundle"
    packages = []
    for record, kernel, task_info in exports:
        words = re.findall(r"[a-z0-9]+", str(record.target_region).lower())
        packages.append(package := "_".join([prefix, *words]))
        write_package(folder / package, kernel, task_info)
        (folder / package / "record.json").write_text(record.model_dump_json(indent=2), "utf-8")
    project = _PROJECT.format(
        name=packages[0] if len(exports) == 1 else prefix,
        version=f"{max(export.record.timestamp for export in exports):%Y%m%d.%H%M%S}",
        needs=json.dumps(sorted({need for export in exports for need in _needs(export)})),
        entry_points="\n".join(f'{package} = "{package}:register"' for package in packages),
        packages=json.dumps(packages),
    )
    (folder / "pyproject.toml").write_text(project)


def _needs(export: Export) -> list[str]:
    """A hook that does not check its targets is held to the vLLM that it is known to suit."""
    place = export.task_info.place
    checks = isinstance(place, Place) or "targets" in _helpers_of(place or "")
    languages = languages_in(export.kernel, also=export.record.dsl)
    # A user's region imports the farm, and its file is the plugin's reference.
    pinned = ["kernel-farm"] if export.record.task_sha256 else []
    pinned += NVCC_PARTS if any(one.uses_nvcc for one in languages) else []
    pinned += ["helion"] * (HELION in languages)  # Its default configuration may change.
    vllm = f"vllm{'>=' if checks else '=='}{version('vllm')}"
    return [vllm, *(f"{package}=={version(package)}" for package in pinned)]


def write_package(package: Path, kernel: Source, task_info: Placed) -> None:
    kernel.write(package / "kernel")
    (package / "reference.py").write_text(task_info.reference.text, "utf-8")
    own = task_info.place
    builds_cuda = any(one.is_extension and one.uses_nvcc for one in languages_in(kernel))
    modules = {"__init__", "calls", *["toolkit"] * builds_cuda}
    if isinstance(own, Place):
        interface = interface_of(own.layer, source_of(own.layer.partition(":")[0]) or "")
        place = {"module": "layer", "interface": interface, **asdict(own)}
        modules |= _helpers_of("from . import layer")
    else:
        place = {"module": "vllm_hook"}
        (package / "vllm_hook.py").write_text(own or "", "utf-8")
        modules |= _helpers_of(own or "")
    texts = (kernel.python | kernel.packages).values()
    shared = [_SHARED_WITH_RUNNERS, *[_FOR_HELION] * any(map(_IMPORTS_HELION.search, texts))]
    for path in [*(_PLUGIN / f"{name}.py" for name in modules), *shared]:
        shutil.copyfile(path, package / path.name)
    (package / "place.json").write_text(json.dumps(place | {"builds_cuda": builds_cuda}))


def _helpers_of(source: str) -> set[str]:
    """The modules of serving.plugin that it imports, and those that they import."""
    imports = (n for n in ast.walk(tree_of(source)) if isinstance(n, ast.ImportFrom) and n.level)
    names = {node.module or alias.name for node in imports for alias in node.names}
    files = [path for name in names if (path := _PLUGIN / f"{name}.py").exists()]
    return {name for path in files for name in (path.stem, *_helpers_of(path.read_text("utf-8")))}


def write_model(folder: Path, setup: ServingSetup, weights: list[Path]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for path in weights:
        (folder / path.name).symlink_to(path.resolve())
    (folder / "config.json").write_text(setup.config_json or setup.model.model_dump_json())
    if setup.device == "cpu":
        _declare(folder, "kernel_farm_cpu", "vllm.platform_plugins", "serving.package:cpu_platform")


def cpu_platform() -> str:
    return "serving.cpu.platform.TorchCpuPlatform"


def _declare(folder: Path, name: str, group: str, target: str) -> None:
    metadata = folder / f"{name}-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")
