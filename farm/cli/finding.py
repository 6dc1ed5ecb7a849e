"""Where a command that only reads finds the records."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from farm.host.home import Home

if TYPE_CHECKING:
    from farm.tracking.archive import Archive


def cluster_for(address: str | None) -> str | None:
    """None if the records are in this machine's FARM_HOME, which can be read without Ray."""
    return address or (
        None if Home.from_environment().is_owned() else os.environ.get("RAY_ADDRESS")
    )


@contextmanager
def open_archive(address: str | None) -> Iterator["Archive"]:
    if cluster := cluster_for(address):
        from farm.client import connect
        from farm.link.remote_archive import remote_archive

        with closing(connect(cluster, start=False)) as link:
            yield remote_archive(link)
    else:
        from farm.tracking.archive import Archive

        yield Archive(Home.from_environment())
