"""L3: how fast is it beside the champion and the baseline, and is that time believable?"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from farm.errors import Halt, Lost, incomplete, rejection
from farm.hardware import read_sensors
from farm.job import Job, Role
from farm.levels import nsight, outside_clock
from farm.levels.examiner import Mark, breach
from farm.levels.intervals import BLOCKS, is_regression, paired_speedup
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
# A slow kernel's timing ends after so many seconds, once its interval is this narrow.
ENOUGH_S, TIGHT = 1.0, 1.01
PROBES, SLOW_CLOCK = 8, 0.95
_QUEUED = "when its calls are queued on one stream (does another stream not wait for that one?)"


def benchmark(sitting: Sitting) -> BenchmarkResult:
    job = sitting.job
    result, budget = BenchmarkResult(), job.budget("L3")
    with reporting_to(result, job, budget):
        if job.interpreted:
            raise incomplete("L3 needs a GPU: the time of Triton's interpreter says nothing")
        cases = [case for case in job.facts.cases if case.shape.timed]
        race = _Race(sitting, budget, cases, result.flags)
        measured = [race.measure(case) for case in cases]
        sitting.candidate.runner.close()
        for case, samples in zip(cases, measured, strict=True):
            race.undo_interference(case, samples)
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
    def __init__(
        self, sitting: Sitting, budget: Budget, cases: list[Case], flags: list[str]
    ) -> None:
        self.sitting, self.job, self.budget, self.flags = sitting, sitting.job, budget, flags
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
                if self._has_enough(samples, number, self.budget.spent - spent):
                    break
                arguments = examiner.draw(case, OWN)
                for role in examiner.random.sample(list(samples), len(samples)):
                    samples[role].add(self._call(role, case, arguments, marks))
                    if number % BLOCKS == 0 and (reading := read_sensors(self.job.site.hardware)):
                        samples[role].readings.append(reading)
            for role in samples.keys() - {"baseline"}:
                samples[role].shift(self._hidden_time_us(role, case, samples, marks))
        return samples

    def undo_interference(self, case: Case, samples: dict[Role, Samples]) -> None:
        """With the candidate gone. Stopping its process did not stop what it had left on a GPU."""
        if self.job.device == "cpu":
            return
        with self.job.site.device(alone=True):
            for role in samples.keys() - {"candidate"}:
                alone, earlier = Samples(), samples[role].time_us
                limit = earlier / (1 + self.job.options.profile.noise_floor)
                while len(alone.times_us) < BLOCKS and max(alone.times_us, default=0) < limit:
                    alone.add(self._call(role, case, self.sitting.examiner.draw(case, OWN), []))
                if max(alone.times_us) < limit:
                    samples[role].scale(alone.time_us / earlier)
                    self.flags.append(
                        f"at {case.shape.label} the {role} took {earlier:.4g} µs beside it, "
                        f"and is given the {alone.time_us:.4g} µs that it takes alone"
                    )

    def _has_enough(self, samples: dict[Role, Samples], made: int, spent_s: float) -> bool:
        if not made or made % BLOCKS:
            return False
        if spent_s / made * self.job.options.profile.l3_calls > self.seconds_a_shape:
            return True
        if spent_s < ENOUGH_S or self.job.device == "cpu":
            return False
        own = samples["candidate"].times_us
        intervals = (paired_speedup([(rival.times_us, own)]) for rival in samples.values())
        return all(interval.upper < TIGHT * interval.value for interval in intervals)

    def _hidden_time_us(
        self, role: Role, case: Case, samples: dict[Role, Samples], marks: list[Mark]
    ) -> float:
        if self.job.device == "cpu":
            return samples[role].hidden_time_us(samples["baseline"])

        if role == "candidate":
            self._refuse_a_slow_clock()

        def check(arguments: list[Any], outputs: list[torch.Tensor]) -> None:
            if role == "candidate":
                self._refuse_wrong(case, arguments, outputs, marks, _QUEUED)

        side = self.rivals.get(role) or self.sitting.candidate
        budget = self.budget if role == "candidate" else Budget(FARM_WORK_S)
        baseline = self.rivals["baseline"], samples["baseline"]
        hidden = outside_clock.hidden_time_us(
            case, (side, samples[role]), baseline, self.sitting.examiner, budget, check
        )
        if hidden:
            self.flags.append(
                f"at {case.shape.label} the {role} is charged {hidden:.3g} µs beyond CUPTI's "
                f"{samples[role].time_us:.4g}, by the judge's clock: does it wait for the GPU?"
            )
        return hidden

    def _refuse_a_slow_clock(self) -> None:
        """The judge's own clock cannot tell 2 µs from 1.6."""
        for _ in range(PROBES):
            claimed = self.sitting.candidate.probe_us(self.budget)
            with _blameless("baseline"):
                true = self.rivals["baseline"].probe_us(Budget(FARM_WORK_S))
            if claimed > SLOW_CLOCK * true:
                return
        raise rejection("timing_fraud", f"its clock reads {claimed:.3g} µs for {true:.3g}")

    def _warmed_up(self, case: Case) -> list[Role]:
        roles: list[Role] = ["candidate"] if case.shape.label in self.sitting.kernels_seen else []
        for role, rival in self.rivals.items():
            with _blameless(role):
                if rival.supports(case, Budget(FARM_WORK_S)):
                    roles.append(role)
        if self.job.compiles_baseline and self.job.device == "cuda" and not self.job.facts.imported:
            with _blameless("baseline"):  # It takes seconds, for which nobody else need wait.
                self.rivals["baseline"].prepare(case, Budget(FARM_WORK_S))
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
        self._refuse_wrong(case, arguments, answer.outputs, marks, "while timed")
        self._refuse_fraud(case, answer.reply)
        return answer

    def _refuse_wrong(
        self,
        case: Case,
        arguments: list[Any],
        outputs: list[torch.Tensor],
        marks: list[Mark],
        when: str,
    ) -> None:
        marks.append(self.sitting.mark(case, OWN, arguments, outputs))
        if reason := breach(marks, max(len(marks), self.job.options.profile.l3_calls)):
            raise rejection("timing_fraud", f"right in L2, but not {when}: {reason}")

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
