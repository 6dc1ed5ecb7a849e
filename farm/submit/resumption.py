"""Record ids that a batch gets again when it is sent again, so that it resumes where it stopped."""

import hashlib
from collections import Counter
from dataclasses import replace

from farm.schema.config import Options
from farm.schema.record import Record
from farm.submit.request import Request


class Resumption:
    def __init__(self, options: Options, earlier: list[Record]) -> None:
        """Whatever was cancelled, or ended in the farm's error, is still to do."""
        self._options = options.model_dump_json(exclude={"priority"})
        self._void = {r.record_id for r in earlier if r.verdict == "error" or r.cancelled}
        self._copies: Counter[bytes] = Counter()

    def identify(self, request: Request) -> Request:
        """By its content, as each Ray job has its files in another folder."""
        label = None if request.candidate_id == request.id else request.candidate_id
        content = replace(request, id="", candidate_id=label or "", candidate_path=None)
        digest = hashlib.sha256(f"{content}{self._options}".encode()).digest()
        self._copies[digest] += 1
        request = _with_id(request, _id_of(digest + b"%d" % self._copies[digest]))
        while request.id in self._void:
            request = sent_again(request)
        return request


def sent_again(request: Request) -> Request:
    """The request whose record takes the place of this one's."""
    return _with_id(request, _id_of(request.id.encode()))


def current(records: list[Record]) -> list[Record]:
    """Of a batch, those that no later record has taken the place of."""
    ids = {record.record_id for record in records}
    return [record for record in records if _id_of(record.record_id.encode()) not in ids]


def _id_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _with_id(request: Request, record_id: str) -> Request:
    labelled = request.candidate_id != request.id
    return replace(
        request, id=record_id, candidate_id=request.candidate_id if labelled else record_id
    )
