"""telemetry.jsonl, which is only ever appended to, and the sources that its records name."""

import os
from collections.abc import Iterator

from pydantic import ValidationError

from farm.home import Home
from farm.record import Record
from farm.source import Source


class Journal:
    def __init__(self, home: Home) -> None:
        self._home = home
        home.journal.touch()

    @property
    def size(self) -> int:
        return self._home.journal.stat().st_size

    def append(self, record: Record, sources: list[Source]) -> None:
        for source in sources:
            path = self._home.sources / f"{source.sha256}.json"
            if not path.exists():
                draft = path.with_suffix(".part")
                draft.write_text(source.model_dump_json(), "utf-8")
                draft.replace(path)
        with self._home.journal.open("ab+") as file:
            # A crash may have torn the last line, which must not take this one with it.
            torn = file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
            file.write(b"\n" * torn + record.model_dump_json().encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())

    def source(self, sha256: str) -> Source:
        return Source.model_validate_json((self._home.sources / f"{sha256}.json").read_bytes())

    def batch(self, batch_id: str) -> list[Record]:
        found = self.read(holding=batch_id.encode(errors="replace"))
        return [record for record, _ in found if record.batch_id == batch_id]

    def read(self, start: int = 0, *, holding: bytes = b"") -> Iterator[tuple[Record, int]]:
        """Each whole record from a byte offset, with the offset after it."""
        with self._home.journal.open("rb") as file:
            file.seek(start)
            for line in file:
                if holding in line and line.endswith(b"\n"):
                    try:
                        yield Record.model_validate_json(line), file.tell()
                    except ValidationError:
                        continue
