"""What an exception in a candidate's code means: which rejection, or that it needs a device."""

import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from farm.languages import LANGUAGES, skipped
from farm.languages.base import Hooks
from farm.runner.fake_cuda.stand_in import is_gap
from farm.schema.errors import ErrorClass, Halt, is_out_of_memory, rejection, shorten
from farm.sources.source import FOLDER, at_line

_NO_VALUES = re.compile(r"\bmeta\b", re.IGNORECASE)
_BAD_MEMORY = re.compile(r"illegal memory|misaligned address|can't allocate")
_MACHINERY = {"farm", *(one.package for one in LANGUAGES.values()), *sys.stdlib_module_names}
MAX_LIBRARY_FRAMES = 4


@dataclass
class Attempt:
    deferred: str | None = None  # Why only a real device can take it further.


class Blame:
    def __init__(self, source: Path, hooks: list[Hooks], *, without_gpu: bool) -> None:
        self._source, self._hooks, self._without_gpu = source, hooks, without_gpu

    @contextmanager
    def importing(self) -> Iterator[Attempt]:
        attempt = Attempt()
        try:
            yield attempt
        except BaseException as error:  # noqa: BLE001
            text = self._describe(error)
            if not (skipped.may_explain(error) or (self._without_gpu and _needs_a_gpu(error))):
                raise rejection(_import_error_class(error), text, "L0") from None
            attempt.deferred = shorten(text)

    @contextmanager
    def compiling(self) -> Iterator[Attempt]:
        """Stand-ins can break honest host code, so only a compiler's error counts."""
        attempt = Attempt()
        try:
            yield attempt
        except BaseException as error:  # noqa: BLE001
            attempt.deferred = shorten(self._describe(error))

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:  # noqa: BLE001
            error_class: ErrorClass = "crash"
            text = str(error)
            if isinstance(error, MemoryError) or is_out_of_memory(text) or _BAD_MEMORY.search(text):
                error_class = "memory"
            elif self._without_gpu and is_gap(error):
                error_class = "arch_compat"
            raise rejection(error_class, self._describe(error)) from None

    def _describe(self, error: BaseException) -> str:
        """Raises the Halt for an error that is one already, or that a language knows."""
        if isinstance(error, Halt):
            raise error
        text = _with_line(error, self._source)
        for hooks in self._hooks:
            if fault := hooks.classify(error, text):
                raise fault from None
        return text


def _needs_a_gpu(error: BaseException) -> bool:
    """Some of vLLM's modules define a name only where they find a GPU."""
    if type(error) is ImportError and (error.name or "").partition(".")[0] == "vllm":
        return True
    return is_gap(error) or bool(_NO_VALUES.search(str(error)))


def _with_line(error: BaseException, folder: Path) -> str:
    """The error, after the last line of the candidate's own that led to it."""
    summary = f"{type(error).__name__}: {error}"
    if isinstance(error, torch.AcceleratorError):  # The rest is advice on debugging torch.
        summary = summary.partition("\n")[0]
    if (folder / FOLDER).is_dir():
        folder /= FOLDER
    inner: list[traceback.FrameSummary] = []
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if (path := Path(frame.filename)).is_relative_to(folder):
            own = at_line(str(path.relative_to(folder)), frame.lineno, frame.line)
            return "\n".join([own, *_library_lines(inner[::-1]), summary])
        inner.append(frame)
    return summary


def _library_lines(frames: list[traceback.FrameSummary]) -> list[str]:
    """Where it failed inside a library that the candidate called."""
    roots = sorted(map(Path, filter(None, sys.path)), key=lambda root: -len(root.parts))
    lines = []
    for frame in frames:
        path = Path(frame.filename)
        inside = [path.relative_to(root) for root in roots if path.is_relative_to(root)]
        if inside and _MACHINERY.isdisjoint(one.parts[0].removesuffix(".py") for one in inside):
            lines.append(f"in {at_line(str(inside[0]), frame.lineno, frame.line)}")
    return lines[-MAX_LIBRARY_FRAMES:]


def _import_error_class(error: BaseException) -> ErrorClass:
    if isinstance(error, SyntaxError):
        return "syntax"
    return "type" if isinstance(error, TypeError | AttributeError) else "import"
