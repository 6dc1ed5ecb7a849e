"""Tasks: what a candidate must compute.

This file, `formats`, `info` and `region_folder` load no torch.
"""

import re
from dataclasses import dataclass, replace
from typing import Literal

from farm.definitions import backendbench
from farm.definitions.files import is_json
from farm.definitions.gpu_mode import ENTRY_POINT as CUSTOM_KERNEL
from farm.sources.source import Source

Format = Literal["region", "kernelbench", "definition", "gpu_mode", "backendbench"]
_JSON: list[tuple[str, Format]] = [('{"tests":', "gpu_mode"), ('{"operator":', "backendbench")]
_ENTRY_POINTS = {
    "kernelbench": "ModelNew",
    "gpu_mode": CUSTOM_KERNEL,
    "backendbench": backendbench.ENTRY_POINT,
}
_DEFINES_REGION = re.compile(r"^REGION\b.*=", re.MULTILINE)


@dataclass(frozen=True)
class TaskSource:
    name: str
    source: Source | None = None  # None for a built-in region.
    from_file: bool = False

    @classmethod
    def of_text(cls, source: Source) -> "TaskSource":
        return cls(f"task-{source.sha256[:12]}", source)

    def with_source(self, source: Source) -> "TaskSource":
        return replace(self, source=source) if self.from_file else self.of_text(source)

    @property
    def sha256(self) -> str | None:
        return self.source.sha256 if self.source else None

    @property
    def key(self) -> str:
        return self.sha256 or self.name

    @property
    def format(self) -> Format:
        """By the text, so that a stored source needs nothing beside it."""
        if not self.source:
            return "region"
        if is_json(text := self.source.text):
            return next((kind for start, kind in _JSON if text.startswith(start)), "definition")
        return (
            "region"
            if _DEFINES_REGION.search(text) and "get_init_inputs" not in text
            else "kernelbench"
        )

    @property
    def region(self) -> str | None:
        """The name that a serving set-up lists it under."""
        return self.name if self.format == "region" else None

    @property
    def entry_point(self) -> str:
        return _ENTRY_POINTS.get(self.format, "run")
