"""Linux's means of confining a process: namespaces, Landlock and seccomp, none needing root."""

import ctypes
import fcntl
import os
import platform
import socket
import struct
from collections.abc import Iterable
from pathlib import Path

from farm.host.linux import as_longs, check, libc, syscall

_NEWNS, _NEWIPC, _NEWUSER, _NEWPID, _NEWNET = 0x20000, 0x8000000, 0x10000000, 0x20000000, 0x40000000
_MS_NOSUID_NODEV_NOEXEC, _MS_BIND, _MS_REC, _MS_PRIVATE = 0xE, 0x1000, 0x4000, 0x40000
_MOUNT_SETATTR, _AT_RECURSIVE, _MOUNT_ATTR_RDONLY = 442, 0x8000, 1
_LANDLOCK_CREATE, _LANDLOCK_ADD, _LANDLOCK_RESTRICT = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_PR_SET_PDEATHSIG, _PR_SET_SECCOMP, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 1, 22, 36, 38
# The audit architecture, and the numbers of socket() and connect().
_SYSCALLS = {"x86_64": (0xC000003E, 41, 42), "aarch64": (0xC00000B7, 198, 203)}
_IO_URING_SETUP = 425


def _prctl(option: int, first: int, second: object = 0) -> None:
    check(libc.prctl(*as_longs(option, first, second, 0, 0)))


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, 9)


def enter_namespaces() -> None:
    """The caller's next child is process 1 of a tree that ends with it, and sees only loopback."""
    uid, gid = os.getuid(), os.getgid()
    check(libc.unshare(_NEWUSER | _NEWPID | _NEWNET | _NEWIPC))
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
    Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
    with socket.socket() as control:  # SIOCSIFFLAGS: up and running.
        fcntl.ioctl(control, 0x8914, struct.pack("16sH22x", b"lo", 0x41))


def _mount(source: str | Path, target: str | Path, kind: str, flags: int, data: str = "") -> None:
    names = map(os.fsencode, (source, target, kind))
    check(libc.mount(*names, ctypes.c_ulong(flags), data.encode()))


def _bind(path: Path, *, read_only: bool) -> None:
    _mount(path, path, "", _MS_BIND | _MS_REC)
    _set_read_only(path, read_only)


def _set_read_only(path: Path, read_only: bool) -> None:
    change = (_MOUNT_ATTR_RDONLY, 0) if read_only else (0, _MOUNT_ATTR_RDONLY)
    attributes = struct.pack("4Q", *change, 0, 0)
    syscall(_MOUNT_SETATTR, -100, os.fsencode(path), _AT_RECURSIVE, attributes, len(attributes))


def remount(writable: Iterable[Path], hidden: Iterable[Path]) -> None:
    """For process 1. Landlock governs neither chmod nor connecting to a socket file; mounts do."""
    check(libc.unshare(_NEWNS))
    _mount("", "/", "", _MS_REC | _MS_PRIVATE)
    _mount("proc", "/proc", "proc", _MS_NOSUID_NODEV_NOEXEC)
    for path in hidden:
        if path.is_dir():
            _mount("tmpfs", path, "tmpfs", 0, "size=4k")
    _set_read_only(Path("/"), True)
    for path in writable:
        _bind(path, read_only=False)
    _mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=1g")
    # CUDA does not start unless it can name its threads in /proc. The kernel's settings stay shut.
    _set_read_only(Path("/proc"), False)
    for name in ("sys", "sysrq-trigger", "irq", "bus", "fs", "acpi", "scsi", "driver"):
        if Path("/proc", name).exists():
            _bind(Path("/proc", name), read_only=True)


def landlock_abi() -> int:
    return max(0, libc.syscall(*as_longs(_LANDLOCK_CREATE, None, 0, 1)))


def restrict_files(readable: Iterable[Path], writable: Iterable[Path]) -> None:
    """Also stops ptrace of other processes and, from ABI 6, signals to them."""
    abi = landlock_abi()
    handled = (1 << {1: 13, 2: 14}.get(abi, 15)) - 1
    scopes = 0b11 if abi >= 6 else 0
    ruleset = syscall(_LANDLOCK_CREATE, struct.pack("3Q", handled, 0, scopes), 24, 0)
    for paths, rights in ((readable, _EXECUTE | _READ_FILE | _READ_DIR), (writable, handled)):
        for path in filter(os.path.exists, paths):
            of_a_file = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
            allowed = rights if path.is_dir() else rights & of_a_file
            descriptor = os.open(path, os.O_PATH)
            syscall(_LANDLOCK_ADD, ruleset, 1, struct.pack("=Qi", allowed, descriptor), 0)
            os.close(descriptor)
    syscall(_LANDLOCK_RESTRICT, ruleset, 0)
    os.close(ruleset)


def drop_privileges() -> None:
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    check(libc.capset(struct.pack("Ii", 0x20080522, 0), bytes(24)))


def forbid_connections() -> None:
    """A seccomp filter: no connect(), no internet socket, and no io_uring to do either."""
    arch, sys_socket, sys_connect = _SYSCALLS[platform.machine()]
    load, if_equal, if_at_least, finish = 0x20, 0x15, 0x35, 0x06
    program = [  # Operation, instructions skipped if true and if false, operand.
        (load, 0, 0, 4),
        (if_equal, 0, 9, arch),
        (load, 0, 0, 0),
        (if_at_least, 7, 0, 0x40000000),  # The x32 numbering.
        (if_equal, 6, 0, sys_connect),
        (if_equal, 5, 0, _IO_URING_SETUP),
        (if_equal, 0, 3, sys_socket),
        (load, 0, 0, 16),
        (if_equal, 2, 0, socket.AF_INET),
        (if_equal, 1, 0, socket.AF_INET6),
        (finish, 0, 0, 0x7FFF0000),  # Allow.
        (finish, 0, 0, 0x00050001),  # EPERM.
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    _prctl(_PR_SET_SECCOMP, 2, struct.pack("HP", len(program), ctypes.addressof(code)))


def missing_mechanisms() -> list[str]:
    """Tried in a child, as a host may allow the first step and refuse a later one."""

    def in_namespaces() -> None:
        enter_namespaces()
        if os.fork() == 0:
            remount([], [])
        elif os.wait()[1]:
            raise OSError

    def with_seccomp() -> None:
        drop_privileges()
        forbid_connections()

    missing = [] if landlock_abi() else ["landlock"]
    for name, attempt in (("namespaces", in_namespaces), ("seccomp", with_seccomp)):
        if (child := os.fork()) == 0:
            status = 1
            try:
                attempt()
                status = 0
            finally:
                os._exit(status)
        if os.waitpid(child, 0)[1]:
            missing.append(name)
    return missing


if __name__ == "__main__":
    print(*missing_mechanisms())
