"""`Farm`, the Python API."""

import asyncio
import contextlib
import itertools
from collections.abc import Generator, Iterable, Iterator, Mapping
from concurrent import futures
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError
from ray.exceptions import RayError

from actors.connection import Connection
from farm.config import Options, load_options
from farm.errors import Failure, FarmError, explain
from farm.record import Record
from farm.submission import Request, Submission, new_id, prepare
from farm.tasks import TaskSource
from farm.tasks.facts import Facts

MAX_IN_FLIGHT = 256  # Of one `verify_many`, which reads its submissions as it goes.


class Verification(futures.Future[Record]):
    """A record to come. Call `result()`, await it, or `cancel()` it."""

    def __await__(self) -> Generator[Any, None, Record]:
        return asyncio.wrap_future(self).__await__()


class Farm:
    """Joins the running farm or the Ray cluster that it is in, or else starts a farm until closed.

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
        hardware: str | None = None,
        serving: str | Path | None = None,
        baseline: str = "default",
        allow_tf32: bool = False,
        allow_library: bool = False,
        fresh: bool = False,
    ) -> None:
        self._options = load_options(
            profile,
            serving,
            until=until,
            device=device,
            arch=arch,
            hardware=hardware,
            baseline=baseline,
            allow_tf32=allow_tf32,
            allow_library=allow_library,
            fresh=fresh,
        )
        self.batch_id = new_id()
        self._pending: set[Verification] = set()
        self._connection = Connection(address)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancels what has not finished."""
        for verification in list(self._pending):
            verification.cancel()
        self._connection.close()

    def verify(
        self, candidate: str | Path, task: str | Path | None = None, **labels: Any
    ) -> Record:
        return self.submit(candidate, task, **labels).result()

    def submit(
        self, candidate: str | Path, task: str | Path | None = None, **labels: Any
    ) -> Verification:
        """`labels` are `candidate_id`, `state_vector` and `tags`."""
        return self._send({"candidate": candidate, "task": task, **labels})

    def verify_many(
        self, submissions: Iterable[Submission | Mapping[str, Any]]
    ) -> Iterator[Record]:
        """Records, in the order that they finish."""
        return self._as_they_finish(submissions)

    def _as_they_finish(
        self, submissions: Iterable[Submission | Mapping[str, Any] | Failure]
    ) -> Iterator[Record]:
        unsent, waiting = iter(submissions), set[futures.Future[Record]]()
        try:
            while waiting := waiting | set(
                map(self._send, itertools.islice(unsent, MAX_IN_FLIGHT - len(waiting)))
            ):
                done, waiting = futures.wait(waiting, return_when=futures.FIRST_COMPLETED)
                yield from (verification.result() for verification in done)
        finally:
            for verification in waiting:
                verification.cancel()

    def _send(self, submission: Submission | Mapping[str, Any] | Failure) -> Verification:
        if self._connection.closed:  # Or Ray would start a cluster to send it to.
            raise FarmError("this Farm is closed")
        if not isinstance(submission, Submission | Failure):
            try:
                submission = Submission.model_validate(submission)
            except ValidationError as error:
                submission = Failure("invalid_task", f"bad submission: {explain(error)}")
        return self._dispatch(prepare(submission, self.batch_id), self._options)

    def _replay(self, candidate_id: str) -> Record:
        """With the record's options. Serving set-ups are not stored, so they are this Farm's."""
        found = (
            self._connection.recorder.replay.remote(candidate_id, self.batch_id).future().result()
        )
        if found is None:
            raise FarmError(f"no candidate with the id {candidate_id} has been run on this farm")
        request, record = found
        options = Options.model_validate({**record.options, "serving": self._options.serving})
        return self._dispatch(request, options).result()

    def _check_tasks(self, tasks: list[TaskSource]) -> Iterator[Facts | Failure]:
        check = self._connection.dispatcher.check_task
        replies = [check.remote(task, self._options).future() for task in tasks]
        return (reply.result() for reply in replies)

    def _dispatch(self, request: Request, options: Options) -> Verification:
        dispatcher, verification = self._connection.dispatcher, Verification()

        def deliver(reply: futures.Future[Record]) -> None:
            with contextlib.suppress(futures.InvalidStateError):  # It was cancelled.
                try:
                    verification.set_result(reply.result())
                except RayError as error:
                    verification.set_exception(FarmError(f"the farm gave no verdict: {error}"))

        def forget(_: futures.Future[Record]) -> None:
            self._pending.discard(verification)
            if verification.cancelled():
                verification.set_running_or_notify_cancel()
                dispatcher.cancel.remote(request.id)

        self._pending.add(verification)
        verification.add_done_callback(forget)
        dispatcher.verify.remote(request, options).future().add_done_callback(deliver)
        return verification

    def _stages(self) -> list[str]:
        return self._connection.dispatcher.stages.remote(self.batch_id).future().result()
