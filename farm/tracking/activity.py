"""A running farm's queue and devices, in a file, so that a page can show them without Ray."""

import contextlib
import time
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from farm.host.atomic import atomic_write
from farm.host.home import Home

STALE_S = 30


class Activity(BaseModel):
    """Its fields are those of `farm status --json`."""

    queued: dict[str, int]  # By priority.
    unfinished: int
    devices: list[dict[str, Any]]


def publish(home: Home, activity: Activity) -> None:
    """On a full disk the file goes stale, and nothing else is held up."""
    with contextlib.suppress(OSError), atomic_write(_file(home)) as draft:
        draft.write_text(activity.model_dump_json())


def current_activity(home: Home) -> Activity | None:
    """None unless a farm is running on this home, and has published it lately."""
    with contextlib.suppress(OSError, ValueError):
        if time.time() - _file(home).stat().st_mtime < STALE_S and home.is_owned():
            return Activity.model_validate_json(_file(home).read_bytes())
    return None


def _file(home: Home) -> Path:
    return home.run / "activity.json"
