"""The GPU driver's library, for an extension that asks for `-lcuda`."""

import ctypes
from pathlib import Path

from torch.utils import cpp_extension

from farm.languages.nvidia import nvcc

_NO_DEVICE = 100  # A CUresult.


def provide(extension: nvcc.Extension, folder: Path) -> None:
    """Loads the driver for the library in `folder`. A host with none gets functions that fail."""
    if not extension.links_driver:
        return
    try:
        ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
    except OSError:
        names = nvcc.undefined_symbols(r"cu[A-Z]\w+", folder / f"{extension.name}.so")
        stubs = (f'extern "C" int {name}() {{ return {_NO_DEVICE}; }}\n' for name in names)
        (folder / "driver.cpp").write_text("".join(stubs))
        build = [cpp_extension.get_cxx_compiler(), "-shared", "driver.cpp", "-o", "driver.stub"]
        nvcc.run_together([build], folder)
        ctypes.CDLL(str(folder / "driver.stub"), ctypes.RTLD_GLOBAL)
