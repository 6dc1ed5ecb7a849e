"""Record ids that a batch gets again when it is sent again, so that it resumes where it stopped."""

import hashlib
from collections import Counter
from dataclasses import replace

from farm.config import Options
from farm.errors import CANCELLED
from farm.record import Record
from farm.request import Request


class Resumption:
    def __init__(self, options: Options, earlier: list[Record]) -> None:
        """Whatever was cancelled, or ended in the farm's error, is still to do."""
        self._options = options.model_dump_json(exclude={"priority"})
        self._void = {
            record.record_id
            for record in earlier
            if record.verdict == "error" or record.feedback == CANCELLED.feedback
        }
        self._copies: Counter[bytes] = Counter()

    def identify(self, request: Request) -> Request:
        """By its content, as each Ray job has its files in another folder."""
        label = None if request.candidate_id == request.id else request.candidate_id
        content = replace(request, id="", candidate_id=label or "", candidate_path=None)
        digest = hashlib.sha256(f"{content}{self._options}".encode()).digest()
        while True:
            self._copies[digest] += 1
            record_id = hashlib.sha256(digest + b"%d" % self._copies[digest]).hexdigest()[:16]
            if record_id not in self._void:
                return replace(request, id=record_id, candidate_id=label or record_id)
