"""Importing the large libraries."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_frozen() -> Iterator[None]:
    """Their objects live as long as the process, and walking them is a fifth of an import."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
