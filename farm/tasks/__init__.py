"""Tasks: what a candidate must compute. This file and `facts` load no torch."""

from dataclasses import dataclass

from farm.source import Source

# Each is a module of farm.tasks.regions that defines REGION.
REGIONS = ("rms_norm", "fused_add_rms_norm", "silu_and_mul", "fp8_quant")


@dataclass(frozen=True)
class TaskSource:
    name: str
    source: Source | None = None  # None for a built-in region.
    from_file: bool = False

    @classmethod
    def of_text(cls, source: Source) -> "TaskSource":
        return cls(f"task-{source.sha256[:12]}", source)

    @property
    def sha256(self) -> str | None:
        return self.source.sha256 if self.source else None

    @property
    def key(self) -> str:
        return self.sha256 or self.name

    @property
    def entry_point(self) -> str:
        return "ModelNew" if self.source else "run"
