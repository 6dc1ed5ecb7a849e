"""A link through a farm's HTTP gateway, which needs no Ray.

One thread sends requests in batches. Another keeps one call open, which the gateway answers as
soon as it has records. So a thousand requests in flight take two connections.
"""

import io
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any, NoReturn

from pydantic import BaseModel
from pydantic_core import from_json

from farm.link.base import CLOSED, Answer, Link
from farm.link.http import Http, Unavailable
from farm.link.messages import MAX_BATCH, MAX_BODY_BYTES, Accepted, Collected, Ids, Query, Stages
from farm.schema.errors import Failure, FarmError
from farm.submit.request import SerializedRequest, new_id

BATCH_CHARACTERS = 2**20  # Of a batch's requests, after its first.
MAX_REQUEST_BYTES = MAX_BODY_BYTES - 2**20  # The rest of a body is for the options.
THROTTLED_S = 1  # The gateway's Retry-After.
_TOO_LARGE = Failure("incomplete", "it is over the gateway's limit of 15 MiB, with its task")


class GatewayLink(Link):
    """It is its own caller, as it belongs to one `Farm`."""

    parses = True

    def __init__(self, address: str) -> None:
        self._http, self._caller = Http(address), new_id()
        self._call("stages", Stages(batch_id=self._caller))  # A wrong address fails at once.
        self._changed = threading.Condition()
        self._unsent: deque[SerializedRequest] = deque()
        # For each request that has been sent and has no answer: whether the gateway has taken it.
        self._taken: dict[str, bool] = {}
        self._answers: dict[str, Answer] = {}
        self._replies: dict[Future[Any], list[str]] = {}  # Each waits for any of its ids.
        self._ending: str | None = None
        for work in ((self._submit, lambda: self._unsent), (self._collect, lambda: self._taken)):
            threading.Thread(target=self._repeat, args=work, daemon=True).start()

    def send(self, actor: str, method: str, *arguments: Any) -> Future[Any]:
        reply: Future[Any] = Future()
        calls: dict[str, Callable[..., Any]]
        calls = {"cancel": self._cancel, "stages": self._stages, "ask": self._ask}
        with self._changed:
            if self._ending:
                reply.set_exception(FarmError(self._ending))
            elif method == "verify":
                orders, earlier, _ = arguments
                self._unsent += map(_within_limit, orders)
                self._replies[reply] = [*earlier, *(order.id for order in orders)]
                self._answer({})
            else:
                call = partial(calls.get(method, _not_served), *arguments)
                threading.Thread(target=_fulfil, args=[reply, call], daemon=True).start()
        return reply

    def close(self) -> None:
        self._end(CLOSED)

    def _repeat(self, step: Callable[[], None], has_work: Callable[[], object]) -> None:
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._ending or has_work())
                if self._ending:
                    return
                self._http.persist(step)
        except FarmError as error:
            self._end(str(error))
        except Exception as error:  # noqa: BLE001 (or its callers would wait for ever)
            self._end(f"the gateway's answer cannot be read: {error!r}")

    def _submit(self) -> None:
        with self._changed:
            if not self._unsent:  # They were cancelled.
                return
            batch = self._next_batch()
            self._taken |= dict.fromkeys((order.id for order in batch), False)
            self._changed.notify_all()
        requests = ",".join(order.request for order in batch)
        body = f'{{"caller":"{self._caller}","options":{batch[0].options},"requests":[{requests}]}}'
        count = 0
        try:
            count = Accepted.model_validate_json(self._http.post("submit", body).data).count
        except Unavailable:
            raise
        except FarmError as refusal:
            self._answer(dict.fromkeys((order.id for order in batch), refusal))
            return
        finally:
            self._note_taken(batch, count)
        if count < len(batch):
            self._http.closed.wait(THROTTLED_S)

    def _next_batch(self) -> list[SerializedRequest]:
        batch = [self._unsent.popleft()]
        room = BATCH_CHARACTERS - len(batch[0].request)
        while self._unsent and len(batch) < MAX_BATCH:
            room -= len(self._unsent[0].request)
            if room < 0 or self._unsent[0].options != batch[0].options:
                break
            batch.append(self._unsent.popleft())
        return batch

    def _note_taken(self, batch: list[SerializedRequest], count: int) -> None:
        """The first `count` are with the gateway. The rest wait again, unless already answered."""
        with self._changed:
            self._taken |= {order.id: True for order in batch[:count] if order.id in self._taken}
            for order in reversed(batch[count:]):
                if self._taken.pop(order.id, None) is not None:
                    self._unsent.appendleft(order)

    def _collect(self) -> None:
        with self._changed:
            ids = [id_ for id_, taken in self._taken.items() if taken]
        collected = Collected.model_validate_json(
            self._call("collect", Ids(caller=self._caller, ids=ids))
        )
        errors = {id_: FarmError(reason) for id_, reason in collected.errors.items()}
        with self._changed:
            answers = {**collected.records, **errors}
            self._answer({id_: answers[id_] for id_ in answers if id_ in self._taken})

    def _answer(self, answers: dict[str, Answer]) -> None:
        """An answer is kept until a reply waits for it."""
        with self._changed:
            self._answers |= answers
            for id_ in answers:
                self._taken.pop(id_, None)
            for reply, ids in list(self._replies.items()) if self._answers else []:
                if found := {id_: self._answers.pop(id_) for id_ in ids if id_ in self._answers}:
                    del self._replies[reply]
                    reply.set_result(found)
            self._changed.notify_all()

    def _end(self, reason: str) -> None:
        with self._changed:
            self._ending = self._ending or reason
            for reply in self._replies:
                reply.set_exception(FarmError(self._ending))
            self._replies.clear()
            self._changed.notify_all()
        self._http.close()

    def _cancel(self, ids: list[str], _caller: str) -> list[str]:
        """One attempt, as the outbox repeats it. What has not been sent never will be."""
        unwanted = set(ids)
        with self._changed:
            dropped = [order.id for order in self._unsent if order.id in unwanted]
            self._unsent = deque(order for order in self._unsent if order.id not in unwanted)
            self._answer(dict.fromkeys(dropped))
        return from_json(self._call("cancel", Ids(caller=self._caller, ids=ids)))

    def _stages(self, batch_id: str) -> dict[str, str]:
        return from_json(self._query("stages", Stages(batch_id=batch_id)))

    def _ask(self, question: str, *arguments: Any) -> Any:
        """A Polars frame or, as Polars alone is 170 MB and may be missing, a dict of columns."""
        match question, arguments:
            case "leaderboard", (task, None, top):
                pass
            case "constraints", (task,):
                top = 0
            case _:
                _not_served()
        arrow = find_spec("polars") is not None
        table = self._query(question, Query(task=task, top=top, arrow=arrow))
        if not arrow:
            return from_json(table)
        import polars as pl

        return pl.read_ipc(io.BytesIO(table))

    def _query(self, route: str, message: BaseModel) -> bytes:
        return self._http.persist(partial(self._call, route, message))

    def _call(self, route: str, message: BaseModel) -> bytes:
        return self._http.post(route, message.model_dump_json()).data


def _within_limit(order: SerializedRequest) -> SerializedRequest:
    """One that is too large goes without its sources, so that it still gets a record."""
    if len(order.request.encode()) <= MAX_REQUEST_BYTES:
        return order
    bare = replace(order.read_request(), candidate=None, task=None, failure=_TOO_LARGE)
    return SerializedRequest.of(bare, order.options)


def _fulfil(reply: Future[Any], call: Callable[[], Any]) -> None:
    try:
        reply.set_result(call())
    except Exception as error:  # noqa: BLE001 (it is the future's)
        reply.set_exception(error if isinstance(error, FarmError) else FarmError(repr(error)))


def _not_served(*_: object) -> NoReturn:
    raise FarmError("the gateway does not serve this: give the Ray cluster's address")
