"""Workarounds that let vLLM's CUDA wheel serve on a CPU, with torch in place of its C++ ops."""

import os
from typing import Any

from vllm.platforms.cpu import CpuPlatform

from farm.patching.vllm import HAS_TRITON, INSPECT_IN_SUBPROCESS
from serving.plugin import models


class TorchCpuPlatform(CpuPlatform):
    @classmethod
    def import_kernels(cls) -> None:
        """The wheel has none for the CPU."""

    @classmethod
    def import_ir_kernels(cls) -> None:
        """Likewise."""

    @classmethod
    def uses_standalone_cpu_model_runner(cls) -> bool:
        """The other one launches Triton kernels."""
        return True

    @classmethod
    def get_attn_backend_cls(cls, *args: Any, **kwargs: Any) -> str:
        return "serving.cpu.worker.TorchAttentionBackend"

    @classmethod
    def pre_register_and_update(cls, parser: Any = None) -> None:
        """Each new process spends 20 s importing vLLM, only to keep CUDA out of its parent."""
        INSPECT_IN_SUBPROCESS.replace(lambda function: function())
        # Uncompiled, Transformers' code is slower, which a plugin that leaves it would win by.
        models.prefer_vllms_own()

    @classmethod
    def check_and_update_config(cls, vllm_config: Any) -> None:
        with HAS_TRITON.replaced(True):  # It would refuse an x86 host without Triton for CPUs.
            super().check_and_update_config(vllm_config)
        parallel = vllm_config.parallel_config
        parallel.worker_cls = "serving.cpu.worker.TorchCpuWorker"
        parallel.distributed_executor_backend = "mp" if parallel.world_size > 1 else "uni"
        vllm_config.compilation_config.custom_ops = ["none"]
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "fork"
