"""vLLM's `worker_extension_cls`, imported in the worker before the model is built."""

import itertools
from collections import Counter
from typing import Any

import torch
from torch.profiler import DeviceType, ProfilerActivity, profile
from vllm.model_executor.model_loader import dummy_loader, weight_utils

from farm.results import MAX_NAME

_seeds = itertools.count()


@torch.no_grad()
def _seeded_weight(weight: torch.Tensor, *_: Any, **__: Any) -> None:
    """vLLM's dummy weights are so small that a wrong kernel would change no output."""
    if weight.is_meta or not weight.is_floating_point() or weight.dim() == 0:
        return
    generator = torch.Generator(weight.device).manual_seed(next(_seeds))
    normal = torch.randn(
        weight.shape, generator=generator, device=weight.device, dtype=torch.float32
    )
    weight.copy_(1 + 0.1 * normal if weight.dim() == 1 else normal * weight.shape[-1] ** -0.5)


weight_utils.initialize_single_dummy_weight = _seeded_weight
dummy_loader.initialize_single_dummy_weight = _seeded_weight


class Tracer:
    """A replayed CUDA graph runs no Python, so only the device's own trace proves a kernel ran."""

    device: torch.device

    def start_trace(self) -> None:
        on_gpu = self.device.type == "cuda"
        self._trace = profile(
            activities=[ProfilerActivity.CUDA if on_gpu else ProfilerActivity.CPU]
        )
        self._trace.start()

    def stop_trace(self) -> dict[str, tuple[int, float]]:
        """Calls and microseconds of each kernel, or on a CPU of each outermost op."""
        self._trace.stop()
        calls: Counter[str] = Counter()
        times: Counter[str] = Counter()
        wanted = DeviceType.CUDA if self.device.type == "cuda" else DeviceType.CPU
        for event in self._trace.events():
            if event.device_type == wanted and event.cpu_parent is None:
                calls[event.name[:MAX_NAME]] += 1
                times[event.name[:MAX_NAME]] += event.time_range.elapsed_us()
        return {name: (calls[name], times[name]) for name in calls}
