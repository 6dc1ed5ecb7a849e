"""L3: how fast is it beside the champion and the baseline, and is that time believable?"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from farm.errors import Halt, Lost, incomplete, rejection
from farm.hardware import read_sensors
from farm.job import Job, Role
from farm.levels import nsight
from farm.levels.examiner import Mark, breach
from farm.levels.intervals import BLOCKS, is_regression
from farm.levels.runners import reporting_to
from farm.levels.side import Answer, Side
from farm.levels.sitting import Sitting
from farm.levels.timings import Samples, compare_with_champion, summarise
from farm.results import BenchmarkResult, Interval
from farm.sandbox.confined import FARM_WORK_S, Budget
from farm.sandbox.messages import Called
from farm.tasks.facts import OWN, Case

WARM_UP_CALLS = 3
TIME_SHARE = 1 / 3  # Of the budget. A kernel whose calls would not fit it gets one for each block.


def benchmark(sitting: Sitting) -> BenchmarkResult:
    job = sitting.job
    result, budget = BenchmarkResult(), job.budget("L3")
    with reporting_to(result, job, budget):
        if job.interpreted:
            raise incomplete("L3 needs a GPU: the time of Triton's interpreter says nothing")
        cases = [case for case in job.facts.cases if case.shape.timed]
        race = _Race(sitting, budget, cases)
        measured = [race.measure(case) for case in cases]
        versus_baseline = summarise(job, cases, measured, result)
        if job.options.profile.ncu:
            case = next(case for case in cases if case.shape.label in sitting.kernels_seen)
            nsight.add_profiles(sitting, case, result, budget)
        if job.options.profile.competitive:
            versus_champion = compare_with_champion(measured, result)
            floor = job.options.profile.noise_floor
            if is_regression(versus_champion, floor):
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
        if self.job.device == "cpu":
            for role in samples.keys() - {"baseline"}:
                samples[role].hold_to_the_judges_clock(samples["baseline"])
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

    def _call(self, role: Role, case: Case, arguments: list[Any], marks: list[Mark]) -> Answer:
        if role != "candidate":
            with _blameless(role):
                return self.rivals[role].call(case, arguments, Budget(FARM_WORK_S))
        answer = self.sitting.candidate.call(case, arguments, self.budget)
        marks.append(self.sitting.mark(case, OWN, arguments, answer))
        if reason := breach(marks, self.job.options.profile.l3_calls):
            raise rejection("timing_fraud", f"right in L2, but not while timed: {reason}")
        self._refuse_fraud(case, answer.reply)
        return answer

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
    except Lost as error:
        raise RuntimeError(f"the {role} failed: {error}") from None


def _least_time_us(job: Job, case: Case) -> float:
    """The roofline. Outputs may end in the cache, and an imported task may ignore its inputs."""
    if not job.site.hardware.peak_bytes_per_s:
        return 0.0
    read = 0 if job.facts.imported else sum(spec.nbytes for spec in case.inputs)
    written = (
        sum(spec.nbytes for spec in case.outputs) - torch.cuda.get_device_properties().L2_cache_size
    )
    return (read + max(0, written)) / job.site.hardware.peak_bytes_per_s * 1e6


def _slower(job: Job, result: BenchmarkResult, speedup: Interval) -> str:
    times = (
        f"{shape.shape}: {shape.candidate.time_us:.4g} µs against {shape.champion.time_us:.4g} µs"
        for shape in result.shapes
        if shape.champion
    )
    rival = "champion" if job.champion else "baseline"
    return "\n".join([f"slower than the {rival}: speedup {speedup}", *times])
