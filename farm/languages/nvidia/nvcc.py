"""Building a torch extension with nvcc, for a target and with no GPU."""

import glob
import hashlib
import os
import re
import shlex
import subprocess
import sysconfig
import tempfile
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

from torch.utils import cpp_extension

from farm.host.toolchain import NVCC_PACKAGE, cutlass_headers

LIGHT_HEADER = Path(__file__).with_name("light") / "torch.h"
_TORCH_INCLUDE = re.compile(
    r"""^[ \t]*#[ \t]*include[ \t]*[<"]((?:torch|ATen|c10|pybind11)/.*?)[>"]""", re.MULTILINE
)
_LIGHT_COVERS = {
    "torch/extension.h", "torch/types.h", "torch/torch.h", "torch/all.h", "ATen/ATen.h",
    "torch/python.h", "torch/csrc/autograd/python_variable.h", "ATen/Dispatch.h",
    "ATen/cuda/CUDAContext.h", "ATen/cuda/EmptyTensor.h", "ATen/cuda/Exceptions.h",
    "c10/cuda/CUDAStream.h", "c10/cuda/CUDAGuard.h", "c10/cuda/CUDAException.h",
    "c10/util/BFloat16.h", "c10/util/Half.h", "c10/util/Float8_e4m3fn.h", "c10/util/Optional.h",
    "pybind11/pybind11.h", "pybind11/stl.h",
}  # fmt: skip
_NARROW_TYPE = re.compile(r"half|bfloat16|float8", re.IGNORECASE)
_TARGET_FLAG = re.compile(r"-arch|--gpu-architecture|-gencode|--generate-code")
_SHORTHAND = ("-arch", "--gpu-architecture")
_FIRST_SPECIFIC = 90  # Earlier GPUs have no architecture-specific target.
_DRIVER = ("-lcuda", "-l:libcuda.so", "-l:libcuda.so.1")
_KEPT = "kept"
_STANDARD = "-std=c++20"  # Torch's own.
_TORCH_LIBRARIES = ("c10", "c10_cuda", "torch_cpu", "torch_cuda", "torch", "torch_python")


class BuildFailed(Exception):
    """Holds the compiler's output."""


@dataclass(frozen=True)
class Extension:
    """What `load_inline` was asked for. `sources` holds each file's text by its name."""

    name: str
    sources: dict[str, str]
    cflags: list[str]
    cuda_flags: list[str]
    ldflags: list[str]
    includes: list[str]
    origin: str = "."  # Where the sources were, and so where their own headers may be.

    @property
    def may_be_light(self) -> bool:
        texts = self.sources.values()
        named = {header for text in texts for header in _TORCH_INCLUDE.findall(text)}
        return named <= _LIGHT_COVERS

    @property
    def links_driver(self) -> bool:
        return any(flag in _DRIVER for flag in words(self.ldflags))


def toolkit() -> Path:
    return Path(str(distribution(NVCC_PACKAGE).locate_file("nvidia/cu13")))


def cache_path(*terms: object) -> Path:
    """Where a build on these terms is kept for the candidate's later levels."""
    key = hashlib.sha256(repr(terms).encode()).hexdigest()[:16]
    return Path(os.environ["TORCH_EXTENSIONS_DIR"], key)


def build(extension: Extension, arch: str, folder: Path, *, light: bool) -> str:
    """Leaves NAME.so in the folder, and returns ptxas's report."""
    folder.mkdir(parents=True, exist_ok=True)
    common = _common_flags(extension, light=light)
    cxx = cpp_extension.get_cxx_compiler()
    commands: list[list[str]] = []
    for file, text in extension.sources.items():
        if light:
            text = _TORCH_INCLUDE.sub(f'#include "{LIGHT_HEADER}"', text)
        (folder / file).write_text(text, "utf-8")
        if file.endswith(".cu"):
            start = [*_nvcc(extension, arch), *common]
        else:
            start = [cxx, *common, "-fPIC", _STANDARD, *words(extension.cflags)]
        commands.insert(0, [*start, "-c", file, "-o", f"{file}.o"])
    (kept := folder / _KEPT).mkdir(exist_ok=True)
    try:
        report = run_together(commands, folder)
    finally:
        for path in set(kept.iterdir()) - set(kept.glob("*.ptx")):
            path.unlink(missing_ok=True)
    link(extension, folder, folder, libraries(light=light))
    return report


def ptx_of(extension: Extension, arch: str, folder: Path, flags: list[str]) -> list[str]:
    """Of the sources of a light build in that folder, compiled again with more flags."""
    start = [*_nvcc(extension, arch), *_common_flags(extension, light=True), *flags, "--ptx"]
    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / _KEPT).mkdir()
        files = [str(folder / file) for file in extension.sources if file.endswith(".cu")]
        run_together([[*start, file] for file in files], Path(scratch))
        return [path.read_text(errors="replace") for path in Path(scratch).glob("*.ptx")]


def _nvcc(extension: Extension, arch: str) -> list[str]:
    return [str(toolkit() / "bin/nvcc"), *_nvcc_flags(extension.cuda_flags, arch)]


def _common_flags(extension: Extension, *, light: bool) -> list[str]:
    home = toolkit()
    system = [*cpp_extension.include_paths(), home / "include", sysconfig.get_path("include")]
    system += [home / "include/cccl", *cutlass_headers()]  # nvcc adds the first, and g++ does not.
    common = [f"-DTORCH_EXTENSION_NAME={extension.name}", "-DTORCH_API_INCLUDE_EXTENSION_H"]
    common += [f"-I{path}" for path in (extension.origin, *extension.includes)]
    common += [word for path in system for word in ("-isystem", str(path))]
    if light and any(map(_NARROW_TYPE.search, extension.sources.values())):
        common.append("-DFARM_NARROW_TYPES")
    return common


def libraries(*, light: bool) -> list[str]:
    torch = [f"-L{cpp_extension.TORCH_LIB_PATH}", *(f"-l{name}" for name in _TORCH_LIBRARIES)]
    return [] if light else torch


def link(extension: Extension, objects: Path, folder: Path, flags: list[str]) -> None:
    """The driver is left for `cuda_driver` to load, as few hosts have a libcuda.so to link."""
    home = toolkit()
    command = [cpp_extension.get_cxx_compiler(), "-shared"]
    command += [str(objects / f"{file}.o") for file in extension.sources]
    command += [f"-L{home / 'lib'}", f"-Wl,-rpath,{home / 'lib'}", "-l:libcudart.so.13"]
    command += [_versioned(flag, home) for flag in words(extension.ldflags) if flag not in _DRIVER]
    run_together([[*command, *flags, "-o", f"{extension.name}.so"]], folder)


def undefined_symbols(pattern: str, *binaries: Path) -> list[str]:
    listing = ["nm", "--undefined-only", "--format=just-symbols", *map(str, binaries)]
    return re.findall(f"^{pattern}$", subprocess.check_output(listing, text=True), re.MULTILINE)


def ptx_in(folder: Path, arch: str, stem: str | None = None) -> list[str]:
    """Of a build that was left there. Where it has several targets, the nearest comes last."""
    paths = (folder / _KEPT).glob(f"{glob.escape(stem)}.*ptx" if stem else "*.ptx")
    texts = (path.read_text(errors="replace") for path in paths)
    by_target = sorted((int(re.findall(r"\.target sm_(\d+)", text)[0]), text) for text in texts)
    return [text for target, text in by_target if target <= int(arch.removeprefix("sm_"))]


def words(flags: list[str]) -> list[str]:
    """torch hands its flags to a shell."""
    return shlex.split(" ".join(flags))


def target_flag(arch: str) -> str:
    return f"-gencode=arch={arch.replace('sm', 'compute')},code={arch}"


def specific(arch: str) -> str:
    """The target that has all of a GPU's instructions, such as wgmma or tcgen05."""
    return arch + "a" * (int(arch.removeprefix("sm_")) >= _FIRST_SPECIFIC)


def _targeted(flags: list[str], arch: str) -> list[str]:
    """`-arch=sm_90a` also makes PTX for plain sm_90, in which wgmma is an error."""
    joined: list[str] = []
    for flag in flags:
        joined.append(f"{joined.pop()}={flag}" if joined and joined[-1] in _SHORTHAND else flag)
    this_gpu = {f"{option}={name}" for option in _SHORTHAND for name in ("native", specific(arch))}
    others = [flag for flag in joined if flag not in this_gpu]
    if others == joined and any(map(_TARGET_FLAG.match, others)):
        return others
    return [*others, target_flag(specific(arch))]


def _nvcc_flags(given: list[str], arch: str) -> list[str]:
    """Those that torch would pass, on a host whose GPU is the target."""
    flags = _targeted(words(given), arch)
    if not any(flag.startswith("-std=") for flag in flags):
        flags.append(_STANDARD)
    if host_compiler := os.environ.get("CC"):
        flags += ["-ccbin", host_compiler]
    reports = ["--resource-usage", "-lineinfo", "--keep", f"--keep-dir={_KEPT}"]
    return [*cpp_extension.COMMON_NVCC_FLAGS, "-Xcompiler=-fPIC", *reports, *flags]


def _versioned(flag: str, home: Path) -> str:
    """NVIDIA's wheels hold libcublas.so.13, and no libcublas.so for `-lcublas` to find."""
    found = next((home / "lib").glob(f"lib{flag[2:]}.so.*"), None) if flag[:2] == "-l" else None
    return f"-l:{found.name}" if found else flag


def run_together(commands: list[list[str]], folder: Path) -> str:
    logs = [folder / f"{number}.log" for number in range(len(commands))]
    processes = []
    for command, log in zip(commands, logs, strict=True):
        with log.open("w") as file:
            processes.append(subprocess.Popen(command, cwd=folder, stdout=file, stderr=file))
    for process, log in zip(processes, logs, strict=True):
        if process.wait():
            for other in processes:
                other.terminate()
            raise BuildFailed(log.read_text(errors="replace"))
    return "".join(log.read_text(errors="replace") for log in logs)
