"""The addresses of the farm's pages, on the server that `farm ui` starts."""

from collections.abc import Mapping
from urllib.parse import urlencode

DEFAULT_PORT = 5000
ROOT = "/farm"


def link(page: str = "", /, **query: object) -> str:
    """A value of None is left out. With no page, it is the overview."""
    given = urlencode({name: value for name, value in query.items() if value is not None})
    return f"{ROOT}/{page}?{given}".removesuffix("?")


def board_link(title: Mapping[str, str | None], /, **query: object) -> str:
    """An empty field means that the board has none, while one left out would match any."""
    return link("board", **{name: value or "" for name, value in title.items()}, **query)
