"""The places in vLLM of the regions that have shapes of their own."""

import sys
import zipfile
from dataclasses import replace

import pytest
import yaml
from shapes import shapes_only

from farm.host.hardware import Hardware
from farm.judge.job import Job
from farm.regions import REGIONS
from farm.sandbox.confined import Budget, Confined
from farm.schema.config_files import load_options
from farm.schema.errors import FarmError
from farm.schema.results import BenchmarkResult
from farm.sources.source import Source
from farm.sources.wheels import Wheel
from farm.tasks import TaskSource
from farm.tasks.reference import load_task
from serving.benchmark import fleet
from serving.benchmark.check import serve_candidate

NAMES = [name for name in REGIONS if load_task(TaskSource(name)).baseline]
WHICH = "import importlib.util as u; print('CHANGED' in open(u.find_spec('vllm').origin).read())"
SETUPS = load_options("full")
STEPS = {
    "rms_norm": 2048, "silu_and_mul": 2048, "rotary_embedding": 2048, "fp8_gemm": 4096,
    "fp8_gemm_block": 8192, "moe_dispatch_384expert": 16384, "fused_moe": 16384,
    "fused_moe_fp8_block": 8192, "w4a16_gemm": 2048, "nvfp4_gemm": 2048,
    "paged_prefill_attention": 2048, "gated_mlp": 2048,
}  # fmt: skip


def timed(name, setup):
    return [s.sizes for s in load_task(TaskSource(name)).shapes("cuda", setup) if s.timed]


def own_sizes(name):
    """The region's own, and the largest of them again at the step of its default set-up."""
    own = timed(name, None)
    return [own[0] | {"tokens": STEPS[name]}, *own] if name in STEPS else own


@pytest.mark.parametrize("name", REGIONS)
def test_every_region_has_a_place_and_a_set_up_on_a_gpu(name):
    assert load_task(TaskSource(name)).place
    assert SETUPS.setup_for(name, "cuda")


@pytest.mark.parametrize("name", NAMES)
def test_a_regions_own_sizes_are_those_of_its_set_up(name):
    assert timed(name, SETUPS.setup_for(name, "cuda")) == own_sizes(name)


@pytest.mark.parametrize(
    ("name", "step", "more"),
    [
        ("rms_norm", 2048, [2048]),
        ("fused_moe", 8192, [8192]),
        ("fused_moe", 512, []),
        ("fused_moe", None, []),
        ("paged_decode_attention", 2048, []),
        ("mla_decode", 2048, []),
    ],
)
def test_a_region_that_gets_prompts_is_timed_at_the_set_ups_step_too(name, step, more):
    engine = {"max_num_batched_tokens": step}
    setup = SETUPS.setup_for(name, "cuda").model_copy(update={"engine": engine})
    assert [next(iter(sizes.values())) for sizes in timed(name, setup)] == [*more, 512, 128, 16, 1]


@pytest.mark.parametrize("name", REGIONS)
def test_a_regions_largest_step_is_in_a_cuda_graph(name):
    """Or L4's proof would be met by a kernel that escapes capture."""
    setup = SETUPS.setup_for(name, "cuda")
    captured = setup.engine.get("compilation_config", {}).get("cudagraph_capture_sizes", [512])
    assert next(iter(timed(name, setup)[0].values())) in captured


@pytest.mark.parametrize(
    ("name", "changes", "sizes"),
    [
        ("rotary_embedding", {"num_key_value_heads": 4}, {"kv_heads": 4}),
        ("paged_decode_attention", {"head_dim": 64}, {"head_size": 64}),
        ("paged_decode_attention", {"head_dim": 96}, {}),
        ("paged_decode_attention", {"num_attention_heads": "many"}, {}),
        ("fp8_gemm", {"hidden_size": 2048}, {"n": 3072, "k": 2048}),
        ("fp8_gemm_block", {"num_attention_heads": 32}, {"k": 4096}),
        ("fused_moe", {"n_routed_experts": None, "num_experts": 128}, {"experts": 128}),
        ("fused_moe", {"n_routed_experts": 512}, {}),
        ("mla_decode", {"num_attention_heads": 128}, {"heads": 128}),
    ],
)
def test_a_model_gives_a_region_its_timed_sizes_within_the_contract(name, changes, sizes):
    setup = SETUPS.setup_for(name, "cuda")
    setup = setup.model_copy(update={"model": setup.model.model_copy(update=changes)})
    assert timed(name, setup) == [own | sizes for own in own_sizes(name)]


@pytest.mark.parametrize("kind", ["patch", "wheel"])
def test_a_change_to_vllm_is_served_by_its_own_vllm_and_the_baseline_is_not(bench, tmp_path, kind):
    with zipfile.ZipFile(tmp_path / "vllm.whl", "w") as archive:
        archive.writestr("vllm/__init__.py", "CHANGED = 1")
    changes = {
        "patch": {"overlay": {"vllm/__init__.py": "CHANGED = 1"}},
        "wheel": {"wheel": Wheel.at(tmp_path / "vllm.whl")},
    }
    task, setup = TaskSource("fused_moe"), SETUPS.setup_for("rms_norm", "cpu")
    source = Source(text="", **changes[kind])
    job = Job(kind, source, "torch", task, shapes_only(task), SETUPS, bench.device_context)
    for side, changed in {"candidate": True, "baseline": False}.items():
        spec = fleet.cell_of(job, setup, [], side, 0)
        with Confined(
            bench.device_context, replace(spec, command=[sys.executable, "-c", WHICH])
        ) as engine:
            engine.wait(Budget(60))
            assert engine.output().strip() == str(changed)


def with_engine(folder, name, **arguments):
    setup = SETUPS.setup_for(name, "cuda").model_dump()
    setup["engine"] |= arguments
    (folder / "split.yaml").write_text(yaml.dump(setup))
    return load_options("full", folder / "split.yaml").setup_for(name, "cuda")


@pytest.mark.parametrize(
    ("name", "ranks", "sizes"),
    [
        ("rms_norm", 2, {}),
        ("silu_and_mul", 4, {"width": 3584}),
        ("rotary_embedding", 2, {"heads": 16, "kv_heads": 4}),
        ("paged_decode_attention", 16, {"heads": 2, "kv_heads": 1}),
        ("fp8_gemm", 2, {"n": 3072}),
        ("fp8_gemm_block", 2, {"k": 1024}),
        ("fused_moe", 2, {"intermediate": 128}),
        ("mla_decode", 4, {"heads": 4}),
    ],
)
def test_tensor_parallelism_gives_a_region_the_sizes_of_one_rank(tmp_path, name, ranks, sizes):
    setup = with_engine(tmp_path, name, tensor_parallel_size=ranks)
    assert (setup.devices, setup.model) == (ranks, SETUPS.setup_for(name, "cuda").model)
    assert timed(name, setup) == [own | sizes for own in own_sizes(name)]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"tensor_parallel_size": 3}, "3 does not divide the num_attention_heads, 32"),
        ({"tensor_parallel_size": 0}, "whole number from 1 to 64"),
        ({"tensor_parallel_size": "2"}, "whole number from 1 to 64"),
        ({"pipeline_parallel_size": 2}, "pipeline_parallel_size must be 1"),
    ],
)
def test_a_split_that_cannot_be_served_is_refused_with_the_cause(tmp_path, arguments, cause):
    with pytest.raises(FarmError, match=cause):
        with_engine(tmp_path, "rms_norm", **arguments)


def test_an_engine_sees_all_its_gpus_and_is_not_started_on_fewer(bench, tmp_path):
    task, setup = TaskSource("rms_norm"), with_engine(tmp_path, "rms_norm", tensor_parallel_size=2)
    own, other = (
        replace(bench.device_context, hardware=Hardware("cuda", "H100", 1, n)) for n in "31"
    )
    job = Job("split", Source(text=""), "torch", task, shapes_only(task), SETUPS, own, setup)
    assert fleet.cell_of(replace(job, neighbours=(other,)), setup, [], "baseline", 0).gpu == "3,1"
    failure = serve_candidate(job, BenchmarkResult()).failure
    assert failure.verdict == "incomplete"
    assert "needs 2 GPUs of one model on one node, and the farm has 1" in failure.feedback
