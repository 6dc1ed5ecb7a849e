"""Building a kernel again from its PTX, for a check that needs it changed."""

import re
import subprocess
import tempfile
from pathlib import Path

from triton import knobs

from farm.languages import Rebuild
from farm.languages.nvidia import nvcc
from farm.languages.nvidia.delays import ENTRY, with_delays
from farm.schema.results import MAX_NAME

REBUILT: set[str] = set()  # The kernels that this process has built again, by name.
_NEWEST_PTX = "9.3"  # That Triton's newer ptxas reads.
# Host code hands the runtime its device code through this function, in a wrapper of four fields.
_REGISTER = "__cudaRegisterFatBinary"
_SUBSTITUTE = """
asm(".pushsection .rodata; .balign 16; code{n}: .incbin \\"{n}.fatbin\\"; .popsection");
extern "C" __attribute__((visibility("hidden"))) const char code{n}[];
struct Wrapper{n} {{ int magic, version; const void *code, *file; }};
extern "C" void** {register}(void*);
extern "C" __attribute__((visibility("hidden"))) void** register{n}(Wrapper{n}* shipped) {{
  static Wrapper{n} own = {{shipped->magic, shipped->version, code{n}, shipped->file}};
  return {register}(&own);
}}
"""


def binary(
    ptx: str, arch: str, how: Rebuild, kind: str = "cubin", ptxas: str | None = None
) -> bytes:
    """`ptxas` is for a compiler that brings its own, as its PTX may be too new for nvcc's."""
    target = arch + re.findall(r"\.target sm_\d+([af]?)", ptx)[0]
    flags = []
    match how:
        case "delayed":
            ptx = with_delays(ptx)
        case "idle":
            ptx = ENTRY.sub(r"\g<0> ret;", ptx)
        case "unoptimised":
            flags = ["-O0", "-lineinfo"]
    if ptxas:
        command = [ptxas, f"--gpu-name={target}", *flags]
    else:
        command = [str(nvcc.toolkit() / "bin/nvcc"), f"--{kind}", nvcc.target_flag(target)]
        command += [f"-Xptxas={flag}" for flag in flags]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "again.ptx").write_text(ptx.rstrip("\0"), "utf-8")
        nvcc.run_together([[*command, "again.ptx", "-o", "again"]], Path(folder))
        _note_kernels(ptx)
        return Path(folder, "again").read_bytes()


def with_newest_ptxas(ptx: str, arch: str, how: Rebuild) -> bytes | None:
    """For a compiler that does not lend its own. None if an instruction is too new for this one."""
    ptx = re.sub(r"\.version \S+", f".version {_NEWEST_PTX}", ptx)
    try:
        return binary(ptx, arch, how, ptxas=knobs.nvidia.ptxas_blackwell.path)
    except nvcc.BuildFailed:
        return None


def relinked(
    extension: nvcc.Extension, arch: str, built: Path, how: Rebuild, *, light: bool
) -> Path:
    """The folder of a library with the same host code, whose kernels are built again."""
    if ((folder := built / how) / f"{extension.name}.so").exists():
        _note_kernels("\n".join(nvcc.ptx_in(built, arch)))
        return folder
    folder.mkdir(exist_ok=True)
    substitutes = ""
    for n, file in enumerate(extension.sources):
        if file.endswith(".cu"):
            ptx = nvcc.ptx_in(built, arch, Path(file).stem)[-1]
            (folder / f"{n}.fatbin").write_bytes(binary(ptx, arch, how, "fatbin"))
            substitutes += _SUBSTITUTE.format(n=n, register=_REGISTER)
        renaming = ["objcopy", f"--redefine-sym={_REGISTER}=register{n}"]
        subprocess.run([*renaming, built / f"{file}.o", folder / f"{file}.o"], check=True)
    (folder / "substitutes.cpp").write_text(substitutes)
    nvcc.link(extension, folder, folder, ["-fPIC", "substitutes.cpp", *nvcc.libraries(light=light)])
    return folder


def _note_kernels(ptx: str) -> None:
    REBUILT.update(name[:MAX_NAME] for name in re.findall(r"\.entry\s+([\w$]+)", ptx))
