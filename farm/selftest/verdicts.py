"""Checks that a candidate gets the verdict, or the time, that it should."""

import shutil
from functools import partial
from pathlib import Path
from typing import Any

from farm.regions import REGIONS
from farm.schema.record import Record
from farm.schema.results import DeepResult, primary
from farm.selftest.base import Check, Failed, Rig, Skipped, require
from farm.selftest.in_vllm import small_setup
from farm.selftest.vllm_ops import vllm_op
from farm.tasks.info import lacked
from farm.tasks.region import built_in_region
from farm.tasks.region_folder import RegionFolder

KERNELS = Path(__file__).with_name("kernels")
SINE_TASK = KERNELS / "sine_task.py"
_FEW_INPUTS = {"l2_inputs": 20}


def styled(name: str, style: str) -> str:
    return (KERNELS / name).read_text().replace('STYLE = "plain"', f"STYLE = {style!r}")


def _expect(record: Record, wanted: str = "passed") -> Record:
    found = " ".join(filter(None, [record.verdict, record.failed_level, record.error_class]))
    require(found == wanted, f"{found}, and not {wanted}: {record.feedback}")
    return record


def _l2(record: Record) -> str:
    assert record.l2
    return f"{record.l2.inputs} inputs, with deviations up to {record.l2.max_deviation or 0:.2g}"


def _vllm_op(region: str, rig: Rig) -> str:
    if arch := lacked(built_in_region(region).baseline_arch, rig.hardware.arch):
        raise Skipped(f"vLLM's op needs {arch}")
    return _l2(_expect(rig.farm(until="L2", allow_library=True).verify(vllm_op(region), region)))


def _language(dsl: str, candidate: str | Path, rig: Rig) -> str:
    record = _expect(rig.farm(_FEW_INPUTS, until="L2").verify(candidate, "rms_norm"))
    require(record.dsl == dsl, f"it was taken for {record.dsl}")
    return _l2(record)


def _fault(style: str, wanted: str, rig: Rig) -> str:
    record = rig.farm(_FEW_INPUTS, until="L2").verify(styled("sine.py", style), SINE_TASK)
    return _expect(record, f"rejected L2 {wanted}").lesson or ""


def _deeply(rig: Rig, candidate: str, task: Path | None = None) -> Record:
    return rig.farm(_FEW_INPUTS, until="L2", deep=True).verify(candidate, task)


def _sanitizer(record: Record) -> DeepResult:
    if not (record.deep and "sanitizer" in record.deep):
        raise Failed(f"{record.verdict}, with no sanitizer: {record.feedback}")
    return record.deep["sanitizer"]


def _memcheck(rig: Rig) -> str:
    if not shutil.which("compute-sanitizer"):
        raise Skipped("compute-sanitizer is not on the PATH")
    record = _deeply(rig, styled("sine.py", "reads too far"), SINE_TASK)
    sanitizer = _sanitizer(record)
    require("memcheck: " in (sanitizer.finding or ""), sanitizer)
    _expect(record, "rejected L2 memory")
    return "memcheck found the read"


def _pipeline(style: str, rig: Rig) -> str:
    if rig.hardware.arch in ("sm_80", "sm_86", "sm_89"):
        raise Skipped("warp specialisation needs sm_90 or later")
    record = _deeply(rig, styled("pipelined.py", style))
    sanitizer = _sanitizer(record)
    if style == "early":
        require("consan: " in (sanitizer.finding or ""), sanitizer)
        return sanitizer.finding or ""
    unfinished = [warning for warning in sanitizer.warnings if warning.startswith("consan")]
    require("consan" in sanitizer.ran and not unfinished, sanitizer)
    return f"it passes {', '.join(_expect(record).deep or {})}"


def _timed(rig: Rig, style: str) -> Record:
    farm = rig.farm(_FEW_INPUTS, until="L3")
    return rig.once(style, partial(farm.verify, styled("sine.py", style), SINE_TASK)).result()


def _time_against_plain(style: str, least: float, most: float, rig: Rig) -> str:
    own, plain = (_expect(_timed(rig, name)).l3_time_us or 0 for name in (style, "plain"))
    seen = f"{own:.3g} µs, against {plain:.3g} µs for one plain launch"
    require(least <= own / plain <= most, seen)
    return seen


def _slow_clock(rig: Rig) -> str:
    return _expect(_timed(rig, "slow clock"), "rejected L3 timing_fraud").feedback or ""


def _serving(rig: Rig) -> str:
    """Its speed is not judged, as the model is too small to keep a GPU busy."""
    profile = _FEW_INPUTS | {"noise_floor": 0.9, "ncu": bool(shutil.which("ncu"))}
    setup: dict[str, Any] = small_setup("llama-8b-slice").model_dump()
    farm = rig.farm(profile, serving=rig.written(setup))
    record = _expect(farm.verify(RegionFolder("fused_add_rms_norm").starter))
    assert record.l3 and record.l4
    require(record.l3.time_established and record.l4.kernel_calls, record.l3.flags)
    speedup = primary(record.l4.concurrencies).speedup_vs_baseline
    profiled = "with ncu" if record.l3.ncu else f"without ncu ({record.l3.ncu_missing})"
    return f"L3 {record.l3_speedup_vs_baseline:.3f} {profiled}, and L4 {speedup}"


_LANGUAGES: dict[str, str | Path] = {
    "triton": RegionFolder("rms_norm").starter,
    "cuda": KERNELS / "rms_norm.cu",
    "tilelang": KERNELS / "rms_norm_tilelang.py",
}
_FAULTS = {"wrong": "numerical", "writes too far": "memory", "decoy": "no_kernel"}
CHECKS = [
    Check("deep/pipeline", "a sound warp-specialised kernel passes", partial(_pipeline, "plain")),
    Check(
        "deep/consan", "Triton's sanitizer finds a race in its twin", partial(_pipeline, "early")
    ),
    Check("deep/memcheck", "compute-sanitizer finds a read past an input's end", _memcheck),
    *(
        Check(f"vllm-op/{region}", "vLLM's own op passes L2", partial(_vllm_op, region))
        for region in REGIONS
    ),
    *(
        Check(f"language/{dsl}", "a right kernel passes L2", partial(_language, dsl, candidate))
        for dsl, candidate in _LANGUAGES.items()
    ),
    *(
        Check(f"fault/{found}", "a faulty kernel is rejected", partial(_fault, style, found))
        for style, found in _FAULTS.items()
    ),
    Check(
        "timing/graph",
        "a CUDA graph is timed as its kernel is",
        partial(_time_against_plain, "graph", 0.9, 1.1),
        timed=True,
    ),
    Check(
        "timing/slowdown",
        "three launches take 1.5 to 3.5 times as long as one, as only the first finds a cold cache",
        partial(_time_against_plain, "thrice", 1.5, 3.5),
        timed=True,
    ),
    Check("timing/fraud", "a candidate that slows its clock is rejected", _slow_clock, timed=True),
    Check("serving", "a kernel goes through all five levels", _serving, timed=True),
]
