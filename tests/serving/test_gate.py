import math
import re

import calibrate_l4
import numpy as np
import pytest
from scipy import stats

from farm.checks.promotion import wins_serving
from farm.schema.config import ServingSetup, validated
from farm.schema.config_files import load_options
from farm.schema.errors import FarmError, Halt
from farm.schema.results import ServingRun, ShapeResult, primary
from farm.tasks import TaskSource
from farm.tasks.reference import load_task
from serving.benchmark import gate


def runs(side, concurrency, *engine_rates):
    latencies = dict.fromkeys(["ttft_p50_ms", "ttft_p99_ms", "tpot_p50_ms", "tpot_p99_ms"], 1.0)
    return [
        ServingRun(
            side=side, engine=engine, concurrency=concurrency, tokens_per_s=rate, **latencies
        )
        for engine, rate in enumerate(engine_rates)
        for _ in range(5)
    ]


BASELINE = runs("baseline", 512, 99, 100, 101) + runs("baseline", 1, 99, 100, 101)
FASTER = runs("candidate", 512, 109, 110, 111)
LEVEL_AT_1 = runs("candidate", 1, 99, 100, 101)


def test_a_gain_beyond_the_spread_of_engines_wins():
    results = gate.compare(BASELINE + FASTER + LEVEL_AT_1)
    assert wins_serving(results)
    assert primary(results).speedup_vs_baseline.value == pytest.approx(1.1, abs=1e-3)


def test_a_set_up_chooses_the_concurrency_at_which_a_kernel_must_gain():
    only_alone = (
        BASELINE + runs("candidate", 1, 109, 110, 111) + runs("candidate", 512, 99, 100, 101)
    )
    results = gate.compare(only_alone, 1)
    assert wins_serving(results) and primary(results).concurrency == 1
    assert not wins_serving(gate.compare(only_alone))
    assert not wins_serving(gate.compare(BASELINE + FASTER + LEVEL_AT_1, 1))
    stored = [result.model_copy(update={"is_primary": False}) for result in results]
    assert primary(stored).concurrency == 512


def test_another_primary_concurrency_is_another_set_up_and_must_be_run():
    [setup] = load_options("full", "llama-8b-slice-decode").serving
    values = setup.model_dump()
    assert setup.label == "llama-8b-slice-decode-a50d3cdc-30f2f80e"  # As it is stored.
    assert validated(ServingSetup, values | {"primary_concurrency": 1}, "").label != setup.label
    with pytest.raises(FarmError, match="runs must include concurrency 2"):
        validated(ServingSetup, values | {"primary_concurrency": 2}, "set-up")


def test_a_gain_within_the_spread_is_a_tie_though_every_run_repeats_exactly():
    results = gate.compare(BASELINE + runs("candidate", 512, 101, 102, 103) + LEVEL_AT_1)
    assert not wins_serving(results)
    assert gate.regression(results, 0.02) is None


def test_beating_the_baseline_but_not_the_champion_does_not_win():
    champion = runs("champion", 512, 109, 110, 111) + runs("champion", 1, 99, 100, 101)
    assert not wins_serving(gate.compare(BASELINE + FASTER + LEVEL_AT_1 + champion))


def test_a_loss_at_another_concurrency_is_a_regression():
    results = gate.compare(BASELINE + FASTER + runs("candidate", 1, 89, 90, 91))
    assert not wins_serving(results)
    assert "concurrency 1:" in gate.regression(results, 0.02)


@pytest.mark.parametrize(("kernels_s", "busy", "flags"), [(0.45, 0.9, 0), (0.15, 0.3, 1)])
def test_a_run_whose_gpu_mostly_waits_for_the_host_is_flagged(kernels_s, busy, flags):
    [setup] = load_options("full", "llama-8b-slice").serving
    half_a_second = runs("candidate", 512, 2 * 512 * setup.output_tokens)
    share = gate.busy_share(BASELINE + LEVEL_AT_1 + half_a_second, setup, kernels_s * 1e6)
    assert (share, len(gate.idleness(share))) == (pytest.approx(busy), flags)


@pytest.mark.parametrize(
    ("region", "name", "engine", "steps"),
    [
        ("rms_norm", "llama-8b-slice", None, 32),
        ("fused_moe", "moe-384-slice", None, 31),
        ("rms_norm", "llama-8b-slice-decode", None, 64),
        ("rms_norm", "llama-8b-slice", {}, 8),
        ("paged_decode_attention", "llama-8b-slice-decode", None, 63),
        ("paged_decode_attention", "llama-8b-slice", None, 7),
    ],
)
def test_a_kernel_must_run_in_the_steps_that_reach_its_region(region, name, engine, steps):
    [setup] = load_options("full", name).serving
    if engine is not None:
        setup = setup.model_copy(update={"engine": engine})
    decodes = load_task(TaskSource(region)).decodes
    assert gate.least_steps(setup, 512, decodes=decodes) == steps


@pytest.mark.parametrize(("supported", "verdict"), [(True, "rejected"), (False, "incomplete")])
def test_a_kernel_that_seldom_ran_is_blamed_only_if_it_supports_the_step(supported, verdict):
    step = ShapeResult.model_construct(shape="2048x4096", supported=supported)
    gate.require_proof(8, 8, step)
    with pytest.raises(Halt) as raised:
        gate.require_proof(7, 8, step)
    assert raised.value.failure.verdict == verdict


def test_parity_distance_is_infinite_where_a_probability_is_missing():
    assert gate.distance([-1.0, -2.0], [-1.5, -1.5]) == pytest.approx(0.5)
    assert gate.distance([-1.0, None], [-1.0, -2.0]) == math.inf
    assert gate.distance([-1.0], [-1.0, -2.0]) == math.inf


def test_confirmation_lets_few_ties_through_and_most_gains_of_5_percent():
    """With engines that differ by 1%."""
    rng = np.random.default_rng(0)

    def confirmed(gain, tries):
        rates = rng.lognormal(0, 0.01, (tries, 2, 4))
        sides = (runs("candidate", 512, *a * gain) + runs("baseline", 512, *b) for a, b in rates)
        return np.mean([gate.confirmation(both, 0).holds for both in sides])

    assert confirmed(1, 2000) < 1 / 100
    assert confirmed(1.05, 200) > 0.95


def test_resampling_agrees_with_students_t():
    """At a spread of 1% and 3 engines a side, theory finds 3.1% 8 times in 10."""
    rates = np.exp(0.01 * stats.norm.ppf(np.linspace(0.005, 0.995, 100)))
    covers, _, _, smallest = calibrate_l4.report([[rate] for rate in rates], 3, 4, draws=1000)
    assert float(re.search(r"([\d.]+)%", covers)[1]) == pytest.approx(95, abs=2)
    assert float(re.search(r"([\d.]+)%", smallest)[1]) == pytest.approx(3.1, abs=0.3)


def test_an_engines_own_spread_is_told_from_that_of_its_runs_and_from_a_drift():
    rng = np.random.default_rng(0)
    engines, noise = rng.normal(0, 0.01, (2000, 1)), rng.normal(0, 0.02, (2000, 4))
    said = calibrate_l4.spread(np.exp(engines + noise + [0, 0.1, 0.2, 0.3]).tolist())
    found = [float(share) for share in re.findall(r"([\d.]+)%", said)]
    assert found == pytest.approx([2**0.5, 1, 2], rel=0.06)
