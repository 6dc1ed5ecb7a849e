"""Faults at rare sizes, values and indices, beyond those in tests/rare."""

import pytest
import torch
from harness import EXAMPLES, ROOT, edited, outcome
from programs import elementwise, task

from farm.regions.mla_decode import spec as mla_decode
from farm.runner.arena import Arena, lay_out, odd_pages
from farm.tasks import TaskSource
from farm.tasks.info import TensorSpec
from farm.tasks.inputs import draws
from farm.tasks.oversized import find_oversized

RARE = ROOT / "tests/rare"
BATCH_NORM = RARE / "candidates/wrong_running_statistics.py"
ATTENTION, EXPERTS = (EXAMPLES / f"good/{n}.py" for n in ("paged_decode_attention", "fused_moe"))
NARROW_PAGES = edited(ATTENTION, "other=0).to(tl.int64)", "other=0)")
QUERY = "tl.load(q_ptr + at, heads < group, other=0)"
WEIGHTS = "tl.exp2(x * 1.442695 - tl.max(x) * 1.442695)"
ONLINE_SOFTMAX = """
import torch, triton, triton.language as tl
@triton.jit
def kernel(x_ptr, out_ptr):
    row, top, total = tl.program_id(0) * 256, float("-inf"), 0.0
    for start in range(0, 256, 64):
        x = tl.load(x_ptr + row + start + tl.arange(0, 64))
        new = tl.maximum(top, tl.max(x))
        shift = {shift}
        total, top = total * tl.exp(top - shift) + tl.sum(tl.exp(x - shift)), new
    i = row + tl.arange(0, 256)
    tl.store(out_ptr + i, tl.exp(tl.load(x_ptr + i) - top) / total)
class ModelNew(torch.nn.Module):
    def forward(self, x):
        kernel[(8,)](x, out := torch.empty_like(x))
        return out
"""


def test_page_offsets_of_32_bits_are_rejected(either):
    record = either.verify(NARROW_PAGES)
    assert (record.verdict, record.failed_level) == ("rejected", "L2")
    assert "far indices" in record.feedback or "each index greater by" in record.feedback


def test_a_limit_on_page_numbers_is_passed_wherever_it_lies(either):
    capped = edited(ATTENTION, "other=0).to(tl.int64)", "other=0).to(tl.int64) % 3_000_000")
    record = either.verify(capped)
    assert (record.verdict, record.failed_level) == ("rejected", "L2")
    assert "far indices" in record.feedback or "each index greater by" in record.feedback


@pytest.mark.parametrize(
    ("index", "cut"),
    [
        ("(positions_ptr + sequence)", ".to(tl.uint16).to(tl.int64)"),
        ("(slots_ptr + sequence)", " % 2**20"),  # It keeps a padding row's -1.
    ],
)
def test_each_of_a_regions_indices_goes_far(either, index, cut):
    record = either.verify(edited(EXAMPLES / "good/decoder_layer.py", index, index + cut))
    assert (record.verdict, record.failed_level) == ("rejected", "L2")
    assert "far indices" in record.feedback or "each index greater by" in record.feedback


@pytest.mark.gpu
def test_expert_offsets_of_32_bits_are_rejected(gpu_bench):
    record = gpu_bench.verify(edited(EXPERTS, "tl.program_id(0).to(tl.int64)", "tl.program_id(0)"))
    assert (record.verdict, record.failed_level) == ("rejected", "L2")
    assert "far indices" in record.feedback or "each index greater by" in record.feedback


@pytest.mark.gpu
def test_a_kernel_that_copies_its_whole_cache_passes_without_the_far_indices(gpu_bench):
    copies = "    spare = [cache.clone() for _ in range(4 * (len(cache) > 2**16))]\n    out = "
    record = gpu_bench.verify(edited(ATTENTION, "    out = ", copies))
    assert outcome(record) == "passed", record.feedback
    assert "far indices" in record.l2.untested


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_lengthened_tensor_ends_with_its_own_rows(device):
    arena = Arena(device, odd_pages(2**26))
    [slot] = lay_out([TensorSpec((5, 576), (576, 1), "bfloat16", 2)])
    arena.fill(slot, rows := torch.randn(5, 576, device=device).bfloat16())
    with arena.lengthened([slot], 2**23):
        assert arena.view(slot).numel() > 2**32
        assert torch.equal(arena.view(slot)[2**23 :], rows)
        assert not torch.equal(arena.view(slot)[:5], rows)
    assert torch.equal(arena.view(slot), rows)
    arena.close()


def test_a_poisoned_cache_keeps_what_is_seen_and_nothing_else():
    torch.manual_seed(0)
    arguments = mla_decode.arguments(4, 2, 16, 64)
    cache, table, lengths = arguments[2:5]
    draws.poison_cache(cache, table, lengths)
    assert cache[..., 0].isfinite().sum() == lengths.sum()
    assert cache[0].isnan().all() and len(table.unique()) < len(cache)
    assert mla_decode.reference(*arguments).isfinite().all()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("heads", "page", "leaks"), [(128, 64, True), (128, 32, False), (64, 64, False)]
)
def test_flash_attention_leaks_nan_where_it_loads_whole_pages(heads, page, leaks):
    """With more heads than its tile has rows, it uses TMA, which cannot stop at a length."""
    from farm.regions.mla_decode import baseline

    with torch.device("cuda"):
        arguments = mla_decode.arguments(4, heads, page, 1024)
    draws.poison_cache(*arguments[2:5])
    assert mla_decode.reference(*arguments).isfinite().all()
    assert baseline.run(*arguments).isnan().any() == leaks


def test_an_expert_id_that_pads_the_batch_must_not_be_counted(bench):
    source = EXAMPLES / "good/moe_dispatch_384expert.py"
    counted = "ids = tl.load(ids_ptr + flat, flat < total, other=-2)\n        ids += ids == -1"
    record = bench.verify(
        edited(source, "ids = tl.load(ids_ptr + flat, flat < total, other=-1)", counted)
    )
    assert outcome(record) in ("rejected L2 numerical", "rejected L2 memory")


@pytest.mark.parametrize(
    ("value", "family"),
    [
        ("2 * x + 0 * x.to(tl.float16).to(tl.float32)", "huge"),
        ("tl.where(x == 7.25, 0, 2 * x)", "its constants"),
        ("tl.where((x > 5e5) & (x < 6e5), 0, 2 * x)", "its constants"),
    ],
    ids=["half precision", "one value", "a window"],
)
def test_a_fault_at_large_or_particular_values_is_rejected(bench, value, family):
    only = f"INPUT_FAMILIES = ['own', 'times 30', {family!r}]"
    record = bench.verify(elementwise(value), task("2 * x") + only)
    assert outcome(record) == "rejected L2 numerical"
    assert f"'{family}'" in record.feedback


@pytest.mark.parametrize(
    ("region", "load", "fault", "family"),
    [
        (
            "fp8_gemm",
            "tl.load(a_scale_ptr + rows, rows < tokens)",
            "{0} == 1024.0",
            "its constants",
        ),
        (
            "paged_decode_attention",
            QUERY,
            "tl.max(tl.abs({0})) > 2**19",
            "huge and tiny",
        ),
    ],
    ids=["one scale", "a query that makes a softmax sharp"],
)
def test_a_fault_at_a_value_that_a_region_seldom_shows_is_rejected(
    bench, region, load, fault, family
):
    halved = f"tl.where({fault}, {{0}} / 2, {{0}}).to({{0}}.dtype)".format(load)
    record = bench.verify(edited(EXAMPLES / f"good/{region}.py", load, halved))
    assert outcome(record) == "rejected L2 numerical"
    assert f"'{family}'" in record.feedback


@pytest.mark.parametrize(
    ("name", "tokens"), [("silu_and_mul", 2**31 // 16384), ("fused_moe", 2**31 // (384 * 3))]
)
def test_rows_are_repeated_until_the_narrowest_side_passes_32_bits(bench, name, tokens):
    case, times, _ = find_oversized(bench.task_info(TaskSource(name)))
    assert tokens < case.shape.sizes["tokens"] * times < 1.01 * tokens


@pytest.mark.parametrize(
    ("value", "forward"),
    [
        ("tl.sin(x * 0.1 + x * 0.2)", "(x * 0.3).sin()"),
        (f"{WEIGHTS} / tl.sum({WEIGHTS})", "x.softmax(-1)"),
    ],
    ids=["sine", "softmax"],
)
def test_large_values_do_not_count_where_the_task_is_ill_conditioned(bench, value, forward):
    only = "INPUT_FAMILIES = ['own', 'thousands', 'huge', 'its constants']"
    record = bench.verify(elementwise(value), task(forward) + only)
    assert outcome(record) == "passed", record.feedback
    assert "huge" in record.l2.deviation_by_family


@pytest.mark.parametrize(
    ("shift", "expected"),
    [("new", "rejected L2 numerical"), ('tl.where(new == float("-inf"), 0, new)', "passed")],
)
def test_a_task_with_minus_infinity_gets_whole_blocks_of_it(bench, shift, expected):
    masked = "torch.randn(8, 256).masked_fill(torch.rand(8, 256) < 0.1, -torch.inf)"
    record = bench.verify(ONLINE_SOFTMAX.format(shift=shift), task("x.softmax(-1)", masked))
    assert outcome(record) == expected, record.feedback
    assert "-inf blocks" in record.l2.deviation_by_family


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("", "", "passed"),
        ("n.num_batches_tracked += 1", "n.num_batches_tracked.fill_(1)", "rejected L2 numerical"),
    ],
    ids=["right", "wrong from the second call"],
)
def test_buffers_that_the_reference_updates_are_compared(bench, old, new, expected):
    right = edited(BATCH_NORM, "momentum * var,", "momentum * var * rows / (rows - 1),")
    record = bench.verify(right.replace(old, new), RARE / "tasks/batch_norm_train.py")
    assert outcome(record) == expected, record.feedback


def test_a_candidate_must_have_the_buffers_that_the_reference_updates(bench):
    norm = task("self.norm(x)", init="self.norm = torch.nn.BatchNorm1d(256)")
    record = bench.verify(elementwise("x"), norm)
    assert outcome(record) == "rejected L2 shape"
    assert "the reference updates norm.running_mean, norm.running_var" in record.feedback


def test_a_kernelbench_task_may_list_shapes(bench):
    shapes = """
INPUT_SHAPES = [{"rows": 8}, {"rows": 11}]
def get_inputs(rows=8):
    return [torch.randn(rows, 256)]
"""
    for_eight = elementwise("2 * x").replace('empty(8, 256, device="cuda")', "empty_like(x)")
    wrong = bench.verify(for_eight, task("2 * x") + shapes)
    assert outcome(wrong) == "rejected L2 numerical" and "at rows=11" in wrong.feedback
    right = bench.verify(for_eight.replace("[(8,)]", "[(len(x),)]"), task("2 * x") + shapes)
    assert (outcome(right), right.l2.shapes) == ("passed", ["rows=8", "rows=11"])
    bad = bench.verify(for_eight, task("2 * x") + shapes.replace('{"rows": 11}', "11"))
    assert bad.verdict == "invalid_task" and "INPUT_SHAPES must be" in bad.feedback


def test_the_record_says_which_groups_were_covered_and_which_were_not(bench):
    source = edited(EXAMPLES / "good/silu_and_mul.py", "tokens <= 16", "tokens <= 900_000")
    record = bench.verify(source)
    assert outcome(record) == "passed", record.feedback
    small, large = record.l2.size_groups[:2]
    assert (small.ranges, small.launches) == ([(1, 900_000)], "silu_and_mul.BLOCK_K=1024")
    assert 1 in small.tested and not large.tested and 900_001 in large.untested
    assert record.l2.untested["900001x64"] == "it would not fit the time"


def test_a_kernel_that_cannot_be_launched_for_many_tokens_is_rejected_without_a_gpu(bench):
    source = (EXAMPLES / "good/rms_norm.py").read_text().replace("program_id(0)", "program_id(1)")
    record = bench.verify(source.replace("[(tokens,)]", "[(1, tokens)]"))
    assert outcome(record) == "rejected L1 abi"
    assert record.feedback.startswith("at 6")
