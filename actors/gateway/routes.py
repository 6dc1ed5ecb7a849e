"""The gateway's application, and its routes for KernelGYM's clients."""

import asyncio
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from actors.gateway.farm_routes import farm_routes
from actors.gateway.guards import LATER, Gatekeeper, RateLimit
from actors.gateway.protocol import Batch, Evaluation, Reply, reply_to
from actors.gateway.service import GatewayService, QueueFull
from actors.gateway.settings import GatewaySettings
from farm.link.messages import MAX_BATCH, MAX_BODY_BYTES
from farm.schema.errors import FarmError, explain
from farm.schema.record import Record


def application(dispatcher: Any, recorder: Any, settings: GatewaySettings, token: str) -> FastAPI:
    service = GatewayService(dispatcher, recorder, settings.options)
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY_BYTES)
    app.add_middleware(Gatekeeper, token=token)
    rate = RateLimit(settings.rate, MAX_BATCH)
    app.include_router(farm_routes(dispatcher, recorder, rate))

    async def evaluate_all(evaluations: list[Evaluation]) -> list[Reply]:
        if not rate.admits(len(evaluations)):
            raise HTTPException(429, f"over {rate.per_second:g} submissions a second", LATER)
        try:
            return await asyncio.gather(*map(service.evaluate, evaluations))
        except QueueFull:
            raise HTTPException(429, "the farm's queue is full", LATER) from None
        except FarmError as error:
            raise HTTPException(503, str(error)) from None

    @app.exception_handler(RequestValidationError)
    async def refuse(_: Request, error: RequestValidationError) -> JSONResponse:
        return JSONResponse(
            {"error_code": "VALIDATION_ERROR", "detail": explain(error)[:1000]}, 400
        )

    @app.post("/evaluate", response_model_exclude_none=True)
    async def evaluate(evaluation: Evaluation) -> Reply:
        return (await evaluate_all([evaluation]))[0]

    @app.post("/evaluate/batch")
    async def evaluate_batch(batch: Batch) -> dict[str, Any]:
        replies = await evaluate_all(batch.tasks)
        statuses = [reply.status for reply in replies]
        return {
            "batch_id": batch.batch_id,
            "total_tasks": len(replies),
            "completed_tasks": statuses.count("completed"),
            "failed_tasks": statuses.count("failed") + statuses.count("cancelled"),
            "results": [reply.model_dump(exclude_none=True) for reply in replies],
            "batch_status": "processing" if "processing" in statuses else "completed",
        }

    async def look_up(task_id: str) -> Reply | Record:
        if found := await service.look_up(task_id):
            return found
        raise HTTPException(404, "there is no such task")

    async def record_of(task_id: str) -> Record:
        if isinstance(found := await look_up(task_id), Record):
            return found
        raise HTTPException(404, "the task has not finished")

    @app.get("/status/{task_id:path}", response_model_exclude_none=True)
    async def status(task_id: str) -> Reply:
        return reply_to(found) if isinstance(found := await look_up(task_id), Record) else found

    @app.get("/results/{task_id:path}", response_model_exclude_none=True)
    async def results(task_id: str) -> Reply:
        return reply_to(await record_of(task_id))

    @app.get("/records/{task_id:path}")
    async def record(task_id: str) -> Response:
        return Response((await record_of(task_id)).model_dump_json(), media_type="application/json")

    @app.delete("/tasks/{task_id:path}")
    async def cancel(task_id: str) -> dict[str, str]:
        if await service.cancel(task_id):
            return {"message": "cancelled"}
        raise HTTPException(404, "there is no such task, or it has finished")

    app.get("/health")(service.health)
    return app
