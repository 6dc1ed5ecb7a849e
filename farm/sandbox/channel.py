"""The wire. Requests are pickled, as the judge is trusted; a reply is one bounded line of JSON."""

import pickle
import socket
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError

from farm.schema.errors import MAX_FEEDBACK, ErrorClass, Halt, explain, rejection, reported, shorten

MAX_REPLY_BYTES = 2**20

R = TypeVar("R", bound=BaseModel)


class Done(BaseModel):
    """A reply with nothing to say."""


class Fault(BaseModel):
    error_class: ErrorClass
    feedback: Annotated[str, Field(max_length=MAX_FEEDBACK)]
    level: Literal["L0", "L1"] | None = None


class Reply(BaseModel, Generic[R]):
    result: R | None = None
    fault: Fault | None = None


@cache
def _reply_with(schema: type[BaseModel]) -> type[Reply[Any]]:
    """Pydantic holds these weakly, and takes milliseconds to make one again."""
    return Reply[schema]  # type: ignore[valid-type]


def parse_reply(line: bytes, schema: type[R]) -> R:
    """Whatever the bytes, the result is a valid reply or a Halt."""
    try:
        reply = _reply_with(schema).model_validate_json(line)
    except ValidationError as error:
        why = explain(error)[:200]
        raise rejection("crash", f"its process sent the judge a malformed reply ({why})") from None
    if fault := reply.fault:
        raise reported(fault.error_class, fault.feedback, fault.level)
    if reply.result is None:
        raise rejection("crash", "its process sent the judge an empty reply")
    return reply.result


def answer_requests(descriptor: int, handle: Callable[[Any], BaseModel]) -> None:
    """The confined end of the wire."""
    with socket.socket(fileno=descriptor) as wire, wire.makefile("rb") as requests:
        while requests.peek(1):
            try:
                body = f'{{"result":{handle(pickle.load(requests)).model_dump_json()}}}'
            except Halt as halt:
                failure = halt.failure
                values = vars(failure) | {"feedback": shorten(failure.feedback)}
                body = f'{{"fault":{Fault.model_validate(values).model_dump_json()}}}'
            wire.sendall(f"{body}\n".encode())
