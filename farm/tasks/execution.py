"""Running a task's file in the judge."""

import sys
import tempfile
from pathlib import Path
from runpy import run_path
from typing import Any

from farm.source import MAIN, Source


def execute(source: Source) -> dict[str, Any]:
    """Run the file with its helpers importable, and leave none of them for the next task."""
    with tempfile.TemporaryDirectory() as folder:
        source.write(Path(folder))
        sys.path.append(folder)
        try:
            return run_path(str(Path(folder, MAIN)), run_name="task")
        finally:
            sys.path.remove(folder)
            for name in source.helpers:
                sys.modules.pop(name, None)
