"""Options that several commands take."""

from typing import Annotated

from typer import Argument, Option

Address = Annotated[
    str | None, Option(help="A Ray cluster's address, as HOST:PORT or ray://HOST:PORT.")
]
Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on standard output.")]
Task = Annotated[str | None, Argument(help="A region, or a task's file or name. Default: all.")]
Batch = Annotated[str | None, Option(help="Only this batch id.")]
