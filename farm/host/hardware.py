"""The device that a pool owns, read through NVML so that no CUDA context is made."""

import os
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import psutil
import pynvml

from farm.schema.config import Device
from farm.schema.errors import FarmError


@dataclass(frozen=True)
class Hardware:
    device: Device
    name: str
    memory_bytes: int
    index: str = ""  # In PCI order: the value for CUDA_VISIBLE_DEVICES.
    arch: str | None = None
    driver: str | None = None
    peak_bytes_per_s: float | None = None


@dataclass(frozen=True)
class Reading:
    sm_clock_mhz: int
    power_w: float
    throttled: bool


def this_cpu() -> Hardware:
    model = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return Hardware("cpu", f"CPU {model[1]}" if model else "CPU", psutil.virtual_memory().total)


def gpu(visible_device: str) -> Hardware:
    """`visible_device` is an index in PCI order or a UUID, as Ray assigns them."""
    if visible_device.startswith("MIG-") or _is_partitioned(handle := _handle(visible_device)):
        raise FarmError(
            f"GPU {visible_device} is in MIG mode, and the farm needs whole GPUs: turn MIG off, or "
            "leave that GPU out of CUDA_VISIBLE_DEVICES"
        )
    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
    memory_hz = pynvml.nvmlDeviceGetMaxClockInfo(handle, pynvml.NVML_CLOCK_MEM) * 1e6
    return Hardware(
        device="cuda",
        name=pynvml.nvmlDeviceGetName(handle).removeprefix("NVIDIA "),
        memory_bytes=pynvml.nvmlDeviceGetMemoryInfo(handle).total,
        index=str(pynvml.nvmlDeviceGetIndex(handle)),
        arch=f"sm_{major}{minor}",
        driver=pynvml.nvmlSystemGetDriverVersion(),
        peak_bytes_per_s=2 * memory_hz * pynvml.nvmlDeviceGetMemoryBusWidth(handle) / 8,
    )


def visible_gpus() -> list[Hardware]:
    """Those that CUDA_VISIBLE_DEVICES leaves, in its order."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    every = ",".join(map(str, range(pynvml.nvmlDeviceGetCount())))
    names = os.environ.get("CUDA_VISIBLE_DEVICES", every).split(",")
    return [gpu(name.strip()) for name in names if name.strip() not in ("", "-1")]


def _is_partitioned(handle: Any) -> bool:
    try:
        return pynvml.nvmlDeviceGetMigMode(handle)[0] == pynvml.NVML_DEVICE_MIG_ENABLE
    except pynvml.NVMLError_NotSupported:
        return False


def uuid_of(hardware: Hardware) -> str:
    return pynvml.nvmlDeviceGetUUID(_handle(hardware.index))


def minor_numbers() -> list[int]:
    """For each GPU, by index, the N of its /dev/nvidiaN."""
    pynvml.nvmlInit()
    indices = map(str, range(pynvml.nvmlDeviceGetCount()))
    return [pynvml.nvmlDeviceGetMinorNumber(_handle(index)) for index in indices]


def free_bytes(hardware: Hardware) -> int:
    if hardware.device == "cpu":
        return psutil.virtual_memory().available
    return pynvml.nvmlDeviceGetMemoryInfo(_handle(hardware.index)).free


def held_bytes(hardware: Hardware, processes: list[int]) -> int:
    """Of a GPU's memory. Inside a container, some drivers report only the host's process ids."""
    running = pynvml.nvmlDeviceGetComputeRunningProcesses(_handle(hardware.index))
    return sum(process.usedGpuMemory or 0 for process in running if process.pid in processes)


def read_sensors(hardware: Hardware) -> Reading | None:
    if hardware.device == "cpu":
        return None
    handle = _handle(hardware.index)
    slowdowns = (
        pynvml.nvmlClocksEventReasonSwPowerCap
        | pynvml.nvmlClocksEventReasonSwThermalSlowdown
        | pynvml.nvmlClocksEventReasonHwSlowdown
    )
    return Reading(
        sm_clock_mhz=pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM),
        power_w=pynvml.nvmlDeviceGetPowerUsage(handle) / 1000,
        throttled=bool(pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle) & slowdowns),
    )


@cache
def _handle(visible_device: str) -> Any:
    pynvml.nvmlInit()
    if visible_device.isdigit():
        return pynvml.nvmlDeviceGetHandleByIndex(int(visible_device))
    return pynvml.nvmlDeviceGetHandleByUUID(visible_device)
