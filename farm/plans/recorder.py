"""Records a plan by running host code on tensors that have no values."""

import pickle
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from secrets import token_hex
from typing import Any

import torch
from torch._decomp import decomposition_table

from farm.plans import tokens
from farm.plans.plan import (
    ADDRESS_STEP,
    ATEN_OPS,
    AtenCall,
    Buffer,
    Launch,
    Plan,
    TokenRange,
    Unplannable,
    View,
)
from farm.tasks.dispatch import OpMode, named_arguments, op_name
from farm.tasks.info import InitArguments, TensorSpec, Weight
from farm.tasks.tensors import dtype_of, is_constant, map_specs, tensors_in
from farm.tasks.weights import describe, state_of, weights_of

_VIEWS = ("_unsafe_view", "lift_fresh")  # Their schemas do not say so.


class Valueless:
    """A program whose weights have lost their values, and what those were, to pair them by."""

    def __init__(self, build: Callable[[str], Callable[..., Any]], init: InitArguments) -> None:
        self.call = build("meta" if init.on_device else "cpu")
        saved, self._weights = state_of(self.call), dict[str, Weight]()
        for name, tensor in weights_of(self.call).items():
            weight = self._weights[name] = _described(name, tensor)
            if name not in saved:  # Nothing loads it, so only its values can pair it.
                weight.name = f"the buffer {weight.digest}"
        if isinstance(self.call, torch.nn.Module):
            self.call.to("meta")

    @property
    def weights(self) -> list[tuple[Weight, torch.Tensor]]:
        tensors = weights_of(self.call)
        return [(weight, tensors[name]) for name, weight in self._weights.items()]


def _described(name: str, tensor: torch.Tensor) -> Weight:
    if tensor.is_meta:  # Only its name can pair it.
        return Weight(name=name, shape=list(tensor.shape), digest=token_hex(), constant=False)
    return describe({name: tensor})[0]


class Recorder(OpMode):
    """Makes one plan. It sees ATen calls itself, and a language tells it of each launch."""

    def __init__(
        self, specs: bytes, wanted: TokenRange | None = None, choices: Sequence[int] = ()
    ) -> None:
        super().__init__()
        self._symbol = tokens.Symbol(wanted) if wanted else None
        self._mode = self._symbol.mode if self._symbol else nullcontext()
        with self._mode:
            self.arguments = map_specs(self._valueless, pickle.loads(specs))
        self._choices, self._chosen = iter(choices), dict[Hashable, int]()
        self.options: list[int] = []  # How many each choice had.
        self.can_run = True  # With these choices.
        self.refusal: Exception | None = None  # From a hook that cannot raise it.
        self._numbers: dict[int, int] = {}  # Of buffers, by their storages.
        self._buffers: list[tuple[torch.Tensor, dict[str, Any]]] = []
        self._kernels: dict[str, int] = {}
        self._steps: list[AtenCall | Launch] = []

    def record(self, program: Valueless) -> Plan:
        inputs = [self._view(tensor, "given") for tensor in tensors_in(self.arguments)]
        weights = [(weight, self._view(tensor, "given")) for weight, tensor in program.weights]
        with self._mode, self:
            outputs = tensors_in(program.call(*self.arguments))
        if self.refusal:
            raise self.refusal
        return Plan(
            inputs=inputs,
            weights=weights,
            steps=self._steps,
            outputs=[self._view(tensor) for tensor in outputs],
            buffers=[_buffer(tensor, **facts) for tensor, facts in self._buffers],
            kernels=list(self._kernels),
            tokens=self._symbol.range() if self._symbol else None,
        )

    def choose(self, key: Hashable, options: int) -> int:
        """Which of an autotuner's configurations this plan has."""
        if key not in self._chosen:
            self._chosen[key] = next(self._choices, 0)
            self.options.append(options)
        return self._chosen[key]

    def address(self, tensor: torch.Tensor) -> int:
        buffer = self._view(tensor).buffer
        return (buffer + 1) * ADDRESS_STEP + int(tensor.storage_offset()) * tensor.element_size()

    def launch(self, kernel: str, grid: tuple[Any, ...], arguments: list[Any]) -> None:
        number = self._kernels.setdefault(kernel, len(self._kernels))
        self._steps.append(
            Launch(kernel=number, grid=self._argument(grid), arguments=self._argument(arguments))
        )

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = op_name(func).removesuffix("_")
        on_device = any(tensor.is_meta for tensor in tensors_in((args, kwargs)))
        on_device |= str(kwargs.get("device")) == "meta"
        if not on_device or name.startswith(("sym_", "is_", "device")):
            return func(*args, **kwargs)  # The host's own work, which gives constants or sizes.
        if not (func.namespace == "aten" and name in ATEN_OPS):
            return self._by_other_ops(func, args, kwargs)
        named = named_arguments(func, args, kwargs)
        arguments = {key: self._argument(value) for key, value in named.items()}
        result = func(*args, **kwargs)
        outputs = tuple(self._view(tensor, "allocated") for tensor in tensors_in(result))
        self._steps.append(AtenCall(op=name, arguments=arguments, outputs=outputs))
        return result

    def _valueless(self, spec: TensorSpec) -> torch.Tensor:
        spec = self._symbol.resized(spec) if self._symbol else spec
        return torch.empty_strided(spec.shape, spec.stride, dtype=dtype_of(spec), device="meta")

    def _by_other_ops(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        with self:
            result = func.decompose(*args, **kwargs)
        if result is not NotImplemented:
            return result
        if func.is_view or torch.Tag.inplace_view in func.tags or op_name(func) in _VIEWS:
            return func(*args, **kwargs)
        if not (decomposition := getattr(func, "impl_aten", decomposition_table.get(func))):
            raise Unplannable(f"it calls {func}")
        with self:
            return decomposition(*args, **kwargs)

    def _argument(self, value: Any) -> Any:
        match value:
            case torch.Tensor():
                return self._view(value)
            case list() | tuple():
                return tuple(map(self._argument, value))
            case torch.SymInt():
                return tokens.size(value)
            case torch.dtype() | torch.device() | torch.layout() | torch.memory_format():
                return None  # The outputs' views and buffers say as much.
            case bool() | int() | float() | str() | None:
                return value
        raise Unplannable(f"it passes a {type(value).__name__}")

    def _view(self, tensor: torch.Tensor, origin: str = "kept") -> View:
        key = tensor.untyped_storage()._cdata
        if not tensor.is_meta:  # The host may change it again, so each use is a buffer.
            whole = tensor.new_empty(0).set_(tensor.untyped_storage())
            facts = {"value": whole[0].item()} if len(whole) and is_constant(whole) else {}
            self._numbers[key] = len(self._buffers)
            self._buffers.append((tensor, facts | {"origin": "constant" if facts else "kept"}))
        elif key not in self._numbers:
            self._numbers[key] = len(self._buffers)
            self._buffers.append((tensor, {"origin": origin}))
        if self._buffers[self._numbers[key]][0].dtype != tensor.dtype:
            raise Unplannable("it views a tensor as another dtype")
        return View(
            buffer=self._numbers[key],
            offset=tokens.size(tensor.storage_offset()),
            shape=tuple(map(tokens.size, tensor.shape)),
            stride=tuple(map(tokens.size, tensor.stride())),
        )


def _buffer(tensor: torch.Tensor, **facts: Any) -> Buffer:
    size = tokens.size(tensor.untyped_storage().nbytes() // tensor.element_size())
    return Buffer(dtype=str(tensor.dtype).removeprefix("torch."), size=size, **facts)
