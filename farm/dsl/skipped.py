"""Stand-ins for builds and launches that a runner skips, and whether it has used any.

After one, host code works with made-up values, so its errors are no longer surely its own.
"""

from types import ModuleType
from typing import Any
from unittest.mock import MagicMock

_CERTAIN = (ModuleNotFoundError, NameError, SyntaxError)  # No made-up value leads to these.
_used = False


def note() -> None:
    global _used
    _used = True


def may_explain(error: BaseException) -> bool:
    return _used and not isinstance(error, _CERTAIN)


class _Extension(MagicMock):
    def _get_child_mock(self, **options: Any) -> MagicMock:
        note()
        return MagicMock(**options)


def extension(built: ModuleType | None = None) -> Any:
    """Its functions do nothing. It has those of the built one, or else any."""
    if not built:
        note()  # The operators that it would have added to torch are missing too.
    return _Extension(built)
