"""Which module the device spends its time on, and the most that the device can do."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile, record_function

_MARK = "module "
_SIDE = {"cuda": 8192, "cpu": 1024}  # Of the matrices that reach the peak.
_COPIED_BYTES = 2**28


def marked(path: str) -> record_function:
    return record_function(_MARK + path)


class ModuleProfile:
    """The time of kernels and copies on a GPU, and of the outermost ops on a CPU."""

    def __init__(self, device: torch.device) -> None:
        self._on_gpu = device.type == "cuda"
        activities = [ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * self._on_gpu]
        self._profile = profile(activities=activities)
        self._profile.start()

    def stop(self) -> dict[str, float]:
        """Seconds, by the innermost `marked` path under which the work was launched, or ""."""
        self._profile.stop()
        assert self._profile.profiler and self._profile.profiler.kineto_results
        events = sorted(self._profile.profiler.kineto_results.events(), key=lambda e: e.start_ns())
        on_host = [event for event in events if event.device_type() == DeviceType.CPU]
        to_come = [event for event in reversed(on_host) if event.name().startswith(_MARK)]
        begun: list[Any] = []
        seconds: Counter[str] = Counter()
        for launched_ns, ns in sorted(_launches(events) if self._on_gpu else _outermost(on_host)):
            while to_come and to_come[-1].start_ns() <= launched_ns:
                begun.append(to_come.pop())
            while begun and begun[-1].end_ns() < launched_ns:
                begun.pop()
            seconds[begun[-1].name().removeprefix(_MARK) if begun else ""] += ns
        return {path: ns / 1e9 for path, ns in seconds.items()}


def _launches(events: list[Any]) -> Iterator[tuple[int, int]]:
    """A call of CUDA's runtime or driver has the same id as the work that it gives the GPU."""
    calls = (e for e in events if e.device_type() == DeviceType.CPU and e.name().startswith("cu"))
    launched_ns = {call.correlation_id(): call.start_ns() for call in calls}
    for event in events:
        if event.device_type() == DeviceType.CUDA and not event.is_user_annotation():
            yield launched_ns.get(event.correlation_id(), 0), event.duration_ns()


def _outermost(events: list[Any]) -> Iterator[tuple[int, int]]:
    busy_until = 0
    for event in events:
        if event.start_ns() >= busy_until and not event.is_user_annotation():
            busy_until = event.end_ns()
            yield event.start_ns(), event.duration_ns()


def peak_flops(device: torch.device, dtype: torch.dtype) -> float:
    """Of a large matrix product. A CPU's engine multiplies in float32, so that counts too."""
    side = _SIDE[device.type]
    x, one = torch.randn(side, side, device=device), torch.ones((), device=device)
    narrow = x.to(dtype)
    if dtype.itemsize == 1:
        seconds = _least_s(
            lambda: torch._scaled_mm(narrow, narrow.T, one, one, None, None, torch.bfloat16)
        )
    else:
        seconds = min(_least_s(lambda m=m: m @ m.T) for m in (narrow, x))  # type: ignore[misc]
    return 2 * side**3 / seconds


def peak_bytes(device: torch.device) -> float:
    source, target = torch.ones(2, _COPIED_BYTES, dtype=torch.uint8, device=device)
    return (
        2 * _COPIED_BYTES / _least_s(lambda: target.copy_(source), repeats=1 + 15 * source.is_cuda)
    )


def _least_s(work: Callable[[], torch.Tensor], repeats: int = 2) -> float:
    def seconds() -> float:
        began = time.perf_counter()
        for _ in range(repeats):
            result = work()
        result.view(-1)[0].item()  # Waits for the device.
        return (time.perf_counter() - began) / repeats

    return min(seconds() for _ in range(5))
