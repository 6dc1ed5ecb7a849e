"""Writing the folder that an engine finds its plugins and its model in."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

from farm.config import ServingSetup
from farm.source import Source
from farm.tasks.facts import Place

PACKAGE = "kernel_farm_plugin"


def write_plugin(folder: Path, kernel: Source, reference: Source, place: Place) -> None:
    """Installed by putting `folder` on Python's path."""
    package = folder / PACKAGE
    kernel.write(package / "kernel")
    shutil.copyfile(Path(__file__).with_name("plugin.py"), package / "__init__.py")
    (package / "reference.py").write_text(reference.text)
    (package / "place.json").write_text(json.dumps(asdict(place)))
    _declare(folder, PACKAGE, "vllm.general_plugins", f"{PACKAGE}:register")


def write_model(folder: Path, setup: ServingSetup) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(setup.model.model_dump_json())
    if setup.device == "cpu":
        _declare(folder, "kernel_farm_cpu", "vllm.platform_plugins", "serving.package:cpu_platform")


def cpu_platform() -> str:
    return "serving.cpu_platform.TorchCpuPlatform"


def _declare(folder: Path, name: str, group: str, target: str) -> None:
    metadata = folder / f"{name}-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")
