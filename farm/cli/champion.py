"""farm champion"""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from actors.cluster.names import RECORDER
from farm.cli import display
from farm.cli.finding import open_archive
from farm.cli.options import Address, Json
from farm.schema.errors import Failure, FarmError
from farm.schema.record import display_name
from farm.submit.submission import task_key
from farm.tasks import TaskSource

if TYPE_CHECKING:
    from farm.tracking.archive import Archive

_HEADINGS = (
    "hardware", "set-up", "rules", "standing", "candidate", "record", "promoted, UTC", "speedup",
    "serving",
)  # fmt: skip


def champion(
    task: Annotated[str, Argument(help="A region, or a task's file or name.")],
    export: Annotated[
        Path | None, Option(help="Write the champion to this new folder, as a vLLM plugin.")
    ] = None,
    rollback: Annotated[
        bool, Option("--rollback", help="Give the title back to the champion before it.")
    ] = False,
    record: Annotated[
        str | None, Option(help="The champion's record id, if the task has several champions.")
    ] = None,
    json: Json = False,
    address: Address = None,
) -> None:
    if export and rollback:
        raise FarmError("give --export or --rollback, and not both")
    if record and not (export or rollback):
        raise FarmError("--record goes with --export or --rollback")
    with open_archive(address) as archive:
        history = archive.promotions(key := task_key(task)).to_dicts()
        if export:
            _export(archive, _chosen(history, task, record), export, address)
            return
        if rollback:
            _roll_back(_chosen(history, task, record), address)
            history = archive.promotions(key).to_dicts()
    if json:
        for row in history:
            display.print_json(row)
    elif history:
        display.print_table(_HEADINGS, map(_cells, history))
    else:
        print(display.plain(f"no candidate of {task} has been promoted"))


def _cells(row: dict[str, Any]) -> list[str]:
    return [
        row["hardware"],
        row["serving"],
        row["rules"],
        row["standing"],
        display_name(row["candidate_id"], row["record_id"], row["candidate_path"]),
        row["record_id"],
        f"{row['timestamp']:%F %T}",
        display.figure(row["l3_speedup_vs_baseline"], "{:.3f}x"),
        display.figure(row["l4_speedup_vs_baseline"], "{:.3f}x"),
    ]


def _chosen(history: list[dict[str, Any]], task: str, record_id: str | None) -> str:
    champions = {row["record_id"]: row for row in history if row["standing"] == "champion"}
    if not champions:
        raise FarmError(f"{task} has no champion")
    if record_id in champions or (not record_id and len(champions) == 1):
        return record_id or next(iter(champions))
    choices = ", ".join(
        f"{id_} ({' '.join(filter(None, [row['hardware'], row['serving'], row['rules']]))})"
        for id_, row in champions.items()
    )
    raise FarmError(f"give --record, with one of the champions of {task}: {choices}")


def _roll_back(record_id: str, address: str | None) -> None:
    from actors.client.connection import Connection

    with closing(Connection(address)) as connection:
        connection.call(RECORDER, "roll_back", record_id)


def _export(archive: "Archive", record_id: str, folder: Path, address: str | None) -> None:
    from farm.client import Farm
    from serving.package import Export, export_plugin

    record = archive.latest(record_id)
    assert record and record.target_region
    if not record.l4:
        raise FarmError("this task has no place in vLLM: `farm show --source` prints its champion")
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise FarmError(f"{folder} exists: give a new or empty folder")
    kernel, task = archive.source(record.source_sha256), archive.source(record.task_sha256)
    if not kernel or (record.task_sha256 and not task):
        raise FarmError(f"the source of {record_id} is missing from FARM_HOME")
    if kernel.changes_vllm:
        raise FarmError("this champion is a change to vLLM itself: see `farm show --source`")
    with Farm(address=address) as farm:
        [task_info] = farm._check_tasks([TaskSource(record.target_region, task)])
    if isinstance(task_info, Failure):
        raise FarmError(f"its task can no longer be used: {task_info.feedback}")
    try:
        export_plugin(folder, [Export(record, kernel, task_info)])
    except OSError as error:
        raise FarmError(f"cannot write {folder}: {error.strerror}") from None
    print(display.plain(f"wrote {record.name} to {folder}: `pip install` it beside vLLM"))
