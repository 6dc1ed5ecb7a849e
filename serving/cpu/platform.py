"""Workarounds that let vLLM's CUDA wheel serve on a CPU, with torch in place of its C++ ops."""

import os
from typing import Any

from vllm.platforms.cpu import CpuPlatform

from farm.patching.vllm import INSPECT_IN_SUBPROCESS


class TorchCpuPlatform(CpuPlatform):
    @classmethod
    def import_kernels(cls) -> None:
        """The wheel has none for the CPU."""

    @classmethod
    def import_ir_kernels(cls) -> None:
        """Likewise."""

    @classmethod
    def get_attn_backend_cls(cls, *args: Any, **kwargs: Any) -> str:
        return "serving.cpu.worker.TorchAttentionBackend"

    @classmethod
    def pre_register_and_update(cls, parser: Any = None) -> None:
        """Each new process spends 20 s importing vLLM, only to keep CUDA out of its parent."""
        INSPECT_IN_SUBPROCESS.replace(lambda function: function())

    @classmethod
    def check_and_update_config(cls, vllm_config: Any) -> None:
        super().check_and_update_config(vllm_config)
        parallel = vllm_config.parallel_config
        parallel.worker_cls = "serving.cpu.worker.TorchCpuWorker"
        parallel.distributed_executor_backend = "mp" if parallel.world_size > 1 else "uni"
        vllm_config.compilation_config.custom_ops = ["none"]
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "fork"
