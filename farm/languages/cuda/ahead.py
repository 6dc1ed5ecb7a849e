"""Running an extension's host code with no GPU, to learn how it launches its kernels."""

import ctypes
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from torch.utils import cpp_extension

from farm.languages.cuda import libcuda
from farm.languages.launches import Launches
from farm.languages.nvidia import nvcc
from farm.ptx.block import Launch
from farm.ptx.flow import Flow, flows_in
from farm.schema.errors import rejection

_STAND_IN = Path(__file__).with_name("runtime_stand_in.cpp")
_REPLACED = {
    "__cudaRegisterFunction": "farm_register",
    "__cudaGetKernel": "farm_get_kernel",
    "__cudaPushCallConfiguration": "farm_push",
    "__cudaPopCallConfiguration": "farm_pop",
    "__cudaLaunchKernel": "farm_launch",
    "cudaLaunchKernel": "farm_launch",
    "cudaLaunchCooperativeKernel": "farm_launch",
    "cudaLaunchKernelExC": "farm_launch_configured",
}
# A made-up answer to one of these could size a launch that is never made.
_QUESTION = re.compile(r"(?!cudaGet(Last)?Error)cuda\w*(Get|Occupancy|Query|Memcpy(?!ToSymbol))")
_ON_LAUNCH = ctypes.CFUNCTYPE(
    None, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint), ctypes.POINTER(ctypes.c_void_p)
)


def light_build(extension: nvcc.Extension, arch: str) -> Path:
    """The folder of L1's. The static check turns a rejection from here into a warning."""
    home = nvcc.cache_path(extension, arch)
    if (home / "plain").exists():
        raise rejection(
            "arch_compat", "it needs torch's own headers, whose tensors must be on a GPU"
        )
    if not ((folder := home / "light") / "report").exists():
        raise rejection("arch_compat", "L1 did not reach this build")
    return folder


def catch_launches(extension: nvcc.Extension, arch: str, launches: Launches) -> ModuleType:
    built = nvcc.ptx_in(light_build(extension, arch), arch)
    return load(extension, arch, built, launches.caught.append)


def load(
    extension: nvcc.Extension, arch: str, kernels: list[str], note: Callable[[Launch], None]
) -> ModuleType:
    """L1's objects, linked again so that each launch of the `kernels`, as PTX, is only noted."""
    folder = light_build(extension, arch)
    symbols = nvcc.undefined_symbols(r"_*cuda\w+", *folder.glob("*.o"))
    if question := next(filter(_QUESTION.match, symbols), None):
        raise rejection(
            "arch_compat", f"its host code calls {question}, which only a GPU can answer"
        )
    replacements = {
        symbol: _REPLACED.get(symbol.removesuffix("_ptsz"), "farm_succeed")
        for symbol in symbols
        if not symbol.startswith("cudaGetError")
    }
    flags = [f"-Wl,--defsym={symbol}={own}" for symbol, own in replacements.items()]
    flags += ["-fPIC", f"-I{nvcc.toolkit() / 'include'}", "-Wl,-Bsymbolic", str(_STAND_IN)]
    ahead = Path(tempfile.mkdtemp())  # Two checks may link at once.
    nvcc.link(extension, folder, ahead, flags)
    flows: dict[str, Flow] = {}
    headers = {h.name: h.read_text(errors="replace") for h in Path(extension.origin).glob("*.*h*")}
    for ptx in kernels:
        flows |= flows_in(ptx, headers | extension.sources)

    def on_launch(name: bytes, sizes: Any, pointers: Any) -> None:
        flow, (x, y, z, *block, shared_bytes) = flows[name.decode()], sizes[:7]
        widths = enumerate(flow.kernel.parameters.values())
        arguments = tuple(ctypes.string_at(pointers[number], size) for number, size in widths)
        note(Launch(flow, (x, y, z), tuple(block), arguments, shared_bytes))

    libcuda.provide(extension, ahead)
    module = cpp_extension._import_module_from_library(extension.name, ahead, True)
    module.on_launch = _ON_LAUNCH(on_launch)  # It must live as long as the library.
    hook = ctypes.c_void_p.in_dll(ctypes.CDLL(module.__file__), "farm_on_launch")
    hook.value = ctypes.cast(module.on_launch, ctypes.c_void_p).value
    return module
