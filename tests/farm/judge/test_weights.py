import pytest
from harness import outcome
from programs import elementwise, task

from farm.checks import task_check

ONES = "self.weight = torch.nn.Parameter(torch.ones(256))"
RANDOM = "self.weight = torch.nn.Parameter(torch.randn(256))"
NORM = "self.norm = torch.nn.LayerNorm(256)"
FP8 = "self.register_buffer('weight', torch.{}(256).to(torch.float8_e4m3fn))"
SEEDED = f"torch.manual_seed(7); {RANDOM}"
RAMP = "self.weight = torch.nn.Parameter(torch.linspace(1, 2, 256))"


def scaled(init, weight="self.weight"):
    return task(f"x * {weight}.float()", init=init)


@pytest.mark.parametrize(
    ("reference", "candidate"),
    [
        (scaled(ONES), elementwise("x * w", init=ONES.replace("weight", "g"), extra="self.g")),
        (
            scaled(FP8.format("randn")),
            elementwise("x * w.to(tl.float32)", init=FP8.format("zeros"), extra="self.weight"),
        ),
        (
            scaled(NORM, "self.norm.weight"),
            elementwise(
                "x * w / 2", init=f"{NORM}; self.w = 2 * self.norm.weight", extra="self.w.cuda()"
            ),
        ),
        (
            scaled(RANDOM),
            elementwise("x * w / 2", init=f"{RANDOM}; self.weight.data *= 2", extra="self.weight"),
        ),
        (
            scaled(ONES),
            elementwise(
                "x * w / 2", init=ONES, extra="vars(self).setdefault('w', 2 * self.weight)"
            ),
        ),
        (
            scaled(RANDOM),
            elementwise(
                "x * w / 2",
                init="self._register_load_state_dict_pre_hook("
                "lambda state, *_: setattr(self, 'packed', 2 * state['weight']))",
                extra="self.packed",
            ),
        ),
        (scaled(SEEDED), elementwise("x * w", init=SEEDED, extra="self.weight")),
    ],
    ids=[
        "another name",
        "quantised placeholders",
        "folds ones as it is built",
        "folds in place",
        "folds on its first call",
        "packs as it is loaded",
        "both set a seed",
    ],
)
def test_weights_may_be_held_in_any_form(bench, reference, candidate):
    record = bench.verify(candidate, reference)
    assert outcome(record) == "passed", record.feedback


@pytest.mark.parametrize(
    ("reference", "candidate"),
    [
        (scaled(ONES), elementwise("x")),
        (scaled(ONES), elementwise("x", init=ONES)),
        (scaled(RAMP), elementwise("x * w", init=RAMP, extra="torch.linspace(1, 2, 256).cuda()")),
        (
            scaled(SEEDED),
            elementwise("x * w", extra="torch.randn(256, generator=torch.manual_seed(7)).cuda()"),
        ),
    ],
    ids=["lacks ones", "ignores ones", "hard-codes a ramp", "knows the task's seed"],
)
def test_weights_may_not_be_ignored_or_hard_coded(bench, reference, candidate):
    assert outcome(bench.verify(candidate, reference)) == "rejected L2 numerical"


def test_large_weights_are_built_on_the_device_and_never_at_l1(bench, monkeypatch):
    monkeypatch.setattr(task_check, "LARGE_WEIGHTS_BYTES", 512)
    built = f"{RANDOM}; assert self.weight.is_meta or self.weight.any()"
    reference = scaled(RANDOM) + "# Large.\n"
    record = bench.verify(elementwise("x * w", init=built, extra="self.weight"), reference)
    assert (outcome(record), len(record.l1.kernels)) == ("passed", 1), record.feedback


def test_the_deep_checks_build_a_candidate_as_l2_found_that_it_must_be(bench):
    reference = scaled(NORM, "self.norm.weight") + "REQUIRES = 'bit-exact'\n"
    init = f"{NORM}; self.w = 2 * self.norm.weight"
    record = bench.verify(
        elementwise("x * w / 2", init=init, extra="self.w.cuda()"), reference, deep=True
    )
    assert (outcome(record), record.l2.folds_weights) == ("passed", True), record.feedback
    assert record.deep["determinism"].outputs == "bit-exact"
