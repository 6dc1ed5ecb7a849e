"""Device time from CUPTI. CUDA events read a 1 µs kernel as 12 or more."""

import time
from collections import Counter
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import torch
from cuda.bindings import driver
from cupti import cupti

from farm.runner.arena import cuda
from farm.runner.protocol import MAX_KERNELS, Activity
from farm.schema.errors import rejection
from farm.schema.results import MAX_NAME

_BUFFER_BYTES, _LARGE_BUFFER_BYTES = 2**18, 2**23
_POLL_S = 2e-4


@dataclass(frozen=True)
class Span:
    name: str
    start_ns: int
    end_ns: int
    to_host: bool = False
    stream: int = 0
    from_graph: bool = False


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


def activities(spans: list[Span], farms_stream: int, calls: int) -> list[Activity]:
    """Of the last calls. The farm's own work, on a stream of its own, parts each from the next."""
    runs = groupby(spans, lambda span: span.stream == farms_stream)
    theirs = [list(run) for is_the_farms, run in runs if not is_the_farms]
    outside_call = len(theirs) > calls or not spans or spans[0].stream != farms_stream
    return [_activity(run, outside_call) for run in (theirs[-calls:] + [[]] * calls)[:calls]]


def _activity(spans: list[Span], outside_call: bool) -> Activity:
    by_kernel: Counter[str] = Counter()
    for span in spans:
        by_kernel[span.name[:MAX_NAME]] += span.end_ns - span.start_ns
    return Activity(
        device_us=device_time_us(spans),
        by_kernel_us={name: ns / 1000 for name, ns in by_kernel.most_common(MAX_KERNELS)},
        launches=len(spans),
        outside_call=outside_call,
        from_graph=any(span.from_graph for span in spans),
    )


def await_device(patience_s: float | None) -> None:
    """Only the current stream is waited for with patience."""
    if patience_s is not None:
        stream, end = torch.cuda.current_stream(), time.monotonic() + patience_s
        while not stream.query():
            if time.monotonic() > end:
                raise rejection("timeout", f"its kernels ran for over {patience_s:.2g} s")
            time.sleep(_POLL_S)
    torch._C._cuda_synchronize()


class CuptiTrace:
    """What the device does from now on, with each kernel under its mangled name."""

    def __init__(self, buffer_bytes: int, *, copies: bool) -> None:
        self._spans: list[Span] = []
        self._buffer_bytes, self._draining = buffer_bytes, False
        cupti.activity_register_callbacks(lambda: (self._buffer_bytes, 0), self._collect)
        kinds = cupti.ActivityKind
        self._kinds = [kinds.CONCURRENT_KERNEL, *[kinds.MEMCPY, kinds.MEMSET] * copies]
        for kind in self._kinds:
            cupti.activity_enable(kind)

    def close(self) -> None:
        for kind in self._kinds:
            cupti.activity_disable(kind)

    def drain(self) -> list[Span]:
        torch.cuda.synchronize()
        self._draining = True
        cupti.activity_flush_all(1)
        self._draining = False
        spans, self._spans = self._spans, []
        return sorted(spans, key=lambda span: span.start_ns)

    def _collect(self, records: list[Any]) -> None:
        if not self._draining:  # Reading a full one stalls host code, which may be being timed.
            self._buffer_bytes = max(self._buffer_bytes, _LARGE_BUFFER_BYTES)
        kinds = cupti.ActivityKind
        for item in records:
            kind, to_host = item.kind, False
            if kind == kinds.CONCURRENT_KERNEL:
                name = item.name
            elif kind == kinds.MEMCPY:
                name, to_host = "memcpy", item.copy_kind == cupti.ActivityMemcpyKind.DTOH
            elif kind == kinds.MEMSET:
                name = "memset"
            else:
                continue
            span = Span(name, item.start, item.end, to_host, item.stream_id, item.graph_id != 0)
            self._spans.append(span)


class DeviceClock:
    def __init__(self) -> None:
        l2_bytes = torch.cuda.get_device_properties().L2_cache_size
        self._eviction = torch.zeros(l2_bytes // 2, dtype=torch.float32, device="cuda")
        # Not from torch's pool, which hands out the same 32 streams again and again.
        stream = cuda(driver.cuStreamCreate, int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
        self._stream = torch.cuda.ExternalStream(int(stream))
        self.drain = CuptiTrace(_BUFFER_BYTES, copies=True).drain
        self.start()
        self._stream_id = self.drain()[-1].stream

    def aside(self) -> AbstractContextManager[object]:
        """What is launched inside is no part of a call."""
        return self._stream

    def empty_cache(self) -> None:
        """The L2 cache, by reading, as evicting dirty lines would be charged to the call."""
        self._eviction.sum()

    def start(self, *, cold: bool = True) -> None:
        if cold:
            with self.aside():
                self.empty_cache()
        torch._C._cuda_synchronize()

    def stop(self, calls: int) -> list[Activity]:
        """Once for many calls, as flushing CUPTI costs a millisecond."""
        return activities(self.drain(), self._stream_id, calls)
