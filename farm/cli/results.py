"""farm results"""

from typing import Annotated

from typer import Argument

from farm.cli import display
from farm.cli.finding import open_archive
from farm.cli.options import Address, Json
from farm.errors import FarmError


def results(
    batch_id: Annotated[str, Argument(help="As `farm verify` printed it.")],
    json: Json = False,
    address: Address = None,
) -> None:
    """Print the records of a batch."""
    with open_archive(address) as archive:
        records = archive.batch(batch_id)
    if not records:
        raise FarmError(f"there are no records of a batch {batch_id}")
    if json:
        for record in records:
            display.print_json(record)
    else:
        display.print_results(records)
        display.print_funnel(records, batch_id)
