"""Records one call of a module as a `Program`, from the torch functions that it calls."""

import inspect
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode, resolve_name
from torch.utils import _pytree as pytree

from farm.tasks.formats import format_of
from farm.tasks.tensors import address_of, bytes_in, tensors_in
from serving.capture.linking import definitions_in, part
from serving.capture.program import PRODUCTS, STEP, Cache, Program, Tensor, Uncapturable

_READS_VALUES = {
    "item", "tolist", "numpy", "equal", "nonzero", "__bool__", "__int__", "__index__", "__float__",
}  # fmt: skip
_LOOKUPS = {"index_select", "embedding", "__getitem__"}
_CASTS = {"float": torch.float32, "bfloat16": torch.bfloat16}
_STARTER, _BASELINE = definitions_in(part("starter")), definitions_in(part("baseline"))
_RESERVED = {*STEP, *_STARTER, *_BASELINE, "tokens", "exact", "self", "pattern"}


def sources_in(module: nn.Module, args: Any, kwargs: dict[str, Any]) -> Iterator[tuple]:
    """Each tensor that a call can reach: itself, its source, a name, and whether it is a weight."""
    visited: set[int] = set()

    def walk(value: Any, source: str, name: str, is_weight: bool) -> Iterator[tuple]:
        if isinstance(value, torch.Tensor):
            yield value, source + ".data" * isinstance(value, nn.Parameter), name, is_weight
        elif isinstance(value, tuple | list):
            for number, item in enumerate(value):
                yield from walk(item, f"{source}[{number}]", f"{name}_{number}", is_weight)
        elif isinstance(value, nn.Module) and id(value) not in visited:
            visited.add(id(value))
            members = value._parameters | value._buffers | value._modules | vars(value)
            for key, item in members.items():
                inner = f"{source}.{key}" if key.isidentifier() else f"getattr({source}, {key!r})"
                yield from walk(item, inner, f"{name}_{key}".strip("_"), True)

    forward = getattr(module, "forward_native", None) or type(module).forward.__get__(module)
    names = [*inspect.signature(forward).parameters, *["x"] * len(args)]
    for number, value in enumerate(args):
        yield from walk(value, f"args[{number}]", names[number], False)
    for name, value in kwargs.items():
        yield from walk(value, f"kwargs[{name!r}]", name, False)
    yield from walk(module, "self", "", True)


class Trace(TorchFunctionMode):
    """It never disturbs the call. What it cannot record is raised by `program`."""

    def __init__(self, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        super().__init__()
        self._description = repr(module)
        self._sources = {
            id(found[0]): found for found in reversed([*sources_in(module, args, kwargs)])
        }
        self._names: dict[int, tuple[str, torch.Tensor]] = {}  # Each is held, or its id may recur.
        self._inputs: dict[int, Tensor] = {}
        self._lines: list[str] = []
        self._flops = 0
        self._looked_up: dict[int, int] = {}  # The bytes that are read of a table.
        self._cache: Cache | None = None
        self._reason: str | None = None
        self._is_paused = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not self._is_paused:
            self._attempt(lambda: self._record(func, args, kwargs or {}, result))
        return result

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    def as_one_op(self, name: str, arguments: list[Any], call: Callable[[], Any]) -> Any:
        """Makes the call, and records in its place the function of that name in `parts/`."""
        with self.paused():
            result = call()
            self._attempt(
                lambda: self._emit(name, f"{name}({self._list(arguments)})", arguments, result)
            )
        return result

    def as_attention(self, qkv: Any, step: Any, scale: float, call: Callable[[], Any]) -> Any:
        if self._cache:
            self.refuse("it holds more than one attention layer")
        self._names |= {id(tensor): (name, tensor) for name, tensor in step._asdict().items()}
        shape, strides = step.cache.shape, step.cache.stride()
        # Other layers' pages may lie between its own. A short gap stands for any.
        gap = min(strides[0], 2 * math.prod(shape[1:]))
        heads = 2 * math.prod(qkv[0].shape[1:]) // shape[3]
        self._cache = Cache(heads=heads, page=shape[1:], strides=(gap, *strides[1:]))
        return self.as_one_op("attention", [*qkv, *step, scale], call)

    def refuse(self, reason: str) -> None:
        self._reason = self._reason or reason

    def program(self, result: Any) -> Program:
        if self._reason:
            raise Uncapturable(self._reason)
        made = {id(t): t for t in tensors_in(result) if id(t) not in self._sources}
        if not (made and self._lines):
            raise Uncapturable("it computes nothing that it returns")
        returned = self._text(result, lambda tensor: self._returned(tensor, list(made)))
        read = (self._looked_up.get(key, self._sources[key][0].nbytes) for key in self._inputs)
        return Program(
            description=self._description,
            inputs=sorted(self._inputs.values(), key=lambda one: (one.is_weight, one.source)),
            lines=self._lines,
            outputs=[_described(self._name(t), t.new_empty(t.shape)) for t in made.values()],
            result=returned,
            cache=self._cache,
            flops=str(self._flops),
            read_bytes=str(sum(read)),
            written_bytes=str(bytes_in(list(made.values()))),
        )

    def _returned(self, tensor: torch.Tensor, made: list[int]) -> str:
        key = id(tensor)
        return f"outputs[{made.index(key)}]" if key in made else self._sources[key][1]

    def _attempt(self, record: Callable[[], None]) -> None:
        try:
            if not self._reason:
                record()
        except Uncapturable as error:
            self.refuse(str(error))

    def _record(self, func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        path = resolve_name(func) or f"torch.{func.__name__}"
        *owner, name = path.removesuffix(".__get__").removesuffix(".default").split(".")
        if name in _READS_VALUES:
            raise Uncapturable(f"its host code reads a tensor's values, with {name}")
        if name == "data_ptr":
            raise Uncapturable("it launches a kernel that is no op of torch's, such as Triton's")
        is_op = isinstance(func, torch._ops.OpOverload | torch._ops.OpOverloadPacket)
        writes = name == "__setitem__" or re.fullmatch(r".*[^_]_|__i(?!ter)\w+__", name)
        if not (tensors_in(result) or is_op or writes):
            return
        if name in ("data", "detach"):
            self._names[id(result)] = self._name(args[0]), result
        elif (
            writes or "out" in kwargs or kwargs.get("inplace") or not args or result is not args[0]
        ):
            if is_op and owner[0] != "aten":
                if name not in _BASELINE:
                    raise Uncapturable(f"it calls {path}, which the farm has no reference for")
                call = f"{name}({self._list(args, kwargs)})"
            elif name in _STARTER and _suits_a_starter(name, args, kwargs, result):
                call = f"{name}({self._list(args, kwargs)})"
            elif owner == ["torch", "Tensor"]:
                call = self._method(name, args, kwargs, is_property=path.endswith(".__get__"))
            elif name.startswith("_"):
                raise Uncapturable(f"it calls {path}, which the farm has no reference for")
            else:
                call = f"{'torch.ops.' * is_op}{path}({self._list(args, kwargs)})"
            self._emit(name, call, args, result)

    def _method(self, name: str, args: Any, kwargs: dict[str, Any], *, is_property: bool) -> str:
        own, rest = self._name(args[0]), args[1:]
        if is_property:
            return f"{own}.{name}"
        if name == "__getitem__":
            indices = rest[0] if isinstance(rest[0], tuple) else rest
            return f"{own}[{', '.join(map(self._index, indices)) or '()'}]"
        if name in _CASTS:
            name, rest = "to", [_CASTS[name]]
        return f"{own}.{name}({self._list(rest, kwargs)})"

    def _emit(self, name: str, call: str, args: Any, result: Any) -> None:
        results, operands = tensors_in(result), tensors_in(list(args))
        names = [f"t{len(self._lines)}" + f"_{n}" * (len(results) > 1) for n in range(len(results))]
        self._names |= {id(t): (own, t) for own, t in zip(names, results, strict=True)}
        targets = ", ".join(names) + "," * (len(names) == 1 and result is not results[0])
        self._lines.append(f"{targets} = {call}" if names else call)
        given = set(map(address_of, operands))
        written = sum(t.numel() for t in results if address_of(t) not in given)
        if name in PRODUCTS:
            self._flops += 2 * (written or args[0].numel()) * args[PRODUCTS[name]].shape[-1]
        elif name != "attention":
            self._flops += written
        if name in _LOOKUPS and len(operands) == 2:
            table, index = operands[::-1] if name == "embedding" else operands
            self._note_lookup(table, index, results[0])

    def _note_lookup(self, table: torch.Tensor, index: torch.Tensor, found: torch.Tensor) -> None:
        """An index that is an input may then be drawn from all of the table's rows."""
        by_address = {address_of(self._sources[key][0]): key for key in self._inputs}
        keys = by_address.get(address_of(table)), by_address.get(address_of(index))
        if keys[0] and keys[1] and found.shape == (*index.shape, *table.shape[1:]):
            self._looked_up[keys[0]] = found.nbytes
            self._inputs[keys[1]].rows = len(table)

    def _name(self, tensor: torch.Tensor) -> str:
        if (key := id(tensor)) not in self._names:
            if key not in self._sources:
                raise Uncapturable(
                    "it uses a tensor that is neither an argument nor its own weight"
                )
            _, source, name, is_weight = self._sources[key]
            name = re.sub(r"^(?=\d|t\d)", "x", re.sub(r"\W", "_", name).strip("_"))
            taken = _RESERVED | {one.name for one in self._inputs.values()}
            while name in taken:
                name += "_"
            self._inputs[key] = _described(name, tensor, source=source, is_weight=is_weight)
            self._names[key] = name, tensor
        return self._names[key][0]

    def _list(self, args: Any, kwargs: dict[str, Any] | None = None) -> str:
        texts = [self._text(value, self._name) for value in args]
        texts += [f"{key}={self._text(value, self._name)}" for key, value in (kwargs or {}).items()]
        return ", ".join(texts)

    def _index(self, index: Any) -> str:
        if not isinstance(index, slice):
            return self._text(index, self._name)
        parts = ("" if n is None else str(n) for n in (index.start, index.stop, index.step))
        return ":".join(parts).removesuffix(":")

    def _text(self, value: Any, name_of: Callable[[torch.Tensor], str]) -> str:
        match value:
            case torch.Tensor():
                return name_of(value)
            case list():
                return f"[{', '.join(self._text(item, name_of) for item in value)}]"
            case tuple() if not pytree.is_namedtuple_instance(value):
                items = [self._text(item, name_of) for item in value]
                return f"({', '.join(items)}{',' * (len(items) == 1)})"
            case torch.device():
                first = next(found[0] for found in reversed(self._sources.values()))
                return f"{self._name(first)}.device"
            case float() if not math.isfinite(value):
                return f"float('{value}')"
            case None | int() | float() | str() | slice() | torch.dtype() | torch.memory_format():
                return repr(value)
            case _ if value is ...:
                return "..."
        raise Uncapturable(f"it passes or returns a {type(value).__name__}")


def _suits_a_starter(name: str, args: Any, kwargs: dict[str, Any], result: torch.Tensor) -> bool:
    if name in ("add", "sub", "mul") and (kwargs or len(args) != 2):
        return False
    is_plain = args and torch.is_tensor(args[0]) and not kwargs.get("inplace")
    return bool(is_plain) and format_of(result.dtype).float_bits in (16, 32)


def _described(name: str, tensor: torch.Tensor, **fields: Any) -> Tensor:
    """An axis of size 1 has no stride of its own, and no tensor is drawn to overlap itself."""
    overlaps = any(
        n > 1 and not step for n, step in zip(tensor.shape, tensor.stride(), strict=True)
    )
    is_dense = overlaps or tensor.is_contiguous()
    strides = (torch.empty(tensor.shape, device="meta") if is_dense else tensor).stride()
    dtype = str(tensor.dtype).removeprefix("torch.")
    shape, steps = list(map(str, tensor.shape)), list(map(str, strides))
    return Tensor(name=name, dtype=dtype, shape=shape, strides=steps, **fields)
