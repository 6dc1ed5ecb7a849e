"""Accepted work that has no record yet, and where the record of all the rest is."""

import sqlite3
from collections.abc import Iterable

from farm.host.home import Home
from farm.submit.request import SerializedRequest

_TABLES = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS pending (id TEXT PRIMARY KEY, batch_id TEXT, request TEXT, options TEXT);
CREATE TABLE IF NOT EXISTS recorded (offset INTEGER PRIMARY KEY, id TEXT UNIQUE);
"""


class Inbox:
    def __init__(self, home: Home) -> None:
        self._database = sqlite3.connect(home.inbox, check_same_thread=False)
        self._database.executescript(_TABLES)

    def close(self) -> None:
        self._database.close()

    def add(self, orders: Iterable[SerializedRequest]) -> None:
        with self._database:
            self._database.executemany("INSERT OR IGNORE INTO pending VALUES (?, ?, ?, ?)", orders)

    def pending(self) -> list[SerializedRequest]:
        return [
            SerializedRequest(*row)
            for row in self._database.execute("SELECT * FROM pending ORDER BY rowid")
        ]

    def settle(self, offsets: dict[str, int]) -> None:
        with self._database:
            self._database.executemany("DELETE FROM pending WHERE id = ?", zip(offsets))
            self._database.executemany(
                "INSERT OR REPLACE INTO recorded (id, offset) VALUES (?, ?)", offsets.items()
            )

    def offset_of(self, record_id: str) -> int | None:
        found = self._database.execute("SELECT offset FROM recorded WHERE id = ?", [record_id])
        return next((offset for (offset,) in found), None)

    def last_settled(self) -> tuple[int, str] | None:
        return self._database.execute("SELECT * FROM recorded ORDER BY offset DESC").fetchone()

    def forget_settled(self) -> None:
        with self._database:
            self._database.execute("DELETE FROM recorded")
