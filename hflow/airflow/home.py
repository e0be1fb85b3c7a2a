"""The folder in which a local Airflow keeps its database, logs and secrets."""

import base64
import fcntl
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hflow.airflow.client import Login
from hflow.errors import UsageError

DEFAULT_HOME = ".airflow"
USERNAME = "admin"


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.passwords = path / "passwords.json"
        self._secrets, self._address = path / "secrets.json", path / "address"

    @contextmanager
    def occupied(self, url: str) -> Iterator[None]:
        """Two schedulers cannot share one SQLite database."""
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        with self._address.open("a+") as address:
            try:
                fcntl.flock(address, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UsageError(
                    f"{self.path} is in use by the Airflow at {self._address.read_text()}. "
                    "Stop that one, or give this one another --home."
                ) from None
            self._address.write_text(url)
            _create(self.path / ".gitignore", "*\n")
            _create(self.passwords, json.dumps({USERNAME: secrets.token_urlsafe(12)}))
            _create(self._secrets, json.dumps(_new_secrets()))
            yield

    def secrets(self) -> dict[str, str]:
        return dict(json.loads(self._secrets.read_text()))

    def login(self) -> Login:
        if not self.passwords.is_file():
            raise UsageError(
                f"no Airflow has been started in {self.path}. Start one with `hflow airflow up`, "
                "or give the address of yours with --url."
            )
        password = json.loads(self.passwords.read_text())[USERNAME]
        return Login(self._address.read_text(), USERNAME, password)


def _new_secrets() -> dict[str, str]:
    return {
        "AIRFLOW__API__SECRET_KEY": secrets.token_hex(32),
        "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_hex(40),
        "AIRFLOW__CORE__FERNET_KEY": base64.urlsafe_b64encode(secrets.token_bytes(32)).decode(),
    }


def _create(path: Path, text: str) -> None:
    """For its owner's eyes only, and only if it is not there."""
    if not path.exists():
        with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(text)
