"""Building a kernel again with sleeps of random length, so that its warps fall out of step."""

import re
import subprocess
import tempfile
from pathlib import Path

from farm.dsl import nvcc

_ENTRY = re.compile(r"\.entry\b[^{;]*\{")
_WAIT = re.compile(r"\b(bar(rier)?(\.cta)?\.(sync|red)|mbarrier\.(try|test)_wait)\b[^;]*;")
# All of a warp's threads read one clock, and so sleep alike. It sleeps for up to 2**BITS ns.
_SLEEP = (
    " {{ .reg .b32 farm_ns, farm_warp; mov.u32 farm_ns, %clock; mov.u32 farm_warp, %warpid;"
    " mad.lo.u32 farm_ns, farm_warp, 977, farm_ns; mul.lo.u32 farm_ns, farm_ns, 0x9E3779B1;"
    " shr.u32 farm_ns, farm_ns, {shift}; nanosleep.u32 farm_ns; }}"
)
_AT_ENTRY_BITS, _AFTER_WAIT_BITS = 16, 12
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


def with_delays(ptx: str) -> str:
    """A warp sleeps when it starts, and after each barrier. A right kernel stays right."""
    for pattern, bits in ((_ENTRY, _AT_ENTRY_BITS), (_WAIT, _AFTER_WAIT_BITS)):
        ptx = pattern.sub(r"\g<0>" + _SLEEP.format(shift=32 - bits), ptx)
    return ptx


def binary(ptx: str, arch: str, kind: str = "cubin") -> bytes:
    target = arch + re.findall(r"\.target sm_\d+([af]?)", ptx)[0]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "late.ptx").write_text(with_delays(ptx.rstrip("\0")), "utf-8")
        command = [str(nvcc.toolkit() / "bin/nvcc"), f"--{kind}", nvcc.target_flag(target)]
        nvcc.run_together([[*command, "late.ptx"]], Path(folder))
        return Path(folder, f"late.{kind}").read_bytes()


def relinked(extension: nvcc.Extension, arch: str, built: Path, *, light: bool) -> Path:
    """The folder of a library with the same host code, whose kernels have the delays."""
    if ((folder := built / "delayed") / f"{extension.name}.so").exists():
        return folder
    folder.mkdir(exist_ok=True)
    substitutes = ""
    for n, file in enumerate(extension.sources):
        if file.endswith(".cu"):
            ptx = nvcc.ptx_in(built, arch, Path(file).stem)[-1]
            (folder / f"{n}.fatbin").write_bytes(binary(ptx, arch, "fatbin"))
            substitutes += _SUBSTITUTE.format(n=n, register=_REGISTER)
        renaming = ["objcopy", f"--redefine-sym={_REGISTER}=register{n}"]
        subprocess.run([*renaming, built / f"{file}.o", folder / f"{file}.o"], check=True)
    (folder / "substitutes.cpp").write_text(substitutes)
    nvcc.link(extension, folder, folder, ["-fPIC", "substitutes.cpp", *nvcc.libraries(light=light)])
    return folder
