"""What this machine can and cannot verify, and how to mend it."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pynvml

from farm.host import hardware, toolchain
from farm.host.home import Home
from farm.languages import cutile
from farm.languages.nvidia.limits import SHARED_MEMORY_BYTES
from farm.sandbox.device_context import missing_confinement
from farm.schema.errors import FarmError

MIN_DRIVER = 580  # For the CUDA 13 that torch is built with.
MIN_FREE_GIB = 2
_CONFINEMENT = {
    "namespaces": "allow unprivileged user namespaces (sysctl user.max_user_namespaces, and on "
    "Ubuntu kernel.apparmor_restrict_unprivileged_userns=0); in a container, allow `unshare`",
    "landlock": "use Linux 5.13 or later, with `landlock` in the `lsm=` boot parameter",
    "seccomp": "use a kernel with CONFIG_SECCOMP_FILTER",
}


class Observation(NamedTuple):
    subject: str
    found: str
    remedy: str | None = None  # None if all is well.
    fatal: bool = False  # Nothing can be verified until it is mended.


def diagnose() -> list[Observation]:
    return [*_gpus(), *_compiler(), *_sandbox(), *_disks()]


def _gpus() -> Iterator[Observation]:
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError:
        count = 0
    if not count:
        yield Observation(
            "GPU",
            "none: Triton gets L0, L1 and an interpreted L2; C++ for the CPU gets all five levels",
            f"for L3 and L4 of GPU kernels, use a host with NVIDIA's driver {MIN_DRIVER} or later",
        )
        return
    yield from map(_gpu, range(count))
    parameters = Path("/proc/driver/nvidia/params")
    for_admins = parameters.exists() and "RmProfilingAdminOnly: 1" in parameters.read_text()
    if not (ncu := shutil.which("ncu")):
        yield Observation(
            "ncu", "missing: L3's `ncu` fields are null", "put Nsight Compute on PATH"
        )
    elif for_admins:
        remedy = "load the driver with NVreg_RestrictProfilingToAdminUsers=0"
        yield Observation("ncu", "the driver keeps its counters for administrators", remedy)
    else:
        yield Observation("ncu", ncu)
    if sanitizer := shutil.which("compute-sanitizer"):
        yield Observation("sanitizer", sanitizer)
    else:
        remedy = "put the CUDA toolkit's compute-sanitizer on PATH"
        yield Observation("sanitizer", "missing: the deep checks run without it", remedy)


def _gpu(index: int) -> Observation:
    try:
        gpu = hardware.gpu(str(index))
    except (FarmError, pynvml.NVMLError) as error:
        return Observation("GPU", str(error), "use another GPU")
    found = f"{gpu.name}, {gpu.arch}, driver {gpu.driver}"
    if int((gpu.driver or "0").partition(".")[0]) < MIN_DRIVER:
        return Observation("GPU", found, f"install NVIDIA's driver {MIN_DRIVER} or later", True)
    if gpu.arch not in SHARED_MEMORY_BYTES:
        return Observation("GPU", found, f"use a GPU of {', '.join(SHARED_MEMORY_BYTES)}")
    return Observation("GPU", found)


def _compiler() -> Iterator[Observation]:
    if compiler := toolchain.compiler():
        yield Observation("compiler", compiler)
    else:
        found = "missing: C++ candidates, and Triton's launcher on a GPU, cannot be built"
        yield Observation("compiler", found, "install g++")
    if not toolchain.has_python_headers():
        yield Observation(
            "Python.h", "missing: no extension can be built", "install Python's headers"
        )
    if not toolchain.has_nvcc():
        found = "missing: CUDA and TileLang candidates cannot be built"
        yield Observation("nvcc", found, f"install {toolchain.NVCC_PACKAGE} with pip")
    if not toolchain.has_cuda_runtime():
        found = "missing: CUDA and TileLang candidates cannot be linked"
        yield Observation("libcudart", found, f"install {toolchain.RUNTIME_PACKAGE} with pip")
    if not cutile.has_compiler():
        found = "missing, or before 13.3: cuTile candidates cannot be built"
        yield Observation("tileiras", found, "run scripts/install_tileiras.sh")


def _sandbox() -> Iterator[Observation]:
    missing = missing_confinement()
    for name, remedy in _CONFINEMENT.items():
        if name in missing:
            yield Observation(name, "missing: candidates are confined without it", remedy)
        else:
            yield Observation(name, "confines candidates")


def _disks() -> Iterator[Observation]:
    try:
        folders = {"FARM_HOME": Home.from_environment().create().root}
    except FarmError as error:
        folders = {}
        yield Observation(
            "FARM_HOME", str(error), "set FARM_HOME to a folder that you can write", True
        )
    for name, folder in (folders | {"TMPDIR": Path(tempfile.gettempdir())}).items():
        free_gib = shutil.disk_usage(folder).free / 2**30
        remedy = f"free some space, or set {name}" if free_gib < MIN_FREE_GIB else None
        yield Observation(name, f"{folder}, with {free_gib:,.1f} GiB free", remedy)
