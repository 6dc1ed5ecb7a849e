"""CUDA C++, through torch's `load_inline` or `load`."""

import contextlib
import os
import re
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.utils import cpp_extension

from farm.languages import Mode, Rebuild, skipped
from farm.languages.cpp.hooks import wrap_functions
from farm.languages.cuda import CUDA, ahead, libcuda, recording
from farm.languages.launches import Launches
from farm.languages.nvidia import nvcc, ptxas, rebuilds
from farm.patching.torch import JIT_COMPILE
from farm.sandbox.allowance import off_budget
from farm.schema.errors import Halt, rejection
from farm.schema.results import Kernel

_TF32 = re.compile(r"precision::tf32|\.tf32")


def install(mode: Mode, arch: str, launches: Launches) -> None:
    os.environ["PATH"] += f"{os.pathsep}{nvcc.toolkit() / 'bin'}"  # For code that runs nvcc itself.
    as_cpp = JIT_COMPILE.get()

    def jit_compile(name: str, files: list[str], *args: Any, **kwargs: Any) -> Any:
        cflags, cuda_flags, _, ldflags, includes, _, _, with_cuda, _, is_module, *_ = args
        if mode == "parse" or not (with_cuda or any(str(file).endswith(".cu") for file in files)):
            return as_cpp(name, files, *args, **kwargs)
        sources = {Path(file).name: Path(file).read_text("utf-8") for file in files}
        includes = [os.path.abspath(path) for path in includes or [] if Path(path).exists()]
        flags = cflags or [], cuda_flags or [], ldflags or []
        origin = os.path.abspath(Path(files[-1]).parent)
        extension = nvcc.Extension(name, sources, *flags, includes, origin)
        if mode in ("compile for analysis", "survey"):
            return ahead.catch_launches(extension, arch, launches)
        if mode == "record":
            return recording.load(extension, arch, launches)
        others = torch._C._dispatch_get_all_op_names()
        # A build that L1 could not reach takes longer than L2's whole budget.
        with off_budget() if mode == "cuda" else contextlib.nullcontext():
            module, kernels = load(extension, arch, is_module=is_module, rebuild=launches.rebuild)
        operators = set(torch._C._dispatch_get_all_op_names()).difference(others)
        launches.operators |= operators
        launches.languages.add(CUDA.name)
        if operators or not is_module:
            launches.loaded += kernels
        else:
            for kernel in kernels:
                launches.note(kernel)
        if not isinstance(module, ModuleType):
            return module
        if mode.startswith("compile"):
            return skipped.extension(module)  # Its functions need a GPU.
        wrap_functions(module, lambda _: kernels, launches)
        return module

    JIT_COMPILE.replace(jit_compile)


def load(
    extension: nvcc.Extension, arch: str, *, is_module: bool, rebuild: Rebuild | None = None
) -> tuple[Any, list[Kernel]]:
    """The light headers can pass a build, but only torch's own can fail one."""
    check_target(" ".join(nvcc.words(extension.cuda_flags)), arch)
    home = nvcc.cache_path(extension, arch)

    def built(*, light: bool) -> tuple[Any, list[Kernel]]:
        folder = home / ("light" if light else "plain")
        if not (report := folder / "report").exists():
            report.write_text(nvcc.build(extension, arch, folder, light=light))
        tf32 = {"uses_tf32": any(map(_TF32.search, extension.sources.values()))}
        kernels = [k.model_copy(update=tf32) for k in ptxas.kernels_in(report.read_text(), arch)]
        if rebuild:
            folder = rebuilds.relinked(extension, arch, folder, rebuild, light=light)
        libcuda.provide(extension, folder)
        return cpp_extension._import_module_from_library(extension.name, folder, is_module), kernels

    if is_module and extension.may_be_light and not (home / "plain").exists():
        with contextlib.suppress(ImportError):
            try:
                return built(light=True)
            except nvcc.BuildFailed as error:
                if re.search(r"^(ptxas|nvcc) .*(error|fatal)", str(error), re.MULTILINE):
                    raise  # No header has a part in these.
    return built(light=False)


def check_target(flags: str, arch: str) -> None:
    """A candidate's own flags are kept, as torch keeps them, and may name only other GPUs."""
    target = int(arch.removeprefix("sm_"))
    shorthand = re.findall(r"(?:^| )(?:-arch|--gpu-architecture)[= ](?:sm|compute)_(\d+)", flags)
    codes = [("compute", number, "") for number in shorthand]
    for listed in re.findall(r"\bcode=((?:\W*(?:sm|compute)_\w+)+)", flags):
        codes += re.findall(r"(sm|compute)_(\d+)([af]?)", listed)

    def runs(kind: str, number: int, suffix: str) -> bool:
        if suffix == "a":
            return number == target
        portable = kind == "compute" and not suffix
        return number <= target and (portable or number // 10 == target // 10)

    if codes and not any(runs(kind, int(number), suffix) for kind, number, suffix in codes):
        raise rejection("arch_compat", f"its nvcc flags build nothing for {arch}: {flags}", "L1")


def classify(error: BaseException, text: str) -> Halt | None:
    if not isinstance(error, nvcc.BuildFailed):
        return None
    return ptxas.rejection_for(str(error))
