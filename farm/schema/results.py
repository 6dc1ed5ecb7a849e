"""What each level measured. What was not measured is null."""

import hashlib
import re
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from farm.schema.config import PRIMARY_CONCURRENCY
from farm.schema.errors import Failure, shorten

MAX_NAME = 256  # A kernel's symbol is cut to this wherever it is read.
Name = Annotated[str, Field(max_length=MAX_NAME)]
Count = Annotated[NonNegativeInt, Field(lt=2**53)]
MAX_WARNINGS = 8
MAX_GROUPS, MAX_RANGES = 192, 16
Dsl = Name  # Of a registered language.


class Measured(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class Interval(Measured):
    """A ratio with its confidence interval."""

    value: float
    lower: float
    upper: float
    confidence: float = 0.95

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.confidence:.0%} CI {self.lower:.3f} to {self.upper:.3f})"


class Confirmation(Measured):
    """A winner's second measurement, in new processes. It counts against no budget."""

    seconds: float
    speedup_vs_baseline: Interval
    speedup_vs_champion: Interval

    @property
    def holds(self) -> bool:
        return min(self.speedup_vs_baseline.lower, self.speedup_vs_champion.lower) > 1

    def __str__(self) -> str:
        return (
            f"{'confirmed' if self.holds else 'not confirmed'}: {self.speedup_vs_champion} against "
            f"the champion, and {self.speedup_vs_baseline} against the baseline"
        )


class LevelResult(Measured):
    seconds: float = 0.0  # What counts against the level's budget.
    failure: Failure | None = Field(default=None, exclude=True, repr=False)


def ir_digest(ir: str) -> str:
    """Of its operations alone, without their places or what is known of the arguments."""
    body = re.sub(r"^(#loc|\s*tt\.func).*|loc\(.*", "", ir, flags=re.MULTILINE)
    return hashlib.sha256(" ".join(body.split()).encode()).hexdigest()[:16]


class Kernel(Measured):
    """One specialisation of a kernel, as a runner reports it."""

    name: Name
    num_warps: Count | None = None
    num_stages: Count | None = None
    tile_m: Count | None = None
    tile_k: Count | None = None
    registers: Count | None = None
    spill_bytes: Count | None = None
    shared_bytes: Count | None = None
    uses_tf32: bool = False
    own_pipeline: bool = False  # A Triton kernel that is warp-specialised, or written in Gluon.
    ir_digest: Name | None = None  # Of a Triton kernel, to tell whether it is one that was proved.


class SizeGroup(Measured):
    """Sizes along one axis at which a candidate's host code launches alike."""

    axis: Name
    ranges: Annotated[list[tuple[Count, Count]], Field(min_length=1, max_length=MAX_RANGES)]
    at: Annotated[list[Count], Field(max_length=MAX_RANGES)]  # A shape on its line.
    launches: Name | None = None  # What sets it apart. Null if the whole line is one group.
    repeats: bool = False  # Another group has the same branch, beside other constants.
    tested: list[Count] = []
    untested: list[Count] = []


class Survey(Measured):
    """What running a candidate's host code across a region's sizes has shown."""

    groups: Annotated[list[SizeGroup], Field(max_length=MAX_GROUPS)] = []
    explained: list[Count] = []  # The numbers in its host code that show in its launches.
    cut_short: Name | None = None


class CompileResult(LevelResult):
    arch: str | None = None
    kernels: list[Kernel] = []
    autotuned: bool = False
    language: Dsl | None = None  # Of what its host code built and launched.
    deferred: str | None = None  # Why the host code needs a real device to reach its launches.
    survey: Survey = Field(default=Survey(), exclude=True, repr=False)  # For L2, which reports it.


class DeepResult(LevelResult):
    ran: list[str] = []  # The parts of a check that has several.
    launches: int | None = None  # Distinct ones, that the static check followed.
    outputs: Literal["bit-exact", "rounding noise", "race"] | None = None  # Of repeated calls.
    finding: str | None = None
    warnings: list[str] = []  # What it could not judge.

    def warn(self, *warnings: str) -> None:
        self.warnings = list(dict.fromkeys([*self.warnings, *map(shorten, warnings)]))
        del self.warnings[MAX_WARNINGS:]


class InputResult(Measured):
    shape: str
    family: str
    deviation: float | None  # Null when a non-finite or integer value is wrong.


class Coverage(Measured):
    """Of one call, as CUPTI saw it."""

    own_kernels: int
    all_kernels: int
    own_us: float
    all_us: float


class CorrectnessResult(LevelResult):
    seed: int
    interpreted: bool
    inputs: int = 0
    language: Dsl | None = None  # Of the kernels that ran.
    rule: Literal["default", "task's tolerance", "task's check_outputs"] = "default"
    tolerance: float | None = None
    max_deviation: float | None = None
    mean_deviation: float | None = None
    deviation_by_family: dict[str, float | None] = {}
    failing: list[InputResult] = []
    max_abs_error: float | None = None
    max_rel_error: float | None = None
    kl_by_family: dict[str, float] = {}
    draws: int | None = None  # Of a random task's outputs, that were tested.
    shapes: list[str] = []
    size_groups: list[SizeGroup] = []
    untested: dict[str, str] = {}  # Shapes and families that were due, and why each was left out.
    kernel: Kernel | None = None
    own_kernel_share: float | None = None
    coverage: Coverage | None = None
    folds_weights: bool = False  # It is right only if its weights are there as it is built.
    flags: list[str] = []


class Timing(Measured):
    time_us: float
    wait_us: float  # From the call until the device is idle.
    sm_clock_mhz: float | None = None


class ShapeResult(Measured):
    shape: str
    calls: int
    supported: bool
    candidate: Timing
    baseline: Timing
    speedup_vs_baseline: Interval
    champion: Timing | None = None
    speedup_vs_champion: Interval | None = None


class NcuProfile(Measured):
    shape: str
    time_us: float
    tflops: float | None
    bandwidth_gb_s: float | None
    dram_utilization: float | None
    sm_utilization: float | None
    tensor_utilization: float | None
    occupancy: float | None
    stalls: dict[str, float]


class BenchmarkResult(LevelResult):
    rounds: int | None = None
    shapes: list[ShapeResult] = []
    time_us: float | None = None
    time_established: bool | None = None  # False if the judge's clock made it an upper bound.
    speedup_vs_baseline: Interval | None = None
    speedup_vs_champion: Interval | None = None
    bound: str | None = None
    tflops: float | None = None
    bandwidth_gb_s: float | None = None
    bw_utilization: float | None = None
    power_w: float | None = None
    throttled: bool | None = None
    kernels: list[str] = []
    ncu: NcuProfile | None = None
    ncu_champion: NcuProfile | None = None
    ncu_missing: str | None = None
    flags: list[str] = []
    wins: bool = False
    confirmation: Confirmation | None = None


class ServingRun(Measured):
    side: str
    engine: int
    concurrency: int
    tokens_per_s: float
    ttft_p50_ms: float
    ttft_p99_ms: float
    tpot_p50_ms: float
    tpot_p99_ms: float


class ConcurrencyResult(Measured):
    concurrency: int
    tokens_per_s: float
    speedup_vs_baseline: Interval
    speedup_vs_champion: Interval
    is_primary: bool = False


def primary(results: list[ConcurrencyResult]) -> ConcurrencyResult:
    """Records of version 0.1.0 mark none."""
    return max(results, key=lambda one: (one.is_primary, one.concurrency == PRIMARY_CONCURRENCY))


BackEnds = dict[Name, list[Name]]  # What vLLM chose, by the kind of layer.


class ServingResult(LevelResult):
    start_s: float | None = None
    back_ends: dict[str, BackEnds] = {}  # By the engines' side.
    runs: list[ServingRun] = []
    concurrencies: list[ConcurrencyResult] = []
    kernel_calls: int | None = None
    region_share: float | None = None
    gpu_busy: float | None = None  # The share of a run at the primary concurrency.
    parity_distance: float | None = None
    parity_limit: float | None = None
    flags: list[str] = []
    wins: bool = False
    confirmation: Confirmation | None = None
    confirmation_runs: list[ServingRun] = []
