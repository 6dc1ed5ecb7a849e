"""Nsight Compute's counters. They explain a time and never decide a verdict."""

import re
import shutil

import polars as pl

from farm.judge.job import Role
from farm.judge.runners import spec_for
from farm.judge.session import Session
from farm.judge.tools import command_for, read_log
from farm.runner.under_tool import ITERATIONS, profile
from farm.sandbox.confined import Budget, Confined
from farm.schema.errors import Halt
from farm.schema.results import BenchmarkResult, NcuProfile
from farm.tasks.info import OWN, Case

_SECTIONS = ("SpeedOfLight", "MemoryWorkloadAnalysis", "Occupancy", "WarpStateStats")
_FLOPS = {
    f"smsp__sass_thread_inst_executed_op_{op}_pred_on.sum": flops
    for op, flops in {"fadd": 1, "fmul": 1, "ffma": 2, "hadd": 2, "hmul": 2, "hfma": 4}.items()
}
_TIME = "gpu__time_duration.sum"
_TENSOR = "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed"
_STALL = re.compile(r"smsp__average_warps_issue_stalled_(\w+)_per_issue_active\.ratio")


class NoProfile(Exception):
    """The message says why."""


def add_profiles(session: Session, case: Case, result: BenchmarkResult, budget: Budget) -> None:
    job = session.job
    try:
        if job.device == "cpu":
            raise NoProfile("ncu profiles GPUs only")
        if not shutil.which("ncu"):
            raise NoProfile("ncu is not on the farm's PATH")
        result.ncu = _profile(session, "candidate", case, budget)
        champion: Role = "champion" if job.champion else "baseline"
        result.ncu_champion = _profile(session, champion, case, Budget(budget.seconds))
    except NoProfile as error:
        result.ncu_missing = str(error)


def _profile(session: Session, role: Role, case: Case, budget: Budget) -> NcuProfile:
    job = session.job
    log = job.workspace(role).scratch / "ncu.csv"
    command = [
        "ncu", "--clock-control=none", "--profile-from-start=off", "--launch-count=200", "--csv",
        "--page=raw", "--print-units=base", f"--log-file={log}",
        f"--metrics={','.join([*_FLOPS, _TENSOR])}", *(f"--section={name}" for name in _SECTIONS),
    ]  # fmt: skip
    with session.exclusive_gpu():
        command += command_for(job, role, profile, [session.checker.draw(case, OWN)])
        with Confined(job.device_context, spec_for(job, role, gpu=True, command=command)) as ncu:
            try:
                ncu.wait(budget)
            except Halt as halt:
                raise NoProfile(f"ncu {halt.failure.feedback}") from None
            return parse_report(read_log(log) or ncu.output(), case.shape.label)


def parse_report(text: str, shape: str) -> NcuProfile:
    """One row a launch. Shares and rates are averaged over the launches by their time."""
    lines = [line for line in text.splitlines() if line.startswith('"')]
    try:
        table = pl.read_csv("\n".join(lines).encode(), infer_schema=False)
        numbers = pl.all().str.replace_all(",", "").cast(pl.Float64, strict=False)
        launches = table.select(numbers).filter(pl.col(_TIME) > 0)  # Drops the row of units.
        total_ns = float(launches[_TIME].sum())

        def mean(metric: str, unit: float = 1) -> float | None:
            if metric not in launches.columns or launches[metric].null_count():
                return None
            return float((launches[metric] * launches[_TIME]).sum()) / total_ns / unit

        flops = [float(launches[name].sum()) * n for name, n in _FLOPS.items() if name in launches]
        stalls = {m[1]: mean(name) for name in launches.columns if (m := _STALL.fullmatch(name))}
        return NcuProfile(
            shape=shape,
            time_us=total_ns / ITERATIONS / 1e3,
            tflops=sum(flops) / total_ns / 1e3 if flops else None,
            bandwidth_gb_s=mean("dram__bytes.sum.per_second", 1e9),
            dram_utilization=mean("gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed", 100),
            sm_utilization=mean("sm__throughput.avg.pct_of_peak_sustained_elapsed", 100),
            tensor_utilization=mean(_TENSOR, 100),
            occupancy=mean("sm__warps_active.avg.pct_of_peak_sustained_active", 100),
            stalls={reason: value for reason, value in stalls.items() if value},
        )
    except (pl.exceptions.PolarsError, ValueError, ZeroDivisionError):
        raise NoProfile(f"ncu gave no counters: {text.strip()[-600:]}") from None
