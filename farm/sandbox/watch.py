"""What a runner observes of a call, beyond its outputs: its memory, and who did the work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from farm.errors import rejection
from farm.sandbox.arena import GUARD_BYTES
from farm.sandbox.custom_ops import body_of
from farm.tasks.tensors import Flags, same_bits, spec_of, storage_slice, tensors_in

_UNINITIALISED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_FILLED = {"zeros", "zeros_like", "new_zeros", "full", "full_like", "new_full", "ones", "ones_like"}
_POISON, _GUARD = 0xFF, 0xA5  # The poison is NaN in every float format.


def _name(func: Any) -> str:
    return func.overloadpacket.__name__ if isinstance(func, torch._ops.OpOverload) else ""


class MemoryWatch(TorchDispatchMode):
    """Poisons fresh memory, so that an unwritten output shows, and guards both its edges."""

    supports_higher_order_operators = True

    def __init__(self, device: str, operators: set[str]) -> None:
        """It follows the candidate's own compiled `operators` inside."""
        super().__init__()
        self._device, self._operators = device, operators
        self._buffers: list[tuple[torch.Tensor, str]] = []

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        body = body_of(func, self._device)
        if self._operators and _name(func) and func.name() in self._operators:
            body = partial(func._op_dk, torch._C.DispatchKey.CUDA)
        if body:
            with self:
                return body(*args, **(kwargs or {}))
        return self._run(func, args, kwargs or {})

    def _run(self, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        if isinstance(result, list):  # FlashAttention's has holes, which no mode may hand back.
            return [torch.empty(0) if tensor is None else tensor for tensor in result]
        is_allocation = _name(func) in _UNINITIALISED | _FILLED and "out" not in kwargs
        if is_allocation and result.numel() and not kwargs.get("pin_memory"):
            return self._guarded(result, keep_values=_name(func) in _FILLED)
        return result

    def _guarded(self, plain: torch.Tensor, *, keep_values: bool) -> torch.Tensor:
        spec, nbytes = spec_of(plain), plain.untyped_storage().nbytes()
        if plain.is_meta or spec.stride != plain.stride():
            return plain
        buffer = torch.full(
            (nbytes + 2 * GUARD_BYTES,), _POISON, dtype=torch.uint8, device=plain.device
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
        self,
        device: str,
        operators: set[str],
        inputs: list[torch.Tensor],
        output_sizes: set[int],
        *,
        opaque: bool,
    ) -> None:
        """`opaque` kernels may write to any buffer, between one torch op and the next."""
        super().__init__(device, operators)
        self._inputs, self._output_sizes = inputs, output_sizes
        self._opaque = opaque
        self._as_torch_left: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._written: dict[int, torch.Tensor] = {}  # Held, so that no address is reused.
        self._torch_made: list[torch.Tensor] = []

    def _run(self, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        for address in map(_address, tensors_in(args)):
            if (kept := self._as_torch_left.get(address)) and not same_bits(*kept):
                self._written[address] = kept[0]
        result = super()._run(func, args, kwargs)
        tainted = _name(func) in _UNINITIALISED or any(
            _address(tensor) in self._written for tensor in tensors_in(args)
        )
        for tensor in tensors_in(result):
            if tainted:
                self._written[_address(tensor)] = tensor
            elif not getattr(func, "is_view", False):
                if tensor.numel() in self._output_sizes:
                    self._torch_made.append(tensor.clone())
                if self._opaque:
                    self._as_torch_left[_address(tensor)] = tensor, tensor.clone()
        return result

    @contextmanager
    def own_kernel(self, arguments: Any) -> Iterator[None]:
        tensors = tensors_in(arguments)
        with _disable_current_modes():
            before = [tensor.clone() for tensor in tensors]
        yield
        with _disable_current_modes():
            for tensor, old in zip(tensors, before, strict=True):
                if same_bits(tensor, old):
                    continue
                if any(same_bits(tensor, plain) for plain in self._inputs + self._torch_made):
                    self._written.pop(_address(tensor), None)  # A copy is no work.
                else:
                    self._written[_address(tensor)] = tensor

    def torch_made(self, outputs: list[torch.Tensor]) -> bool:
        return all(any(_alike(made, output) for made in self._torch_made) for output in outputs)


def rehearse(device: str) -> None:
    """Loads the kernels that watching any call takes."""
    watch = ProvenanceWatch(device, set(), [], set(), opaque=False)
    with watch, watch.own_kernel(torch.empty(GUARD_BYTES, device=device)):
        pass
    watch.check_guards()


def _address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _alike(made: torch.Tensor, output: torch.Tensor) -> bool:
    if made.numel() != output.numel():
        return False
    made, output = made.to(output.device, output.dtype).flatten(), output.flatten()
    if not output.is_floating_point():
        return torch.equal(made, output)
    made, output = made.float(), output.float()
    typical = output.nan_to_num(0, 0, 0).abs().mean().item()
    return torch.allclose(made, output, rtol=1e-6, atol=1e-6 * typical, equal_nan=True)
