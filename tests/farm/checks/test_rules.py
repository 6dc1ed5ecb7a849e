"""The pure rules: deviation, the FP8 histogram, intervals, and who may share a GPU."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from farm.checks.benchmark.intervals import (
    engine_speedup,
    is_settled,
    paired_speedup,
    speedup_over_rounds,
)
from farm.checks.correctness.check import is_too_slow_to_share
from farm.judge.comparison.deviation import agreement, deviation, rms, rough_agreement, tolerance
from farm.judge.comparison.distribution import (
    MAX_KL,
    code_histograms,
    kl_divergence,
    size_histograms,
)
from farm.judge.comparison.output_checker import Comparison, breach
from farm.regions.fp8_quant import spec as fp8_quant
from farm.regions.silu_and_mul import spec as silu_and_mul
from farm.tasks.inputs.families import IMPORTED, vary

FP8 = torch.float8_e4m3fn
seeds = st.integers(0, 2**31)
dtypes = st.sampled_from([torch.bfloat16, torch.float16, torch.float32])


def normal(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


@given(seeds, st.sampled_from(list(IMPORTED)))
def test_rounding_once_where_the_reference_rounds_twice_is_no_deviation(seed, family):
    torch.manual_seed(seed)
    x = vary(torch.randn(8, 1152).bfloat16(), family)
    ref, exact = silu_and_mul.reference(x), silu_and_mul.reference(x.double())
    assert deviation(exact.bfloat16(), ref, exact).value <= tolerance(torch.bfloat16)


@given(seeds, dtypes, st.integers(0, 300 * 256 - 1))
def test_one_wrong_element_is_found_wherever_it_is(seed, dtype, index):
    exact = normal(seed, 300, 256)
    got = exact.to(dtype)
    got.view(-1)[index] += 0.5
    found = deviation(got, exact.to(dtype), exact)
    assert found.value > 5 * tolerance(dtype)
    assert found.index == index


@given(seeds, st.integers(-20, 20))
def test_deviation_does_not_depend_on_the_unit(seed, exponent):
    exact = normal(seed, 4, 128)
    got = (exact + 1e-3 * normal(seed + 1, 4, 128)).float()
    unit = 2.0**exponent
    scaled = deviation(got * unit, exact.float() * unit, exact * unit)
    assert scaled.value == pytest.approx(deviation(got, exact.float(), exact).value)


@given(seeds, st.floats(1e-7, 1e-3))
def test_the_shortcut_accepts_only_what_the_full_rule_accepts(seed, noise):
    exact = normal(seed, 4, 128)
    ref, got = exact.float(), (exact + noise * normal(seed + 1, 4, 128)).float()
    bound, full = agreement(got, ref, rms(ref)), deviation(got, ref, exact, rms(ref))
    assert bound is None or full.value <= bound.value <= 1e-4
    assert bound is not None or noise > 5e-6


@given(seeds, dtypes, st.integers(0, 2), st.sampled_from([0, 1e-6, 4e-5, 3e-4, 0.1, math.nan]))
def test_the_rough_bound_holds_for_whichever_call_is_worst(seed, dtype, worst, error):
    exact = normal(seed, 3, 4, 16)
    ref, got = exact.to(dtype), exact.to(dtype)
    got[worst, 1, 2] += error
    bounds = rough_agreement((([g], [r]) for g, r in zip(got, ref, strict=True)), [1.0])
    full = deviation(got[worst], ref[worst], exact[worst], 1.0)
    assert bounds is None or full.value <= bounds[0].value <= tolerance(dtype) / 2
    assert bounds is not None or not torch.equal(got, ref)


@pytest.mark.parametrize("dtype", [torch.int64, torch.bool, FP8])
def test_the_rough_bound_allows_codes_and_integers_no_error(dtype):
    ones, other = torch.ones(3).to(dtype), torch.tensor([1.0, 0, 1]).to(dtype)
    assert rough_agreement([([ones], [ones])], [1e9])[0].value == 0
    assert rough_agreement([([ones], [ones]), ([other], [ones])], [1e9]) is None


def test_a_scale_error_smaller_than_one_step_is_found_as_bias():
    exact = normal(0, 64, 1024)
    found = deviation((exact * 1.004).bfloat16(), exact.bfloat16(), exact)
    assert found.is_bias
    assert found.value == pytest.approx(0.004, abs=2e-4)


@pytest.mark.parametrize(
    ("got", "ref", "foreign", "wrong"),
    [
        (math.nan, 1.0, True, True),
        (-math.inf, -math.inf, False, False),
        (math.inf, -math.inf, True, True),
        (0.0, math.nan, False, True),
        (0.0, math.nan, True, False),
    ],
)
def test_non_finite_values_must_match_inside_the_tasks_domain(got, ref, foreign, wrong):
    got, ref = torch.tensor([1.0, got]), torch.tensor([1.0, ref])
    assert deviation(got, ref, ref.double(), foreign=foreign).value == (math.inf if wrong else 0)
    assert agreement(got, ref, 1.0) is None


def test_integers_must_be_exact():
    ref = torch.arange(10)
    assert deviation(ref.clone(), ref, ref).value == 0
    assert deviation(ref.clamp(max=8), ref, ref).index == 9


def test_an_input_at_five_tolerances_or_six_in_a_hundred_at_one_rejects():
    def comparisons(*deviations):
        return [Comparison("1x64", "own", value, 1e-3, 0, 0) for value in deviations]

    assert breach(comparisons(*[4.9e-3] * 5), 100) is None
    assert breach(comparisons(*[1.1e-3] * 6), 100)
    assert breach(comparisons(5.1e-3), 100)


def kl_of(quantise, family):
    torch.manual_seed(0)
    x = vary(torch.randn(32, 4096).bfloat16(), family)
    (ref, scale), (exact, _) = fp8_quant.reference(x), fp8_quant.reference(x.double())
    return kl_divergence(code_histograms(quantise(x.float(), scale), ref, exact))


@pytest.mark.parametrize("family", fp8_quant.REGION.families)
def test_fp8_by_a_reciprocal_is_distributed_rightly(family):
    assert kl_of(lambda x, scale: (x * (1 / scale)).clamp(-448, 448).to(FP8), family) < MAX_KL / 2


@pytest.mark.parametrize(
    ("fault", "family"),
    [
        (lambda q: q.to(torch.float8_e5m2).float(), "own"),
        (lambda q: q.where(q.abs() >= 2**-6, 0), "fp8 denormals"),
        (lambda q: q.clamp(-416, 416), "fp8 maximum"),
    ],
    ids=["e5m2 precision", "flushed denormals", "early clamp"],
)
def test_fp8_faults_within_one_step_show_in_the_distribution(fault, family):
    assert kl_of(lambda x, scale: fault(x / scale).clamp(-448, 448).to(FP8), family) > MAX_KL


@pytest.mark.parametrize("shape", [(32, 4096), (2**17, 1)])
def test_a_product_of_fp8_may_be_rounded_otherwise_and_not_scaled(shape):
    torch.manual_seed(0)
    exact = 1 + 0.002 * torch.randn(shape)
    ref, noisy = exact.bfloat16(), (exact * (1 + 0.002 * torch.randn(shape))).bfloat16()
    assert kl_divergence(size_histograms(noisy, ref)) < MAX_KL / 2
    assert kl_divergence(size_histograms((exact * 1.009).bfloat16(), ref)) > MAX_KL
    ref[0] = 0
    assert size_histograms(ref, ref).sum(1).tolist() == pytest.approx([ref.numel()] * 2)


def test_the_paired_interval_covers_the_true_speedup_95_times_in_100():
    rng = np.random.default_rng(0)
    found = [
        paired_speedup([(1.1 * rng.lognormal(0, 0.05, 64), rng.lognormal(0, 0.05, 64))])
        for _ in range(400)
    ]
    assert np.mean([i.lower < 1.1 < i.upper for i in found]) == pytest.approx(0.95, abs=0.03)


@pytest.mark.parametrize(("rounds", "spread"), [(4, 0.05), (2, 0.05), (1, 0.007)])
def test_identical_processes_are_not_told_apart_however_steady_their_calls(rounds, spread):
    """One round is covered only as far as the noise floor: 2% is 95% of a spread of 0.7% a side."""
    rng = np.random.default_rng(0)

    def side():
        return rng.lognormal(rng.normal(0, spread), 0.002, 64)

    found = [
        speedup_over_rounds([[(side(), side())] for _ in range(rounds)], 0.02) for _ in range(300)
    ]
    assert np.mean([i.lower < 1 < i.upper for i in found]) == pytest.approx(0.95, abs=0.03)


def test_identical_engines_are_not_told_apart_however_many_runs_they_make():
    rng = np.random.default_rng(0)

    def side():
        return [rng.lognormal(rng.normal(0, 0.01), 0.002, 50) for _ in range(3)]

    found = [engine_speedup(side(), side()) for _ in range(400)]
    assert np.mean([i.lower < 1 < i.upper for i in found]) == pytest.approx(0.95, abs=0.03)


@pytest.mark.parametrize(
    ("own_us", "noise", "settled"),
    [(100, 0.001, True), (100, 0.2, False), (10, 0.2, False), (200, 0.2, False), (1000, 0.2, True)],
    ids=["tight", "a noisy tie", "a noisy win", "perhaps twice as slow", "hopeless"],
)
def test_timing_ends_early_only_when_it_is_tight_or_hopeless(own_us, noise, settled):
    rival = [100 * (1 + noise), 100 / (1 + noise)] * 4
    assert is_settled(paired_speedup([(rival, [own_us] * 8)])) == settled


@pytest.mark.parametrize(
    ("waits_s", "alone"),
    [
        ([], False),
        ([8], False),
        ([8, 2], False),
        ([8, 2, 0.01], False),
        ([40, 0.01], False),
        ([2, 2, 2], True),
        ([16], True),
    ],
)
def test_a_slow_kernel_gets_the_gpu_alone_and_a_slow_compiler_does_not(waits_s, alone):
    assert is_too_slow_to_share(waits_s, budget_s=60) == alone
