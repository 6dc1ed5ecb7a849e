"""vLLM's `worker_extension_cls`, imported in the worker before the model is built."""

import zlib
from collections import Counter, defaultdict
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

from farm.patching.vllm import DUMMY_WEIGHT
from farm.schema.results import MAX_NAME
from farm.tasks.formats import format_of
from serving.engine import cached_kernels
from serving.engine.back_ends import back_ends_of
from serving.engine.run_counter import RunCounter

_FP8_GAIN = 256  # Or most of an FP8 matrix would be denormal.
_TRACE_BYTES = 2**23
_seeded: Counter[str] = Counter()
_runs = RunCounter()


@torch.no_grad()
def _seed(weight: torch.Tensor, name: str) -> None:
    """vLLM's dummy weights are so small that a wrong kernel would change no output."""
    is_packed = name.endswith(("weight_packed", "qweight"))
    if weight.is_meta or not (weight.is_floating_point() or is_packed) or weight.dim() == 0:
        return
    if "weight_global_scale" in name:  # It divides.
        mean, spread = float(_FP8_GAIN), 0.0
    elif "weight_scale" in name:
        mean, spread = 1 / _FP8_GAIN, 0.1 / _FP8_GAIN
    elif "bias" in name:  # A router's would otherwise send every token to the same experts.
        mean, spread = 0, 0.01
    else:
        mean, spread = (1, 0.1) if weight.dim() == 1 else (0, weight.shape[-1] ** -0.5)
    # By name and shape, as engines with other back ends must get the same model.
    _seeded[kind := f"{name} {weight.shape}"] += 1
    seed = zlib.crc32(f"{kind} {_seeded[kind]}".encode())
    generator = torch.Generator(weight.device).manual_seed(seed)
    if is_packed:
        weight.data.view(torch.uint8).random_(0, 256, generator=generator)
        return
    for part in weight.data if weight.dim() > 2 else [weight.data]:  # An expert at a time.
        drawn = torch.empty_like(part, dtype=torch.float32)
        drawn.normal_(mean, spread, generator=generator)
        part.copy_(drawn.mul_(_FP8_GAIN) if format_of(weight.dtype).is_fp8 else drawn)


DUMMY_WEIGHT.replace(_seed)
cached_kernels.use()


class Tracer:
    """A replayed CUDA graph runs no Python, so only the device's own trace proves a kernel ran.

    On a GPU it is not torch's, which changes the names by which L3 knows C++ kernels.
    """

    device: torch.device

    def back_ends(self: Any) -> dict[str, list[str]]:
        return back_ends_of(self.get_model())

    def start_trace(self) -> None:
        self._runs_before = _runs.totals()
        if self.device.type == "cuda":
            from farm.runner.device_clock import CuptiTrace  # Only a traced engine loads CUPTI.

            self._trace_of_device = CuptiTrace(_TRACE_BYTES, copies=False)
        else:
            self._profile = profile(activities=[ProfilerActivity.CPU])
            self._profile.start()

    def stop_trace(self) -> dict[str, Any]:
        """The fields of a `Traced`. On a CPU, its kernels are the outermost ops."""
        if self.device.type == "cuda":
            spans = [
                (s.name, (s.end_ns - s.start_ns) / 1000) for s in self._trace_of_device.drain()
            ]
            self._trace_of_device.close()
        else:
            self._profile.stop()
            outermost = (event for event in self._profile.events() if event.cpu_parent is None)
            spans = [(event.name, event.time_range.elapsed_us()) for event in outermost]
        times = defaultdict(list)
        for name, time_us in spans:
            times[name[:MAX_NAME]].append(time_us)
        kernels = {name: (len(each), sum(each)) for name, each in times.items()}
        return {"kernels": kernels, "runs": dict(_runs.totals() - self._runs_before)}
