"""The web application: the farm's pages, inside MLflow's server or by themselves."""

from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from mlflow.server.fastapi_security import init_fastapi_security
from starlette.exceptions import HTTPException
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from farm.host.home import Home
from farm.pages import board, candidate, into_mlflow, overview, rejections
from farm.pages.rendering import render
from farm.pages.rows import HeldRows
from farm.schema.errors import FarmError, explain
from farm.tracking.links import ROOT, link


def with_mlflow() -> FastAPI:
    """The `mlflow.app` entry point. MLflow's checks of the Host header cover the pages too."""
    from mlflow.server.fastapi_app import app

    app.router.routes[:0] = _routes(Home.from_environment())  # Its last route takes every path.
    return app


def alone() -> FastAPI:
    """For a farm whose MLflow is a tracking server elsewhere."""
    app = FastAPI(routes=[*_routes(Home.from_environment())], openapi_url=None)
    init_fastapi_security(app)
    return app


def pages(home: Home) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.state.home, app.state.rows = home, HeldRows(home)
    for module in (overview, board, rejections, candidate, into_mlflow):
        app.include_router(module.router)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for kind in (HTTPException, RequestValidationError, FarmError):
        app.add_exception_handler(kind, _problem)
    return app


def _routes(home: Home) -> list[Route | Mount]:
    return [Route(ROOT, RedirectResponse(link())), Mount(ROOT, pages(home))]


def _problem(_: Request, error: Exception) -> HTMLResponse:
    if isinstance(error, HTTPException):
        return render("problem", error.status_code, message=error.detail)
    if isinstance(error, RequestValidationError):
        return render("problem", 400, message=f"This address is not valid: {explain(error)}")
    return render("problem", 500, message=str(error))
