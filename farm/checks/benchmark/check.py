"""L3: how fast is it beside the champion and the baseline, and is that time believable?"""

from functools import partial

from farm.checks import promotion
from farm.checks.benchmark import nsight
from farm.checks.benchmark.intervals import HOPELESS, is_regression
from farm.checks.benchmark.timing_round import TimingRound
from farm.checks.benchmark.timings import Round, compare_with_champion, speedup_against, summarise
from farm.judge.job import Job
from farm.judge.runners import reporting_to
from farm.judge.session import Session
from farm.sandbox.confined import Budget
from farm.schema.errors import incomplete, rejection
from farm.schema.results import BenchmarkResult, Interval
from farm.tasks.info import Case, lacked


def benchmark(session: Session) -> BenchmarkResult:
    job = session.job
    result, budget = BenchmarkResult(), job.budget("L3")
    with reporting_to(result, job, budget):
        if job.interpreted:
            raise incomplete(
                f"right on {session.inputs_passed} inputs, in Triton's interpreter. "
                "Timing it at L3 needs a GPU"
            )
        if job.production and (arch := lacked(job.task_info.baseline_arch, job.arch)):
            raise incomplete(
                f"right on {session.inputs_passed} inputs. Its default baseline at L3 needs "
                f"{arch}: choose another with --baseline"
            )
        cases = [case for case in job.task_info.cases if case.shape.timed]
        one_round = partial(_round, session, budget, cases, result.flags)
        rounds = [one_round()]
        while _needs_another(job, rounds, budget):
            session.restart_runners(cases)
            rounds.append(one_round())
        versus_baseline = summarise(job, cases, rounds, result)
        if job.options.profile.ncu:
            case = next(case for case in cases if case.shape.label in session.kernels_seen)
            nsight.add_profiles(session, case, result, budget)
        if job.options.profile.competitive:
            versus_champion = compare_with_champion(job, rounds, result)
            floor = job.options.profile.noise_floor
            if is_regression(versus_champion, floor):
                raise rejection("regression", _slower(job, result, versus_champion))
            result.wins = promotion.wins_benchmark(versus_baseline, versus_champion, floor)
    return result


def _round(session: Session, budget: Budget, cases: list[Case], flags: list[str]) -> Round:
    """A late charge may be for somebody else's disturbance, so it must come twice to stand."""
    spent = budget.spent
    timing_round, measured = _timing_round(session, budget, cases)
    if timing_round.charged_late and budget.left > 2 * (budget.spent - spent):
        session.restart_runners(cases)
        timing_round, measured = _timing_round(session, budget, cases)
    flags += timing_round.flags
    return measured


def _timing_round(session: Session, budget: Budget, cases: list[Case]) -> tuple[TimingRound, Round]:
    timing_round = TimingRound(session, budget, cases)
    measured = [timing_round.measure(case) for case in cases]
    session.dismiss_candidate()
    for case, samples in zip(cases, measured, strict=True):
        timing_round.undo_interference(case, samples)
    return timing_round, measured


def _needs_another(job: Job, rounds: list[Round], budget: Budget) -> bool:
    """It must fit the budget twice over, so that no kernel times out for an interval's sake."""
    return (
        len(rounds) < job.options.profile.l3_rounds
        and budget.left > 2 * budget.spent / len(rounds)
        and speedup_against("champion", job, rounds[:1]).upper > HOPELESS
    )


def _slower(job: Job, result: BenchmarkResult, speedup: Interval) -> str:
    times = (
        f"{shape.shape}: {shape.candidate.time_us:.4g} µs against {shape.champion.time_us:.4g} µs"
        for shape in result.shapes
        if shape.champion
    )
    rival = "champion" if job.champion else "baseline"
    return "\n".join([f"slower than the {rival}: speedup {speedup}", *times])
