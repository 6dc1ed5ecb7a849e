"""What one block may ask of each GPU that the farm supports."""

from farm.schema.errors import rejection
from farm.schema.results import Kernel

SHARED_MEMORY_BYTES = {
    arch: kib * 1024
    for arch, kib in {
        "sm_80": 163, "sm_86": 99, "sm_89": 99, "sm_90": 227, "sm_100": 227, "sm_103": 227,
        "sm_120": 99,
    }.items()
}  # fmt: skip
MAX_BLOCK_THREADS = 1024


def too_much_shared(nbytes: int, arch: str) -> str | None:
    most = SHARED_MEMORY_BYTES[arch]
    words = f"{nbytes / 1024:g} KiB of shared memory; {arch} allows {most // 1024} KiB"
    return words if nbytes > most else None


def check_block(kernel: Kernel, threads: int, dynamic_bytes: int, arch: str) -> Kernel:
    """Adds what a launch asks for, and refuses what the driver would. 0 threads are unknown."""
    shared = (kernel.shared_bytes or 0) + dynamic_bytes
    if excess := too_much_shared(shared, arch):
        raise rejection("shared_memory", f"{kernel.name} needs {excess}", "L1")
    if threads > MAX_BLOCK_THREADS:
        fault = f"{kernel.name} has {threads} threads in a block; the limit is {MAX_BLOCK_THREADS}"
        raise rejection("register", fault, "L1")
    return kernel.model_copy(
        update={"shared_bytes": shared, "num_warps": -(-threads // 32) or None}
    )
