"""One device's corner of its node: a zygote, scratch folders, and the lock that timing takes."""

import logging
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import pynvml

from farm.host.hardware import Hardware, minor_numbers, uuid_of
from farm.host.locks import lock, lock_in_turn, lock_one_of, turnstile_of
from farm.host.scratch import clear_abandoned, new_scratch
from farm.sandbox import gpu_files
from farm.schema.errors import Lost
from farm.sources.source import Source

MIN_FREE_BYTES = 2**25
NEW_CONTEXTS = 6
PROBE_S = 120
_PREFIX = "farm-"
# All that a runner inherits. Ray's token and cloud credentials are among what it does not.
_INHERITED = (
    "PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONPYCACHEPREFIX", "CUDA_HOME", "CC", "CXX",
    "TRITON_LIBCUDA_PATH",
)  # fmt: skip
# Or glibc maps each large tensor anew, and page faults are most of what a CPU is timed doing.
STEADY_MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**30)}
# Each copy engine's 8 queues are half the cost of a context, and slow the making of every other.
# Kernels keep their 8, or streams would wait for one another.
FEW_QUEUES = {"CUDA_DEVICE_MAX_COPY_CONNECTIONS": "1"}
SETTINGS = {
    "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    "LANG": "C.UTF-8",
    "USER": "runner",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # The other check starts CUDA, which no fork survives.
    "PYTHONUNBUFFERED": "1",
    **STEADY_MALLOC,
}
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Workspace:
    """A program's source, which it cannot change, and the caches that its levels hand on."""

    source: Path
    scratch: Path


@dataclass(frozen=True)
class DeviceContext:
    root: Path
    hardware: Hardware
    lacks: list[str]  # Means of confinement that this host does not offer.

    @property
    def private(self) -> Path:
        return self.root / "private"

    @property
    def zygote_socket(self) -> Path:
        return self.private / "zygote"

    @property
    def baseline_cache(self) -> Path:
        """Only baselines, which are trusted, may touch it."""
        return self.root / "baselines"

    def folder(self, job_id: str) -> Path:
        return self.root / job_id

    def workspace(self, job_id: str, side: str, source: Source) -> Workspace:
        base = self.folder(job_id) / side
        workspace = Workspace(base / "source", base / "scratch")
        if not base.exists():
            self.refuse_if_full()
            source.write(workspace.source)
            workspace.scratch.mkdir()
        return workspace

    @contextmanager
    def device(self, *, alone: bool, long: bool = False) -> Iterator[None]:
        """Judges share the device one input at a time, so one that times never waits for long.

        It first waits out the `long` steps, and lets the others go on meanwhile. New long steps
        wait until nobody is waiting to time, and so overlap, where turn by turn they would add up.
        """
        long_steps = self.private / "long"
        with ExitStack() as held:
            if alone:
                waiting = held.enter_context(lock(turnstile_of(long_steps), shared=True))
                lock(long_steps).close()
            elif long:
                held.enter_context(lock_in_turn(long_steps, shared=True))
            held.enter_context(lock_in_turn(self.private / "device", shared=not alone))
            if alone:
                waiting.close()
            self.note_progress()
            yield

    def contexts(self, *, changing: bool) -> IO[str]:
        """Making or ending a CUDA context uses the GPU, and takes too long to wait for a turn.

        Those who are `changing` them share this lock, and one who needs stillness has it alone.
        Take it before the device.
        """
        return lock_in_turn(self.private / "contexts", shared=changing)

    @contextmanager
    def new_context(self) -> Iterator[None]:
        """A few at once keep the driver busy. Each more delays every allocation on the GPU.

        Stillness waits for those few, and not for the queue behind them.
        """
        with lock_one_of(self.private / "new-context", NEW_CONTEXTS), self.contexts(changing=True):
            yield

    def note_progress(self) -> None:
        os.utime(self.private)

    def idle_s(self) -> float:
        return time.time() - self.private.stat().st_mtime

    def refuse_if_full(self) -> None:
        """With no room for its files, any candidate fails, and in any words."""
        if shutil.disk_usage(self.root).free < MIN_FREE_BYTES:
            raise Lost(f"the disk of {self.root} is full")


def missing_confinement() -> list[str]:
    probe = [sys.executable, "-P", "-m", "farm.sandbox.confinement"]
    return subprocess.run(probe, capture_output=True, text=True, check=True).stdout.split()


def gpu_isolation(hardware: Hardware, scratch: Path) -> dict[str, str]:
    """The environment that keeps a zygote's runners to their own GPUs. Empty if none does."""
    try:
        isolating = {gpu_files.MINORS: ",".join(map(str, minor_numbers()))}
        probe = [sys.executable, "-P", "-m", "farm.sandbox.gpu_probe"]
        subprocess.run(
            [*probe, hardware.index, scratch, uuid_of(hardware)],
            env=_inherited() | SETTINGS | isolating,
            timeout=PROBE_S,
            check=True,
        )
    except (pynvml.NVMLError, subprocess.SubprocessError):
        logger.exception("runners cannot be kept from the other GPUs")
        return {}
    return isolating


def _inherited() -> dict[str, str]:
    return {name: os.environ[name] for name in _INHERITED if name in os.environ}


class DeviceContextOwner:
    def __init__(self, hardware: Hardware, hidden: list[Path]) -> None:
        clear_abandoned(temporary := Path(tempfile.gettempdir()), _PREFIX)
        root, self._tenancy = new_scratch(temporary, _PREFIX)
        has_neighbours = hardware.device == "cuda" and len(gpu_files.numbered()) > 1
        self._isolation = gpu_isolation(hardware, root) if has_neighbours else {}
        lacks = missing_confinement()
        if has_neighbours and not self._isolation:
            lacks.append("gpu_isolation")
        self.device_context = DeviceContext(root, hardware, lacks)
        self.device_context.private.mkdir()
        self.device_context.baseline_cache.mkdir()
        self._hidden = [self.device_context.private, *hidden]
        self._zygote = self._start_zygote()

    def revive(self) -> None:
        if self._zygote.poll() is not None:
            self._zygote = self._start_zygote()

    def close(self) -> None:
        self._zygote.communicate()
        self._tenancy.close()

    def _start_zygote(self) -> subprocess.Popen[bytes]:
        environment = _inherited() | self._isolation
        # ninja is beside the interpreter, whether or not its environment is active.
        environment["PATH"] = (
            f"{sysconfig.get_path('scripts')}:{os.environ.get('PATH', os.defpath)}"
        )
        environment |= SETTINGS | {
            "HOME": str(self.device_context.private),
            "TMPDIR": str(self.device_context.private),
        }
        self.device_context.zygote_socket.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(str(self.device_context.zygote_socket))
            listener.listen(256)
            arguments = [
                listener.fileno(),
                self.device_context.root,
                self.device_context.hardware.device,
                ",".join(self.device_context.lacks),
                *self._hidden,
            ]
            return subprocess.Popen(
                [sys.executable, "-P", "-m", "farm.sandbox.zygote", *map(str, arguments)],
                stdin=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                cwd="/",
                env=environment,
            )
