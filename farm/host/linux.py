"""System calls that Python does not offer, or that conda's builds of it leave out."""

import ctypes
import fcntl
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager

libc = ctypes.CDLL(None, use_errno=True)

_PIDFD_OPEN = 434
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_MAP_FIXED = 0x10
_F_ADD_SEALS, _F_SEAL_SHRINK, _F_SEAL_GROW = 1033, 2, 4


def check(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def as_longs(*arguments: object) -> list[object]:
    """Variadic calls read whole registers."""
    return [ctypes.c_long(a) if isinstance(a, int) else a for a in arguments]


def syscall(*arguments: object) -> int:
    return check(libc.syscall(*as_longs(*arguments)))


def pidfd_open(pid: int) -> int:
    """A descriptor that is readable once the process has ended, whoever reaps it."""
    return syscall(_PIDFD_OPEN, pid, 0)


def sealed_memory(name: bytes, size: int) -> int:
    """A descriptor of memory that nobody can resize, which would kill its readers with SIGBUS."""
    descriptor = check(libc.memfd_create(name, _MFD_CLOEXEC | _MFD_ALLOW_SEALING))
    os.ftruncate(descriptor, size)
    fcntl.fcntl(descriptor, _F_ADD_SEALS, _F_SEAL_SHRINK | _F_SEAL_GROW)
    return descriptor


@contextmanager
def mapped_repeatedly(descriptor: int, size: int, copies: int) -> Iterator[int]:
    """The address of so many mappings of one file, end to end."""
    map_memory = ctypes.CFUNCTYPE(*[ctypes.c_long] * 7, use_errno=True)(("mmap", libc))
    start = check(map_memory(0, size * copies, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0))
    try:
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED
        for address in range(start, start + size * copies, size):
            check(map_memory(address, size, access, flags, descriptor, 0))
        yield start
    finally:
        libc.munmap(*as_longs(start, size * copies))
