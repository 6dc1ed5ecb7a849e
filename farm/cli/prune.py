"""farm prune"""

from contextlib import closing
from typing import Annotated

from typer import Option

from actors.cluster.names import MIRROR
from farm.cli.finding import cluster_for
from farm.cli.options import Address
from farm.host.home import Home


def prune(
    older_than: Annotated[float, Option(min=0, max=36500, help="In days.")] = 30,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False,
    address: Address = None,
) -> None:
    home = Home.from_environment()
    if cluster_for(address) or home.is_owned():  # The farm knows which MLflow store it uses.
        from actors.client.connection import Connection

        with closing(Connection(address, start=False)) as connection:
            pruned = connection.call(MIRROR, "prune", older_than, dry_run)
    else:
        from farm.tracking.prune import prune as prune_home

        pruned = prune_home(home.create(), older_than, dry_run=dry_run)
    print(
        f"{'would delete' if dry_run else 'deleted'} {pruned.runs:,} runs and "
        f"{pruned.sources:,} sources: {pruned.freed_bytes / 2**20:,.1f} MiB of files"
    )
