"""L3: how fast is it beside the champion and the baseline, and is that time believable?"""

import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from farm.errors import Halt, incomplete, rejection
from farm.hardware import Reading, read_sensors
from farm.job import Job, Role
from farm.levels import nsight
from farm.levels.examiner import Mark, breach
from farm.levels.intervals import BLOCKS, is_regression, paired_speedup
from farm.levels.runners import reporting_to
from farm.levels.side import Side
from farm.levels.sitting import Sitting
from farm.results import BenchmarkResult, Interval, ShapeResult, Timing
from farm.sandbox.confined import FARM_WORK_S, Budget
from farm.sandbox.messages import Called
from farm.tasks.facts import Case
from farm.tasks.families import OWN

WARM_UP_CALLS = 3
TIME_SHARE = 1 / 3  # Of the budget. A kernel whose calls would not fit it gets one for each block.
COMPUTE_BOUND_FLOPS_PER_BYTE = 30


@dataclass
class Samples:
    times_us: list[float] = field(default_factory=list)
    waits_us: list[float] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)
    kernels: set[str] = field(default_factory=set)

    def add(self, reply: Called) -> None:
        self.times_us.append(reply.activity.device_us if reply.activity else reply.wait_us)
        self.waits_us.append(reply.wait_us)
        self.kernels.update(kernel.name for kernel in reply.kernels)
        if reply.activity and not reply.kernels:
            self.kernels.update(reply.activity.by_kernel_us)

    def timing(self) -> Timing:
        clocks = [reading.sm_clock_mhz for reading in self.readings]
        return Timing(
            time_us=statistics.median(self.times_us),
            wait_us=statistics.median(self.waits_us),
            sm_clock_mhz=statistics.fmean(clocks) if clocks else None,
        )


def benchmark(sitting: Sitting) -> BenchmarkResult:
    job = sitting.job
    result, budget = BenchmarkResult(), job.budget("L3")
    with reporting_to(result, budget):
        if job.interpreted:
            raise incomplete("L3 needs a GPU: the time of Triton's interpreter says nothing")
        cases = [case for case in job.facts.cases if case.shape.timed]
        race = _Race(sitting, budget, cases)
        measured = [race.measure(case) for case in cases]
        versus_baseline, versus_champion = _summarise(job, cases, measured, result)
        if job.options.profile.ncu:
            case = next(case for case in cases if case.shape.label in sitting.kernels_seen)
            nsight.add_profiles(sitting, case, result, budget)
        floor = job.options.profile.noise_floor
        if job.options.profile.competitive and is_regression(versus_champion, floor):
            raise rejection("regression", _slower(job, result, versus_champion))
        result.wins = min(versus_baseline.lower, versus_champion.lower) > 1 + floor
    return result


class _Race:
    def __init__(self, sitting: Sitting, budget: Budget, cases: list[Case]) -> None:
        self.sitting, self.job, self.budget = sitting, sitting.job, budget
        self.seconds_a_shape = TIME_SHARE * budget.seconds / len(cases)
        self.rivals: dict[Role, Side] = {}
        roles: list[Role] = ["baseline", "champion"] if self.job.champion else ["baseline"]
        for role in roles:
            with _blameless(role):
                self.rivals[role] = sitting.seat(role, Budget(FARM_WORK_S))

    def measure(self, case: Case) -> dict[Role, Samples]:
        """Whoever does not support the shape has the baseline's times, as it would in service."""
        samples = {role: Samples() for role in self._warmed_up(case)}
        examiner, marks = self.sitting.examiner, list[Mark]()
        calls = self.job.options.profile.l3_calls
        with self.job.site.device(alone=True):
            spent = self.budget.spent
            for number in range(calls):
                projected = (self.budget.spent - spent) / max(number, 1) * calls
                if number >= BLOCKS and projected > self.seconds_a_shape:
                    break
                arguments = examiner.draw(case, OWN)
                for role in examiner.random.sample(list(samples), len(samples)):
                    samples[role].add(self._call(role, case, arguments, marks))
                    if number % BLOCKS == 0 and (reading := read_sensors(self.job.site.hardware)):
                        samples[role].readings.append(reading)
        return samples

    def _warmed_up(self, case: Case) -> list[Role]:
        roles: list[Role] = ["candidate"] if case.shape.label in self.sitting.kernels_seen else []
        for role, rival in self.rivals.items():
            with _blameless(role):
                if rival.supports(case, Budget(FARM_WORK_S)):
                    roles.append(role)
        for role in roles:
            # A rival's first call may tune, which must not share the device.
            tunes = role == "champion" or (role == "baseline" and self.job.compiles_baseline)
            with self.job.site.device(alone=tunes):
                for _ in range(WARM_UP_CALLS):
                    self._call(role, case, self.sitting.examiner.draw(case, OWN), [])
        return roles

    def _call(self, role: Role, case: Case, arguments: list[Any], marks: list[Mark]) -> Called:
        if role != "candidate":
            with _blameless(role):
                return self.rivals[role].call(case, arguments, Budget(FARM_WORK_S)).reply
        answer = self.sitting.candidate.call(case, arguments, self.budget)
        marks.append(self.sitting.mark(case, OWN, arguments, answer))
        if reason := breach(marks, self.job.options.profile.l3_calls):
            raise rejection("timing_fraud", f"right in L2, but not while timed: {reason}")
        self._refuse_fraud(case, answer.reply)
        return answer.reply

    def _refuse_fraud(self, case: Case, reply: Called) -> None:
        launched, seen = (
            {k.name for k in reply.kernels},
            self.sitting.kernels_seen[case.shape.label],
        )
        activity, floor_us = reply.activity, _least_time_us(self.job, case)
        if launched - seen or (seen and not launched):
            fraud = f"ran the kernels {sorted(launched)} while timed, and {sorted(seen)} in L2"
        elif self.job.device == "cpu":
            fraud = "" if reply.wait_us else "claims to take no time"
        elif not activity or not activity.device_us:
            fraud = "did none of its work on the GPU"
        elif activity.outside_call:
            fraud = "used the GPU between calls"
        elif activity.device_us < floor_us:
            fraud = (
                f"claims {activity.device_us:.3g} µs, and its memory traffic needs {floor_us:.3g}"
            )
        else:
            fraud = ""
        if fraud:
            raise rejection("timing_fraud", f"at {case.shape.label} it {fraud}")


@contextmanager
def _blameless(role: Role) -> Iterator[None]:
    try:
        yield
    except Halt as halt:
        raise RuntimeError(f"the {role} failed: {halt.failure.feedback}") from None


def _least_time_us(job: Job, case: Case) -> float:
    """The roofline. Outputs may end in the cache, and an imported task may ignore its inputs."""
    if not job.site.hardware.peak_bytes_per_s:
        return 0.0
    read = 0 if job.facts.imported else sum(spec.nbytes for spec in case.inputs)
    written = (
        sum(spec.nbytes for spec in case.outputs) - torch.cuda.get_device_properties().L2_cache_size
    )
    return (read + max(0, written)) / job.site.hardware.peak_bytes_per_s * 1e6


def _summarise(
    job: Job, cases: list[Case], measured: list[dict[Role, Samples]], result: BenchmarkResult
) -> tuple[Interval, Interval]:
    own, baseline, champion = (
        [samples.get(role, samples["baseline"]) for samples in measured]
        for role in list[Role](["candidate", "baseline", "champion"])
    )
    to_baseline, to_champion = (
        [(theirs.times_us, ours.times_us) for theirs, ours in zip(rival, own, strict=True)]
        for rival in (baseline, champion)
    )
    result.shapes = [
        ShapeResult(
            shape=case.shape.label,
            calls=len(own[i].times_us),
            supported="candidate" in measured[i],
            candidate=own[i].timing(),
            baseline=baseline[i].timing(),
            champion=champion[i].timing(),
            speedup_vs_baseline=paired_speedup([to_baseline[i]]),
            speedup_vs_champion=paired_speedup([to_champion[i]]),
        )
        for i, case in enumerate(cases)
    ]
    result.speedup_vs_baseline = paired_speedup(to_baseline)
    result.speedup_vs_champion = paired_speedup(to_champion)
    result.kernels = sorted(
        {k for s in measured if "candidate" in s for k in s["candidate"].kernels}
    )

    mean = statistics.geometric_mean
    result.time_us = mean(shape.candidate.time_us for shape in result.shapes)
    nbytes = mean(case.nbytes + job.facts.parameter_bytes for case in cases)
    flops = mean(case.flops for case in cases) if all(case.flops for case in cases) else 0
    result.bound = "compute" if flops / nbytes >= COMPUTE_BOUND_FLOPS_PER_BYTE else "memory"
    result.tflops = flops / result.time_us / 1e6 or None
    result.bandwidth_gb_s = nbytes / result.time_us / 1e3
    if peak := job.site.hardware.peak_bytes_per_s:
        result.bw_utilization = result.bandwidth_gb_s * 1e9 / peak
        readings = [reading for samples in own for reading in samples.readings]
        result.power_w = statistics.fmean(reading.power_w for reading in readings)
        result.throttled = any(reading.throttled for reading in readings)
        clock_gain = mean(
            (shape.candidate.sm_clock_mhz or 1) / (shape.champion.sm_clock_mhz or 1)
            for shape in result.shapes
        )
        if 1 < result.speedup_vs_champion.lower <= clock_gain:
            result.flags.append(
                f"its SM clock was {clock_gain - 1:.1%} higher, which explains its win"
            )
    return result.speedup_vs_baseline, result.speedup_vs_champion


def _slower(job: Job, result: BenchmarkResult, speedup: Interval) -> str:
    worst = min(result.shapes, key=lambda shape: shape.speedup_vs_champion.value)
    return (
        f"slower than the {'champion' if job.champion else 'baseline'}: speedup {speedup}. "
        f"Worst at {worst.shape}: "
        f"{worst.candidate.time_us:.4g} µs against {worst.champion.time_us:.4g} µs"
    )
