"""farm results"""

from contextlib import closing
from typing import Annotated

from typer import Argument

from farm.cli import display
from farm.cli.options import Address, Json
from farm.errors import FarmError
from farm.home import Home
from farm.record import Record
from farm.tracking.journal import Journal


def results(
    batch_id: Annotated[str, Argument(help="As `farm verify` printed it.")],
    json: Json = False,
    address: Address = None,
) -> None:
    """Print the records of a batch."""
    records = _records(batch_id, address)
    if not records:
        raise FarmError(f"there are no records of a batch {batch_id}")
    if json:
        print(*(record.model_dump_json(ensure_ascii=True) for record in records), sep="\n")
    else:
        display.print_results(records)
        display.print_funnel(records, batch_id)


def _records(batch_id: str, address: str | None) -> list[Record]:
    from actors.connection import Connection, NotRunning

    try:
        with closing(Connection(address, start=False)) as connection:
            return connection.recorder.batch.remote(batch_id).future().result()
    except NotRunning:
        return Journal(Home.from_environment()).batch(batch_id)
