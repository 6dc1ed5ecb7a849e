"""Options that several commands take."""

from typing import Annotated

from typer import Option

Address = Annotated[str | None, Option(help="A Ray cluster's address, as HOST:PORT.")]
Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on standard output.")]
