"""The serving set-up that a region's file names, with a line such as SERVING = "serving.yaml"."""

import os
import re
from pathlib import Path

from farm.schema.config import Options
from farm.schema.config_files import load_setups
from farm.schema.errors import Failure, FarmError, shorten
from farm.submit.request import Request

_NAMED = re.compile(r"""^SERVING *= *["'](.+?)["']""", re.MULTILINE)


class OwnSetups:
    """Each is read once. A task that has been moved away from its set-up has none."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._by_file: dict[str, str] = {}
        self._by_task: dict[str, str] = {}

    def note(self, request: Request, given: str | Path | None) -> None:
        """`given` is what the request's task was read from."""
        task = request.task
        if not (task and task.source and task.from_file and task.region):
            return
        if not (named := _NAMED.search(task.source.text)):
            return
        folder = Path(str(given)).expanduser().resolve().parent
        if not os.path.isfile(file := os.path.normpath(folder / named[1])):
            return
        try:
            if file not in self._by_file:
                options = self._options.model_copy(update={"serving": load_setups(Path(file))})
                self._by_file[file] = options.model_dump_json()
            self._by_task[task.key] = self._by_file[file]
        except FarmError as error:
            request.candidate = None  # As for any task that cannot be read.
            request.failure = Failure("invalid_task", shorten(f"its SERVING fails: {error}"))

    def options_for(self, request: Request) -> str | None:
        """As JSON, if its task has named a set-up."""
        return self._by_task.get(request.task.key) if request.task else None
