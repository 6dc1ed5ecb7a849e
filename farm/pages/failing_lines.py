"""Which lines of a candidate's source its feedback points to."""

import re
from collections import defaultdict
from collections.abc import Iterator

_QUOTED = re.compile(r"\bline (\d+)(?: \(from line \d+\))?: (\S.*)")  # As `at_line` writes it.
_ABOVE_A_CARET = re.compile(r"^(?: *\d+ \|)?(.+)\n[ |~]*\^", re.MULTILINE)
# nvcc's and g++'s: the file, the line's number, the message, and the line itself if it follows.
_COMPILERS = re.compile(
    r"([^\s/:(]{1,255})[:(](\d{1,9})(?::\d+|\))?: (?:fatal )?error(.*)(?:\n +(\S.*))?"
)
_NAME = re.compile(r'["\u2018](\w+)["\u2019]')
_QUOTED_CHARACTERS = 200

Place = tuple[str, int]  # A file's name, and a line's number.


def failing_lines(files: dict[str, list[str]], feedback: str) -> Iterator[Place]:
    """Goes by a line's text where it can, as a kernel in a string has line numbers of its own."""
    lines = {(name, n): line for name, text in files.items() for n, line in enumerate(text, 1)}
    by_text = defaultdict(list)
    for place, line in lines.items():
        by_text[_key(line)].append(place)

    def reading(text: str, number: str = "") -> list[Place]:
        alike = by_text[_key(text)] if text.strip() else []
        return [place for place in alike if len(alike) == 1 or str(place[1]) == number]

    def naming(message: str) -> list[Place]:
        """The line with the first name in the message, if only one has it."""
        if not (name := _NAME.search(message)):
            return []
        word = re.compile(rf"\b{name[1]}\b")
        places = [place for place, line in lines.items() if name[1] in line and word.search(line)]
        return places if len(places) == 1 else []

    for number, text in _QUOTED.findall(feedback):
        yield from reading(text, number)
    for text in _ABOVE_A_CARET.findall(feedback):
        yield from reading(text)
    for file, number, message, text in _COMPILERS.findall(feedback):
        named = [(name, int(number)) for name in files if name.rpartition("/")[2] == file]
        yield from named or reading(text) or naming(message)


def _key(line: str) -> str:
    return line.strip()[:_QUOTED_CHARACTERS].rstrip()
