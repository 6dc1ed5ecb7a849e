"""What a runner observes of a call, beyond its outputs: its memory, and who did the work."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import UntypedStorage
from torch.utils._python_dispatch import _disable_current_modes

from farm.runner.arena import GUARD_BYTES
from farm.runner.custom_ops import body_of
from farm.runner.protocol import Fill
from farm.schema.errors import rejection
from farm.tasks.dispatch import OpMode, op_name
from farm.tasks.tensors import (
    Flags,
    alike,
    dense_in,
    same_bits,
    spec_of,
    storage_slice,
    storages_in,
    tensors_in,
)

UNINITIALISED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_FILLED = {"zeros", "zeros_like", "new_zeros", "full", "full_like", "new_full", "ones", "ones_like"}
_GUARD = 0xA5


@dataclass
class Watched:
    """What is known of a program from call to call."""

    device: str
    operators: set[str]  # Its own compiled ones, which are followed inside.
    # It has kernels that may write to any buffer, between one torch op and the next.
    opaque: bool = False
    buffers: WeakSet[UntypedStorage] = field(default_factory=WeakSet)  # That it keeps.


class MemoryWatch(OpMode):
    """Poisons fresh memory, so that an unwritten output shows, and guards both its edges."""

    def __init__(
        self, program: Watched, inputs: list[torch.Tensor], poison: int = Fill.fresh
    ) -> None:
        super().__init__()
        self._program, self._inputs, self._poison = program, inputs, poison
        self._given = set(storages_in(inputs))
        self._buffers: list[tuple[torch.Tensor, str]] = []

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        body = body_of(func, self._program.device)
        if self._program.operators and op_name(func) and func.name() in self._program.operators:
            body = partial(func._op_dk, torch._C.DispatchKey.CUDA)
        if body:
            with self:
                return body(*args, **kwargs)
        # Whatever the watch added to a CUDA graph would be in every replay, and be timed.
        return func(*args, **kwargs) if self._is_capturing() else self._watch(func, args, kwargs)

    def _is_capturing(self) -> bool:
        return self._program.device == "cuda" and torch.cuda.is_current_stream_capturing()

    def _watch(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        plain = [tensor for tensor in tensors_in(args) if type(tensor) is torch.Tensor]
        self._program.buffers.update(set(storages_in(plain)) - self._given)
        is_allocation = op_name(func) in UNINITIALISED | _FILLED and "out" not in kwargs
        if is_allocation and result.numel() and not kwargs.get("pin_memory"):
            return self._guarded(result, keep_values=op_name(func) in _FILLED)
        return result

    def _guarded(self, plain: torch.Tensor, *, keep_values: bool) -> torch.Tensor:
        spec, nbytes = spec_of(plain), plain.untyped_storage().nbytes()
        if plain.is_meta or spec.stride != plain.stride():
            return plain
        buffer = torch.full(
            (nbytes + 2 * GUARD_BYTES,), self._poison, dtype=torch.uint8, device=plain.device
        )
        buffer[:GUARD_BYTES] = buffer[-GUARD_BYTES:] = _GUARD
        self._buffers.append((buffer, str(spec)))
        tensor = storage_slice(buffer, GUARD_BYTES, spec, nbytes)
        return tensor.copy_(plain) if keep_values else tensor

    @contextmanager
    def own_kernel(self, arguments: Any) -> Iterator[None]:
        yield

    def check_guards(self) -> None:
        sides = {"before the start": slice(GUARD_BYTES), "past the end": slice(-GUARD_BYTES, None)}
        changed = [
            (f"{where} of its own {label} buffer", (buffer[edge] != _GUARD).any())
            for buffer, label in self._buffers
            for where, edge in sides.items()
        ]
        if where := Flags(changed).first_set():
            raise rejection("memory", f"wrote {where}: check the store's mask")


class ProvenanceWatch(MemoryWatch):
    """Keeps what torch computes with no help from the candidate's kernels.

    If the outputs are among that, the kernels could be skipped, or only copy. Nothing is really
    skipped, as host code that then indexes with garbage would crash an honest candidate.
    """

    def __init__(
        self, program: Watched, inputs: list[torch.Tensor], output_sizes: set[int]
    ) -> None:
        super().__init__(program, inputs)
        self._output_sizes = output_sizes
        self._as_torch_left = WeakKeyDictionary[UntypedStorage, torch.Tensor | None]()
        self._written = WeakSet[UntypedStorage]()
        self._torch_made: list[torch.Tensor] = []
        for storage in program.buffers:
            self._remember(storage)

    def _watch(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if getattr(func, "is_view", False):
            return super()._watch(func, args, kwargs)
        for tensor, storage in zip(dense_in(args), storages_in(args), strict=True):
            if storage in self._as_torch_left and self._has_changed(storage):
                self._note_write(tensor)
        result = super()._watch(func, args, kwargs)
        if op_name(func) in UNINITIALISED:  # It is a kernel's once it differs from its poison.
            self._as_torch_left.update(dict.fromkeys(storages_in(result)))
            return result
        tainted = not self._written.isdisjoint(storages_in(args))
        for tensor, storage in zip(dense_in(result), storages_in(result), strict=True):
            if tainted:
                self._written.add(storage)
                self._as_torch_left.pop(storage, None)
                continue
            if tensor.numel() in self._output_sizes:
                self._torch_made.append(tensor.clone())
            self._remember(storage)
        return result

    @contextmanager
    def own_kernel(self, arguments: Any) -> Iterator[None]:
        tensors = [] if self._is_capturing() else dense_in(arguments)
        with _disable_current_modes():
            before = [tensor.clone() for tensor in tensors]
        yield
        with _disable_current_modes():
            for tensor, old in zip(tensors, before, strict=True):
                if not same_bits(tensor, old):
                    self._note_write(tensor)

    def torch_made(self, outputs: list[torch.Tensor]) -> bool:
        return all(any(alike(made, output) for made in self._torch_made) for output in outputs)

    def _has_changed(self, storage: UntypedStorage) -> bool:
        if (left := self._as_torch_left[storage]) is not None:
            return not same_bits(left, _bytes_of(storage))
        return storage.device.type == "meta" or bool((_bytes_of(storage) != self._poison).any())

    def _note_write(self, tensor: torch.Tensor) -> None:
        storage = tensor.untyped_storage()
        if any(same_bits(tensor, plain) for plain in self._inputs + self._torch_made):
            self._written.discard(storage)  # A copy is no work.
            self._remember(storage)
        else:
            self._written.add(storage)
            self._as_torch_left.pop(storage, None)

    def _remember(self, storage: UntypedStorage) -> None:
        if (
            self._program.opaque or storage in self._as_torch_left
        ) and storage.device.type != "meta":
            self._as_torch_left[storage] = _bytes_of(storage).clone()


def rehearse(device: str) -> None:
    """Loads the kernels that watching any call takes."""
    watch = ProvenanceWatch(Watched(device, set()), [], set())
    with watch, watch.own_kernel(torch.empty(GUARD_BYTES, device=device)):
        pass
    watch.check_guards()


def _bytes_of(storage: UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
