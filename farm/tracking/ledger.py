"""Gives every accepted submission exactly one record, whoever dies and whenever.

Each step is safe to repeat. After an error, open a new Ledger: that finds what had been written.
"""

from typing import NamedTuple

import polars as pl

from farm.host.home import Home
from farm.schema.record import Record
from farm.sources.source import Source
from farm.submit.request import SerializedRequest
from farm.tracking import index
from farm.tracking.champions import Champions
from farm.tracking.constraints import ConstraintCounts
from farm.tracking.inbox import Inbox
from farm.tracking.journal import Journal
from farm.tracking.lessons import lesson_of
from farm.tracking.rollbacks import add_retirement, add_rollback


class Outcome(NamedTuple):
    record: Record
    sources: list[Source]
    won: bool


class Ledger:
    def __init__(self, home: Home) -> None:
        self._journal = Journal(home)
        self._journal.seal()
        rows = index.scan(home)
        self.inbox = Inbox(home)
        self._settle(rows)
        self.champions = Champions(self._journal, rows)
        self._constraints = ConstraintCounts(rows)

    def accept(self, arrivals: list[tuple[SerializedRequest, str | None]]) -> list[Record | int]:
        """For each order and its task: its record if it has one, or the task's constraint count."""
        known = [self._recorded(order.id) for order, _ in arrivals]
        pairs = list(zip(arrivals, known, strict=True))
        self.inbox.add(order for (order, _), record in pairs if not record)
        return [record or self._constraints.of(task) for (_, task), record in pairs]

    def record(self, outcomes: list[Outcome]) -> list[Record | None]:
        """None, with nothing written, for a winner whose rival is no longer the champion."""
        new: dict[str, Record] = {}
        answers = []
        for outcome in outcomes:
            record_id = outcome.record.record_id
            record = new.get(record_id) or self._recorded(record_id)
            if not record and (record := self._conclude(outcome)):
                new[record_id] = record
            answers.append(record)
        self.inbox.settle(dict(zip(new, self._journal.append(list(new.values())), strict=True)))
        return answers

    def roll_back(self, record_id: str) -> None:
        add_rollback(self._journal.home, record_id)
        self.champions = Champions(self._journal, index.scan(self._journal.home))

    def retire(self, record_id: str, reason: str) -> None:
        """A rollback with a reason. If it is cut short, the champion's next failure repeats it."""
        add_retirement(self._journal.home, record_id, reason)
        self.roll_back(record_id)

    def _conclude(self, outcome: Outcome) -> Record | None:
        record = outcome.record
        if outcome.won:
            if not self.champions.was_measured_against_current(record):
                return None
            record.verdict, record.promoted = "promoted", True
        record.lesson = lesson_of(record)
        for source in outcome.sources:
            self._journal.keep(source, durably=outcome.won)
        self.champions.notice(record)
        self._constraints.notice(record)
        return record

    def _recorded(self, record_id: str) -> Record | None:
        offset = self.inbox.offset_of(record_id)
        return None if offset is None else next(iter(self._journal.intact([offset])), None)

    def _settle(self, rows: pl.LazyFrame) -> None:
        offset, record_id = self.inbox.last_settled() or (0, None)
        since = rows.filter(pl.col("offset") >= offset).select("record_id", "offset").collect()
        if record_id and since.head(1).rows() != [(record_id, offset)]:  # Another journal.
            self.inbox.forget_settled()
            since = rows.select("record_id", "offset").collect()
        self.inbox.settle(dict(since.iter_rows()))
