"""The files of a run. A candidate's words go only into files that MLflow shows as plain text."""

from pathlib import Path

from farm.schema.record import Record
from farm.schema.results import NcuProfile
from farm.tracking.diffs import diff, named
from farm.tracking.journal import Journal


def write_artifacts(folder: Path, record: Record, rival: Record | None, journal: Journal) -> None:
    files = {"record.json": record.model_dump_json(indent=1), "feedback.txt": record.feedback}
    if source := journal.source(record.source_sha256):
        own = named(source.by_path)
        files |= {f"kernel/{_artifact_name(path)}": text for path, text in own.items()}
        if champion := rival and journal.source(rival.source_sha256):
            files["diff_from_champion.txt"] = "\n".join(diff(named(champion.by_path), own))
    if record.l3 and record.l3.ncu:
        files["ncu.txt"] = _ncu_report(record.l3.ncu, record.l3.ncu_champion)
    for name, text in files.items():
        if text:
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text, "utf-8")
    # Nobody opens the best of each of 10,000 training tasks, or the same result twice.
    if (record.task_is_named or record.promoted) and record.l2 and not record.reused_from:
        from farm.tracking.plots import draw, plots_of  # Matplotlib takes a second to import.

        for name in plots_of(record):
            (folder / "plots").mkdir(exist_ok=True)
            (folder / f"plots/{name}.png").write_bytes(draw(record, name))


def _artifact_name(path: str) -> str:
    return path.replace("/", ".") + ("" if path.endswith(".py") else ".txt")


def _ncu_report(own: NcuProfile, champion: NcuProfile | None) -> str:
    columns = [
        {
            **profile.model_dump(exclude={"shape", "stalls"}),
            **{f"stalled: {reason}": value for reason, value in profile.stalls.items()},
        }
        for profile in filter(None, [own, champion])
    ]
    lines = [f"Nsight Compute at {own.shape}", f"{'':32}{'candidate':>12}{'champion':>12}"]
    for name in columns[0]:
        cells = ["" if (v := column.get(name)) is None else f"{v:.4g}" for column in columns]
        lines.append(f"{name:32}" + "".join(f"{cell:>12}" for cell in cells))
    return "\n".join(lines)
