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
from farm.schema.record import Record, display_name
from farm.sources.source import Source
from farm.submit.submission import task_key
from farm.tasks import TaskSource

if TYPE_CHECKING:
    from farm.tracking.archive import Archive

_HEADINGS = (
    "hardware", "set-up", "rules", "standing", "candidate", "record", "promoted, UTC", "speedup",
    "serving",
)  # fmt: skip


def champion(
    tasks: Annotated[
        list[str], Argument(metavar="TASK...", help="Regions, or tasks' files or names.")
    ],
    export: Annotated[
        Path | None, Option(help="Write the champions to this new folder, as one vLLM plugin.")
    ] = None,
    rollback: Annotated[
        bool, Option("--rollback", help="Give the title back to the champion before it.")
    ] = False,
    record: Annotated[
        list[str] | None,
        Option(help="Which of a task's champions. To export, any record that has passed."),
    ] = None,
    json: Json = False,
    address: Address = None,
) -> None:
    if export and rollback:
        raise FarmError("give --export or --rollback, and not both")
    if record and not (export or rollback):
        raise FarmError("--record goes with --export or --rollback")
    if not export and max(len(tasks), len(record or [])) > 1:
        raise FarmError("only --export takes several tasks or records")
    with open_archive(address) as archive:
        if export:
            _export(archive, _records_to_export(archive, tasks, record or []), export, address)
            return
        history = archive.promotions(key := task_key(tasks[0])).to_dicts()
        if rollback:
            _roll_back(_chosen(history, tasks[0], *record or []), address)
            history = archive.promotions(key).to_dicts()
    if json:
        for row in history:
            display.print_json(row)
    elif history:
        display.print_table(_HEADINGS, map(_cells, history))
        for row in (row for row in history if row["reason"]):
            print(display.plain(f"{row['record_id']} was retired, as {row['reason']}"))
    else:
        print(display.plain(f"no candidate of {tasks[0]} has been promoted"))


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


def _chosen(history: list[dict[str, Any]], task: str, record_id: str | None = None) -> str:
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


def _records_to_export(archive: "Archive", tasks: list[str], ids: list[str]) -> dict[str, Record]:
    """For each task, the record of it that was named, or else its champion's."""
    named = {id_: archive.latest(id_) for id_ in ids}
    records = {}
    for key, task in {task_key(task): task for task in tasks}.items():
        own = [id_ for id_, r in named.items() if r and key in (r.task_key, r.target_region)]
        if len(own) > 1:
            raise FarmError(f"give one --record of {task}, and not {len(own)}")
        history = archive.promotions(key).to_dicts()
        record = named.pop(own[0]) if own else archive.latest(_chosen(history, task))
        assert record
        if not (record.l2_pass and record.verdict in ("passed", "promoted")):
            raise FarmError(f"{record.name} has not passed L2 and every later check that it met")
        if reason := {row["record_id"]: row["reason"] for row in history}.get(record.record_id):
            raise FarmError(f"{record.name} was retired, as {reason}")
        records[key] = record
    if named:
        raise FarmError(f"{next(iter(named))} is no record of {' or '.join(tasks)}")
    return records


def _export(
    archive: "Archive", records: dict[str, Record], folder: Path, address: str | None
) -> None:
    from farm.client import Farm
    from serving.package import Export, export_plugin

    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise FarmError(f"{folder} exists: give a new or empty folder")
    kernels, tasks = zip(
        *(_sources_of(record, archive) for record in records.values()), strict=True
    )
    with Farm(address=address) as farm:
        task_infos = list(farm._check_tasks(list(tasks)))
    exports = []
    for record, kernel, task_info in zip(records.values(), kernels, task_infos, strict=True):
        if isinstance(task_info, Failure):
            raise FarmError(f"{record.target_region} can no longer be used: {task_info.feedback}")
        if not task_info.place:
            raise _no_place(record)
        exports.append(Export(record, kernel, task_info))
    try:
        export_plugin(folder, exports)
    except OSError as error:
        raise FarmError(f"cannot write {folder}: {error.strerror}") from None
    for key, record in records.items():
        standings = archive.promotions(key).select("record_id", "standing").rows()
        if (record.record_id, "champion") not in standings:
            served = "" if record.l4_pass else ", and it has never been served"
            print(display.plain(f"{record.name} is no champion: it may be no faster{served}"))
    names = ", ".join(record.name for record in records.values())
    print(display.plain(f"wrote {names} to {folder}: `pip install` it beside vLLM"))


def _sources_of(record: Record, archive: "Archive") -> tuple[Source, TaskSource]:
    assert record.target_region
    kernel, source = archive.source(record.source_sha256), archive.source(record.task_sha256)
    if not kernel or (record.task_sha256 and not source):
        raise FarmError(f"the source of {record.record_id} is missing from FARM_HOME")
    if not (task := TaskSource(record.target_region, source)).region:
        raise _no_place(record)
    if kernel.changes_vllm:
        raise FarmError(f"{record.name} is a change to vLLM itself: see `farm show --source`")
    return kernel, task


def _no_place(record: Record) -> FarmError:
    return FarmError(
        f"{record.target_region} has no place in vLLM: `farm show --source` prints its kernel"
    )
