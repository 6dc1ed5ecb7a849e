"""Making a record's submission again, with its seed."""

import json

from farm.record import Record
from farm.submission import Request, new_id
from farm.tasks import TaskSource
from farm.tracking.journal import Journal


def replay_request(
    journal: Journal, candidate_id: str, batch_id: str
) -> tuple[Request, Record] | None:
    """From the latest record that has this candidate or record id, and reached a level."""
    mentions = journal.read(holding=json.dumps(candidate_id, ensure_ascii=False).encode())
    found = [r for r, _ in mentions if candidate_id in (r.candidate_id, r.record_id) and r.l0]
    if not (found and (record := found[-1]).source_sha256 and record.target_region):
        return None
    task = journal.source(record.task_sha256) if record.task_sha256 else None
    request = Request(
        id=new_id(),
        batch_id=batch_id,
        candidate_id=record.candidate_id,
        state_vector=record.state_vector,
        tags=record.tags,
        candidate_path=record.candidate_path,
        candidate=journal.source(record.source_sha256),
        task=TaskSource(record.target_region, task, from_file=record.task_is_named),
        replay_of=record.record_id,
        seed=record.l2.seed if record.l2 else None,
    )
    return request, record
