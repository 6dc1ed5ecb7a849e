"""A candidate's page: its verdict, feedback, figures, plots, source, diff and commands."""

import json
import shlex

import polars as pl
from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import HTMLResponse

from farm.pages.listings import diff_lines, listings
from farm.pages.rendering import POLICY, render
from farm.pages.rows import Recorded
from farm.schema.record import Record
from farm.sources.source import Source
from farm.tracking.champions import Champions, champion_key, reigning
from farm.tracking.leaderboard import contenders, promoted_record
from farm.tracking.plots import draw, plots_of
from farm.tracking.rollbacks import retirements, rollbacks

router = APIRouter()


@router.get("/candidate")
def candidate(recorded: Recorded, record: str) -> HTMLResponse:
    own, journal = recorded.record(record), recorded.journal
    promoted = (
        recorded.rows.filter("promoted", pl.col("task").eq_missing(own.task_key)).collect().lazy()
    )
    champion_id = Champions(journal, promoted).holder_id(champion_key(own))
    reigns = champion_id == own.record_id
    # One that was never measured against a champion is compared with today's.
    rival_id = own.champion_id or (None if own.promoted else champion_id)
    if not (rival_id or own.hardware):
        rival_id = reigning(promoted).select(pl.col("record_id").last()).collect().item()
    rival = promoted_record(rival_id, promoted, journal)
    is_ranked = contenders(recorded.rows.filter(record_id=record)).select(pl.len()).collect().item()
    source = journal.source(own.source_sha256)
    theirs = journal.source(rival.source_sha256) if rival else None
    return render(
        "candidate",
        record=own,
        title=champion_key(own),
        has_board=own.promoted or is_ranked,
        tags=json.dumps(own.tags, ensure_ascii=False) if own.tags else None,
        reigns=reigns,
        rolled_back=rollbacks(recorded.home).get(own.record_id),
        retired=retirements(recorded.home).get(own.record_id),
        plots={name: title for name, (title, _) in plots_of(own).items()},
        listings=listings(source, own.feedback or "") if source else [],
        rival=rival,
        diff=diff_lines(theirs, source) if source and theirs else None,
        commands=_commands(own, source, reigns=reigns),
    )


@router.get("/plot")
def plot(recorded: Recorded, record: str, name: str) -> Response:
    if name not in plots_of(own := recorded.record(record)):
        raise HTTPException(404, f"Record {record} has no plot {name}.")
    unchanging = {"Cache-Control": "private, max-age=3600"}
    return Response(draw(own, name), headers=POLICY | unchanging, media_type="image/png")


def _commands(record: Record, source: Source | None, *, reigns: bool) -> dict[str, str]:
    """Those that would work for it, by what each does."""
    record_id, commands = shlex.quote(record.record_id), {}
    champion = f"farm champion {shlex.quote(record.task_key or '')} --record {record_id}"
    if source and record.l0 and record.target_region:
        commands["Replay it, with its seed"] = f"farm verify --replay {record_id}"
    if source:
        commands["Print its source"] = f"farm show {record_id} --source"
    commands["Print its record"] = f"farm show {record_id} --json"
    if record.l4_pass and source and not source.changes_vllm:
        commands["Export it as a vLLM plugin"] = f"{champion} --export plugin"
    if reigns:
        commands["Roll it back"] = f"{champion} --rollback"
    return commands
