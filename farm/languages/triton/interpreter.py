"""Workarounds that make Triton's interpreter compute as a GPU does.

As shipped it holds BF16 and FP8 as integers, so it truncates casts to the one, misrounds casts to
the other, and multiplies bit patterns. It also ignores TF32.
"""

import ast
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np
import triton.language as tl
from scipy import special
from triton._C.libtriton import ir
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import interpreter
from triton.runtime.errors import InterpreterError
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle
from triton.runtime.jit import JITFunction

from farm.languages.triton import loops
from farm.languages.triton.features import bind
from farm.languages.triton.write_bounds import WriteBounds
from farm.patching.triton import (
    INTERPRETER_BLOCK_SCALE,
    INTERPRETER_BUILDER_CLASS,
    INTERPRETER_DTYPE,
    INTERPRETER_MIN_MAX,
    INTERPRETER_PATCH_LANGUAGE,
    INTERPRETER_SCALED_OPERAND,
    INTERPRETER_SUM,
    JIT_CALL,
)
from farm.schema.errors import Halt, rejection

_NARROW = {
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "fp8e4nv": np.dtype(ml_dtypes.float8_e4m3fn),
    "fp8e5": np.dtype(ml_dtypes.float8_e5m2),
}
_shipped_dtype = INTERPRETER_DTYPE.get()
_shipped_block_scale = INTERPRETER_BLOCK_SCALE.get()
_shipped_sum = INTERPRETER_SUM.get()
_shipped_min_max = INTERPRETER_MIN_MAX.get()


class _Builder(InterpreterBuilder):
    used_tf32 = False
    is_trying = False
    bounds: WriteBounds

    def create_masked_store(
        self, ptrs: TensorHandle, value: TensorHandle, mask: TensorHandle, *rest: Any
    ) -> None:
        self._refuse_strays(ptrs, mask.data)
        super().create_masked_store(ptrs, value, mask, *rest)

    def create_atomic_rmw(
        self, op: Any, ptrs: TensorHandle, value: TensorHandle, mask: TensorHandle, *rest: Any
    ) -> TensorHandle:
        self._refuse_strays(ptrs, mask.data)
        return super().create_atomic_rmw(op, ptrs, value, mask, *rest)

    def create_atomic_cas(self, ptrs: TensorHandle, *rest: Any) -> TensorHandle:
        self._refuse_strays(ptrs, np.ones(ptrs.data.shape, bool))
        return super().create_atomic_cas(ptrs, *rest)

    def _refuse_strays(self, ptrs: TensorHandle, mask: np.ndarray) -> None:
        self.bounds.refuse_strays(ptrs.data.ravel()[np.asarray(mask, bool).ravel()])

    def get_bf16(self, value: float) -> TensorHandle:
        return TensorHandle(np.array([value], dtype=_NARROW["bf16"]), tl.bfloat16)

    def cast_impl(self, src: TensorHandle, dst_type: Any) -> TensorHandle:
        data, target = _widened(src.data), _numpy_dtype(dst_type)
        if dst_type.scalar.is_fp8():  # The hardware saturates.
            largest = float(ml_dtypes.finfo(target).max)
            data = np.clip(data, -largest, largest)
        return TensorHandle(data.astype(target), dst_type.scalar)

    def create_fp_to_fp(self, src: TensorHandle, dst_type: Any, rounding: Any) -> TensorHandle:
        result = self.cast_impl(src, dst_type)
        if rounding == ir.ROUNDING_MODE.RTZ:
            rounded_away = np.abs(_widened(result.data)) > np.abs(_widened(src.data))
            bits = result.data.view(f"u{result.data.itemsize}")
            bits -= rounded_away
        return result

    def create_dot(
        self, a: TensorHandle, b: TensorHandle, d: TensorHandle, precision: Any, _: Any
    ) -> TensorHandle:
        operands = [a.data, b.data]
        if precision == ir.INPUT_PRECISION.TF32 and a.data.dtype == np.float32:
            self.used_tf32 = True
            operands = [(x.view(np.int32) & -(2**13)).view(np.float32) for x in operands]
        left, right = (x.astype(d.data.dtype) for x in operands)
        return TensorHandle(left @ right + d.data, d.dtype.scalar)

    def create_erf(self, x: TensorHandle) -> TensorHandle:
        return self.unary_op(x, special.erf)  # The shipped one calls Python for each element.


class Compiled:
    """Stands for the binary that a launch returns, which host code may launch directly."""

    def __init__(self, function: JITFunction, options: dict[str, Any]) -> None:
        self._function, self._options = function, options

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        def launch(*args: Any, stream: Any = None) -> None:
            given = self._function.arg_names[: len(args)]
            rest = {name: value for name, value in self._options.items() if name not in given}
            self._function[grid](*args, **rest)

        return launch

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise rejection("arch_compat", f"it uses a compiled kernel's `{name}`")


def _numpy_dtype(dtype: Any) -> np.dtype:
    scalar = dtype.scalar
    return _NARROW[scalar.name] if scalar.name in _NARROW else _shipped_dtype(scalar)


def _widened(data: np.ndarray) -> np.ndarray:
    return data.astype(np.float32) if data.dtype in _NARROW.values() else data


def _block_scale(scale: np.ndarray) -> np.ndarray:
    """As shipped it knows only MXFP's powers of two, and not NVFP4's FP8."""
    return _widened(scale) if scale.dtype in _NARROW.values() else _shipped_block_scale(scale)


def _sum(self: Any, operand: Any) -> Any:
    """NumPy adds a narrow type from left to right, which loses far more than a GPU's tree."""
    wide = SimpleNamespace(
        handle=SimpleNamespace(data=_widened(operand.handle.data)), dtype=operand.dtype
    )
    return _shipped_sum(self, wide)


def _min_max(self: Any, operand: Any, val_reduce_op: Any, idx_reduce_op: Any = None) -> Any:
    """NumPy raises for the index in a row that is all NaN, where a GPU gives one of them."""

    def index(data: np.ndarray, axis: int | None, keepdims: bool) -> Any:
        data = np.where(np.isnan(data).all(axis, keepdims=True), 0, _widened(data))
        return idx_reduce_op(data, axis=axis, keepdims=keepdims)

    return _shipped_min_max(self, operand, val_reduce_op, idx_reduce_op and index)


@cache
def _rewritten(function: Any) -> Any:
    return interpreter.FunctionRewriter(function).rewrite_ast()


def install() -> None:
    """For the rest of the process, which compiles nothing after this."""
    np.seterr(all="ignore")
    INTERPRETER_BUILDER_CLASS.replace(_Builder)
    INTERPRETER_DTYPE.replace(_numpy_dtype)
    INTERPRETER_SUM.replace(_sum)
    INTERPRETER_MIN_MAX.replace(_min_max)
    INTERPRETER_SCALED_OPERAND.replace(lambda operand: operand.data.astype(np.float32))
    INTERPRETER_BLOCK_SCALE.replace(_block_scale)
    loops.install()
    # As shipped the language is patched again at every call, which is most of the run time.
    INTERPRETER_PATCH_LANGUAGE.get()(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    INTERPRETER_PATCH_LANGUAGE.replace(lambda _: interpreter._LangPatchScope())
    JIT_CALL.replace(lambda self, *args, **kwargs: _rewritten(self.fn)(*args, **kwargs))


def launch(function: JITFunction, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether the kernel used TF32."""
    builder = interpreter.interpreter_builder
    builder.used_tf32 = False
    builder.bounds = WriteBounds(function.__name__, bind(function, args, kwargs))
    sizes = (1,) if builder.is_trying else grid
    execute = interpreter.GridExecutor(_rewritten(function.fn), function.arg_names, sizes)
    try:
        execute(*args, **kwargs)
    except InterpreterError as error:
        if isinstance(error.__cause__, Halt):
            raise error.__cause__ from None
        raise
    return builder.used_tf32


def try_configuration(call: Callable[[], None]) -> None:
    """An autotuner's trial, on one program. That shows a static assertion, or a missing reset."""
    interpreter.interpreter_builder.is_trying = True
    try:
        call()
    except InterpreterError as error:
        raise CompileTimeAssertionFailure(None, ast.Pass(), str(error)) from error
    finally:
        interpreter.interpreter_builder.is_trying = False
