"""What one block may ask of each GPU that the farm supports."""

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
