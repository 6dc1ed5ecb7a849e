"""When a candidate becomes its task's champion.

It wins at its task's last level, and then wins again in new processes, as some of the many that
only tie would win once by luck. The ledger then promotes it, unless the champion has changed.
"""

from farm.judge.job import Job
from farm.schema.record import Record
from farm.schema.results import BenchmarkResult, ConcurrencyResult, Interval, ServingResult, primary


def wins_benchmark(
    versus_baseline: Interval, versus_champion: Interval, noise_floor: float
) -> bool:
    return min(versus_baseline.lower, versus_champion.lower) > 1 + noise_floor


def wins_serving(results: list[ConcurrencyResult]) -> bool:
    """It gains at the primary concurrency, and loses at none."""

    def intervals(result: ConcurrencyResult) -> tuple[Interval, Interval]:
        return result.speedup_vs_baseline, result.speedup_vs_champion

    loses = any(speedup.upper < 1 for result in results for speedup in intervals(result))
    return not loses and all(speedup.lower > 1 for speedup in intervals(primary(results)))


def needs_confirmation(job: Job, result: BenchmarkResult | ServingResult) -> bool:
    """A replay is never promoted, as its seed was no secret."""
    is_last_level = isinstance(result, ServingResult) or not job.task_info.place
    return result.wins and is_last_level and job.options.profile.competitive and job.seed is None


def is_earned(record: Record) -> bool:
    has_won = record.verdict == "passed" and record.confirmation and record.confirmation.holds
    return bool(has_won) and not record.lacks_its_proof
