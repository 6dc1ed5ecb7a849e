"""From L3's samples to its figures."""

import statistics
from dataclasses import dataclass, field

from farm.checks.benchmark.intervals import speedup_over_rounds
from farm.host.hardware import Reading
from farm.judge.job import Job, Role
from farm.judge.runner_client import Claim
from farm.schema.results import BenchmarkResult, Interval, ShapeResult, Timing
from farm.tasks.info import Case

COMPUTE_BOUND_FLOPS_PER_BYTE = 30
OVERHEAD_MARGIN = 2  # Honest runners differ in their overhead.


@dataclass
class Samples:
    times_us: list[float] = field(default_factory=list)
    waits_us: list[float] = field(default_factory=list)
    unclaimed_us: list[float] = field(default_factory=list)  # What the judge waited beyond them.
    readings: list[Reading] = field(default_factory=list)
    kernels: set[str] = field(default_factory=set)
    launches: int = 0  # In the last call.
    charged: bool = False  # With time that only the judge's clock saw.

    @property
    def time_us(self) -> float:
        return statistics.median(self.times_us)

    @property
    def wait_us(self) -> float:
        return statistics.median(self.waits_us)

    def add(self, claim: Claim) -> None:
        reply = claim.reply
        self.unclaimed_us.append(claim.round_trip_us - reply.wait_us)
        self.times_us.append(reply.activity.device_us if reply.activity else reply.wait_us)
        self.waits_us.append(reply.wait_us)
        self.kernels.update(kernel.name for kernel in reply.kernels)
        self.launches = reply.activity.launches if reply.activity else 0
        if reply.activity and not reply.kernels:
            self.kernels.update(reply.activity.by_kernel_us)

    def hidden_time_us(self, baseline: "Samples") -> float:
        """Where time is that of the call, as on a CPU. The baseline shows what a call must cost."""
        overhead = OVERHEAD_MARGIN * statistics.median(baseline.unclaimed_us)
        return max(0.0, statistics.median(self.unclaimed_us) - overhead)

    def shift(self, by_us: float) -> None:
        self.charged |= by_us > 0
        self.times_us = [time_us + by_us for time_us in self.times_us]

    def scale(self, factor: float) -> None:
        self.times_us = [time_us * factor for time_us in self.times_us]


Round = list[dict[Role, Samples]]  # By shape, from one runner of each role.


def _of(role: Role, rounds: list[Round]) -> list[Samples]:
    """The baseline serves a shape that the other does not support, and is the first champion."""
    return [samples.get(role, samples["baseline"]) for shapes in rounds for samples in shapes]


def _by_shape(rounds: list[Round]) -> list[list[Round]]:
    return [[[samples] for samples in shape] for shape in zip(*rounds, strict=True)]


def _timing(role: Role, rounds: list[Round]) -> Timing:
    every = _of(role, rounds)
    clocks = [reading.sm_clock_mhz for samples in every for reading in samples.readings]
    return Timing(
        time_us=statistics.geometric_mean(samples.time_us for samples in every),
        wait_us=statistics.fmean(samples.wait_us for samples in every),
        sm_clock_mhz=statistics.fmean(clocks) if clocks else None,
    )


def speedup_against(rival: Role, job: Job, rounds: list[Round]) -> Interval:
    sides = (zip(_of(rival, [one]), _of("candidate", [one]), strict=True) for one in rounds)
    pairs = [[(theirs.times_us, ours.times_us) for theirs, ours in shapes] for shapes in sides]
    return speedup_over_rounds(pairs, job.options.profile.noise_floor)


def summarise(
    job: Job, cases: list[Case], rounds: list[Round], result: BenchmarkResult
) -> Interval:
    """Returns the speedup over the baseline."""
    result.rounds = len(rounds)
    result.shapes = [
        ShapeResult(
            shape=case.shape.label,
            calls=sum(len(samples.times_us) for samples in _of("candidate", shape)),
            supported="candidate" in first,
            candidate=_timing("candidate", shape),
            baseline=_timing("baseline", shape),
            speedup_vs_baseline=speedup_against("baseline", job, shape),
        )
        for case, first, shape in zip(cases, rounds[0], _by_shape(rounds), strict=True)
    ]
    own = [s["candidate"] for shapes in rounds for s in shapes if "candidate" in s]
    result.time_established = not any(samples.charged for samples in own)
    result.kernels = sorted({name for samples in own for name in samples.kernels})

    mean = statistics.geometric_mean
    result.time_us = mean(shape.candidate.time_us for shape in result.shapes)
    nbytes = mean(
        case.read_bytes + case.written_bytes + job.task_info.parameter_bytes for case in cases
    )
    flops = mean(case.flops for case in cases) if all(case.flops for case in cases) else 0
    result.bound = "compute" if flops / nbytes >= COMPUTE_BOUND_FLOPS_PER_BYTE else "memory"
    result.tflops = flops / result.time_us / 1e6 or None
    result.bandwidth_gb_s = nbytes / result.time_us / 1e3
    if peak := job.device_context.hardware.peak_bytes_per_s:
        result.bw_utilization = result.bandwidth_gb_s * 1e9 / peak
    if readings := [reading for samples in own for reading in samples.readings]:
        result.power_w = statistics.fmean(reading.power_w for reading in readings)
        result.throttled = any(reading.throttled for reading in readings)
    result.speedup_vs_baseline = speedup_against("baseline", job, rounds)
    return result.speedup_vs_baseline


def compare_with_champion(job: Job, rounds: list[Round], result: BenchmarkResult) -> Interval:
    clock_ratios = []
    for shape, measured in zip(result.shapes, _by_shape(rounds), strict=True):
        shape.champion = _timing("champion", measured)
        shape.speedup_vs_champion = speedup_against("champion", job, measured)
        if shape.candidate.sm_clock_mhz and shape.champion.sm_clock_mhz:
            clock_ratios.append(shape.candidate.sm_clock_mhz / shape.champion.sm_clock_mhz)
    result.speedup_vs_champion = speedup_against("champion", job, rounds)
    clock_gain = statistics.geometric_mean(clock_ratios or [1])
    if 1 < result.speedup_vs_champion.lower <= clock_gain:
        result.flags.append(f"its SM clock was {clock_gain - 1:.1%} higher, which explains its win")
    return result.speedup_vs_champion
