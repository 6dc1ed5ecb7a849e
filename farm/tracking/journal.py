"""telemetry.jsonl, which is only ever appended to, and the sources that its records name."""

import logging
import os
from collections.abc import Iterable

from pydantic import ValidationError

from farm.host.atomic import atomic_write
from farm.host.home import Home, read_stored
from farm.schema.errors import FarmError
from farm.schema.record import Record
from farm.sources.source import Source

logger = logging.getLogger(__name__)


class Journal:
    def __init__(self, home: Home) -> None:
        self.home = home

    def seal(self) -> None:
        """A crash may have torn the last line, which must not take the next one with it."""
        with self.home.journal.open("ab+") as file:
            if file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n":
                file.write(b"\n")

    def append(self, records: list[Record]) -> list[int]:
        """Returns where each starts. If the disk fills, the first few may have been written."""
        offsets = []
        with self.home.journal.open("ab", buffering=0) as file:
            for record in records:
                offsets.append(file.tell())
                unwritten = record.model_dump_json().encode() + b"\n"
                try:
                    while unwritten:
                        unwritten = unwritten[file.write(unwritten) :]
                except OSError:
                    file.truncate(offsets[-1])  # Half a line would trip every other reader.
                    raise
            os.fsync(file.fileno())
        return offsets

    def keep(self, source: Source, *, durably: bool = False) -> None:
        """A source's modification time is its last use, by which `farm prune` goes."""
        path = self.home.sources / f"{source.sha256}.json"
        if path.exists() and not durably:
            path.touch()
            return
        with atomic_write(path, durably=durably) as draft:
            draft.write_text(source.model_dump_json() + "\n", "utf-8")

    def source(self, sha256: str | None) -> Source | None:
        """None once it has been pruned."""
        try:
            return read_stored(self.home.sources / f"{sha256}.json", Source.model_validate_json)
        except FileNotFoundError:
            return None

    def at(self, offsets: Iterable[int]) -> list[Record]:
        """Raises FarmError for a damaged line."""
        return list(map(self._read, offsets))

    def intact(self, offsets: Iterable[int]) -> list[Record]:
        """As `at`, but a damaged line costs only its own record, and a warning."""
        records = []
        for offset in offsets:
            try:
                records.append(self._read(offset))
            except FarmError as damage:
                logger.warning("%s, and is skipped", damage)
        return records

    def _read(self, offset: int) -> Record:
        with self.home.journal.open("rb") as file:
            file.seek(offset)
            try:
                return Record.model_validate_json(file.readline())
            except ValidationError:
                where = f"the line at byte {offset} of {self.home.journal}"
                raise FarmError(f"{where} is damaged") from None
