"""The registry of languages. `base.Language` says what each one holds."""

from typing import Annotated

from pydantic import AfterValidator

from farm.languages.base import Hooks, Scan
from farm.languages.base import Language as Language
from farm.languages.base import Mode as Mode
from farm.languages.base import Rebuild as Rebuild
from farm.languages.cpp import CPP
from farm.languages.cuda import CUDA
from farm.languages.pytorch import TORCH as TORCH
from farm.languages.tilelang import TILELANG
from farm.languages.triton import TRITON
from farm.sources.source import Source

# By what they need of a host, the least first. A candidate that uses several counts as the last.
_REGISTERED = (
    TORCH,
    CPP,
    TRITON,
    CUDA,
    TILELANG,
)
LANGUAGES = {language.name: language for language in _REGISTERED}


def _registered(name: str) -> str:
    if name not in LANGUAGES:
        raise ValueError(f"the languages are {', '.join(LANGUAGES)}")
    return name


Dsl = Annotated[str, AfterValidator(_registered)]  # A language's name.


def detect(source: Source) -> Dsl:
    """A first guess at its language, from the text. L1 and L2 see what it builds and launches."""
    scan = Scan(source)
    return next(language.name for language in reversed(_REGISTERED) if language.detect(scan))


def most_demanding(*names: Dsl | None) -> Dsl | None:
    """Of a candidate's several languages, the one that needs the most of a host."""
    return next((name for name in reversed(LANGUAGES) if name in names), None)


def hooks_for(own: Language) -> list[Hooks]:
    """Imports the hooks that a runner installs for a program in this language."""
    hooked = (language for language in _REGISTERED if language.always_hooked or language is own)
    return [hooks for language in hooked for hooks in language.load_hooks()]
