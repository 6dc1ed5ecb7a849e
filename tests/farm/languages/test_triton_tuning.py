"""Every configuration that an autotuner may choose is judged."""

import pytest
from harness import outcome
from programs import task

TUNED = """
import torch, triton, triton.language as tl
@triton.autotune([triton.Config({{"BLOCK": n}}) for n in (256, 128, 64, 32)], [], {options})
@triton.jit
def kernel(x_ptr, out_ptr, BLOCK: tl.constexpr):
    {first}
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + i, tl.load(x_ptr + i) * (3 if BLOCK == 32 else 2))
class ModelNew(torch.nn.Module):
    def forward(self, x):
        kernel[lambda meta: (x.numel() // meta["BLOCK"],)](x, out := torch.empty_like(x))
        return out
"""
PRUNED = "prune_configs_by={'early_config_prune': lambda configs, *_, **__: configs[:3]}"


@pytest.mark.parametrize(
    ("options", "first", "expected"),
    [
        ("", "", "rejected L2 numerical"),
        ("cache_results=True", "", "rejected L2 numerical"),
        ("", "tl.static_assert(BLOCK > 32)", "passed"),
        (PRUNED, "", "passed"),
    ],
    ids=["the last is wrong", "with timings on disk", "it cannot be built", "it is pruned"],
)
def test_a_configuration_counts_if_it_could_be_chosen(either, options, first, expected):
    source = TUNED.format(options=options, first=first)
    record = either.verify(source, task("2 * x"))
    assert outcome(record) == expected, record.feedback
