"""Keeps a runner to its own GPUs, by the device files that it may open.

CUDA_VISIBLE_DEVICES is only a request. The driver gives a GPU to any process that holds its file,
/dev/nvidiaN, where N is its minor number and not its index.
"""

import contextlib
import os
import re
from pathlib import Path

DEVICES = Path("/dev")
MINORS = "FARM_GPU_MINORS"  # Each GPU's minor number, by index. A zygote has it if it isolates.


def numbered() -> set[Path]:
    """The GPUs' own files, as against those of the driver, which every GPU needs."""
    return {path for path in DEVICES.glob("nvidia*") if re.fullmatch(r"nvidia\d+", path.name)}


def keep_to(indices: str) -> list[Path]:
    """Shows CUDA only these GPUs. Returns the device files that the process must be allowed."""
    chosen, foreign = [index for index in indices.split(",") if index], set()
    if minors := os.environ.pop(MINORS, None):
        own = [DEVICES / f"nvidia{minors.split(',')[int(index)]}" for index in chosen]
        foreign = numbered() - set(own)
        _let_go_of(foreign)
        # CUDA and NVML number only the GPUs that they can open.
        ranked = sorted(chosen, key=int)
        indices = ",".join(str(ranked.index(index)) for index in chosen)
    os.environ["CUDA_VISIBLE_DEVICES"] = indices
    return [path for path in DEVICES.glob("nvidia*") if chosen and path not in foreign]


def _let_go_of(files: set[Path]) -> None:
    """NVML may have opened them in the zygote. It still holds their numbers, so those stay used."""
    with Path(os.devnull).open("rb") as nothing:
        for descriptor in list(Path("/proc/self/fd").iterdir()):
            with contextlib.suppress(FileNotFoundError):  # That of the listing itself.
                if descriptor.readlink() in files:
                    os.dup2(nothing.fileno(), int(descriptor.name), inheritable=False)
