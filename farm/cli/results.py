"""farm results"""

from json import dumps
from typing import Annotated

from typer import Argument, Option

from farm.cli import display
from farm.cli.finding import open_archive
from farm.cli.options import Address, Json
from farm.cli.verdicts import print_funnel, print_results
from farm.definitions.schema import Problem
from farm.schema.errors import FarmError
from farm.schema.record import Record
from farm.sources.source import Source
from farm.submit.resumption import current
from farm.tasks import TaskSource
from farm.tracking.traces import traces_of


def results(
    batch_id: Annotated[str, Argument(help="As `farm verify` printed it.")],
    json: Json = False,
    traces: Annotated[
        bool, Option("--traces", help="As FlashInfer-Bench's and SOL-ExecBench's traces.")
    ] = False,
    address: Address = None,
) -> None:
    with open_archive(address) as archive:
        if not (records := current(archive.batch(batch_id))):
            raise FarmError(f"there are no records of a batch {batch_id}")
        hashes = {record.task_sha256 for record in records} if traces else set()
        sources = {sha256: archive.source(sha256) for sha256 in hashes}
    if traces:
        for record in records:
            _print_traces(record, sources[record.task_sha256])
    elif json:
        for record in records:
            display.print_json(record)
    else:
        print_results(records)
        print_funnel(records, batch_id)


def _print_traces(record: Record, task: Source | None) -> None:
    if not (task and TaskSource("", task).format == "definition"):
        reason = "its task is not a definition, or has been pruned"
    elif found := traces_of(record, Problem.model_validate_json(task.text)):
        print(*map(dumps, found), sep="\n")
        return
    else:
        reason = f"it is {record.verdict}, and was not timed"
    display.console.print(display.plain(f"{record.name} has no traces: {reason}"), soft_wrap=True)
