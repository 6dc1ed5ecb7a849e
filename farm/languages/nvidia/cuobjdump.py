"""What a binary says of its kernels, for a compiler that keeps ptxas's report to itself."""

import re
import subprocess
import tempfile

from triton import knobs

from farm.schema.results import MAX_NAME, Kernel

_USAGE = re.compile(r"Function (\S+):\s+REG:(\d+) .*SHARED:(\d+)")
_RESERVED_BYTES = 1024  # Of shared memory. Since Hopper, binaries count the driver's too.
_TF32_PRODUCT = re.compile(r"mma\b\S*(\.|::)tf32\b")


def kernels_in(cubin: bytes, ptx: str, arch: str) -> dict[str, Kernel]:
    """By their whole symbols."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        command = [knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    reserved = _RESERVED_BYTES * (int(arch.removeprefix("sm_")) >= 90)
    bodies = dict(entry.split("(", 1) for entry in ptx.split(".entry ")[1:])
    return {
        name: Kernel(
            name=name[:MAX_NAME],
            registers=int(registers),
            shared_bytes=max(0, int(shared) - reserved),
            uses_tf32=bool(_TF32_PRODUCT.search(bodies[name])),
        )
        for name, registers, shared in _USAGE.findall(report)
        if name in bodies
    }
