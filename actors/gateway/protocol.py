"""KernelGYM's messages, to and from the farm's."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from farm.link.messages import MAX_BATCH
from farm.schema.config import Options, Priority
from farm.schema.errors import shorten
from farm.schema.record import GATEWAY_BATCH, Record
from farm.sources.source import Source
from farm.submit.request import Request
from farm.submit.submission import prepare_texts
from farm.tasks import TaskSource

MAX_REPLY_BYTES = 2000  # Trainers paste the reply into a prompt.
NOT_JUDGED = "[not judged]"  # Starts the message of whatever is not the policy's fault.
_CODES = {
    "syntax": "SYNTAX_ERROR",
    "import": "IMPORT_ERROR",
    "timeout": "TIMEOUT_ERROR",
    "crash": "RUNTIME_ERROR",
    "memory": "RUNTIME_ERROR",
}
_DECOYS = ("no_kernel", "stale", "timing_fraud")
_COMPILED = ("torch_compile", "torch-compile", "compile")
Id = Annotated[str, Field(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f]*$")]


class Evaluation(BaseModel):
    """Fields that would weaken a check, such as `num_correct_trials`, are ignored."""

    task_id: Id
    reference_code: str
    kernel_code: str
    entry_point: str = Field(default="Model", pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,99}$")
    reference_backend: str | None = None
    timeout: float = Field(default=300, ge=1, le=3600)
    priority: Priority = "normal"
    force_refresh: bool = False
    workflow: Literal["kernelbench"] | None = None

    def request(self) -> Request:
        request = prepare_texts(self.kernel_code, self.reference_code, GATEWAY_BATCH)
        request.candidate_id = self.task_id
        if self.entry_point != "Model" and request.candidate and request.task:
            assert request.task.source
            task = _aliased(request.task.source, "Model", self.entry_point)
            request.task = TaskSource.of_text(task)
            request.candidate = _aliased(request.candidate, "ModelNew", f"{self.entry_point}New")
        return request.parse()

    def options(self, usual: Options) -> Options:
        budgets = {level: min(s, self.timeout) for level, s in usual.profile.budgets_s.items()}
        compiled = (self.reference_backend or "").lower() in _COMPILED
        chosen = {
            "profile": usual.profile.model_copy(update={"budgets_s": budgets}),
            "baseline": "compile" if compiled else "default",
            "priority": self.priority,
            "fresh": self.force_refresh,
        }
        return usual.model_copy(update=chosen)


class Batch(BaseModel):
    batch_id: Id
    tasks: list[Evaluation] = Field(min_length=1, max_length=MAX_BATCH)


class Reply(BaseModel):
    """What was not measured is left out, as KernelGYM's client cannot compare a null."""

    task_id: str
    status: Literal["pending", "processing", "completed", "failed", "cancelled"]
    candidate_id: str | None = None
    compiled: bool | None = None
    correctness: bool | None = None
    decoy_kernel: bool | None = None
    reference_runtime: float | None = None  # Milliseconds.
    kernel_runtime: float | None = None
    speedup: float | None = None
    metadata: dict[str, Any] | None = None
    error_code: str | None = None
    error_message: str | None = None
    completed_at: str | None = None


def _aliased(source: Source, name: str, actual: str) -> Source:
    return source.model_copy(update={"text": f"{source.text}\n{name} = {actual}\n"})


def reply_to(record: Record) -> Reply:
    reply = Reply(
        task_id=record.candidate_id,
        candidate_id=record.candidate_id,
        status="completed",
        error_message=record.feedback,
        completed_at=record.timestamp.isoformat(timespec="seconds"),
    )
    ended_early = record.verdict == "error" or record.cancelled
    if record.verdict == "rejected" or (record.l2_pass and not ended_early):
        _add_findings(reply, record)
    else:
        reply.status = "cancelled" if record.cancelled else "failed"
        reply.error_code = (
            "VALIDATION_ERROR" if record.verdict == "invalid_task" else "SYSTEM_ERROR"
        )
        reply.error_message = f"{NOT_JUDGED} {record.verdict}: {record.feedback}"
    message, kept = reply.error_message or "", MAX_REPLY_BYTES
    while kept and len(reply.model_dump_json(exclude_none=True).encode()) > MAX_REPLY_BYTES:
        kept = kept * 3 // 4
        reply.error_message = shorten(message, kept)
    return reply


def _add_findings(reply: Reply, record: Record) -> None:
    faulty = record.error_class not in (None, "regression")
    reply.compiled = record.failed_level not in ("L0", "L1")
    reply.correctness, reply.decoy_kernel = not faulty, record.error_class in _DECOYS
    if faulty:
        usual = "CORRECTNESS_ERROR" if reply.compiled else "COMPILATION_ERROR"
        reply.error_code, reply.speedup = _CODES.get(record.error_class or "", usual), 0.0
    elif record.l3_time_us and record.l3_speedup_vs_baseline:
        reply.speedup, reply.kernel_runtime = record.l3_speedup_vs_baseline, record.l3_time_us / 1e3
        reply.reference_runtime = reply.kernel_runtime * reply.speedup
    if coverage := record.l2 and record.l2.coverage:
        reply.metadata = {
            "num_custom_kernels": coverage.own_kernels,
            "num_total_kernels": coverage.all_kernels,
            "custom_kernel_cuda_time_in_profiling_us": coverage.own_us,
            "total_kernel_run_time_in_profiling_us": coverage.all_us,
        }
