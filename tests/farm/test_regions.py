"""The regions that have shapes of their own."""

import runpy
from dataclasses import replace

import pytest
import torch
import triton
from harness import EXAMPLES, edited, outcome
from torch.nn.functional import scaled_dot_product_attention
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from farm import Farm
from farm.judge.comparison.deviation import deviation, tolerance
from farm.regions import REGIONS
from farm.regions.mla_decode import spec as mla_decode
from farm.regions.moe_dispatch_384expert import spec as moe_dispatch_384expert
from farm.regions.paged_decode_attention import spec as paged_decode_attention
from farm.regions.paged_prefill_attention import spec as paged_prefill_attention
from farm.tasks import TaskSource
from farm.tasks.info import InitArguments
from farm.tasks.reference import Reference, load_task
from farm.tasks.tensors import same_bits

NAMES = [name for name in REGIONS if load_task(TaskSource(name)).baseline]
QUICK = ("rotary_embedding",)
FAULTS = {
    "rotary_embedding": [
        ("first * cos - second", "first * cos + second", "numerical"),
        ("x.stride(0), heads,", "x.stride(0), heads + (tokens > 1),", "memory"),
        ("    half = ", "    q, k = q.clone(), k.clone()\n    half = ", "mutation"),
    ],
    "fp8_gemm": [("b_scale_ptr + columns)", "b_scale_ptr + columns % 1024)", "numerical")],
    "fp8_gemm_block": [("group * tokens + rows", "rows * groups + group", "numerical")],
    "moe_dispatch_384expert": [
        ("range(tl.max(blocks))", "range(tl.minimum(tl.max(blocks), 4))", "numerical"),
        ("padding, total,", "padding, 0,", "numerical"),
    ],
    "fused_moe": [("(first, last, 64)", "(first, tl.minimum(last, first + 384), 64)", "numerical")],
    "fused_moe_fp8_block": [("tl.load(scales + group)", "tl.load(scales)", "numerical")],
    "paged_decode_attention": [
        ("past < length", "past <= length", "numerical"),
        ("past % page", "past % 16", "numerical"),
    ],
    "gated_mlp": [("total * tl.sigmoid(total) * up", "up * tl.sigmoid(up) * total", "numerical")],
    "decoder_layer": [
        ("(lengths_ptr + sequence) - 1", "(lengths_ptr + sequence) - 2", "numerical"),
        ("tl.store(new + D, value)", "tl.store(new + D, key)", "numerical"),
        ("if slot >= 0:", "slot = tl.maximum(slot, 0)\n    if slot >= 0:", "numerical"),
        ("seen[:, None], other=0)", "seen[:, None] | True, other=0)", "numerical"),
        ("tl.maximum(top, tl.max(scores, 1, keep_dims=True))", "top", "numerical"),
        ("*cache.stride()[:3]", "cache.stride(0), kv_heads * 2 * size, 2 * size", "numerical"),
    ],
    "paged_prefill_attention": [
        ("length - count + tl", "tl", "numerical"),
        ("past[:, None] < end, other=0", "past[:, None] < start + TILE, other=0", "numerical"),
    ],
    "w4a16_gemm": [("(start + depth) // group", "start // group", "numerical")],
    "nvfp4_gemm": [("own // 32 * 4 + ", "", "numerical")],
    "top_k_top_p_sampling": [("- weights < limit", "< limit", "distribution")],
    "mla_decode": [("scores * scale", "scores * 0.0722", "numerical")],
}
SMALL_FAULTS = {
    "rms_norm": [("/ width + eps", "/ BLOCK_K + eps")],
    "fused_add_rms_norm": [("tl.sum(summed * summed)", "tl.sum(x * x) * 2")],
    "silu_and_mul": [("gate * tl.sigmoid(gate) * up", "up * tl.sigmoid(up) * gate")],
    "fp8_quant": [("tl.max(tl.abs(x))", "tl.max(x)")],
}


def for_region(name, *values):
    return pytest.param(name, *values, marks=() if name in QUICK else pytest.mark.slow)


def starter(name):
    return EXAMPLES / f"good/{name}.py"


@pytest.mark.parametrize("name", [for_region(name) for name in NAMES])
def test_a_starter_passes_on_every_family(bench, name):
    record = bench.verify(starter(name))
    assert outcome(record) == "passed", record.feedback
    families = set(load_task(task := TaskSource(name)).families)
    # Only a kernel that has constants gets that family.
    rare, tried = set(bench.task_info(task).domain.families), set(record.l2.deviation_by_family)
    assert tried | {"its constants"} == families | rare | {"its constants"}
    is_coarse = "fp8" in name or "fp4" in name
    assert set(record.l2.kl_by_family) == (families if is_coarse else set())
    assert (record.l2.tolerance == 1e-2) == is_coarse


@pytest.mark.parametrize(
    ("name", "old", "new", "error_class"),
    [for_region(name, *fault) for name in NAMES for fault in FAULTS[name]],
)
def test_a_planted_fault_is_rejected(bench, name, old, new, error_class):
    record = bench.verify(edited(starter(name), old, new))
    assert outcome(record) == f"rejected L2 {error_class}", record.feedback


def test_dispatch_leaves_free_only_the_order_within_an_expert():
    ids = torch.tensor([[2, 3, 383], [1, 2, 383], [1, 3, 383]], dtype=torch.int32)
    ref = list(moe_dispatch_384expert.reference(ids, 2))
    slots, owners, count = ref
    assert slots[:10].tolist() == [3, 6, 0, 4, 1, 7, 2, 5, 8, 9]
    assert (owners[:5].tolist(), count.tolist()) == ([1, 2, 3, 383, 383], [10])

    def is_right(*used):
        got = [torch.tensor([*used, *[-7] * (len(slots) - 10)]).int(), owners, count]
        return all(map(torch.equal, moe_dispatch_384expert.canonical([ids, 2], got, ref), ref))

    assert is_right(6, 3, 0, 4, 7, 1, 9, 8, 2, 5)
    assert not is_right(3, 0, 6, 4, 1, 7, 2, 5, 8, 9)
    assert not is_right(3, 3, 0, 4, 1, 7, 2, 5, 8, 9)


def test_the_attention_references_agree_with_torchs():
    torch.manual_seed(0)
    q, cache, table, lengths, scale = paged_decode_attention.arguments(3, 6, 2, 64, 16, 64)
    q, cache = q.double(), cache.double()
    for number, got in enumerate(paged_decode_attention.reference(q, cache, table, lengths, scale)):
        seen = torch.cat([cache[page] for page in table[number]])[: lengths[number]]
        keys, values = seen.transpose(0, 1).split(64, -1)
        query = q[number, :, None]
        wanted = scaled_dot_product_attention(query, keys, values, scale=scale, enable_gqa=True)
        torch.testing.assert_close(got, wanted[:, 0])

    *floats, table, lengths, scale = mla_decode.arguments(3, 2, 16, 64)
    latent, rope, cache = (tensor.double() for tensor in floats)
    for number, got in enumerate(mla_decode.reference(latent, rope, cache, table, lengths, scale)):
        seen = torch.cat([cache[page] for page in table[number]])[: lengths[number]]
        query = torch.cat([latent[number], rope[number]], -1)
        wanted = scaled_dot_product_attention(query, seen, seen[:, :512], scale=scale)
        torch.testing.assert_close(got, wanted)


@pytest.mark.parametrize("seed", range(10))
def test_a_mixed_prefill_step_reads_a_whole_context(seed):
    torch.manual_seed(seed)
    *_, starts, lengths, _, _ = paged_prefill_attention.arguments(
        3, 2, 1, 64, 16, 512, 176, 3, "mixed steps"
    )
    assert lengths[starts.diff() > 0].max() == 512


def test_the_prefill_reference_agrees_with_torchs():
    torch.manual_seed(0)
    *given, chunk, scale = paged_prefill_attention.arguments(
        40, 6, 2, 64, 16, 64, 20, 6, "mixed steps"
    )
    q, cache, table, starts, lengths = (t.double() if t.is_floating_point() else t for t in given)
    out = paged_prefill_attention.reference(q, cache, table, starts, lengths, chunk, scale)
    assert starts[-1] == 40 and {0, 1} < set(starts.diff().tolist()) <= set(range(chunk + 1))
    for pages, first, end, length in zip(table, starts, starts[1:], lengths, strict=False):
        keys, values = cache[pages].flatten(0, 1)[:length].transpose(0, 1).split(64, -1)
        seen = torch.ones(end - first, length).tril(int(length - end + first)).bool()
        query = q[first:end].transpose(0, 1)
        wanted = scaled_dot_product_attention(
            query, keys, values, seen, scale=scale, enable_gqa=True
        )
        torch.testing.assert_close(out[first:end], wanted.transpose(0, 1))


def test_the_nvfp4_starter_builds_for_blackwells_block_scaled_mma():
    kernel = runpy.run_path(starter("nvfp4_gemm"))["multiply"]
    types = "*u8 *u8 *fp8e4nv *fp8e4nv *fp32 *bf16 i32 i32 i32 constexpr"
    source = ASTSource(
        kernel, dict(zip(kernel.arg_names, types.split(), strict=True)), {"TILE": 128}
    )
    ptx = triton.compile(source, GPUTarget("cuda", 103, 32)).asm["ptx"]
    assert ".target sm_103a" in ptx and "kind::mxf4nvf4.block_scale" in ptx


@pytest.mark.parametrize("name", ["mla_decode", "paged_decode_attention"])
def test_an_attention_reference_stays_accurate_on_large_scores(name):
    """Its error sets the allowance, so that must be neither large nor a matter of luck."""
    region = load_task(TaskSource(name))
    reference, shape = Reference(region, InitArguments(), "cpu", 0), region.shapes("cpu", None)[-1]
    for seed, family in enumerate(["outliers", "row scales", "times 30", "minus 10"] * 3):
        arguments = reference.draw(shape, family, seed)
        [got], [exact] = reference.as_timed(arguments), reference.exact(arguments)
        assert deviation(got, exact.bfloat16(), exact).value <= tolerance(got.dtype)


@pytest.mark.parametrize("name", ["fused_moe", "fused_moe_fp8_block"])
def test_experts_that_are_not_copied_give_the_same_exact_answer_and_are_left_unchanged(name):
    region = load_task(TaskSource(name))
    shape = region.shapes("cpu", None)[-1]
    copied = {name: replace(operand, uncopied=False) for name, operand in region.inputs.items()}
    sparing, copying = (
        Reference(task, InitArguments(), "cpu", 0)
        for task in (region, replace(region, inputs=copied))
    )
    arguments = sparing.draw(shape, "own", 0)
    assert torch.equal(*sparing.exact(arguments), *copying.exact(arguments))
    assert torch.equal(*sparing.as_timed(arguments), *copying.as_timed(arguments))
    assert all(map(same_bits, arguments, sparing.draw(shape, "own", 0)))


@pytest.mark.parametrize("name", ["fused_moe", "paged_decode_attention"])
def test_own_inputs_differ_and_are_the_same_work(name):
    region = load_task(TaskSource(name))
    shape = region.shapes("cpu", None)[-1]
    torch.manual_seed(0)
    draws = [region.draw(shape, "cpu") for _ in range(8)]
    indices = -1 if name == "fused_moe" else -2
    assert len({str(arguments[indices]) for arguments in draws}) > 1
    [work] = {region.work(*arguments) for arguments in draws}
    assert work.read_bytes < sum(tensor.nbytes for tensor in draws[0][:3])


@pytest.fixture(scope="module")
def on_a_gpu(home):
    """One batch: each region's starter, and each with its first fault."""
    faults = {name: planted[0] for name, planted in (FAULTS | SMALL_FAULTS).items()}
    texts = {name: starter(name).read_text() for name in REGIONS}
    texts |= {f"faulty {name}": edited(starter(name), *faults[name][:2]) for name in REGIONS}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FARM_HOME", str(home))
        with Farm("rl") as farm:
            batch = ({"candidate": text, "candidate_id": name} for name, text in texts.items())
            return {record.candidate_id: record for record in farm.verify_many(batch)}


@pytest.mark.gpu
@pytest.mark.parametrize("name", REGIONS)
def test_on_a_gpu_a_starter_is_timed_and_a_planted_fault_is_rejected(on_a_gpu, name):
    record, faulty = on_a_gpu[name], on_a_gpu[f"faulty {name}"]
    error_class = FAULTS[name][0][2] if name in FAULTS else "numerical"
    assert outcome(faulty) == f"rejected L2 {error_class}", faulty.feedback
    if record.verdict == "incomplete" and "Its default baseline" in record.feedback:
        pytest.skip(record.feedback)
    assert outcome(record) == "passed", record.feedback
    count = 4 if load_task(TaskSource(name)).decodes else 5
    assert [shape.supported for shape in record.l3.shapes] == [True] * count
