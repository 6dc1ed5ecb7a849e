"""Device time from CUPTI. CUDA events read a 1 µs kernel as 12 or more."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
from cupti import cupti

from farm.sandbox.messages import MAX_KERNELS, Activity

_BUFFER_BYTES = 2**18


@dataclass(frozen=True)
class Span:
    name: str
    start_ns: int
    end_ns: int
    to_host: bool = False


def device_time_us(spans: list[Span]) -> float:
    """The time in which any stream was busy.

    A gap is launch overhead, unless data has gone to the host: then the host may be doing the work.
    """
    total, busy_until, host_has_data = 0, 0, False
    for span in sorted(spans, key=lambda span: span.start_ns):
        start = busy_until if host_has_data else max(span.start_ns, busy_until)
        total += max(0, span.end_ns - start)
        busy_until = max(busy_until, span.end_ns)
        host_has_data |= span.to_host
    return total / 1000


class DeviceClock:
    def __init__(self) -> None:
        self._spans: list[Span] = []
        l2_bytes = torch.cuda.get_device_properties().L2_cache_size
        self._eviction = torch.zeros(l2_bytes // 2, dtype=torch.float32, device="cuda")
        cupti.activity_register_callbacks(lambda: (_BUFFER_BYTES, 0), self._collect)
        kinds = cupti.ActivityKind
        for kind in (kinds.CONCURRENT_KERNEL, kinds.MEMCPY, kinds.MEMSET):
            cupti.activity_enable(kind)
        self.drain()
        self.start()
        self._eviction_names = [span.name for span in self.drain()]

    def empty_cache(self) -> None:
        """The L2 cache, by reading, as evicting dirty lines would be charged to the call."""
        self._eviction.sum()

    def start(self) -> None:
        self.empty_cache()
        torch.cuda.synchronize()

    def stop(self) -> Activity:
        """Flushing CUPTI makes the next launch slow, so the eviction is taken off only here."""
        spans = self.drain()
        first_names = [span.name for span in spans[: len(self._eviction_names)]]
        del spans[: len(first_names)]
        by_kernel: Counter[str] = Counter()
        for span in spans:
            by_kernel[span.name[:256]] += span.end_ns - span.start_ns
        return Activity(
            device_us=device_time_us(spans),
            by_kernel_us={name: ns / 1000 for name, ns in by_kernel.most_common(MAX_KERNELS)},
            launches=len(spans),
            outside_call=first_names != self._eviction_names,
        )

    def drain(self) -> list[Span]:
        torch.cuda.synchronize()
        cupti.activity_flush_all(1)
        spans, self._spans = self._spans, []
        return sorted(spans, key=lambda span: span.start_ns)

    def _collect(self, activities: list[Any]) -> None:
        for item in activities:
            if item.kind == cupti.ActivityKind.CONCURRENT_KERNEL:
                self._spans.append(Span(item.name, item.start, item.end))
            elif item.kind == cupti.ActivityKind.MEMCPY:
                to_host = item.copy_kind == cupti.ActivityMemcpyKind.DTOH
                self._spans.append(Span("memcpy", item.start, item.end, to_host))
            elif item.kind == cupti.ActivityKind.MEMSET:
                self._spans.append(Span("memset", item.start, item.end))
