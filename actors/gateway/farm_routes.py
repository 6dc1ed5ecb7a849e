"""The gateway's routes for a `Farm`, whose messages are in `farm.link.messages`."""

import asyncio
import io
from typing import Any

import polars as pl
from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import ValidationError
from pydantic_core import to_json

from actors.gateway.guards import LATER, RateLimit
from actors.gateway.mailboxes import Mailboxes
from actors.gateway.screening import check_options, screened
from farm.link.messages import Accepted, Collected, Ids, Query, Stages, Submit
from farm.schema.errors import FarmError, explain, shorten
from farm.submit.request import SerializedRequest


def farm_routes(dispatcher: Any, recorder: Any, rate: RateLimit) -> APIRouter:
    routes, mailboxes = APIRouter(prefix="/farm"), Mailboxes(dispatcher)

    @routes.post("/submit")
    async def submit(request: Request, response: Response) -> Accepted:
        try:
            sent = await asyncio.to_thread(Submit.model_validate_json, await request.body())
            check_options(sent.options)
            orders = await asyncio.to_thread(_orders, sent, rate.take(len(sent.requests)))
        except (ValueError, FarmError) as error:
            reason = explain(error) if isinstance(error, ValidationError) else str(error)
            raise HTTPException(400, shorten(reason)) from None
        mailboxes.of(sent.caller).submit(orders)
        if len(orders) < len(sent.requests):
            response.status_code = 429
            response.headers.update(LATER)
        return Accepted(count=len(orders))

    @routes.post("/collect")
    async def collect(awaited: Ids) -> Collected:
        return await mailboxes.of(awaited.caller).collect(awaited.ids)

    @routes.post("/cancel")
    async def cancel(unwanted: Ids) -> list[str]:
        return await dispatcher.cancel.remote(unwanted.ids, unwanted.caller)

    @routes.post("/stages")
    async def stages(of: Stages) -> dict[str, str]:
        return await dispatcher.stages.remote(of.batch_id)

    @routes.post("/leaderboard")
    async def leaderboard(query: Query) -> Response:
        return _table(await recorder.ask.remote("leaderboard", query.task, None, query.top), query)

    @routes.post("/constraints")
    async def constraints(query: Query) -> Response:
        return _table(await recorder.ask.remote("constraints", query.task), query)

    return routes


def _orders(sent: Submit, count: int) -> list[SerializedRequest]:
    options = sent.options.model_dump_json()
    requests = (screened(request, sent.options) for request in sent.requests[:count])
    return [SerializedRequest.of(request, options) for request in requests]


def _table(frame: pl.DataFrame, query: Query) -> Response:
    if not query.arrow:
        return Response(to_json(frame.to_dict(as_series=False)), media_type="application/json")
    frame.write_ipc(file := io.BytesIO(), compat_level=pl.CompatLevel.oldest())
    return Response(file.getvalue(), media_type="application/vnd.apache.arrow.file")
