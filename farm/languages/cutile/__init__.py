"""cuTile."""

import os
import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path

from farm.host.toolchain import Tool
from farm.languages.base import Language


@cache
def _probe() -> None:
    """Raises if it fails, and is then tried again the next time."""
    from farm.sandbox.spec import installation  # Clients have no sandbox.

    folders = map(Path, [sysconfig.get_path("scripts"), *os.get_exec_path()])
    readable = (
        str(folder) for folder in folders if any(map(folder.is_relative_to, installation()))
    )
    environment = os.environ | {"PATH": os.pathsep.join(readable)}
    command = [sys.executable, "-P", "-m", f"{__name__}.probe"]
    subprocess.run(command, env=environment, capture_output=True, check=True)


def has_compiler() -> bool:
    """One that runners can reach. Beside another CUDA's ptxas, it fails as for a wrong kernel."""
    try:
        _probe()
    except subprocess.CalledProcessError:
        return False
    return True


TILEIRAS = Tool("a working `tileiras`, in version 13.3 or later", has_compiler)
CUTILE = Language(
    name="cutile",
    detect=lambda scan: scan.imports("cuda.tile"),
    package="cuda",
    hooks=("farm.languages.cutile.hooks",),
    always_hooked=False,
    module="cuda.tile",
    tools=(TILEIRAS,),
    has_ptx=True,
    tf32_advice="its matrix product uses TF32. Do not convert the tiles to ct.tfloat32",
)
