"""The application: the pages' routes behind the guard, and errors in words."""

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from hflow.errors import HflowError, NotFoundError, UsageError
from hflow.ui.desk import Desk
from hflow.ui.guard import Guard
from hflow.ui.routes import ROUTERS


def application(desk: Desk) -> ASGIApp:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.desk = desk
    for router in ROUTERS:
        app.include_router(router)
    for kind in HflowError, OSError, HTTPException, RequestValidationError:
        app.add_exception_handler(kind, _in_words)
    return Guard(app, desk.keys)


def _in_words(_: Request, error: Exception) -> JSONResponse:
    match error:
        case HTTPException():
            return JSONResponse({"error": error.detail}, error.status_code, error.headers)
        case RequestValidationError():
            problems = (f"{each['loc'][-1]}: {each['msg']}" for each in error.errors())
            return JSONResponse({"error": "; ".join(problems)}, 400)
    is_missing = isinstance(error, NotFoundError)
    status = 404 if is_missing else 400 if isinstance(error, UsageError) else 500
    return JSONResponse({"error": str(error)}, status)
