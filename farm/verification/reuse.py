"""Recent verifications, for submissions that ask exactly the same."""

import hashlib

from cachetools import FIFOCache

from farm.schema.record import Record

MAX_KEPT = 10_000
_DECIDING = {
    "source_sha256", "task_sha256", "target_region", "hardware", "serving", "versions",
    "champion_id",
}  # fmt: skip


class Reusable:
    def __init__(self) -> None:
        self._records = FIFOCache[bytes, str](MAX_KEPT)  # JSON takes a fifth of the memory.

    def offer(self, record: Record, surroundings: str, won: bool) -> None:
        """`surroundings` is a digest of the installed modules, and of the files its task reads."""
        derived = record.replay_of or record.reused_from
        if record.verdict in ("passed", "rejected") and not (won or derived):
            self._records[_key(record, surroundings)] = record.model_dump_json()

    def fill(self, record: Record, surroundings: str) -> bool:
        if earlier := not record.replay_of and self._records.get(_key(record, surroundings)):
            record.reuse(Record.model_validate_json(earlier))
        return bool(earlier)


def _key(record: Record, surroundings: str) -> bytes:
    options = {k: v for k, v in record.options.items() if k not in ("fresh", "priority")}
    deciding = record.model_dump_json(include=_DECIDING)
    return hashlib.sha256(f"{deciding}{options}{surroundings}".encode()).digest()
