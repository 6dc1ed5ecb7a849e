"""`Farm`, the Python API."""

import itertools
import queue
import sys
from collections.abc import Iterable, Iterator, Mapping
from concurrent import futures
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import ValidationError

from farm.host.children import hides_own_packages
from farm.host.installation import is_client_only
from farm.link.base import DISPATCHER, Link
from farm.link.outbox import GROUP, WINDOW, Outbox, RecordFuture
from farm.link.relay import Relay
from farm.link.remote_archive import remote_archive
from farm.schema.config import Options
from farm.schema.config_files import load_options
from farm.schema.errors import Failure, FarmError, explain
from farm.schema.record import Record
from farm.submit.own_setups import OwnSetups
from farm.submit.request import Request, SerializedRequest, new_id
from farm.submit.resumption import Resumption, sent_again
from farm.submit.submission import Submission, read_submission, task_key
from farm.tasks import TaskSource
from farm.tasks.info import TaskInfo
from farm.tracking.replay import replay_request

if TYPE_CHECKING:
    import polars as pl


class Farm:
    """Joins the running farm or the Ray cluster that it is in, or else starts a farm until closed.

    With an `address` of http://HOST:PORT/TOKEN it uses that farm's gateway, and needs no Ray.
    The options are those of `farm verify`. Every submission through one `Farm` has its `batch_id`.
    """

    def __init__(
        self,
        profile: str | Path = "full",
        *,
        address: str | None = None,
        until: str = "L4",
        device: str = "auto",
        arch: str | None = None,
        precision: str | None = None,
        backward: bool = False,
        hardware: str | None = None,
        serving: str | Path | None = None,
        baseline: str = "default",
        allow_tf32: bool = False,
        allow_library: bool = False,
        deep: bool = False,
        require_proof: bool = False,
        fresh: bool = False,
        priority: str = "normal",
        track_all: bool = False,
    ) -> None:
        self._options = load_options(
            profile,
            serving,
            until=until,
            device=device,
            arch=arch,
            precision=precision,
            backward=backward,
            hardware=hardware,
            baseline=baseline,
            allow_tf32=allow_tf32,
            allow_library=allow_library,
            deep=deep,
            require_proof=require_proof,
            fresh=fresh,
            priority=priority,
            track_all=track_all,
        )
        self._options_json = self._options.model_dump_json()
        self._own_setups = None if serving else OwnSetups(self._options)
        self.batch_id = new_id()
        self._link = connect(address)
        self._outbox = Outbox(self._link)
        self._archive = remote_archive(self._link)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancels what has not finished."""
        try:
            self._outbox.close()
        finally:
            self._link.close()

    def verify(
        self, candidate: str | Path, task: str | Path | None = None, **labels: Any
    ) -> Record:
        return self.submit(candidate, task, **labels).result()

    def submit(
        self, candidate: str | Path, task: str | Path | None = None, **labels: Any
    ) -> RecordFuture:
        """`labels` are `candidate_id`, `state_vector` and `tags`."""
        return self._send(self._prepare({"candidate": candidate, "task": task, **labels}))

    def verify_many(
        self, submissions: Iterable[Submission | Mapping[str, Any]]
    ) -> Iterator[Record]:
        """Records, in the order that they finish. Submissions are read as there is room."""
        return self._as_they_finish(map(self._prepare, submissions))

    def leaderboard(self, task: str | Path | None = None, *, top: int = 20) -> "pl.DataFrame":
        """The first `top` of a task, or of every task, with the champion first.

        Where Polars is not installed, this and `constraints` give a dict of columns.
        """
        return self._archive.leaderboard(None if task is None else task_key(task), None, top)

    def constraints(self, task: str | Path) -> "pl.DataFrame":
        """What the task's failures teach, the commonest first."""
        return self._archive.constraints(task_key(task))

    def _verify_batch(
        self, submissions: Iterable[Submission | Failure], resume: str | None
    ) -> Iterator[Record]:
        earlier = self._archive.batch(resume) if resume else []
        if resume and not (earlier or self._stages(resume)):
            raise FarmError(f"this farm has no batch {resume} to resume")
        self.batch_id = resume or self.batch_id
        resumption = Resumption(self._options, earlier)
        return self._as_they_finish(map(resumption.identify, map(self._prepare, submissions)))

    def _as_they_finish(self, requests: Iterator[Request]) -> Iterator[Record]:
        waiting: dict[futures.Future[Record], Request] = {}
        finished: queue.SimpleQueue[futures.Future[Record]] = queue.SimpleQueue()

        def send(request: Request) -> None:
            waiting[verification := self._send(request)] = request
            verification.add_done_callback(finished.put)

        try:
            while True:
                for request in itertools.islice(requests, WINDOW + GROUP - len(waiting)):
                    send(request)
                if not waiting:
                    return
                request = waiting.pop(done := finished.get())
                if (record := done.result()).cancelled:  # By another caller of the same batch.
                    send(sent_again(request))
                else:
                    yield record
        finally:
            for unfinished in waiting:
                unfinished.cancel()

    def _prepare(self, submission: Submission | Mapping[str, Any] | Failure) -> Request:
        if not isinstance(submission, Submission | Failure):
            try:
                submission = Submission.model_validate(submission)
            except ValidationError as error:
                submission = Failure("invalid_task", f"bad submission: {explain(error)}")
        request = read_submission(submission, self.batch_id)
        if self._own_setups and isinstance(submission, Submission):
            self._own_setups.note(request, submission.task)
        return request if self._link.parses else request.parse(self._options)

    def _send(self, request: Request, options: str | None = None) -> RecordFuture:
        options = options or (self._own_setups.options_for(request) if self._own_setups else None)
        return self._outbox.add(SerializedRequest.of(request, options or self._options_json))

    def _replay(self, candidate_id: str) -> Record:
        """With the record's options. Serving set-ups are not stored, so they are this Farm's."""
        request, record = replay_request(self._archive, candidate_id, self.batch_id)
        options = Options.model_validate({**record.options, "serving": self._options.serving})
        return self._send(request, options.model_dump_json()).result()

    def _check_tasks(self, tasks: list[TaskSource]) -> Iterator[TaskInfo | Failure]:
        replies = [self._link.send(DISPATCHER, "check_task", task, self._options) for task in tasks]
        return (reply.result() for reply in replies)

    def _stages(self, batch_id: str) -> list[str]:
        return list(self._link.call(DISPATCHER, "stages", batch_id).values())


def connect(address: str | None, *, start: bool = True) -> Link:
    """With no gateway's address, a process that has joined a Ray cluster uses that one."""
    if address and address.startswith(("http://", "https://")):
        from farm.link.gateway import GatewayLink

        return GatewayLink(address)
    if is_client_only():
        raise FarmError(
            'kernel-farm-client needs a running farm: pass address="http://HOST:PORT/TOKEN", '
            "which `farm up --gateway` prints"
        )
    if not ((ray := sys.modules.get("ray")) and ray.is_initialized()):
        return Relay(address, start=start)
    if any(map(hides_own_packages, sys.path)):
        return Relay(address or ray.get_runtime_context().gcs_address, start=start)
    from actors.client.connection import Connection

    return Connection(address, start=start)
