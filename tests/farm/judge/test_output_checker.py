"""The judge's rule on outputs that the test computes, with no runner."""

from types import SimpleNamespace

import pytest
import torch
from programs import task

from farm.judge.comparison.mismatch import extent
from farm.judge.comparison.output_checker import OutputChecker
from farm.schema.errors import Failure
from farm.sources.source import Source
from farm.tasks import TaskSource


def checker_of(bench, text, seed=0):
    source = TaskSource("task", Source(text=text))
    task_info = bench.task_info(source)
    assert not isinstance(task_info, Failure), task_info
    return OutputChecker(SimpleNamespace(task_info=task_info, task=source, device="cpu"), seed)


def compare(bench, text, compute, family="ties"):
    checker = checker_of(bench, text)
    [case] = checker.task_info.cases
    arguments = checker.draw(case, family)
    outputs = torch.utils._pytree.tree_leaves(compute(*arguments))
    return checker.compare(case, family, arguments, outputs, tf32=False)


def last_first(x, k=None, dim=-1):
    """Sorted downwards, with the last of equal values first."""
    values, places = x.flip(dim).sort(stable=True, dim=dim, descending=True)
    k = k or x.shape[dim]
    return values.narrow(dim, 0, k), x.shape[dim] - 1 - places.narrow(dim, 0, k)


def first_first(x, k):
    return tuple(part[:, :k] for part in x.sort(stable=True, descending=True))


def repeating(x):
    values, places = x.topk(4)
    return values, places.where(values != values[:, :1], places[:, :1])


RAMP = "torch.arange(256.0)"


@pytest.mark.parametrize(
    ("forward", "compute"),
    [
        ("tuple(x.topk(4))", lambda x: last_first(x, 4)),
        ("tuple(x.topk(4))", lambda x: first_first(x, 4)),
        ("tuple(x.topk(3, dim=0))", lambda x: last_first(x, 3, 0)),
        ("x.argsort(descending=True).int()", lambda x: last_first(x)[1].int()),
        ("tuple(x.topk(9, sorted=False))", lambda x: [t.flip(1) for t in last_first(x, 9)]),
        ("x.topk(9, sorted=False).values", lambda x: x.topk(9).values.flip(1)),
        ("tuple(x.kthvalue(254))", lambda x: [t[:, 2] for t in last_first(x, 3)]),
        ("tuple(x.median(1))", lambda x: [t[:, 128] for t in last_first(x)]),
        (f"{RAMP}[x.topk(4).indices].sum(1)", lambda x: last_first(x, 4)[1].float().sum(1)),
        (
            f"(lambda i: (i, {RAMP}[i]))(x.softmax(1).topk(4).indices)",
            lambda x: (i := last_first(x, 4)[1], i.float()),
        ),
    ],
)
def test_every_legal_choice_among_ties_is_right(bench, forward, compute):
    found = compare(bench, task(forward), compute)
    assert found.excess <= 1, found


@pytest.mark.parametrize(
    ("forward", "compute", "family"),
    [
        ("tuple(x.topk(4))", repeating, "ties"),
        ("tuple(x.topk(4))", lambda x: (x.topk(4).values, x.topk(4).indices + 256), "ties"),
        ("x.topk(4).indices", lambda x: x.topk(5).indices[:, 1:], "ties"),
        ("x.topk(4).indices", lambda x: x.topk(4).indices.flip(1), "own"),
        ("x.sort(stable=True, descending=True)[1]", lambda x: last_first(x)[1], "ties"),
        ("x.argmax(1)", lambda x: last_first(x, 1)[1][:, 0], "ties"),
        ("x.topk(9, sorted=False).values", lambda x: x.topk(10).values[:, 1:], "own"),
        (f"{RAMP}[x.topk(4).indices].sum(1)", lambda x: x.topk(3)[1].float().sum(1), "own"),
    ],
)
def test_an_illegal_choice_is_wrong(bench, forward, compute, family):
    assert compare(bench, task(forward), compute, family).excess > 5


def chain(x, product):
    y = x.float()
    for _ in range(6):
        y = product(y.sin(), x.float()) / 8
    return y.bfloat16()


def on_tensor_cores(a, b):
    return a.bfloat16().float() @ b


def accumulated_in_bf16(a, b):
    total = torch.zeros_like(a).bfloat16()
    for k in range(len(b)):
        total += (a[:, k, None].bfloat16().float() * b[k]).bfloat16()
    return total.float()


CHAINED = (
    task("chain(x)", "torch.randn(256, 256).bfloat16()")
    + """
def chain(x):
    y = x.float()
    for _ in range(6):
        y = y.sin() @ x.float() / 8
    return y.bfloat16()
"""
)


@pytest.mark.parametrize("family", ["own", "normal"])
def test_chained_products_may_round_their_operands_but_not_their_sums(bench, family):
    assert compare(bench, CHAINED, lambda x: chain(x, on_tensor_cores), family).excess <= 1
    assert compare(bench, CHAINED, lambda x: chain(x, accumulated_in_bf16), family).excess > 5


def test_a_task_may_state_its_tolerance(bench):
    def compute(x):
        return x.sin() * 1.005

    assert compare(bench, task("x.sin()"), compute).excess > 5
    assert compare(bench, task("x.sin()") + "TOLERANCE = 0.01\n", compute).excess < 1
    assert (
        compare(bench, task("x.sin()") + "TOLERANCE = 1e-6\n", lambda x: x.sin() * 1.00002).excess
        > 5
    )
    refusal = bench.task_info(TaskSource("task", Source(text=task("x") + "TOLERANCE = '5e-2'\n")))
    assert "tolerance must be a number" in refusal.feedback


def test_a_task_may_compare_for_itself(bench):
    text = task("x.sin()") + (
        "def check_outputs(inputs, got, wanted):\n"
        "    assert torch.allclose(got[0].abs(), wanted[0].abs()), 'the sizes differ'\n"
    )
    assert compare(bench, text, lambda x: -x.sin()).excess == 0
    wrong = compare(bench, text, lambda x: x.cos())
    assert wrong.excess > 5
    assert "the sizes differ" in str(wrong)


@pytest.mark.parametrize(
    "inputs",
    [
        "(torch.manual_seed(0), torch.randn(8, 256))[1]",
        "torch.randn(8, 256, generator=torch.Generator().manual_seed(1))",
        "(torch.manual_seed(0), torch.randint(99, (8, 256)))[1]",
        "torch.tensor(__import__('numpy').random.default_rng(0).normal(size=(8, 256)))",
        "torch.tensor(__import__('numpy').random.normal(size=(8, 256)))",
        "torch.randn((torch.manual_seed(0), int(torch.randint(9, 999, ())))[1], 8)",
    ],
    ids=["manual_seed", "a generator", "integers", "seeded numpy", "numpy", "a seeded shape"],
)
@pytest.mark.parametrize("family", ["own", "normal"])
def test_inputs_follow_the_secret_seed_whatever_the_task_seeds(bench, inputs, family):
    def drawn(seed):
        checker = checker_of(bench, task("x * 2", inputs), seed)
        return [checker.draw(checker.task_info.cases[0], family)[0] for _ in range(2)]

    (first, second), (again, _), (other, _) = drawn(1), drawn(1), drawn(2)
    assert first.shape == second.shape == other.shape
    assert torch.equal(first, again)
    assert min((first != second).float().mean(), (first != other).float().mean()) > 0.9


@pytest.mark.parametrize(
    "forward",
    [
        "x.softmax(1).sum(1)",
        "(x - x.mean(1, keepdim=True)).sum(1)",
        "x.bfloat16().softmax(1).sum(1)",
    ],
)
def test_a_reference_that_is_constant_up_to_rounding_is_invalid(bench, forward):
    refusal = bench.task_info(TaskSource("task", Source(text=task(forward))))
    assert (refusal.verdict, "same output" in refusal.feedback) == ("invalid_task", True)


def test_a_family_is_lost_where_an_overflow_ends_as_nan(bench):
    text = task("x.cumsum(1).exp() / x.cumsum(1).exp().roll(1, 1)", "torch.randn(8, 256) / 9")
    families = checker_of(bench, text).task_info.families
    assert ("negated" in families, "times 30" in families) == (True, False)
    assert (
        "normal" in checker_of(bench, task("x.pow(1.5)", "torch.rand(8, 256)")).task_info.families
    )


@pytest.mark.parametrize(
    ("shape", "where", "words"),
    [
        ((8, 1000), (..., slice(960, None)), "in every row, and the last 40 of 1,000 columns"),
        ((8, 100), 5, "100 of 800 elements are wrong, in row 5 only, and every column"),
        ((4, 8, 9), (0, -1, 3), "is wrong, in slice 0 only of axis 0, and the last row only"),
        ((100,), slice(None, None, 2), "50 of 100 elements, from 0 to 98"),
        ((8, 100), ..., "all 800 elements are wrong"),
    ],
)
def test_feedback_says_where_the_wrong_elements_are(shape, where, words):
    wrong = torch.zeros(shape, dtype=torch.bool)
    wrong[where] = True
    assert words in extent(wrong)


LINEAR_ATTENTION = task(
    "((x[0].float() @ x[1].float().T).tril() @ x[2].float()).bfloat16()",
    "torch.randn(3, 256, 64).bfloat16()",
)


def chunked_attention(x):
    q, k, v = x.float()
    state, parts = torch.zeros(64, 64), []
    for rows in torch.arange(256).split(64):
        scores = (q[rows] @ k[rows].T).tril()
        parts.append(q[rows] @ state.bfloat16().float() + scores.bfloat16().float() @ v[rows])
        state += k[rows].T @ v[rows]
    return torch.cat(parts).bfloat16()


@pytest.mark.parametrize("family", ["own", "outliers", "row scales", "edges"])
@pytest.mark.parametrize("widened", [".float()", ""])
def test_chained_products_may_be_taken_in_another_order(bench, family, widened):
    text = LINEAR_ATTENTION.replace(".float()", widened)
    assert compare(bench, text, chunked_attention, family).excess <= 1


@pytest.mark.parametrize("family", ["own", "normal"])
@pytest.mark.parametrize("widened", [".float()", ""])
def test_a_single_product_earns_no_allowance(bench, family, widened):
    def in_tiles(x):
        total = torch.zeros(256, 256).bfloat16()
        for tile in torch.arange(256).split(8):
            total += (x[:, tile].float() @ x[tile].float()).bfloat16()
        return total

    text = task(f"(x{widened} @ x{widened}).bfloat16()", "torch.randn(256, 256).bfloat16()")
    assert compare(bench, text, in_tiles, family).excess > 5


def test_a_reference_whose_flops_cannot_be_counted_is_still_a_task(bench, monkeypatch):
    monkeypatch.setattr("torch.utils.flop_counter.FlopCounterMode.__enter__", lambda *_: [][0])
    assert checker_of(bench, task("x.tan()")).task_info.cases[0].flops == 0


def test_softmax_attention_may_not_add_up_its_scores_in_bf16(bench):
    def in_short_chains(x):
        q, k, v = x.float()
        scores = torch.zeros(256, 256)
        for chain in torch.arange(64).split(4):
            partial = torch.zeros(256, 256)
            for d in chain:
                partial = (partial + q[:, d, None] * k[:, d]).bfloat16().float()
            scores += partial
        return ((scores / 8).softmax(-1) @ v).bfloat16()

    text = LINEAR_ATTENTION.replace(").tril()", " / 8).softmax(-1)")
    assert compare(bench, text, in_short_chains, "times 30").excess > 5
