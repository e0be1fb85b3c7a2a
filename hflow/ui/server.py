"""Runs the application on a loopback port, in a thread."""

import errno
import socket
import threading
from contextlib import suppress
from typing import Self

import uvicorn

from hflow.errors import HflowError, UsageError
from hflow.ui.app import application
from hflow.ui.collect.station import Setup, Station
from hflow.ui.desk import Desk

LOOPBACK, USUAL_PORT = "127.0.0.1", 4356
GRACE_S = 2


class Server:
    def __init__(self, desk: Desk, port: int | None, setup: Setup | None) -> None:
        self._desk, listener = desk, _listen(port)
        try:
            desk.station = Station(desk.store.root.uri, setup) if setup else None
        except BaseException:
            listener.close()
            raise
        self.url = f"http://{LOOPBACK}:{listener.getsockname()[1]}/?token={desk.keys.token}"
        """The page's address, with the token that lets one in."""
        config = uvicorn.Config(
            application(desk),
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
        """Until it is stopped, or Ctrl-C."""
        self._ended.wait()

    def stop(self) -> None:
        if self._desk.station:
            self._desk.station.close()
        self._uvicorn.should_exit = True
        self._desk.sandbox.close()
        self.wait()
        self._desk.media.close()

    def __enter__(self) -> Self:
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
        with suppress(HflowError), self._desk.listing():  # the first request will say what is wrong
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
