"""What a judge shares with one runner: an allocation of its own, sent as a descriptor."""

import ctypes
import mmap
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from cuda.bindings import driver

from farm.host.linux import mapped_repeatedly, sealed_memory
from farm.runner.gpu_memory import bytes_at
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


def odd_pages(size: int) -> int:
    """Then an offset that has lost its high bits finds other bytes in a `lengthened` tensor."""
    return _round_up(size, _PAGE_BYTES) | _PAGE_BYTES


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step


class Arena:
    """Made anew, or mapped from the descriptor of one that was."""

    def __init__(self, device: Device, size: int, descriptor: int | None = None) -> None:
        self.size = size
        self._views: dict[Slot, torch.Tensor] = {}
        self._cleanup = ExitStack()
        attach = self._attach_cuda if device == "cuda" else self._attach_host
        self.descriptor = attach(descriptor)
        self._map = self._map_cuda if device == "cuda" else self._map_host
        self._bytes = self._map(1, self._cleanup)
        self._cleanup.callback(os.close, self.descriptor)

    def view(self, slot: Slot) -> torch.Tensor:
        """The same tensor every time, so that an answer cached by address or identity shows."""
        if slot not in self._views:
            self._views[slot] = storage_slice(self._bytes, slot.start, slot.spec)
        return self._views[slot]

    @contextmanager
    def lengthened(self, tables: Sequence[Slot], rows: int) -> Iterator[None]:
        """Meanwhile each of these has so many more rows before its own, which take no memory.

        The arena is mapped again and again, and the slots' own rows lie in the last copy.
        """
        if not tables:
            yield
            return
        before = {slot: rows * slot.spec.stride[0] * slot.spec.itemsize for slot in tables}
        end, views, mapping = _round_up(max(before.values()), self.size), self._views, ExitStack()
        try:
            memory = self._map(end // self.size + 1, mapping)
            self._views = views | {
                slot: storage_slice(memory, end + slot.start - nbytes, slot.spec.longer_by(rows))
                for slot, nbytes in before.items()
            }
            yield
        finally:
            self._views = views
            with suppress(RuntimeError):  # After an illegal access, which is the error to report.
                mapping.close()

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

    def _attach_host(self, descriptor: int | None) -> int:
        return sealed_memory(b"arena", self.size) if descriptor is None else descriptor

    def _map_host(self, copies: int, cleanup: ExitStack) -> torch.Tensor:
        if copies == 1:  # It lasts as long as any view of it.
            return torch.frombuffer(mmap.mmap(self.descriptor, self.size), dtype=torch.uint8)
        address = cleanup.enter_context(mapped_repeatedly(self.descriptor, self.size, copies))
        memory = (ctypes.c_uint8 * (copies * self.size)).from_address(address)
        return torch.frombuffer(memory, dtype=torch.uint8)

    def _attach_cuda(self, descriptor: int | None) -> int:
        """Unlike a cudaIpc handle, a descriptor crosses namespaces and maps nothing else."""
        torch.cuda.synchronize()  # Makes the context.
        as_descriptor = driver.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
        if descriptor is None:
            properties = driver.CUmemAllocationProp()
            properties.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
            properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
            properties.requestedHandleTypes = as_descriptor
            memory = cuda(driver.cuMemCreate, self.size, properties, 0)
            descriptor = int(cuda(driver.cuMemExportToShareableHandle, memory, as_descriptor, 0))
        else:
            memory = cuda(driver.cuMemImportFromShareableHandle, descriptor, as_descriptor)
        self._cleanup.callback(cuda, driver.cuMemRelease, memory)
        self._memory = memory
        return descriptor

    def _map_cuda(self, copies: int, cleanup: ExitStack) -> torch.Tensor:
        access, total = driver.CUmemAccessDesc(), copies * self.size
        access.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        address = int(cuda(driver.cuMemAddressReserve, total, 0, 0, 0))
        cleanup.callback(cuda, driver.cuMemAddressFree, address, total)
        for start in range(address, address + total, self.size):
            cuda(driver.cuMemMap, start, self.size, 0, self._memory, 0)
            cleanup.callback(cuda, driver.cuMemUnmap, start, self.size)
        cleanup.callback(torch.cuda.synchronize)
        cuda(driver.cuMemSetAccess, address, total, [access], 1)
        return bytes_at(address, total)


def cuda(function: Callable[..., Any], *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise torch.OutOfMemoryError("CUDA out of memory for a runner's arena")
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"{function.__name__} failed: {status.name}")
    return results[0] if results else None
