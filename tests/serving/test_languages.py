"""The languages other than Triton, and patches to vLLM at L4."""

import pytest
import yaml
from harness import EXAMPLES, diff, outcome, run
from shapes import shapes_only

from farm import Farm
from farm.schema.config_files import CONFIGS
from farm.sources.source import Source
from farm.tasks import TaskSource
from serving.package import write_package

MOE = "vllm/model_executor/layers/fused_moe/fused_moe.py"
LOAD = "b_ptrs, mask=offs_k[:, None] < K - k * BLOCK_SIZE_K, other=0.0"
UNTUNED = """
from types import SimpleNamespace as Stub
from helion.runtime.kernel import BoundKernel
def run():
    bound = Stub(kernel=Stub(fn=run), configs=["first", "second"], set_config=id)
    return BoundKernel.autotune(bound, ())
"""
BARE = """
from torch.utils.cpp_extension import load_inline
source = '''#include <cutlass/version.h>
__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }
void launch() { k<<<1, 1>>>(); }'''
library = load_inline(
    "k", [], source, extra_cuda_cflags=["-arch=sm_90a"], extra_ldflags=["-lcublas"],
    is_python_module=False, no_implicit_headers=True,
)
run = lambda: library
"""


def test_a_plugin_builds_cuda_on_a_host_with_no_toolkit(tmp_path):
    write_package(tmp_path / "plugin", Source(text=BARE), shapes_only(TaskSource("rms_norm")))
    script = "import plugin; plugin.register(); print(plugin.calls.run())"
    places = {"CUDA_HOME": str(tmp_path / "none"), "TORCH_EXTENSIONS_DIR": str(tmp_path)}
    done = run("python", "-c", script, home=tmp_path, cwd=tmp_path, **places)
    assert done.stdout.endswith("k.so\n"), done.stderr


def test_a_plugin_keeps_only_its_own_helion_kernels_from_autotuning(tmp_path):
    write_package(tmp_path / "plugin", Source(text=UNTUNED), shapes_only(TaskSource("rms_norm")))
    (tmp_path / "other.py").write_text(UNTUNED)
    script = "import plugin.calls, other; print(plugin.calls.run()); other.run()"
    done = run("python", "-c", script, home=tmp_path, cwd=tmp_path)
    assert done.stdout == "first\n", done.stderr
    assert "in autotune\n" in done.stderr and "AttributeError" in done.stderr


def served(folder, candidate, region, name, gib, layers=2):
    """In a small set-up, and whatever its speed."""
    setup = yaml.safe_load((CONFIGS / f"serving/{name}.yaml").read_text())
    setup["model"]["num_hidden_layers"] = layers
    setup["engine"]["kv_cache_memory_bytes"] = 2**29
    setup |= {"engines_per_side": 2, "engine_gib": gib, "runs": {1: 5, 512: 5}}
    (serving := folder / "small.yaml").write_text(yaml.dump(setup))
    (profile := folder / "lenient.yaml").write_text(
        "{competitive: false, noise_floor: 0.5, ncu: false, deep: false, l3_rounds: 1}"
    )
    with Farm(profile, serving=serving) as farm:
        record = farm.verify(candidate, region)
    assert (outcome(record), record.l4_pass) == ("passed", True), record.feedback
    assert record.l4.kernel_calls >= 60  # Each load takes over 60 steps.
    assert 0 < record.l4.region_share < 1
    assert record.l4.gpu_busy > 0
    return record


@pytest.mark.gpu
@pytest.mark.parametrize("dsl", ["cuda", "tilelang", "cute", "helion"])
def test_a_kernel_finishes_l4(in_home, tmp_path, dsl):
    file = "rms_norm.cu" if dsl == "cuda" else f"rms_norm_{dsl}.py"
    assert served(tmp_path, EXAMPLES / "good" / file, "rms_norm", "llama-8b-slice", 5).dsl == dsl


@pytest.mark.gpu
def test_a_patch_to_the_moe_kernel_finishes_l4(in_home, tmp_path):
    """It renames the kernel, so that only the patched vLLM can prove to have run it."""
    changes = {
        LOAD: f'{LOAD}, eviction_policy="evict_first"',
        "def fused_moe_kernel(": "def streaming_kernel(",
        "    fused_moe_kernel[grid]": "    streaming_kernel[grid]",
    }
    (patch := tmp_path / "change.patch").write_text("".join(diff(MOE, *c) for c in changes.items()))
    record = served(tmp_path, patch, "fused_moe", "moe-384-slice", 14, layers=1)
    assert record.l3.kernels == ["streaming_kernel"]
