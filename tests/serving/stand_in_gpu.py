"""vLLM's CUDA platform on a host with no GPU, with a compute capability that is stood in.

Models are built on the meta device, so vLLM chooses its back ends as it would, and runs none.
"""

import ctypes
import subprocess
import tempfile
from contextlib import contextmanager
from importlib.metadata import distribution
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from farm.languages.nvidia.nvcc import undefined_symbols
from farm.languages.triton import ahead
from farm.patching import Target
from farm.patching.triton import DRIVER_IS_ACTIVE
from farm.patching.vllm import INSPECT_IN_SUBPROCESS
from farm.runner.fake_cuda import fake_device
from farm.runner.fake_cuda.stand_in import PretendCuda
from serving.package import write_model


def load_a_driver_that_fails():
    """vLLM's CUDA ops link to it. Some of them say which GPUs they were built for."""
    libraries = Path(distribution("vllm").locate_file("vllm")).rglob("*.so")
    names = set(undefined_symbols(r"cu[A-Z]\w+", *libraries))
    with tempfile.TemporaryDirectory() as folder:
        source = "".join(f"int {name}() {{ return 100; }}\n" for name in names)
        build = ["cc", "-shared", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", f"{folder}/driver"]
        subprocess.run(build, input=source, text=True, check=True)
        ctypes.CDLL(f"{folder}/driver", ctypes.RTLD_GLOBAL)


def stand_in(arch):
    """Once in a process, before vLLM is imported."""
    import torch._dynamo  # Its annotations name the real streams.

    load_a_driver_that_fails()
    DRIVER_IS_ACTIVE.replace(staticmethod(lambda: True))
    ahead.skip_launches(arch)
    streams = torch.Stream, torch.Event, torch.cuda.Stream, torch.cuda.Event
    fake_device.install(arch)
    torch.Stream, torch.Event, *_ = streams
    import vllm.platforms

    vllm.platforms.resolve_current_platform_cls_qualname = lambda: (
        "vllm.platforms.cuda.CudaPlatform"
    )
    vllm.platforms._current_platform = None
    INSPECT_IN_SUBPROCESS.replace(lambda inspect: inspect())


def compiled(function, *arguments, backend="aot_eager"):
    """Its result. torch.compile must not look for the GPU."""
    with (
        Target(torch.cuda, "is_available").replaced(lambda: False),
        Target(torch.accelerator, "is_available").replaced(lambda: False),
    ):
        return torch.compile(function, backend=backend, fullgraph=True, dynamic=True)(*arguments)


class NeedsResult(Exception):
    """Of a C++ op."""


class WithoutKernels(TorchDispatchMode):
    """Skips vLLM's C++ ops, and notes every op."""

    def __init__(self):
        super().__init__()
        self.ops = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.ops.append(func)
        if not func.namespace.endswith(("_C", "_C_cache_ops")):
            return func(*args, **(kwargs or {}))
        if func._schema.returns:
            raise NeedsResult
        return None


@contextmanager
def model_of(setup):
    """With vLLM's config for it as the current one."""
    from vllm import EngineArgs
    from vllm.config import set_current_vllm_config
    from vllm.distributed import parallel_state
    from vllm.model_executor.model_loader.utils import initialize_model
    from vllm.utils.torch_utils import set_default_torch_dtype

    with tempfile.TemporaryDirectory() as folder:
        write_model(Path(folder), setup, [])
        engine = {"dtype": "bfloat16", "load_format": "dummy", "skip_tokenizer_init": True}
        config = EngineArgs(folder, **setup.engine | engine).create_engine_config()
        with set_current_vllm_config(config):
            parallel_state.init_distributed_environment(1, 0, f"file://{folder}/ranks", 0, "gloo")
            parallel_state.initialize_model_parallel(backend="gloo")
            with set_default_torch_dtype(torch.bfloat16), torch.device("meta"), PretendCuda("meta"):
                model = initialize_model(config)
            yield model
            parallel_state.destroy_model_parallel()
            parallel_state.destroy_distributed_environment()
