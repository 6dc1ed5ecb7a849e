"""Hooks for a language that a program's text does not show, as one of its packages uses it."""

from collections.abc import Callable, Collection
from importlib.machinery import ModuleSpec
from types import ModuleType

from farm.languages import LANGUAGES, Dsl
from farm.languages.base import Hooks
from farm.patching.stdlib import LOAD_MODULE


def install(hooked: Collection[Dsl], install_hooks: Callable[[list[Hooks]], None]) -> None:
    """Each other language's hooks are installed as soon as its module has been imported."""
    waiting = {one.module: one for one in LANGUAGES.values() if one.name not in hooked}
    shipped = LOAD_MODULE.get()

    def load(spec: ModuleSpec) -> ModuleType:
        module = shipped(spec)
        if language := waiting.pop(spec.name, None):
            install_hooks(language.load_hooks())
        return module

    LOAD_MODULE.replace(load)
