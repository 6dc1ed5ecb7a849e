"""farm export"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from farm.cli import display
from farm.cli.finding import open_archive
from farm.cli.options import Address, Batch
from farm.schema.errors import FarmError
from farm.submit.submission import task_key


def export(
    path: Annotated[Path, Argument(help="The .parquet file to write.")],
    task: Annotated[str | None, Option(help="Only this task.")] = None,
    batch: Batch = None,
    address: Address = None,
) -> None:
    if path.suffix != ".parquet":  # Or a slip could overwrite a kernel, or the journal.
        raise FarmError(f"the name of {path} must end in .parquet")
    with open_archive(address) as archive:
        table = archive.table(task and task_key(task), batch)
    try:
        with path.open("wb") as file:
            table.write_parquet(file)
    except OSError as error:
        raise FarmError(f"cannot write {path}: {error.strerror or error}") from None
    print(display.plain(f"wrote {len(table):,} records to {path}"))
