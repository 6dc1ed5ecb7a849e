"""farm constraints"""

from typing import Annotated

from typer import Argument

from farm.cli import display
from farm.cli.finding import open_archive
from farm.cli.options import Address, Json
from farm.submit.submission import task_key


def constraints(
    task: Annotated[str, Argument(help="A region, or a task's file or name.")],
    json: Json = False,
    address: Address = None,
) -> None:
    with open_archive(address) as archive:
        found = archive.constraints(task_key(task))
    if found.is_empty():
        display.console.print(display.plain(f"no candidate of {task} has been rejected"))
    for row in found.iter_rows(named=True):
        if json:
            display.print_json(row)
        else:
            seen = f"{row['level']} {row['error_class']}, seen {row['count']:,}x"
            print(display.plain(f"- {row['lesson']} ({seen})\n  Example: {row['example']}"))
