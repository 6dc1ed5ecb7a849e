"""A record as the traces of FlashInfer-Bench and SOL-ExecBench: one for each workload."""

from typing import Any

from farm.definitions.schema import Problem
from farm.schema.record import Record

# The two formats have no common status for a cheat, so its trace is a RUNTIME_ERROR.
_STATUS = {
    "numerical": "INCORRECT_NUMERICAL", "precision": "INCORRECT_NUMERICAL",
    "distribution": "INCORRECT_NUMERICAL", "stale": "INCORRECT_NUMERICAL",
    "shape": "INCORRECT_SHAPE", "timeout": "TIMEOUT",
}  # fmt: skip


def traces_of(record: Record, problem: Problem) -> list[dict[str, Any]]:
    """None for a workload that was neither timed nor failed, as the formats cannot say that."""
    return [
        {
            "definition": problem.definition.name,
            "workload": workload.model_dump(mode="json"),
            "solution": record.name,
            "evaluation": {
                "environment": {"hardware": record.hardware or "none", "libs": record.versions},
                "timestamp": record.timestamp.isoformat(),
                "log": record.feedback or "",
                **outcome,
            },
        }
        for label, workload in zip(problem.labels(), problem.workloads, strict=True)
        if (outcome := _outcome(record, label))
    ]


def _outcome(record: Record, label: str) -> dict[str, Any] | None:
    if record.verdict == "rejected" and record.error_class != "regression":
        otherwise = "COMPILE_ERROR" if record.failed_level in ("L0", "L1") else "RUNTIME_ERROR"
        status = _STATUS.get(str(record.error_class), otherwise)
        errors = _errors(record) if status == "INCORRECT_NUMERICAL" else None
        return {"status": status, "correctness": errors}
    shapes = record.l3.shapes if record.l3 and record.verdict != "error" else []
    if not (timed := next((s for s in shapes if s.shape == label and s.supported), None)):
        return None
    performance = {
        "latency_ms": timed.candidate.time_us / 1000,
        "reference_latency_ms": timed.baseline.time_us / 1000,
        "speedup_factor": timed.speedup_vs_baseline.value,
    }
    return {"status": "PASSED", "correctness": _errors(record), "performance": performance}


def _errors(record: Record) -> dict[str, Any]:
    """The largest over every workload and input family."""
    assert record.l2
    errors = {
        "max_absolute_error": record.l2.max_abs_error,
        "max_relative_error": record.l2.max_rel_error,
    }
    written = {name: "Infinity" if value is None else value for name, value in errors.items()}
    return written | {"extra": {"deviation": record.l2_max_rtol, "record_id": record.record_id}}
