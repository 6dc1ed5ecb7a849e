"""The terms on which one process is confined, and how it enters them."""

import os
import resource
import sys
from dataclasses import dataclass, field
from pathlib import Path

from farm.sandbox import confinement, gpu_files
from farm.schema.config import Limits

_SYSTEM = (
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
    "/etc",
    "/opt",
    "/sys",
    "/proc",
    "/dev/random",
)
_DEVICES = ("/dev/null", "/dev/zero", "/dev/urandom")
_SEARCH_PATHS = ("LD_LIBRARY_PATH", "CUDA_HOME", "PYTHONPYCACHEPREFIX")
MAX_FILE_BYTES = 8 * 2**30


@dataclass(frozen=True)
class SandboxSpec:
    scratch: Path
    limits: Limits
    readable: list[Path] = field(default_factory=list)
    writable: list[Path] = field(default_factory=list)
    gpu: str = ""  # The indices of its GPUs, with commas.
    environment: dict[str, str] = field(default_factory=dict)
    # A program to run in place of a runner. Its processes may connect to one another.
    command: list[str] | None = None

    def enter(self, hidden: list[Path], lacks: list[str]) -> None:
        os.setsid()
        confinement.die_with_parent()
        devices = [*map(Path, _DEVICES), *gpu_files.keep_to(self.gpu)]
        self._set_environment()
        readable = [*installation(), *self.readable]
        writable = [self.scratch, *self.writable]
        if "namespaces" not in lacks:
            needed = [path.resolve() for path in readable + writable]
            to_hide = [h for h in hidden if not any(path.is_relative_to(h) for path in needed)]
            confinement.remount(writable, to_hide)
            writable += [Path("/proc"), Path("/dev/shm")]
        else:
            writable += [Path("/proc/self/task"), *[Path("/dev/shm")] * bool(self.command)]
        os.chdir(self.scratch)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_FILE_BYTES, MAX_FILE_BYTES))
        confinement.drop_privileges()
        if "landlock" not in lacks:
            confinement.restrict_files(readable, writable + devices)
        if "seccomp" not in lacks and not self.command:
            confinement.forbid_connections()

    def _set_environment(self) -> None:
        scratch = str(self.scratch)
        os.environ.update(
            HOME=scratch,
            TMPDIR=scratch,
            TRITON_CACHE_DIR=f"{scratch}/triton",
            TORCH_EXTENSIONS_DIR=f"{scratch}/extensions",
            TORCHINDUCTOR_CACHE_DIR=f"{scratch}/inductor",
        )
        os.environ.update(self.environment)


def installation() -> list[Path]:
    listed = [part for name in _SEARCH_PATHS for part in os.environ.get(name, "").split(":")]
    names = [*_SYSTEM, sys.prefix, sys.base_prefix, *sys.path, *listed]
    return [Path(name) for name in names if name.startswith("/")]
