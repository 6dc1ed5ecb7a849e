"""Building device code alone, for a target and with no GPU."""

import pickle
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from cuda.bindings import nvrtc

from farm.host.atomic import atomic_write
from farm.languages.nvidia.nvcc import BuildFailed, cache_path, toolkit

_PRELUDE = "#include <tl_templates/cuda/nvrtc_std.h>\n#line 1\n"
FILE = "kernel.cu"


class Cubin(NamedTuple):
    cubin: bytes
    report: str  # ptxas's.
    ptx: str


def build(code: str, arch: str, options: list[str]) -> Cubin:
    """NVRTC can pass a build, but only nvcc can fail one."""
    kept = cache_path(code, arch, options)
    if kept.exists():
        return pickle.loads(kept.read_bytes())
    options = [*options, f"-arch={arch}", "-w", "--ptxas-options=-v"]
    built = _with_nvrtc(code, options) or _with_nvcc(code, options)
    kept.parent.mkdir(exist_ok=True)
    with atomic_write(kept) as draft:  # An autotuner's threads may build the same code.
        draft.write_bytes(pickle.dumps(built))
    return built


def _with_nvrtc(code: str, options: list[str]) -> Cubin | None:
    includes = (f"-I{toolkit()}/include/{folder}" for folder in ("", "cccl", "cccl/cuda/std"))
    flags = [*options, *includes, "-default-device", "-lineinfo", "-D__CUDACC_VER_MAJOR__=13"]
    _, program = nvrtc.nvrtcCreateProgram((_PRELUDE + code).encode(), FILE.encode(), 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [f.encode() for f in flags])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            return None
        cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        ptx = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
        nvrtc.nvrtcGetPTX(program, ptx)
        nvrtc.nvrtcGetCUBIN(program, cubin)
        nvrtc.nvrtcGetProgramLog(program, log)
        return Cubin(bytes(cubin), log.decode(errors="replace"), ptx.decode(errors="replace"))
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _with_nvcc(code: str, options: list[str]) -> Cubin:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, FILE).write_text(code, "utf-8")
        flags = ["--cubin", "-O3", "-lineinfo", "--keep", *options]
        command = [str(toolkit() / "bin/nvcc"), *flags, FILE]
        done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
        if done.returncode:
            raise BuildFailed(done.stdout + done.stderr)
        ptx = Path(folder, "kernel.ptx").read_text(errors="replace")
        return Cubin(Path(folder, "kernel.cubin").read_bytes(), done.stderr, ptx)
