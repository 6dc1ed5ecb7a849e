"""Lets host code that was written for a GPU run without one, on meta or CPU tensors."""

import pickle
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from cuda.bindings import driver
from torch.overrides import TorchFunctionMode, redispatch_function

from farm.languages import skipped
from farm.patching.cuda_bindings import INIT
from farm.patching.stdlib import DLOPEN
from farm.runner.custom_ops import body_of
from farm.runner.fake_cuda import fake_device, fake_graphs
from farm.tasks.info import TensorSpec
from farm.tasks.tensors import computable, dtype_of, map_specs

_CUDA = torch.device("cuda", 0)
_ADDRESS = 0x7F00_0000_0000  # A meta tensor's is 0, which Triton would pass as a 32-bit integer.
_READS = (torch.Tensor.item, torch.Tensor.tolist, torch.Tensor.__int__, torch.Tensor.__index__)
_BACKWARD = (torch.autograd.grad, torch.autograd.backward, torch.Tensor.backward)


class PretendCuda(TorchFunctionMode):
    """Every tensor says that it is on the GPU, and asking for the GPU gives `backing`."""

    def __init__(self, backing: str, address: Callable[[Any], int] | None = None) -> None:
        super().__init__()
        self._backing, self._address = torch.device(backing), address

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if body := body_of(func, "cuda"):
            with self:
                return body(*args, **(kwargs or {}))
        if func in _BACKWARD:  # A candidate's own backward pass asks for the GPU too.
            with self:
                return redispatch_function(func, types, args, kwargs)
        attribute = getattr(func, "__self__", None)
        if attribute is torch.Tensor.is_cuda:
            return True
        if attribute is torch.Tensor.device:
            return _CUDA
        if func is torch.Tensor.get_device:
            return _CUDA.index
        if func is torch.Tensor.pin_memory:
            return args[0].clone()
        if func is torch.Tensor.data_ptr and args[0].is_meta:
            return self._address(args[0]) if self._address else _ADDRESS + func(*args)
        if func in _READS and not args[0].is_floating_point():
            skipped.note("value")
        if func is torch.Tensor.cuda:
            return args[0].to(self._backing)
        if func is torch.device:  # Redirected where it is used.
            return func(*args, **(kwargs or {}))
        redirected = {name: self._redirect(value) for name, value in (kwargs or {}).items()}
        redirected.pop("pin_memory", None)
        if type(redirected.get("device")) is int:
            redirected["device"] = self._backing
        return func(*map(self._redirect, args), **redirected)

    def _redirect(self, value: Any) -> Any:
        is_cuda = isinstance(value, str | torch.device) and str(value).startswith("cuda")
        return self._backing if is_cuda else value


def arguments(specs: bytes, device: str) -> list[Any]:
    """Any integer is 0, which is a valid index. Only on a CPU are floats anything else."""

    def stand_in_for(spec: TensorSpec) -> torch.Tensor:
        tensor = torch.empty_strided(spec.shape, spec.stride, dtype=dtype_of(spec), device=device)
        values = computable(tensor)
        values.copy_(torch.rand(spec.shape)) if device == "cpu" else values.zero_()
        return tensor

    return map_specs(stand_in_for, pickle.loads(specs))


def valueless(spec: TensorSpec) -> torch.Tensor:
    return torch.empty_strided(spec.shape, spec.stride, dtype=dtype_of(spec), device="meta")


def hide_driver() -> None:
    """From a runner that may not open the host's GPUs.

    NVML would count them, which fails vLLM's import. `cuInit` would crash CuTe DSL's.
    """
    load = DLOPEN.get()

    def unless_nvml(name: object, mode: int) -> int:
        if "libnvidia-ml" in str(name):
            raise OSError(f"{name}: this runner has no GPU")
        return load(name, mode)

    DLOPEN.replace(unless_nvml)
    INIT.replace(lambda _flags: (driver.CUresult.CUDA_ERROR_NO_DEVICE,))


def answer_for_device(arch: str) -> None:
    """Answers the questions that host code asks of its GPU, and takes its streams and graphs."""
    fake_device.install(arch)
    fake_graphs.install()
    torch.compiler.set_stance("force_eager")


def is_gap(error: BaseException) -> bool:
    """Whether an error may come only from the want of a real GPU.

    Libraries look for one in many ways, so that goes for any that cannot be imported here.
    """
    workspace = str(Path.home().parent)
    for frame, _ in traceback.walk_tb(error.__traceback__):
        file, importing = frame.f_code.co_filename, frame.f_code.co_name == "<module>"
        installed = file.startswith("/") and not file.startswith(workspace)
        if (importing and installed) or "/vllm/platforms/" in file:
            return True
    return skipped.says_no_gpu(str(error))
