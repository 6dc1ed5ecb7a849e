"""The champion of each task, hardware and serving set-up: its latest promoted record."""

from typing import NamedTuple

from farm.job import Champion
from farm.record import Record
from farm.tracking.journal import Journal


class Title(NamedTuple):
    task: str  # A region's name, or the hash of an imported task.
    hardware: str
    serving: str


def title_of(record: Record) -> Title:
    task = record.task_sha256 or record.target_region
    return Title(task or "", record.hardware or "", record.serving or "")


class Champions:
    """A promotion is one line of the journal, so it either happened or did not."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._holders: dict[Title, Record] = {}
        for record, _ in journal.read(holding=b'"promoted":true'):
            self.notice(record)

    def notice(self, record: Record) -> None:
        if record.promoted:
            self._holders[title_of(record)] = record

    def current(self, title: Title) -> Champion | None:
        holder = self._holders.get(title)
        if holder is None or holder.source_sha256 is None:
            return None
        return Champion(holder.record_id, self._journal.source(holder.source_sha256))

    def was_measured_against_current(self, record: Record) -> bool:
        holder = self._holders.get(title_of(record))
        return record.champion_id == (holder.record_id if holder else None)
