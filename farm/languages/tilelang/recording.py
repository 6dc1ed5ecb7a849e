"""Hands each of TileLang's launches to the plan that is being recorded.

The program is lowered again for the prover, with plain loads and stores in place of asynchronous
copies, and with the maths library left as calls. Its host code is read, and is not run.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from farm.languages.cuda.recording import LIBRARY_CALLS, with_library_calls
from farm.languages.launches import Launches
from farm.languages.nvidia import cubin
from farm.patching.tilelang import AUTOTUNER_RUN, COMPILE_CUDA, CREATE_ADAPTER, HOST_CODEGEN
from farm.ptx.flow import flows_in
from farm.ptx.lifting import lifted

_SYNCHRONOUS = {
    "tl.disable_tma_lower": True,
    "tl.disable_warp_specialized": True,
    "tl.enable_async_copy": False,
    "tirx.use_async_copy": False,
}
_AXES = [f"{kind}Idx.{axis}" for kind in ("block", "thread") for axis in "xyz"]
_SHARED_BYTES = "tirx.use_dyn_shared_memory"
_FIRST_KERNEL = re.compile(r'^(?=extern "C" __global__)', re.MULTILINE)
_lifted = cache(lifted)


def install(builds: dict[Any, Any], launches: Launches) -> None:
    """`builds` gets each executable's build, as it is made."""
    create, compile_cuda, codegen = CREATE_ADAPTER.get(), COMPILE_CUDA.get(), HOST_CODEGEN.get()
    hosts: list[Any] = []

    def keep_host(module: Any, *args: Any, **kwargs: Any) -> Any:
        hosts.extend(module.functions.values())
        return codegen(module, *args, **kwargs)

    def compile_for_proofs(code: str, *args: Any, **kwargs: Any) -> Any:
        code = _FIRST_KERNEL.sub(f'#include "{LIBRARY_CALLS}"\n', code, count=1)
        return compile_cuda(code, *args, **kwargs)

    def create_for_proofs(self: Any, function: Any, *args: Any) -> Any:
        self.pass_configs = {**(self.pass_configs or {}), **_SYNCHRONOUS}
        adapter = create(self, function, *args)
        build = builds[adapter.executable]
        adapter.executable = _Host(function, hosts.pop(), build, launches)
        return adapter

    def refuse(*_: Any, **__: Any) -> None:
        raise NotImplementedError("it uses TileLang's autotuner")

    AUTOTUNER_RUN.replace(refuse)
    HOST_CODEGEN.replace(keep_host)
    COMPILE_CUDA.replace(compile_for_proofs)
    CREATE_ADAPTER.replace(create_for_proofs)


class _Host:
    """Stands in for an executable."""

    def __init__(self, program: Any, host: Any, build: Any, launches: Launches) -> None:
        self._program, self._host, self._launches = program, host, launches
        self._kernels = build.artifact.device_mod
        self._flows = flows_in(with_library_calls(build.ptx), {cubin.FILE: ""})

    def __call__(self, *arguments: Any) -> None:
        if not (plan := self._launches.plan):
            return
        values = self._bound(arguments, plan.address)
        for name, *operands in _calls(self._host.body):
            if name.value not in self._flows:
                raise NotImplementedError(f"its host code calls {name.value}")
            kernel = self._kernels[name.value]
            numbers, count = list(map(partial(_value, values), operands)), len(kernel.params)
            tags = map(str, kernel.attrs["tirx.kernel_launch_params"])
            sizes = dict(zip(tags, numbers[count:], strict=False))
            if others := sizes.keys() - {*_AXES, _SHARED_BYTES}:
                raise NotImplementedError(f"it launches with {min(others)}")
            raw = tuple(map(_packed, kernel.params, numbers))
            text = _lifted(self._flows[name.value], raw, sizes.get(_SHARED_BYTES, 0))
            plan.launch(text, tuple(sizes.get(axis, 1) for axis in _AXES), [])

    def _bound(self, arguments: Sequence[Any], address: Callable[[Any], int]) -> dict[Any, Any]:
        """What each variable is. Host code refuses tensors that are not as the program declares."""
        from tilelang import tvm

        values, declared = {}, list[tuple[Any, int]]()
        for parameter, given in zip(self._program.params, arguments, strict=True):
            if (buffer := self._program.buffer_map.get(parameter)) is None:
                values[parameter] = given
                continue
            values[buffer.data] = address(given)
            if len(buffer.shape) != given.dim() or not (buffer.strides or given.is_contiguous()):
                raise NotImplementedError(
                    f"{buffer.name} does not have the layout that its kernel takes"
                )
            declared += zip(buffer.shape, map(int, given.shape), strict=True)
            strides = zip(buffer.strides, given.stride(), given.shape, strict=False)
            declared += [
                (wanted, int(step))
                for wanted, step, size in strides
                if size > 1 or isinstance(wanted, tvm.tirx.Var)
            ]
        for wanted, size in declared:
            if isinstance(wanted, tvm.tirx.Var):
                values.setdefault(wanted, size)
        for wanted, size in declared:
            if _value(values, wanted) != size:
                raise NotImplementedError(f"it passes a size or stride of {size} for {wanted}")
        return values


def _calls(statement: Any, *, is_checking: bool = True) -> Iterator[Any]:
    """The arguments of each call that host code makes, once it has checked its own."""
    from tilelang import tvm

    match statement:
        case tvm.tirx.SeqStmt():
            for part in statement.seq:
                yield from _calls(part, is_checking=is_checking)
        case tvm.tirx.AttrStmt():
            is_checking &= statement.attr_key != "compute_scope"
            yield from _calls(statement.body, is_checking=is_checking)
        case _ if is_checking or isinstance(statement, tvm.tirx.DeclBuffer | tvm.tirx.AssertStmt):
            pass
        case tvm.tirx.Evaluate(value=tvm.tirx.IntImm()):
            pass
        case tvm.tirx.Evaluate(value=tvm.tirx.Call() as call) if "call_packed" in call.op.name:
            yield call.args
        case _:
            raise NotImplementedError(
                f"its host code does more than launch: {type(statement).__name__}"
            )


def _value(values: dict[Any, Any], expression: Any) -> Any:
    from tilelang import tvm

    if expression in values:
        return values[expression]
    known = {x: tvm.tirx.const(n, x.dtype) for x, n in values.items() if x.dtype != "handle"}
    found = tvm.arith.Analyzer().simplify(tvm.tirx.stmt_functor.substitute(expression, known))
    if not isinstance(found, tvm.tirx.IntImm | tvm.tirx.FloatImm):
        raise NotImplementedError(f"the prover cannot work out {expression}")
    return found.value


def _packed(parameter: Any, value: Any) -> bytes:
    dtype = "int64" if parameter.dtype == "handle" else str(parameter.dtype)
    return np.array(value, dtype).tobytes()
