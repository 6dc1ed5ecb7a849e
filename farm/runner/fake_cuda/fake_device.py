"""`torch.cuda` and `torch.accelerator` for a runner with no GPU: one device, streams and events.

Work is done as it is asked for, so every stream is idle and every event has happened.
"""

import contextlib
import os
import tempfile
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch

from farm.languages.nvidia.limits import MAX_BLOCK_THREADS, SHARED_MEMORY_BYTES
from farm.patching import Target
from farm.patching.torch import INTERFACE_PROPERTIES

_DEVICE = torch.device("cuda", 0)
_NVIDIA_SMI = """#!/bin/sh
case "$*" in
"" | -L | "--query-gpu=name "*noheader*) echo "{gpu.name}" ;;
"--query-gpu=compute_cap "*noheader*) echo "{gpu.major}.{gpu.minor}" ;;
*) echo "this nvidia-smi has no NVIDIA driver to ask" >&2; exit 9 ;;
esac
"""


class _Gpu(NamedTuple):
    name: str
    multiprocessors: int
    threads_per_multiprocessor: int
    memory_gib: int
    l2_mib: int
    clock_mhz: int
    memory_mhz: int
    bus_bits: int


# A typical GPU of each architecture. Host code only sizes its launches by these.
_GPUS = {
    "sm_80": _Gpu("A100-SXM4-80GB", 108, 2048, 80, 40, 1410, 1593, 5120),
    "sm_86": _Gpu("A10", 72, 1536, 24, 6, 1695, 6251, 384),
    "sm_89": _Gpu("L40S", 142, 1536, 48, 96, 2520, 9001, 384),
    "sm_90": _Gpu("H100 80GB HBM3", 132, 2048, 80, 50, 1980, 2619, 5120),
    "sm_100": _Gpu("B200", 148, 2048, 180, 126, 1965, 3996, 7680),
    "sm_103": _Gpu("B300", 148, 2048, 268, 126, 2032, 3996, 7680),
    "sm_120": _Gpu("RTX PRO 6000 Blackwell", 188, 1536, 96, 128, 2617, 14001, 512),
}


class StandIn:
    """Tells what it lacks of the class that it stands for from what that class lacks too."""

    real: type

    def __getattr__(self, name: str) -> Any:
        if hasattr(self.real, name):
            raise AttributeError(f"{self.real.__name__}.{name} needs an NVIDIA driver")
        raise AttributeError(f"{self.real.__name__!r} object has no attribute {name!r}")


class Properties(StandIn):
    real = torch._C._CudaDeviceProperties
    __class__: Any = real  # Helion refuses any other type.

    def __init__(self, arch: str) -> None:
        gpu = _GPUS[arch]
        self.name = self.gcnArchName = f"NVIDIA {gpu.name}"
        self.major, self.minor = divmod(int(arch.removeprefix("sm_")), 10)
        self.multi_processor_count = gpu.multiprocessors
        self.max_threads_per_multi_processor = gpu.threads_per_multiprocessor
        self.max_threads_per_block, self.warp_size = MAX_BLOCK_THREADS, 32
        self.regs_per_multiprocessor = 2**16
        self.shared_memory_per_block = 48 * 2**10
        self.shared_memory_per_block_optin = SHARED_MEMORY_BYTES[arch]
        self.shared_memory_per_multiprocessor = SHARED_MEMORY_BYTES[arch] + 2**10
        self.total_memory, self.L2_cache_size = gpu.memory_gib * 2**30, gpu.l2_mib * 2**20
        self.clock_rate, self.memory_clock_rate = gpu.clock_mhz * 1000, gpu.memory_mhz * 1000
        self.memory_bus_width = gpu.bus_bits
        self.is_integrated = self.is_multi_gpu_board = 0
        self.pci_bus_id = self.pci_device_id = self.pci_domain_id = 0
        self.uuid = uuid.UUID(int=0)


def _answering(answer: Any) -> Callable[..., Any]:
    return lambda *_, **__: answer


class Event(StandIn):
    real, device, cuda_event = torch.cuda.Event, _DEVICE, 0
    wait, synchronize, query = _answering(None), _answering(None), _answering(True)

    def __init__(self, *_: Any, **__: Any) -> None:
        self.record()

    def record(self, stream: Any = None) -> None:
        self._seconds = time.perf_counter()

    def elapsed_time(self, end_event: Self) -> float:
        """By the host's clock, so that a loop which fills some milliseconds takes that long."""
        return (end_event._seconds - self._seconds) * 1000


class Stream(StandIn):
    real, device, device_index, cuda_stream, stream_id = torch.cuda.Stream, _DEVICE, 0, 0, 0
    wait_event, wait_stream, synchronize = _answering(None), _answering(None), _answering(None)
    query, priority_range = _answering(True), staticmethod(_answering((0, -3)))
    made = 0  # The default stream is the first.

    def __init__(self, device: Any = None, priority: int = 0, **_: Any) -> None:
        self.priority = priority
        Stream.made += 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def record_event(self, event: Event | None = None) -> Event:
        (event := event or Event()).record()
        return event


def install(arch: str) -> None:
    """Functions that are left out fail for want of a driver, which is nobody's fault."""
    properties, stream, nothing = Properties(arch), Stream(), contextlib.nullcontext()
    both = {
        "is_available": True,
        "device_count": 1,
        "current_stream": stream,
        **dict.fromkeys(["set_stream", "synchronize", "empty_cache", "reset_peak_memory_stats"]),
    }
    answers: dict[Any, dict[str, Any]] = {
        torch.cuda: both | {
            "current_device": 0,
            "default_stream": stream,
            "get_device_capability": (properties.major, properties.minor),
            "get_device_name": properties.name,
            "get_device_properties": properties,
            "mem_get_info": (properties.total_memory,) * 2,
            **dict.fromkeys(["init", "set_device"]),
            **dict.fromkeys(["device", "device_of", "stream"], nothing),
        },
        torch.accelerator: both | {
            "current_accelerator": torch.device("cuda"),
            "device_index": nothing,
            "get_memory_info": (properties.total_memory,) * 2,
            **dict.fromkeys(["current_device_index", "current_device_idx"], 0),
            **dict.fromkeys(["set_device_index", "set_device_idx"]),
        },
        torch._C: {"_cuda_getCurrentRawStream": stream.cuda_stream, "_cuda_getDevice": 0},
    }  # fmt: skip
    for module, by_name in answers.items():
        for name, answer in by_name.items():
            Target(module, name).replace(_answering(answer))
    # Inductor's code, which Helion uses, has its own reference to the shipped function.
    INTERFACE_PROPERTIES.replace(staticmethod(_answering(properties)))
    _provide_nvidia_smi(properties)
    Target(torch, "Tensor.record_stream").replace(_answering(None))
    for module in (torch, torch.cuda):
        Target(module, "Stream").replace(Stream)
        Target(module, "Event").replace(Event)


def _provide_nvidia_smi(properties: Properties) -> None:
    """Libraries run it to learn that the vendor is NVIDIA, and build scripts for the target."""
    script = Path(tempfile.mkdtemp(), "nvidia-smi")
    script.write_text(_NVIDIA_SMI.format(gpu=properties))
    script.chmod(0o700)
    os.environ["PATH"] = f"{script.parent}{os.pathsep}{os.environ['PATH']}"
