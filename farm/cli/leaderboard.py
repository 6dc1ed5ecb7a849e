"""farm leaderboard"""

from typing import Annotated

from typer import Option

from farm.cli import display
from farm.cli.finding import open_archive
from farm.cli.options import Address, Batch, Json, Task
from farm.schema.record import display_name
from farm.submit.submission import task_key

MAX_TABLE_ROWS = 200
_HEADINGS = (
    "task", "hardware", "set-up", "rules", "rank", "candidate", "record", "speedup", "µs",
    "serving", "proof",
)  # fmt: skip


def leaderboard(
    task: Task = None,
    top: Annotated[int | None, Option(min=1, help="For each task: 20, or 1 with no TASK.")] = None,
    batch: Batch = None,
    json: Json = False,
    address: Address = None,
) -> None:
    with open_archive(address) as archive:
        board = archive.leaderboard(task and task_key(task), batch, top or (20 if task else 1))
    if json:
        for row in board.iter_rows(named=True):
            display.print_json(row)
        return
    several_setups = board.n_unique(["target_region", "hardware", "serving"]) > board.n_unique(
        ["target_region", "hardware"]
    )
    rows = [
        (
            row["target_region"],
            row["hardware"],
            row["serving"] if several_setups else None,
            row["rules"],
            "champion" if row["champion"] else str(row["rank"]),
            display_name(row["candidate_id"], row["record_id"], row["candidate_path"]),
            row["record_id"],
            display.figure(row["l3_speedup_vs_baseline"], "{:.3f}x") or "not timed",
            display.figure(row["l3_time_us"], "{:.4g}"),
            display.figure(row["l4_speedup_vs_baseline"], "{:.3f}x"),
            row["proof"],
        )
        for row in board.head(MAX_TABLE_ROWS).iter_rows(named=True)
    ]
    if rows:
        display.print_table(_HEADINGS, rows)
    else:
        print(display.plain(f"no candidate{f' of {task}' if task else ''} has passed L2"))
    if len(board) > len(rows):
        print(f"and {len(board) - len(rows):,} more: name a task, or use --json")
