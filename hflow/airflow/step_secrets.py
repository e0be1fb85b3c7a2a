"""Variables and Connections for steps, and secrets kept out of logs and the catalog.

Only a task's own process can ask Airflow for them, and steps run in processes that it starts. So
those get a secrets backend that asks the task, through a socket that only its user can reach.
"""

import json
import os
import re
import socket
import socketserver
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import quote

from airflow.sdk import Connection, Variable
from airflow.sdk._shared.secrets_masker import redact
from airflow.sdk.bases.secrets_backend import BaseSecretsBackend
from airflow.sdk.exceptions import AirflowNotFoundException
from airflow.sdk.log import mask_secret

SECRET_NAME = re.compile(r"_(KEY|SECRET|TOKEN|PASSWORD)$")
SHORTEST = 8
"""Of a secret that is only presumed. Hiding shorter values would garble ordinary words."""
LONGEST_SOCKET_FOLDER = 60
POLL_S = 0.05


def keep_secret(*values: str | None) -> None:
    """Also as a repr or a URL would spell them, and line by line as a log takes them."""
    spellings = {
        spelling
        for value in filter(None, values)
        for spelling in (value, repr(value)[1:-1], quote(value, safe=""), *value.splitlines())
        if len(spelling) >= SHORTEST
    }
    if spellings:
        mask_secret([*sorted(spellings)])


def keep_environment_secret() -> None:
    keep_secret(*(value for name, value in os.environ.items() if SECRET_NAME.search(name)))


def without_secrets(text: str) -> str:
    return str(redact(text))


class TaskBackend(BaseSecretsBackend):
    def __init__(self, address: str, **for_another_backend: Any) -> None:
        self._address = address

    def get_variable(self, key: str, team_name: str | None = None) -> str | None:
        return self._ask("variable", key)

    def get_conn_value(self, conn_id: str, team_name: str | None = None) -> str | None:
        return self._ask("connection", conn_id)

    def _ask(self, kind: str, name: str) -> str | None:
        with socket.socket(socket.AF_UNIX) as task:
            task.connect(self._address)
            task.sendall(json.dumps([kind, name]).encode() + b"\n")
            with task.makefile("rb") as answer:
                found: str | None = json.load(answer)
        return found


@contextmanager
def serving_secrets() -> Iterator[dict[str, str]]:
    """Gives the variables with which another process gets its secrets from this one."""
    above = None if len(tempfile.gettempdir()) <= LONGEST_SOCKET_FOLDER else "/tmp"
    with (
        tempfile.TemporaryDirectory(prefix="hflow-", dir=above) as folder,
        socketserver.UnixStreamServer(address := f"{folder}/secrets", _Handler) as server,
    ):
        threading.Thread(target=server.serve_forever, args=[POLL_S], daemon=True).start()
        try:
            yield {
                "AIRFLOW__WORKERS__SECRETS_BACKEND": f"{__name__}.{TaskBackend.__name__}",
                "AIRFLOW__WORKERS__SECRETS_BACKEND_KWARGS": json.dumps({"address": address}),
                # Without these, importing Airflow looks for the database that tasks are denied.
                "_AIRFLOW_PROCESS_CONTEXT": "client",
                "_AIRFLOW__REEXECUTED_PROCESS": "1",
            }
        finally:
            server.shutdown()


class _Handler(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        kind, name = json.loads(self.rfile.readline())
        found = _variable(name) if kind == "variable" else _connection(name)
        self.wfile.write(json.dumps(found).encode())


def _variable(key: str) -> str | None:
    """Airflow hides a Variable only if its name sounds secret, which `openai_key` does not."""
    value: str | None = Variable.get(key, default=None)
    keep_secret(value, *_texts_in(value))
    return value


def _connection(conn_id: str) -> str | None:
    try:
        connection = Connection.get(conn_id)
    except AirflowNotFoundException:
        return None
    keep_secret(connection.password, *_texts_in(connection.extra))
    return str(connection.as_json())


def _texts_in(document: str | None) -> list[str]:
    """The values at any depth, if it is JSON."""

    def texts(value: object) -> list[str]:
        if isinstance(value, dict | list):
            inner = value.values() if isinstance(value, dict) else value
            return [text for each in inner for text in texts(each)]
        return [value] if isinstance(value, str) else []

    with suppress(ValueError):
        return texts(json.loads(document or ""))
    return []
