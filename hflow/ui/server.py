"""The pages' routes behind the guard, served on a loopback port from a thread."""

import errno
import socket
import threading
from contextlib import suppress
from typing import Self

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from hflow.errors import HflowError, NotFoundError, UsageError
from hflow.ui.collect.station import Setup, Station
from hflow.ui.guard import Guard
from hflow.ui.routes import ROUTERS
from hflow.ui.server_state import ServerState

LOOPBACK, USUAL_PORT = "127.0.0.1", 4356
GRACE_S = 2


def application(state: ServerState) -> ASGIApp:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.state = state
    for router in ROUTERS:
        app.include_router(router)
    for kind in HflowError, OSError, HTTPException, RequestValidationError:
        app.add_exception_handler(kind, _in_words)
    return Guard(app, state.keys)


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


class Server:
    """The running review page, which `hflow.ui.serve` returns."""

    def __init__(self, state: ServerState, port: int | None, setup: Setup | None) -> None:
        self._state, listener = state, _listen(port)
        try:
            state.station = Station(state.store.root.uri, setup, state.author) if setup else None
        except BaseException:
            listener.close()
            raise
        self.url = f"http://{LOOPBACK}:{listener.getsockname()[1]}/?token={state.keys.token}"
        """The page's address, with the token that lets one in."""
        config = uvicorn.Config(
            application(state),
            log_config=None,
            access_log=False,  # addresses hold the token
            proxy_headers=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=GRACE_S,
        )
        self._uvicorn, self._ended = uvicorn.Server(config), threading.Event()
        threading.Thread(target=self._run, args=[listener], daemon=True).start()

    def wait(self) -> None:
        """Block until the server is stopped, or until Ctrl-C."""
        self._ended.wait()

    def stop(self) -> None:
        """Stop serving, and end any recording script that the Collect page started."""
        if self._state.station:
            self._state.station.close()
        self._uvicorn.should_exit = True
        self._state.sandbox.close()
        self.wait()
        self._state.media.close()

    def __enter__(self) -> Self:
        """Use the server in a `with` block, which stops it."""
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<Review page at {self.url}>"

    def _run(self, listener: socket.socket) -> None:
        warming = threading.Thread(target=self._warm_up, daemon=True)
        warming.start()
        try:
            with listener:
                self._uvicorn.run([listener])
            warming.join()
        finally:
            self._ended.set()

    def _warm_up(self) -> None:
        with (
            suppress(HflowError),
            self._state.listing(),
        ):  # the first request will say what is wrong
            pass


def _listen(port: int | None) -> socket.socket:
    if port is not None and not 0 <= port < 2**16:
        raise UsageError(f"there is no port {port}; give one up to 65535")
    try:
        listener = socket.create_server((LOOPBACK, USUAL_PORT if port is None else port))
    except OSError as error:
        if error.errno not in (errno.EADDRINUSE, errno.EACCES):
            raise
        if port is None:
            return _listen(0)
        raise UsageError(f"port {port} is not free. Give another, or 0 for any.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
