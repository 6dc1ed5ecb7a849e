"""Building device code alone, for a target and with no GPU."""

import pickle
import subprocess
import tempfile
from pathlib import Path

from cuda.bindings import nvrtc

from farm.drafts import draft_of
from farm.dsl.nvcc import BuildFailed, cache_path, toolkit

# NVRTC cannot compile TileLang 0.1.9's templates for these.
_NVCC_ONLY = ("sm_100", "sm_103")
_PRELUDE = "#include <tl_templates/cuda/nvrtc_std.h>\n"


def build(code: str, arch: str, options: list[str]) -> tuple[bytes, str]:
    """The cubin and ptxas's report. NVRTC can pass a build, but only nvcc can fail one."""
    kept = cache_path(code, arch, options)
    if kept.exists():
        return pickle.loads(kept.read_bytes())
    options = [*options, f"-arch={arch}", "-w", "--ptxas-options=-v"]
    built = None if arch.startswith(_NVCC_ONLY) else _with_nvrtc(code, options)
    built = built or _with_nvcc(code, options)
    kept.parent.mkdir(exist_ok=True)
    with draft_of(kept) as draft:  # An autotuner's threads may build the same code.
        draft.write_bytes(pickle.dumps(built))
    return built


def _with_nvrtc(code: str, options: list[str]) -> tuple[bytes, str] | None:
    includes = (f"-I{toolkit()}/include/{folder}" for folder in ("", "cccl", "cccl/cuda/std"))
    flags = [*options, *includes, "-default-device", "-lineinfo", "-D__CUDACC_VER_MAJOR__=13"]
    _, program = nvrtc.nvrtcCreateProgram((_PRELUDE + code).encode(), b"kernel.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [f.encode() for f in flags])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            return None
        cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
        nvrtc.nvrtcGetProgramLog(program, log)
        return bytes(cubin), log.decode(errors="replace")
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _with_nvcc(code: str, options: list[str]) -> tuple[bytes, str]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.cu").write_text(code, "utf-8")
        command = [
            str(toolkit() / "bin/nvcc"),
            "--cubin",
            "-O3",
            "-lineinfo",
            *options,
            "kernel.cu",
        ]
        done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
        if done.returncode:
            raise BuildFailed(done.stdout + done.stderr)
        return Path(folder, "kernel.cubin").read_bytes(), done.stderr
