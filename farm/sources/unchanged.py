"""The files of a checkout that are as in the installed package, and so need not travel."""

import shutil
from functools import cache
from importlib.metadata import packages_distributions, version
from pathlib import Path
from sysconfig import get_path
from typing import Self

from pydantic import BaseModel

from farm.schema.errors import incomplete


class Unchanged(BaseModel):
    releases: list[str]  # That they were compared with, each as `name==version`.
    paths: list[str]

    @classmethod
    def of(cls, paths: list[str]) -> Self:
        return cls(releases=_releases(paths), paths=sorted(paths))

    def write(self, folder: Path) -> None:
        if (here := _releases(self.paths)) != self.releases:
            raise incomplete(
                f"its checkout was read against {', '.join(self.releases)}, and the node that "
                f"verifies it has {', '.join(here) or 'none'}"
            )
        for path in self.paths:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            place(Path(get_path("purelib"), path), folder / path)


def place(installed: Path, path: Path) -> None:
    """A module finds its tuning files from its own real path, which a link would lead away."""
    if installed.suffix == ".py":
        shutil.copy2(installed, path)
    else:
        path.symlink_to(installed)


_distributions = cache(packages_distributions)


def _releases(paths: list[str]) -> list[str]:
    packages = {path.partition("/")[0] for path in paths}
    names = {name for package in packages for name in _distributions().get(package, [])}
    return sorted(f"{name}=={version(name)}" for name in names)
