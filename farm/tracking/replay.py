"""Making a record's submission again, with its seed."""

from typing import TYPE_CHECKING

from farm.schema.errors import FarmError
from farm.schema.record import Record
from farm.submit.request import Request, new_id
from farm.tasks import TaskSource

if TYPE_CHECKING:
    from farm.tracking.archive import Archive


def replay_request(archive: "Archive", candidate_id: str, batch_id: str) -> tuple[Request, Record]:
    """From the latest record that has this candidate or record id."""
    record = archive.latest(candidate_id)
    if not (record and record.l0 and record.target_region):
        raise FarmError(f"no candidate with the id {candidate_id} has been run on this farm")
    candidate, task = archive.source(record.source_sha256), archive.source(record.task_sha256)
    if not candidate or (record.task_sha256 and not task):
        raise FarmError(f"the source of {candidate_id} has been pruned")
    request = Request(
        id=new_id(),
        batch_id=batch_id,
        candidate_id=record.candidate_id,
        state_vector=record.state_vector,
        tags=record.tags,
        candidate_path=record.candidate_path,
        candidate=candidate,
        task=TaskSource(record.target_region, task, from_file=record.task_is_named),
        replay_of=record.record_id,
        seed=record.l2.seed if record.l2 else None,
    )
    return request.parse(), record
