"""The registry of languages. `base.Language` says what each one holds."""

from collections.abc import Collection
from typing import Annotated

from pydantic import AfterValidator

from farm.languages.base import Hooks, Scan
from farm.languages.base import Language as Language
from farm.languages.base import Mode as Mode
from farm.languages.base import Rebuild as Rebuild
from farm.languages.cpp import CPP
from farm.languages.cuda import CUDA
from farm.languages.cute import CUTE
from farm.languages.cutile import CUTILE
from farm.languages.gluon import GLUON
from farm.languages.helion import HELION
from farm.languages.pytorch import TORCH as TORCH
from farm.languages.tilelang import TILELANG
from farm.languages.triton import TRITON
from farm.sources.source import Source

# By what they need of a host, the least first. A candidate that uses several counts as the last.
_REGISTERED = (
    TORCH,
    CPP,
    TRITON,
    HELION,
    GLUON,
    CUDA,
    TILELANG,
    CUTE,
    CUTILE,
)
LANGUAGES = {language.name: language for language in _REGISTERED}


def _registered(name: str) -> str:
    if name not in LANGUAGES:
        raise ValueError(f"the languages are {', '.join(LANGUAGES)}")
    return name


Dsl = Annotated[str, AfterValidator(_registered)]  # A language's name.


def languages_in(source: Source, also: Dsl | None = None) -> list[Language]:
    """All that its text shows, and `also`, in the registry's order."""
    scan = Scan(source)
    return [language for language in _REGISTERED if language.name == also or language.detect(scan)]


def detect(source: Source) -> Dsl:
    """A first guess at its language, from the text. L1 and L2 see what it builds and launches."""
    return languages_in(source)[-1].name


def most_demanding(*names: Dsl | None) -> Dsl | None:
    """Of a candidate's several languages, the one that needs the most of a host."""
    return next((name for name in reversed(LANGUAGES) if name in names), None)


def hooks_for(own: Collection[Dsl]) -> list[Hooks]:
    """Imports the hooks that a runner installs for a program in these languages."""
    hooked = (one for one in _REGISTERED if one.always_hooked or one.name in own)
    return [hooks for language in hooked for hooks in language.load_hooks()]
