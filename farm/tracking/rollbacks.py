"""The promotions that have been taken back. Their records stay in the journal as they were."""

from datetime import UTC, datetime

from pydantic import TypeAdapter

from farm.host.atomic import atomic_write
from farm.host.home import Home, read_stored

_TIMES = TypeAdapter(dict[str, datetime])
_REASONS = TypeAdapter(dict[str, str])


def rollbacks(home: Home) -> dict[str, datetime]:
    """When each was, by its record's id."""
    return read_stored(home.rollbacks, _TIMES.validate_json) if home.rollbacks.exists() else {}


def add_rollback(home: Home, record_id: str) -> None:
    times = {record_id: datetime.now(UTC)} | rollbacks(home)
    with atomic_write(home.rollbacks, durably=True) as draft:
        draft.write_bytes(_TIMES.dump_json(times))


def retirements(home: Home) -> dict[str, str]:
    """Why the farm itself took some back, by their records' ids."""
    path = home.retirements
    return read_stored(path, _REASONS.validate_json) if path.exists() else {}


def add_retirement(home: Home, record_id: str, reason: str) -> None:
    reasons = {record_id: reason} | retirements(home)
    with atomic_write(home.retirements, durably=True) as draft:
        draft.write_bytes(_REASONS.dump_json(reasons))
