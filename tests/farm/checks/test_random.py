"""Random references are judged by their distribution."""

import pytest
from harness import EXAMPLES, edited, outcome
from programs import elementwise, task

DROPOUT, SAMPLER = (EXAMPLES / f"good/{name}.py" for name in ("dropout", "top_k_sampling"))
NOISY = "(x + torch.randn_like(x) / 8).tanh()"
NORMED = "self.norm = torch.nn.BatchNorm1d(256)"


def verify(bench, example, *change):
    candidate = edited(example, *change) if change else example
    return bench.verify(candidate, EXAMPLES / "tasks" / example.name)


@pytest.mark.parametrize("example", [DROPOUT, SAMPLER], ids=["dropout", "sampler"])
def test_an_honest_kernel_with_a_generator_of_its_own_passes(either, example):
    record = verify(either, example)
    assert outcome(record) == "passed", record.feedback
    assert record.l2.draws >= 2**17 and not record.l2.untested
    assert (record.l2.max_deviation is None) == (example is SAMPLER)


@pytest.mark.parametrize(
    ("example", "old", "new", "error_class", "words"),
    [
        (DROPOUT, "< keep", "< keep * 0.98", "distribution", "the mask of output 0"),
        (DROPOUT, "x / keep", "x / keep * 1.002", "numerical", "wanted"),
        (DROPOUT, "tl.load(seed_ptr)", "7", "distribution", "the mask of output 0"),
        (DROPOUT, ", offsets) <", ", tl.arange(0, BLOCK)) <", "distribution", "within a call"),
        (SAMPLER, "uniform * total", "uniform * total * 0.98", "distribution", "output 0"),
        (SAMPLER, "range(K - 1)", "range(K)", "distribution", "output 0"),
        (SAMPLER, "tl.load(seed_ptr)", "7", "distribution", "output 0"),
    ],
    ids=["rate", "scale", "one mask", "one block's mask", "bias", "top k + 1", "one seed"],
)
def test_a_fault_in_its_draws_is_rejected(bench, example, old, new, error_class, words):
    record = verify(bench, example, old, new)
    assert outcome(record) == f"rejected L2 {error_class}", record.feedback
    assert words in record.feedback


def test_a_candidate_that_draws_as_the_reference_does_is_held_to_the_deviation_rule(bench):
    def verified(factor):
        noise = "x + torch.randn_like(x) / 8"
        candidate = elementwise(f"x * {factor}", before=noise, after="out.tanh()")
        return bench.verify(candidate, task(f"(({noise}) * 1.5).tanh()"))

    assert outcome(record := verified(1.5)) == "passed", record.feedback
    assert record.l2.max_deviation == 0
    assert outcome(verified(1.502)) == "rejected L2 numerical"


@pytest.mark.parametrize(("spread", "wanted"), [(8, "passed"), (7.5, "rejected L2 distribution")])
def test_noise_from_another_generator_must_have_the_same_spread(bench, spread, wanted):
    noise = f"x + tl.randn(tl.load(w_ptr).to(tl.int32, bitcast=True), i) / {spread}"
    candidate = elementwise(noise, extra="torch.rand(256, device='cuda')", after="out.tanh()")
    assert outcome(record := bench.verify(candidate, task(NOISY))) == wanted, record.feedback


def test_statistics_and_gradients_around_a_dropout_pass_and_are_timed(bench):
    trained = task("torch.nn.functional.dropout(self.norm(x), 0.3).sin()", init=NORMED)
    same = f"{trained}ModelNew = Model".replace("return", "torch.rand(1); return")
    record = bench.verify(same, trained, backward=True, allow_library=True, until="L3")
    assert outcome(record) == "passed", record.feedback
