"""Has torch build CUDA with NVIDIA's wheels, as L1 does, so that a node needs no toolkit."""

import atexit
import os
import shutil
import tempfile
from importlib.metadata import distribution
from pathlib import Path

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
    searched = [str(links), os.environ.get("LIBRARY_PATH")]
    os.environ["LIBRARY_PATH"] = ":".join(filter(None, searched))
