"""L4's rules, as functions of numbers."""

import math
import statistics
from collections import defaultdict

from farm.checks.benchmark.intervals import (
    CONFIDENCE,
    CONFIRMING_CONFIDENCE,
    engine_speedup,
    is_regression,
)
from farm.schema.config import PRIMARY_CONCURRENCY, ServingSetup
from farm.schema.errors import incomplete, rejection
from farm.schema.results import ConcurrencyResult, Confirmation, ServingRun, ShapeResult

PARITY_FACTOR = 3  # Times the distance between two honest implementations.
MIN_PARITY_LIMIT = 2**-8  # One bfloat16 step of a logit near 1, should those two agree exactly.
LEAST_BUSY = 0.7


def rates_by_engine(runs: list[ServingRun]) -> list[list[float]]:
    """Of one side at one concurrency."""
    rates = defaultdict(list)
    for run in runs:
        rates[run.engine].append(run.tokens_per_s)
    return list(rates.values())


def compare(
    runs: list[ServingRun], lead: int = PRIMARY_CONCURRENCY, confidence: float = CONFIDENCE
) -> list[ConcurrencyResult]:
    """`lead` is the primary concurrency."""
    results = []
    for concurrency in sorted({run.concurrency for run in runs}):
        own, baseline, champion = (
            rates_by_engine([r for r in runs if (r.concurrency, r.side) == (concurrency, side)])
            for side in ("candidate", "baseline", "champion")
        )
        results.append(
            ConcurrencyResult(
                concurrency=concurrency,
                tokens_per_s=statistics.geometric_mean(rate for engine in own for rate in engine),
                speedup_vs_baseline=engine_speedup(own, baseline, confidence),
                speedup_vs_champion=engine_speedup(own, champion or baseline, confidence),
                is_primary=concurrency == lead,
            )
        )
    return results


def regression(results: list[ConcurrencyResult], noise_floor: float) -> str | None:
    for result in results:
        rivals = {"baseline": result.speedup_vs_baseline, "champion": result.speedup_vs_champion}
        for rival, speedup in rivals.items():
            if is_regression(speedup, noise_floor):
                return (
                    f"serving is slower than with the {rival} at concurrency {result.concurrency}: "
                    f"speedup {speedup}"
                )
    return None


def confirmation(runs: list[ServingRun], seconds: float) -> Confirmation:
    [lead] = compare(runs, confidence=CONFIRMING_CONFIDENCE)
    return Confirmation(
        seconds=seconds,
        speedup_vs_baseline=lead.speedup_vs_baseline,
        speedup_vs_champion=lead.speedup_vs_champion,
    )


def distance(a: list[float | None], b: list[float | None]) -> float:
    """The RMS difference of two models' log-probabilities for the same tokens."""
    differences = [x - y for x, y in zip(a, b, strict=False) if x is not None and y is not None]
    if len(differences) != max(len(a), len(b)):
        return math.inf
    return math.hypot(*differences) / math.sqrt(len(differences))


def parity_limit(honest_distance: float) -> float:
    return max(PARITY_FACTOR * honest_distance, MIN_PARITY_LIMIT)


def least_steps(setup: ServingSetup, requests: int, *, decodes: bool) -> int:
    """In which a kernel must run. Half of the prompts' count, as `supports` may want full ones."""
    if decodes:
        return setup.output_tokens - 1  # The first token comes from the prompt's step.
    prompts = requests * setup.prompt_tokens // setup.step_tokens if setup.step_tokens else 0
    return max(setup.output_tokens, prompts // 2)


def require_proof(calls: int, steps: int, largest: ShapeResult) -> None:
    if calls >= steps:
        return
    seldom = f"its kernels ran {calls} times in {steps} steps or more"
    if not largest.supported:
        raise incomplete(f"{seldom}, as it does not support this load's {largest.shape}")
    raise rejection(
        "integration",
        f"{seldom}. One that is not launched on the current stream escapes CUDA graph capture",
    )


def explicable_speedup(region_share: float, kernel_speedup: float) -> float:
    """Amdahl's law, from the region's share of the candidate's own engine."""
    return 1 + region_share * max(kernel_speedup - 1, 0)


def busy_share(runs: list[ServingRun], setup: ServingSetup, kernels_us: float) -> float:
    """The traced run itself is no measure, as tracing slows the host."""
    requests = setup.primary_concurrency
    own = (run for run in runs if (run.side, run.concurrency) == ("candidate", requests))
    rate = statistics.median(run.tokens_per_s for run in own)
    return kernels_us / 1e6 * rate / (requests * setup.output_tokens)


def idleness(busy: float) -> list[str]:
    flag = (
        f"the GPU is busy for only {busy:.0%} of a run, so the host sets the pace and hides a "
        "kernel's gain: give the set-up longer prompts, larger steps or a larger model"
    )
    return [flag] if busy < LEAST_BUSY else []
