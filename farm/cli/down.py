"""farm down"""

from contextlib import closing

from farm.cli.options import Address


def down(address: Address = None) -> None:
    from actors.client.connection import Connection
    from actors.cluster.rendezvous import Rendezvous
    from farm.host.home import Home
    from farm.link.base import NotRunning

    try:
        if address or not Rendezvous(Home.from_environment()).stop_embedded():
            with closing(Connection(address, start=False)) as connection:
                connection.stop_farm()
        print("the farm is down")
    except NotRunning as error:
        print(error)
