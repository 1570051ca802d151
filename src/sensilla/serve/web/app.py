"""The API as one application, with its pages."""

from pathlib import Path
from typing import TYPE_CHECKING

import sqlalchemy as sa
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from sensilla.errors import SensillaError
from sensilla.serve import store
from sensilla.serve.web import models, operators, samples, state
from sensilla.version import VERSION

if TYPE_CHECKING:
    from sensilla.serve.service import Service

STATIC = Path(__file__).with_name("static")


def application(service: "Service") -> FastAPI:
    # FastAPI's own page of documentation loads its scripts from the internet.
    app = FastAPI(title="Sensilla", version=VERSION, docs_url=None, redoc_url=None, telemetry={"auto_configure": False})
    app.state.service = service
    for part in (samples, state, operators, models):
        app.include_router(part.routes)
    app.mount("/static", StaticFiles(directory=STATIC))
    app.get("/", include_in_schema=False)(lambda: FileResponse(STATIC / "dashboard.html"))
    app.get("/docs", include_in_schema=False)(lambda: FileResponse(STATIC / "docs.html"))
    for kind in (SensillaError, HTTPException, RequestValidationError, sa.exc.DBAPIError):
        app.add_exception_handler(kind, _error)
    return app


def _error(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        return JSONResponse({"error": f"{problem['loc'][-1]}: {problem['msg'].lower()}."}, 400)
    if isinstance(error, SensillaError):
        return JSONResponse({"error": str(error)}, 400)
    return JSONResponse({"error": f"the store failed: {store.reason(error)}"}, 503)
