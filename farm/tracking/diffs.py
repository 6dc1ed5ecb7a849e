"""How a candidate's files differ from a champion's."""

import difflib

from farm.sources.source import MAIN


def named(files: dict[str, str]) -> dict[str, str]:
    """The farm's own name for the main file would mean nothing to a reader."""
    return {"candidate.py" if path == MAIN else path: text for path, text in files.items()}


def diff(champion: dict[str, str], candidate: dict[str, str]) -> list[str]:
    """The lines of a unified diff between two sets of files, each by its name."""
    return [
        line
        for name in sorted(champion | candidate)
        for line in difflib.unified_diff(
            champion.get(name, "").splitlines(),
            candidate.get(name, "").splitlines(),
            f"champion/{name}",
            f"candidate/{name}",
            lineterm="",
        )
    ]
