"""vLLM's choice of back ends on GPUs that are stood in, and the plugins' hooks under each."""

import json
from functools import cache
from pathlib import Path

import pytest
from harness import run
from shapes import shapes_only

from farm.regions import REGIONS
from farm.tasks import TaskSource
from farm.tasks.region_folder import RegionFolder
from serving.benchmark.cells import ENVIRONMENT
from serving.package import write_package

HOPPER = {
    "attention": {"FLASH_ATTN", "FLASH_ATTN_MLA"},
    "experts": {"FlashInferCuteDSLSm90Experts", "TritonExperts"},
    "linear": {"CutlassFp8LinearKernel", "FlashInferFp8DeepGemmDynamicBlockLinearKernel"},
}
BLACKWELL = {
    "attention": {"FLASHINFER", "FLASHINFER_MLA"},
    "experts": {"TrtLlmBf16ExpertsMonolithic", "TrtLlmFp8ExpertsMonolithic"},
    "linear": {"CutlassFp8LinearKernel", "DeepGemmFp8BlockLinearKernel"},
}
CHOICES = {"sm_90": HOPPER, "sm_100": BLACKWELL, "sm_103": BLACKWELL}
WITH_BASELINES = {name for name in REGIONS if RegionFolder(name).baseline}
HOOKED = ["sm_90", "sm_103"]
IN_THE_GRAPH = {
    "rms_norm", "fused_add_rms_norm", "silu_and_mul", "fp8_quant", "rotary_embedding", "fp8_gemm",
    "fp8_gemm_block",
}  # fmt: skip


@pytest.fixture(scope="module")
def plugins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    for name in REGIONS:
        task_info = shapes_only(TaskSource(name))
        write_package(folder / f"kernel_farm_plugin_{name}", task_info.reference, task_info)
    return folder


@pytest.fixture(scope="module")
def found_on(plugins):
    """As with a kernel cache, without which vLLM would look for NVIDIA's server."""
    script = Path(__file__).with_name("through_vllm.py")
    environment = ENVIRONMENT | {"VLLM_HAS_FLASHINFER_CUBIN": "1"}
    environment |= {"PYTHONPATH": str(plugins), "HOME": str(plugins)}

    @cache
    def found_on(arch):
        regions = REGIONS if arch in HOOKED else []
        done = run("python", script, arch, *regions, home=plugins, **environment)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    return found_on


def chosen(by_setup):
    names = {kind: {n for one in by_setup.values() for n in one.get(kind, [])} for kind in HOPPER}
    return names | {"linear": names["linear"] - {"UnquantizedLinearMethod"}}


@pytest.mark.parametrize("arch", CHOICES)
def test_vllm_chooses_the_back_ends_that_the_docs_name(found_on, arch):
    assert chosen(found_on(arch)["production"]) == CHOICES[arch]


@pytest.mark.parametrize("arch", HOOKED)
def test_plugins_keep_productions_attention_and_choose_their_regions_layouts(found_on, arch):
    assert chosen(found_on(arch)["with_plugins"]) == CHOICES[arch] | {
        "experts": {"TritonExperts"},
        "linear": {"CutlassFp8LinearKernel", "CutlassFp8BlockLinearKernel"},
    }


@pytest.mark.parametrize("arch", HOOKED)
def test_every_regions_kernel_is_reached_and_gives_vllm_the_answer(found_on, arch):
    assert set(found_on(arch)["traced"]) == IN_THE_GRAPH
    # A whole layer needs a real engine, which tests/farm/test_selftest.py gives it.
    lacking = {"decoder_layer", *["nvfp4_gemm"] * (arch == "sm_90")}
    assert set(found_on(arch)["served"]) == WITH_BASELINES - lacking


def test_each_baseline_calls_ops_that_vllm_has(found_on):
    ops = found_on("sm_90")["baselines"]
    assert ops.keys() == WITH_BASELINES - {"top_k_top_p_sampling"} and all(ops.values()), ops


def test_the_references_unpack_what_vllm_packs(found_on):
    assert found_on("sm_90")["layouts"] == {"w4a16_gemm": True, "nvfp4_gemm": True}
