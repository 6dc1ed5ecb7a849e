"""What a `Farm` and the gateway send each other, under /farm/."""

from typing import Annotated

from pydantic import BaseModel, Field

from farm.schema.config import Options
from farm.submit.request import Request

MAX_BODY_BYTES = 2**24
MAX_BATCH = 100
MAX_AWAITED = 4096
COLLECT_S = 20  # The longest that the gateway holds a call. Proxies drop one that is idle for 60 s.
ID_PATTERN = r"[0-9a-f]{16}"
Id = Annotated[str, Field(pattern=f"^{ID_PATTERN}$")]


class Submit(BaseModel):
    """Requests that have been read, and not yet parsed."""

    caller: Id
    options: Options
    requests: list[Request] = Field(min_length=1, max_length=MAX_BATCH)


class Accepted(BaseModel):
    count: int  # From the first. With a 429, the rest are to be sent again.


class Ids(BaseModel):
    """Requests to collect, or to cancel."""

    caller: Id
    ids: list[Id] = Field(max_length=MAX_AWAITED)


class Collected(BaseModel):
    records: dict[str, str | None] = {}  # As JSON. None for a request that must be sent again.
    errors: dict[str, str] = {}  # Why a request can have no record.


class Stages(BaseModel):
    batch_id: str


class Query(BaseModel):
    task: str | None  # A name or a hash.
    top: int = 0
    arrow: bool  # Answer with Arrow's IPC format, and not with JSON columns.
