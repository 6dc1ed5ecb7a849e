"""The formula for each ATen op of a plan, against torch's own answer in float64."""

import pickle

import numpy as np
import pytest
import torch
from pydantic import ValidationError
from torch.nn import functional as F

from farm.plans.plan import ALLOCATIONS, ATEN_OPS, Plan, Unplannable
from farm.plans.recorder import Recorder, Valueless
from farm.proofs.contents import Contents
from farm.proofs.evaluation import Frame
from farm.proofs.floats import Floats
from farm.proofs.formulas import element, flat, real
from farm.proofs.indices import FALSE, variable
from farm.proofs.memory import Memory, Shared
from farm.proofs.outcomes import Unknown
from farm.tasks.info import InitArguments
from farm.tasks.tensors import spec_of

INPUTS = [
    torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    for shape in [(2, 4, 5, 6), (4, 2, 3, 2)]
]


def steps(x, count):
    return torch.arange(count, device=x.device)


def in_place(x, _):
    y = x.clone()
    y[:, 1:3, ::2].mul_(2).add_(x[:, :2, 2:], alpha=3)
    y[0, :, 1].fill_(7)
    y[1, 0] = x[0, 3].T.T
    return y.transpose(1, 3)


FUNCTIONS = [
    lambda x, _: x.sin() * x.cos().exp2() - x.erf() / x.expm1().abs().log1p() + x.tanh().relu(),
    lambda x, _: x.exp().log2() + x.exp().log() + x.sigmoid().sqrt().reciprocal() - (x * x).rsqrt(),
    lambda x, _: -(x**3) + x.abs() ** 1.5 + x.abs() ** -0.3 + x.clamp(-1, 0.5) + x.clamp(min=x[0]),
    lambda x, _: (
        x.maximum(x[0]) + x.minimum(x[1, 2]) + x.max(1, True)[0] + x.min() + x.amin((0, 3), True)
    ),
    lambda x, _: x.sum((1, 2)) + x.prod(1)[:, 0] + x.mean() + x.amax((1, 2)) + x.var((1, 2)),
    lambda x, _: (
        x.cumsum(2) + x.cumprod(-1).flip(0, 2) + x.var(3, False, True) + torch.full_like(x, 2)
    ),
    lambda x, _: (
        torch.where((x > 0) & ~(x >= 1) | (x <= -1), x, 2.0) + (x < x[0]) + (x == x[1]) * 3
    ),
    lambda x, _: (x != x[0]).logical_and(x > 0).logical_or((x > -1).logical_not()).double().mean(1),
    lambda x, w: x.flatten(2) @ x.flatten(2).mT + w.view(4, 12) @ w.view(12, 4),
    lambda x, w: F.conv2d(x, w, w[:, 0, 0, 0], (2, 1), (1, 2), (1, 2), 2),
    lambda x, w: F.conv_transpose2d(x, w, None, (2, 3), (1, 0), (1, 2), 2, (2, 1)),
    lambda x, _: (
        F.max_pool2d(x, 3, 2, 1, ceil_mode=True)[..., :3] + F.avg_pool2d(x, 3, 2, 1, False, False)
    ),
    lambda x, _: F.max_pool3d(x, 2, 1, 0, 2).sum() + F.avg_pool3d(x, 2, None, 1),
    lambda x, _: torch.cat([x, x[:, :1] * 2, x[:, 1:]], 1) + F.pad(x, (0, 0, 1, -1, 3, 1), value=4),
    lambda x, _: (
        x[:, steps(x, 3) - 1, :, steps(x, 3) * 2]
        + x[:, :, steps(x, 4).div(2, rounding_mode="floor")].sum()
    ),
    lambda x, _: (
        x.gather(2, (4 - steps(x, 5))[:, None].expand(2, 4, 5, 6)).triu(1).float().double()
    ),
    in_place,
    # These are torch's decompositions.
    lambda x, w: F.layer_norm(x, (6,), x[0, 0, 0]) + F.group_norm(x, 2, w[:, 0, 0, 0]),
    lambda x, _: (
        F.batch_norm(x, None, None, training=True) + x.log_softmax(1) + x.norm(dim=2)[:, :, None]
    ),
    lambda x, _: (
        F.gelu(x) + F.silu(x) + F.elu(x) + F.hardswish(x) + F.softplus(x, 2, 1) + F.mish(x)
    ),
    lambda x, _: F.scaled_dot_product_attention(x, x, x, is_causal=True),
    lambda x, _: F.smooth_l1_loss(x[0], x[1]) + F.cross_entropy(x[0, 0], steps(x, 5)),
]


def plan_of(function):
    recorder = Recorder(pickle.dumps([spec_of(tensor) for tensor in INPUTS]))
    return recorder.record(Valueless(lambda _: function, InitArguments()))


def output_of(function):
    plan, shared = plan_of(function), Shared(FALSE)
    shared.sides.append(set())
    given = {v.buffer: Contents(lambda at, n=n: element(n, at)) for n, v in enumerate(plan.inputs)}
    [output] = Memory(plan, given, shared, lambda *_: None).outputs
    return output


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_formula_gives_torchs_answer(function):
    output, wanted = output_of(function), function(*INPUTS).numpy()
    at = [variable(0, size - 1) for size in wanted.shape]
    numbers = Floats(lambda n, addresses: INPUTS[n].numpy().take(addresses, mode="wrap"))
    [frame] = Frame(numbers, {}).chunks([{i.atom: np.arange(i.high + 1)} for i in at])
    with np.errstate(all="ignore"):
        got = frame.value(flat(real(output(at))))
    assert got.reshape(wanted.shape) == pytest.approx(wanted, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("reduction", [torch.sum, torch.cumsum])
def test_floats_that_are_summed_as_integers_have_no_formula(reduction):
    output = output_of(lambda x, _: reduction(x.flatten(), 0, dtype=torch.int64))
    with pytest.raises(Unknown, match="integers"):
        output([FALSE] * len(output.shape))


def test_every_allowed_op_is_tried():
    tried = {step.op for function in FUNCTIONS for step in plan_of(function).steps}
    assert tried >= ATEN_OPS - ALLOCATIONS


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x, _: x * x.sum().item(), "_local_scalar_dense"),
        (lambda x, _: x + torch.rand_like(x), "rand_like"),
        (lambda x, _: x.view(torch.int64) + 1, "another dtype"),
    ],
)
def test_what_no_plan_can_hold_is_named(function, words):
    with pytest.raises(Unplannable, match=words):
        plan_of(function)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"op":"mul"', '"op":"from_file"'),
        ('"buffer":2', '"buffer":3'),
        ('"offset":0', '"offset":-1'),
        ('"stride":[120,30,6,1]', '"stride":[120]'),
        ('"steps":[', '"steps":[{"kernel":0,"grid":[1,1,1],"arguments":[]},'),
    ],
)
def test_a_plan_is_validated_as_it_is_read(old, new):
    plan = plan_of(lambda x, _: x * -torch.inf)
    text = plan.model_dump_json()
    assert Plan.model_validate_json(text) == plan
    with pytest.raises(ValidationError):
        Plan.model_validate_json(text.replace(old, new))
