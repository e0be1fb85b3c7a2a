"""Messages between the server and a process that it started: lines of JSON on a Unix socket.

The socket has a path, and is not inherited, so that it is found through a wrapper such as `uv run`.
"""

import json
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

ADDRESS = "HFLOW_COLLECT_SOCKET"
Message = dict[str, Any]
"""Its `kind`, and what goes with that."""
CUT_SHORT = {"discarded": True, "interrupted": True}
"""What either side marks a take with when the other has failed."""


class Link:
    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._sending = connection, threading.Lock()

    @classmethod
    def to_server(cls) -> "Link":
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(os.environ[ADDRESS])
        except BaseException:
            connection.close()
            raise
        return cls(connection)

    def send(self, kind: str, **content: object) -> None:
        """To an end that has gone, nothing is sent. Reading is what tells of that."""
        with self._sending, suppress(OSError):
            self._connection.sendall(json.dumps({"kind": kind, **content}).encode() + b"\n")

    def messages(self) -> Iterator[Message]:
        """Until the other end has hung up."""
        with suppress(OSError), self._connection.makefile("rb") as lines:
            yield from (json.loads(line) for line in lines if line.endswith(b"\n"))

    def hang_up(self) -> None:
        """Say no more. The other end can still finish what it has to say."""
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
        self._connection.close()
