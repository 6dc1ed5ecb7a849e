"""What a judge shares with one runner: an allocation of its own, sent as a descriptor."""

import mmap
import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from cuda.bindings import driver

from farm.host.linux import sealed_memory
from farm.runner.protocol import Fill
from farm.schema.config import Device
from farm.tasks.info import TensorSpec
from farm.tasks.tensors import storage_slice

GUARD_BYTES = 2**14
GUARD = Fill.guard  # So that reading a guard shows as well as writing one.
_ALIGNMENT = 512
_PAGE_BYTES = 2**21


@dataclass(frozen=True)
class Slot:
    start: int
    spec: TensorSpec

    @property
    def end(self) -> int:
        return self.start + self.spec.span

    @property
    def has_gaps(self) -> bool:
        return self.spec.span > self.spec.nbytes


def lay_out(specs: Iterable[TensorSpec]) -> list[Slot]:
    """One after another, with a guard before and after each."""
    slots: list[Slot] = []
    for spec in specs:
        free = slots[-1].end + GUARD_BYTES if slots else 0
        slots.append(Slot(_round_up(free, _ALIGNMENT) + GUARD_BYTES, spec))
    return slots


def size_for(slots: list[Slot]) -> int:
    return _round_up(slots[-1].end + GUARD_BYTES, _PAGE_BYTES)


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step


class Arena:
    """Made anew, or mapped from the descriptor of one that was."""

    def __init__(self, device: Device, size: int, descriptor: int | None = None) -> None:
        self.size = size
        self._views: dict[Slot, torch.Tensor] = {}
        self._cleanup = ExitStack()
        attach = self._attach_cuda if device == "cuda" else self._attach_host
        self.descriptor, self._bytes = attach(descriptor)
        self._cleanup.callback(os.close, self.descriptor)

    def view(self, slot: Slot) -> torch.Tensor:
        """The same tensor every time, so that an answer cached by address or identity shows."""
        if slot not in self._views:
            self._views[slot] = storage_slice(self._bytes, slot.start, slot.spec)
        return self._views[slot]

    def guards(self, slots: list[Slot]) -> list[torch.Tensor]:
        starts = [start for slot in slots for start in (slot.start - GUARD_BYTES, slot.end)]
        return [self._bytes[start : start + GUARD_BYTES] for start in starts]

    def fill(self, slot: Slot, tensor: torch.Tensor) -> None:
        """The gaps between its rows are guards too."""
        if slot.has_gaps:
            self.span(slot.start, slot.end).fill_(GUARD)
        self.view(slot).copy_(tensor)

    def gaps_changed(self, slot: Slot) -> torch.Tensor:
        copy = self.span(slot.start, slot.end).clone()
        storage_slice(copy, 0, slot.spec).view(torch.uint8).fill_(GUARD)
        return (copy != GUARD).any()

    def span(self, start: int, end: int) -> torch.Tensor:
        return self._bytes[start:end]

    def raise_flag(self, flag: Slot) -> None:
        """On the device, after whatever the current stream already holds."""
        stream = torch.cuda.current_stream().cuda_stream
        cuda(driver.cuStreamWriteValue32, stream, self.view(flag).data_ptr(), 1, 0)

    def await_flag(self, flag: Slot) -> None:
        """Whatever is launched next waits on the device until it is raised."""
        stream = torch.cuda.current_stream().cuda_stream
        equals = driver.CUstreamWaitValue_flags.CU_STREAM_WAIT_VALUE_EQ
        cuda(driver.cuStreamWaitValue32, stream, self.view(flag).data_ptr(), 1, equals)

    def close(self) -> None:
        self._views.clear()
        del self._bytes
        self._cleanup.close()

    def _attach_host(self, descriptor: int | None) -> tuple[int, torch.Tensor]:
        if descriptor is None:
            descriptor = sealed_memory(b"arena", self.size)
        return descriptor, torch.frombuffer(mmap.mmap(descriptor, self.size), dtype=torch.uint8)

    def _attach_cuda(self, descriptor: int | None) -> tuple[int, torch.Tensor]:
        """Unlike a cudaIpc handle, a descriptor crosses namespaces and maps nothing else."""
        torch.cuda.synchronize()  # Makes the context.
        as_descriptor = driver.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
        access = driver.CUmemAccessDesc()
        access.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        if descriptor is None:
            properties = driver.CUmemAllocationProp()
            properties.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
            properties.location.type = access.location.type
            properties.requestedHandleTypes = as_descriptor
            memory = cuda(driver.cuMemCreate, self.size, properties, 0)
            descriptor = int(cuda(driver.cuMemExportToShareableHandle, memory, as_descriptor, 0))
        else:
            memory = cuda(driver.cuMemImportFromShareableHandle, descriptor, as_descriptor)
        self._cleanup.callback(cuda, driver.cuMemRelease, memory)
        address = cuda(driver.cuMemAddressReserve, self.size, 0, 0, 0)
        self._cleanup.callback(cuda, driver.cuMemAddressFree, address, self.size)
        cuda(driver.cuMemMap, address, self.size, 0, memory, 0)
        self._cleanup.callback(cuda, driver.cuMemUnmap, address, self.size)
        self._cleanup.callback(torch.cuda.synchronize)
        cuda(driver.cuMemSetAccess, address, self.size, [access], 1)
        interface = {
            "shape": (self.size,),
            "typestr": "|u1",
            "data": (int(address), False),
            "version": 2,
        }
        return descriptor, torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface))


def cuda(function: Callable[..., Any], *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise torch.OutOfMemoryError("CUDA out of memory for a runner's arena")
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"{function.__name__} failed: {status.name}")
    return results[0] if results else None
