"""Has torch build CUDA with NVIDIA's wheels, as L1 does, so that a node needs no toolkit."""

import atexit
import os
import re
import shutil
import tempfile
from importlib.metadata import distribution, distributions
from pathlib import Path
from typing import Any

import torch
from torch.utils import cpp_extension


def use_wheels() -> None:
    home = Path(str(distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13")))
    cpp_extension.CUDA_HOME = str(home)
    # They hold libcudart.so.13, and no libcudart.so for `-lcudart` to find.
    links = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, links, ignore_errors=True)
    libraries = {path.name.partition(".so.")[0]: path for path in home.glob("lib/*.so.*")}
    for name, path in libraries.items():
        (links / f"{name}.so").symlink_to(path)
    (links / "libcuda.so").write_text("INPUT(libcuda.so.1)")  # A linker script.
    _search("LIBRARY_PATH", links)
    for package in distributions(name="flashinfer-python"):
        cutlass = Path(str(package.locate_file("flashinfer/data/cutlass")))
        _search("CPLUS_INCLUDE_PATH", cutlass / "include", cutlass / "tools/util/include")
    shipped = cpp_extension._jit_compile

    def jit_compile(
        name: str, files: Any, cflags: Any, cuda_flags: Any, *rest: Any, **named: Any
    ) -> Any:
        if any(str(file).endswith(".cu") for file in files):
            cuda_flags = _specific(cuda_flags or [])
        return shipped(name, files, cflags, cuda_flags, *rest, **named)

    cpp_extension._jit_compile = jit_compile  # type: ignore[assignment]


def _search(variable: str, *folders: Path) -> None:
    os.environ[variable] = ":".join(filter(None, [*map(str, folders), os.environ.get(variable)]))


def _specific(flags: list[str]) -> list[str]:
    """For sm_90a or its like, which has wgmma or tcgen05, unless they name another target."""
    text = re.sub(r"(-arch|--gpu-architecture)[= ]native", "", " ".join(flags))
    if not re.search(r"(^| )(-arch|--gpu-architecture|-gencode|--generate-code)", text):
        major, minor = torch.cuda.get_device_capability()
        text += f" -arch=sm_{major}{minor}{'a' * (major >= 9)}"
    # The short form would also make PTX for plain sm_90, in which those are errors.
    long_form = r"-gencode=arch=compute_\2,code=sm_\2"
    return [re.sub(r"(-arch|--gpu-architecture)[= ]sm_(\d+a)", long_form, text)]
