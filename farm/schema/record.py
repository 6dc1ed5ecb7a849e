"""The one schema of `--json`, the API and telemetry.jsonl."""

from datetime import UTC, datetime
from pathlib import PurePath
from typing import Annotated, Literal

from pydantic import BaseModel, Field, GetPydanticSchema, JsonValue

from farm.schema.errors import CANCELLED, ErrorClass, Failure, Level, Verdict
from farm.schema.proofs import ProofResult
from farm.schema.results import (
    BenchmarkResult,
    CompileResult,
    Confirmation,
    CorrectnessResult,
    DeepResult,
    Dsl,
    LevelResult,
    ServingResult,
    primary,
)

GATEWAY_BATCH = "gateway"  # The batch id of every farm's gateway.
# For names that a later version may add to, as older callers must still read its records.
_OPEN = GetPydanticSchema(lambda _, schema_of: schema_of(str))
_OF_THE_SUBMISSION = {
    "record_id", "candidate_id", "batch_id", "tags", "candidate_path", "timestamp", "state_vector",
    "constraints_active", "task_is_named", "options",
}  # fmt: skip


def display_name(candidate_id: str, record_id: str, path: str | None) -> str:
    """Its file's name, unless its caller gave it an id."""
    return PurePath(path).name if path and candidate_id == record_id else candidate_id


class CodeFeatures(BaseModel):
    loc: int
    tile_m: int | None = None
    tile_k: int | None = None
    num_warps: int | None = None
    num_stages: int | None = None


class Record(BaseModel):
    schema_version: Literal[1] = 1
    record_id: str
    candidate_id: str
    batch_id: str
    tags: dict[str, JsonValue] | list[str] | None = None
    candidate_path: str | None = None
    timestamp: datetime = Field(default_factory=lambda: datetime.now(UTC))
    target_region: str | None = None
    dsl: Dsl | None = None
    hardware: str | None = None

    verdict: Annotated[Verdict, _OPEN] = "passed"
    failed_level: Level | None = None
    error_class: Annotated[ErrorClass, _OPEN] | None = None
    feedback: str | None = None
    lesson: str | None = None
    state_vector: JsonValue = None
    constraints_active: int | None = None

    l0_pass: bool | None = None
    l1_pass: bool | None = None
    l2_pass: bool | None = None
    l3_pass: bool | None = None
    l4_pass: bool | None = None
    promoted: bool = False

    l1_compile_time_s: float | None = None
    l2_max_rtol: float | None = None
    l2_mean_rtol: float | None = None
    l3_time_us: float | None = None
    l3_tflops: float | None = None
    l3_bw_utilization: float | None = None
    l3_occupancy: float | None = None
    l3_speedup_vs_champion: float | None = None
    l3_speedup_vs_baseline: float | None = None
    l4_throughput_c512: float | None = None
    l4_speedup_vs_baseline: float | None = None
    l4_speedup_ci_lower: float | None = None
    l4_speedup_ci_upper: float | None = None
    code_features: CodeFeatures | None = None

    l0: LevelResult | None = None
    l1: CompileResult | None = None
    l2: CorrectnessResult | None = None
    l3: BenchmarkResult | None = None
    l4: ServingResult | None = None
    proof: ProofResult | None = None
    deep: dict[str, DeepResult] | None = None  # The deep checks that ran.

    source_sha256: str | None = None
    task_sha256: str | None = None  # Null for a built-in region.
    task_is_named: bool = False  # A region or a file, as against source sent by a driver.
    serving: str | None = None
    champion_id: str | None = None  # The record_id of the champion that it was measured against.
    reused_from: str | None = None
    replay_of: str | None = None
    options: dict[str, JsonValue] = {}
    versions: dict[str, str] = {}
    sandbox_lacks: list[str] | None = None

    @property
    def name(self) -> str:
        return display_name(self.candidate_id, self.record_id, self.candidate_path)

    @property
    def task_key(self) -> str | None:
        return self.task_sha256 or self.target_region

    @property
    def confirmation(self) -> Confirmation | None:
        last = self.l4 or self.l3
        return last.confirmation if last else None

    @property
    def lacks_its_proof(self) -> bool:
        """It has won, but its caller promotes only what is proved."""
        is_proved = self.proof and self.proof.status == "proved"
        return bool(self.confirmation and self.options.get("require_proof") and not is_proved)

    @property
    def cancelled(self) -> bool:
        return (self.verdict, self.feedback) == (CANCELLED.verdict, CANCELLED.feedback)

    def passed(self, level: Level) -> bool | None:
        return getattr(self, f"{level.lower()}_pass")

    def set_passed(self, level: Level, value: bool | None) -> None:
        setattr(self, f"{level.lower()}_pass", value)

    def fail(self, failure: Failure) -> None:
        self.verdict, self.feedback = failure.verdict, failure.feedback
        if failure.verdict == "rejected" and failure.level:
            self.failed_level, self.error_class = failure.level, failure.error_class
            self.set_passed(failure.level, False)

    def interrupt(self, failure: Failure) -> None:
        """Ends it early. It keeps the levels that it passed, but no rejection that was unproved."""
        if self.failed_level:
            self.set_passed(self.failed_level, None)
        self.failed_level = self.error_class = None
        self.fail(failure)

    def reuse(self, earlier: "Record") -> None:
        for name in Record.model_fields.keys() - _OF_THE_SUBMISSION:
            setattr(self, name, getattr(earlier, name))
        self.reused_from = earlier.record_id

    def add(self, level: Level, result: LevelResult) -> None:
        """Keep a level's results, and lift their headline figures."""
        setattr(self, level.lower(), result)
        match result:
            case CompileResult():
                self.l1_compile_time_s = result.seconds
            case CorrectnessResult():
                self.l2_max_rtol, self.l2_mean_rtol = result.max_deviation, result.mean_deviation
                self.dsl = result.language or self.dsl
                if result.kernel and self.code_features:
                    features = result.kernel.model_dump(include=set(CodeFeatures.model_fields))
                    self.code_features = self.code_features.model_copy(update=features)
            case BenchmarkResult() if result.speedup_vs_baseline:
                self.l3_time_us, self.l3_tflops = result.time_us, result.tflops
                self.l3_bw_utilization = result.bw_utilization
                self.l3_occupancy = result.ncu.occupancy if result.ncu else None
                self.l3_speedup_vs_baseline = result.speedup_vs_baseline.value
                if result.speedup_vs_champion:
                    self.l3_speedup_vs_champion = result.speedup_vs_champion.value
            case ServingResult() if result.concurrencies:
                lead = primary(result.concurrencies)
                rates = {one.concurrency: one.tokens_per_s for one in result.concurrencies}
                self.l4_throughput_c512 = rates.get(512)
                self.l4_speedup_vs_baseline = lead.speedup_vs_baseline.value
                self.l4_speedup_ci_lower = lead.speedup_vs_baseline.lower
                self.l4_speedup_ci_upper = lead.speedup_vs_baseline.upper
