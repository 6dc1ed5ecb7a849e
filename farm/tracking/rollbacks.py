"""The promotions that have been taken back. Their records stay in the journal as they were."""

from datetime import UTC, datetime

from pydantic import TypeAdapter

from farm.host.atomic import atomic_write
from farm.host.home import Home, read_stored

_TIMES = TypeAdapter(dict[str, datetime])


def rollbacks(home: Home) -> dict[str, datetime]:
    """When each was, by its record's id."""
    return read_stored(home.rollbacks, _TIMES.validate_json) if home.rollbacks.exists() else {}


def add_rollback(home: Home, record_id: str) -> None:
    times = {record_id: datetime.now(UTC)} | rollbacks(home)
    with atomic_write(home.rollbacks, durably=True) as draft:
        draft.write_bytes(_TIMES.dump_json(times))
