import os
import select
import subprocess

import pytest

from farm.host.linux import pidfd_open, sealed_memory


@pytest.fixture(autouse=True)
def as_in_conda(monkeypatch):
    for name in ("pidfd_open", "memfd_create"):
        monkeypatch.delattr(os, name, raising=False)


def test_a_pidfd_is_readable_once_its_process_has_ended():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        exited = pidfd_open(process.pid)
        assert select.select([exited], [], [], 0)[0] == []
        process.stdin.close()
        assert select.select([exited], [], [], 30)[0] == [exited]
    os.close(exited)
    with pytest.raises(ProcessLookupError):
        pidfd_open(process.pid)


@pytest.mark.parametrize("size", [0, 2**13])
def test_sealed_memory_keeps_its_size_and_is_not_inherited(size):
    descriptor = sealed_memory(b"test", 2**12)
    with pytest.raises(PermissionError):
        os.ftruncate(descriptor, size)
    assert (os.fstat(descriptor).st_size, os.get_inheritable(descriptor)) == (2**12, False)
    os.close(descriptor)
