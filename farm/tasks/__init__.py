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

    @property
    def sha256(self) -> str | None:
        return self.source.sha256 if self.source else None

    @property
    def entry_point(self) -> str:
        return "ModelNew" if self.source else "run"
