"""CuTe DSL: what a build and a launch do in each mode, and what the compiler's errors mean."""

import inspect
import os
import re
import threading
import traceback
from typing import Any

import torch

from farm.languages import Mode, skipped
from farm.languages.cute import CUTE, lowering, survey
from farm.languages.dlpack import on_gpu
from farm.languages.launches import Launches
from farm.languages.nvidia import ptxas
from farm.patching import cute as targets
from farm.sandbox.allowance import exempt
from farm.schema.errors import ErrorClass, Halt, rejection

_COMPILING = {"generate_original_ir", "compile_and_cache", "run_preprocessor"}
_CHECKING_ARGUMENTS = {
    "_prepare_compilation",
    "generate_mlir_function_types",
    "generate_execution_args",
}
_ARCH_WORDS = re.compile(r"\bsm_\d+|\barch(itecture)?\b(?!\.)", re.IGNORECASE)
_NOT_ON_THIS_GPU = "Error: unsupported operation"  # As libNVVM puts it.
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_DEVICE_ATTRIBUTES = {
    "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": "shared_memory_per_multiprocessor",
    "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": "shared_memory_per_block_optin",
    "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT": "multi_processor_count",
}


def install(mode: Mode, arch: str, launches: Launches) -> None:
    from cutlass.cutlass_dsl import CuTeDSL

    target = arch + "a" * (int(arch.removeprefix("sm_")) >= 90)
    # Both caches on disk would hide a build from the hooks. `lowering` keeps the slow part.
    os.environ.update(
        CUTE_DSL_ARCH=target,
        CUTE_DSL_LINEINFO="1",
        CUTE_DSL_DISABLE_FILE_CACHING="1",
        QUACK_CACHE_ENABLED="0",
    )
    settings = CuTeDSL._get_dsl().envar  # An import may have made it already.
    settings.arch, settings.lineinfo, settings.disable_file_caching = target, True, True
    if mode != "cuda":
        _do_without_gpu()
    if mode == "survey":
        survey.install(launches)
    elif mode == "cuda" or mode.startswith("compile"):
        _hook_builds(mode, arch, launches)
    elif mode == "parse":
        targets.CALL.replace(skipped.call)
    else:
        targets.CALL.replace(lambda *_, **__: skipped.cannot_launch(mode, "CuTe DSL"))


def _do_without_gpu() -> None:
    shipped_wrap = targets.WRAP_TENSOR.get()

    def wrap(self: Any, tensor: Any, *args: Any, **kwargs: Any) -> None:
        shipped_wrap(self, on_gpu(tensor), *args, **kwargs)

    def of_device(name: str) -> int:
        return getattr(torch.cuda.get_device_properties(0), name)

    targets.WRAP_TENSOR.replace(wrap)
    targets.DEVICE_ATTRIBUTE.replace(lambda key, *_: of_device(_DEVICE_ATTRIBUTES[key.name]))
    targets.OPEN_DEVICE.replace(lambda *_, **__: None)
    targets.MULTIPROCESSORS.replace(lambda _: of_device("multi_processor_count"))
    targets.L2_BYTES.replace(lambda _: of_device("L2_cache_size"))
    targets.MOST_CLUSTERS.replace(
        lambda _, cluster_size, stream=None: of_device("multi_processor_count") // cluster_size
    )


def _hook_builds(mode: Mode, arch: str, launches: Launches) -> None:
    shipped_lower, shipped_build = targets.LOWER.get(), targets.BUILD.get()
    latest = threading.local()

    def lower(self: Any, module: Any, pipeline: str, *args: Any, **kwargs: Any) -> Any:
        # It adds the wrapper for TVM FFI, which the cached module must lack.
        finish, self._post_compile_hook = self._post_compile_hook, None
        try:
            latest.build = lowering.lower(
                module,
                pipeline,
                arch,
                lambda own: shipped_lower(self, module, own, *args, **kwargs),
            )
        finally:
            self._post_compile_hook = finish
        lowered = lowering.module_of(latest.build, arch, launches.rebuild)
        if finish:
            finish(lowered)
        launches.languages.add(CUTE.name)
        launches.built |= {kernel.name: kernel for kernel in latest.build.kernels}
        return lowered

    def build(*args: Any, **kwargs: Any) -> Any:
        """With no engine for its host code, which will not run."""
        given = inspect.signature(shipped_build).bind(*args, **kwargs)
        given.arguments.update(no_cache=True, no_jit_engine=True)
        compiled = shipped_build(*given.args, **given.kwargs)
        compiled.farms_build = latest.build
        for kernel in latest.build.kernels:
            launches.note(kernel)
        return compiled

    def launch(compiled: Any, *_: Any, **__: Any) -> None:
        skipped.note()
        if mode == "compile for analysis":
            launches.caught += compiled.farms_build.launches

    targets.LOWER.replace(lower)
    if mode == "cuda":
        exempt(targets.BUILD)
    else:
        targets.BUILD.replace(build)
        targets.LOAD.replace(lambda compiled, device=None: compiled)
        for target in targets.LAUNCHES:
            target.replace(launch)


def classify(error: BaseException, text: str) -> Halt | None:
    causes = [error]
    while cause := getattr(causes[-1], "cause", None) or causes[-1].__cause__:
        causes.append(cause)
    if isinstance(causes[-1], Halt):
        return causes[-1]
    frames = [frame.f_code for c in causes for frame, _ in traceback.walk_tb(c.__traceback__)]
    inside = {code.co_name for code in frames if "/cutlass/" in code.co_filename}
    # Host code that is traced may ask the driver, or use what a skipped launch would have given.
    needs_gpu = any("cuda/bindings/" in code.co_filename for code in frames)
    needs_gpu |= skipped.says_no_gpu(str(causes[-1]))
    if needs_gpu or skipped.may_have_sized_a_launch() or isinstance(causes[-1], OSError):
        return None
    said, text = str(getattr(causes[-1], "message", causes[-1])), _COLOUR.sub("", text)
    error_class: ErrorClass
    if inside & _COMPILING:
        error_class = ptxas.class_of(said)
        is_of_arch = _ARCH_WORDS.search(said.partition("\n")[0]) or _NOT_ON_THIS_GPU in text
        if error_class == "compile" and is_of_arch:
            error_class = "arch_compat"
    elif inside & _CHECKING_ARGUMENTS:
        error_class = "abi"
    else:
        return None
    return rejection(error_class, text, "L1")
