"""All routes in one application, behind the guard, with one shape for every error."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from controller.driver import Current, Denied
from controller.openflow.channel import SwitchError
from controller.web.api import api_routes
from controller.web.guard import Guard, complaint
from controller.web.history import History
from controller.web.loads import Loads
from controller.web.metrics import metrics_routes
from controller.web.models import ErrorReply
from controller.web.ofctl import ofctl_routes
from controller.web.rest_topology import topology_routes
from netmodel.control.automation.advisor import NotNow
from netmodel.errors import InputError, explain

_STATIC = Path(__file__).with_name("static")


def application(current: Current, history: History) -> ASGIApp:
    app = FastAPI(
        title="Mirrorplane",
        version=version("mirrorplane"),
        docs_url=None,  # Both of FastAPI's pages would load scripts from another site.
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        responses={"4XX": {"model": ErrorReply, "description": "Refused, with the reason"}},
    )
    loads = Loads()
    for routes in (api_routes(current, history, loads), metrics_routes(current, loads), ofctl_routes(current)):
        app.include_router(routes)
    app.include_router(topology_routes(current))
    app.mount("/static", StaticFiles(directory=_STATIC))

    @app.get("/", include_in_schema=False)
    async def dashboard() -> Response:
        return FileResponse(_STATIC / "index.html")

    for kind in (InputError, NotNow, SwitchError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _complain)
    return Guard(app, current().settings.token)


async def _complain(_: Request, error: Any) -> Response:
    match error:
        case HTTPException():
            return complaint(error.status_code, error.detail, error.headers)
        case RequestValidationError() if (first := error.errors()[0])["type"] == "json_invalid":
            return complaint(400, f"the body is not JSON: {first['ctx']['error']} at character {first['loc'][-1]}")
        case Denied():
            return complaint({"missing": 404, "foreign": 403, "replaced": 412}[error.why], error)
        case NotNow():
            return complaint(409, error)
        case SwitchError():
            return complaint(503, error)
    return complaint(400, error if isinstance(error, InputError) else explain(error))
