"""farm up"""

from contextlib import closing

from farm.cli.options import Address
from farm.cli.status import print_status


def up(address: Address = None) -> None:
    """Start a farm that outlives its callers."""
    from actors.connection import Connection

    with closing(Connection(address, stay=True)) as connection:
        print_status(connection.status())
