"""The kernel cache, as a confined engine on a stood-in Blackwell GPU finds it."""

import hashlib
import json
import sys
from dataclasses import replace

import pytest

from farm.host.hardware import Hardware
from farm.sandbox.confined import Budget, Confined
from farm.schema.config_files import load_options
from farm.schema.errors import Halt
from serving import kernel_cache
from serving.benchmark import cells

B300 = Hardware("cuda", "B300", 2**38, arch="sm_103")
OPTIONS = load_options("full", "tiny-cpu")
MODULE = """
import json, sys
from flashinfer.jit import cubin_loader, env
module = env.FLASHINFER_JIT_DIR / "attention/attention.so"
"""
FILLS = f"{MODULE}module.parent.mkdir(parents=True); module.write_text('built'); print('{{}}')"
USES = f"""{MODULE}
from serving.engine import cached_kernels
cached_kernels.use()
(module.parent / "attention.lock").touch()
try:
    spoiled = module.write_text("spoiled")
except OSError:
    spoiled = False
print(json.dumps({{
    "cubin": cubin_loader.get_artifact("moe/gemm.cubin", sys.argv[1]).decode(),
    "prebuilt": [artifact.path.read_text() for artifact in env.get_aot_artifacts("attention")],
    "spoiled": spoiled,
}}))
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FARM_KERNEL_CACHE", str(tmp_path / "caches"))
    return kernel_cache.folder_for(B300)


def test_blackwell_needs_the_downloads_and_hopper_does_not(cache):
    kernel_cache.require(replace(B300, arch="sm_90"))
    (cache / "cubins.partial").mkdir(parents=True)
    with pytest.raises(Halt, match=r"incomplete.*farm prefetch"):
        kernel_cache.require(B300)
    (cache / "cubins").mkdir()
    kernel_cache.require(B300)


@pytest.mark.slow
def test_an_engine_finds_what_was_downloaded_and_built_and_cannot_change_it(bench, cache, tmp_path):
    (cache / "cubins/moe").mkdir(parents=True)
    (cache / "cubins/moe/gemm.cubin").write_text("downloaded")
    for number, (give, code) in enumerate(
        {kernel_cache.filling: FILLS, kernel_cache.lent: USES}.items()
    ):
        cpu = bench.device_context.hardware
        spec = cells.cell(
            tmp_path / str(number), OPTIONS.serving[0], [], [cpu], OPTIONS.profile.limits
        )
        command = [sys.executable, "-c", code, hashlib.sha256(b"downloaded").hexdigest()]
        with Confined(bench.device_context, replace(give(spec, B300), command=command)) as engine:
            engine.wait(Budget(300))
            output = engine.output()
        assert output.rstrip().endswith("}"), output
    found = json.loads(output.splitlines()[-1])
    assert found == {"cubin": "downloaded", "prebuilt": ["built"], "spoiled": False}
