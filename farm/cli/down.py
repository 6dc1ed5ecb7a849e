"""farm down"""

from contextlib import closing

from farm.cli.options import Address


def down(address: Address = None) -> None:
    from actors.connection import Connection, NotRunning

    try:
        with closing(Connection(address, start=False)) as connection:
            connection.stop_farm()
        print("the farm is down")
    except NotRunning as error:
        print(error)
