"""One recorded episode: its folder, and the sidecar that describes it."""

import itertools
import json
import os
import re
import threading
import time
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hflow.errors import StoreError
from hflow.record.health import Alert, log
from hflow.record.json_values import as_json
from hflow.store.disk import make_folder, sync
from hflow.text import decode_text

SIDECAR = "episode_meta.json"
FOLDER_FIELDS = ("session", "operator", "task")
UNNAMED = "unknown"
LONGEST_NAME = 60
"""In characters, of up to four bytes each."""


class Take:
    """An episode that is being recorded, or has been."""

    def __init__(self, path: Path) -> None:
        self.path = path
        """The MCAP file."""
        self.metadata: dict[str, Any] = {}
        """What the sidecar holds."""
        self.duration_s = 0.0
        """The length of the recording, once it has stopped."""
        self.dropped: dict[str, int] = {}
        """How many messages were logged and not written, for each topic that lost any."""
        self._alerts: dict[tuple[str | None, str], Alert] = {}
        self._lock = threading.RLock()

    @property
    def alerts(self) -> list[Alert]:
        """Each alert that was up during the take, once."""
        return list(self._alerts.values())

    def describe(self, /, **metadata: object) -> None:
        """Set `metadata` in the sidecar, such as `success`, at any time. None removes a field."""
        sidecar = self.path.with_name(SIDECAR)
        draft = sidecar.with_name(f".{SIDECAR}.{os.getpid()}")
        with self._lock:
            described = merged(read_sidecar(sidecar) or self.metadata, metadata)
            try:
                draft.write_text(
                    json.dumps(described, ensure_ascii=False, indent=2) + "\n", "utf-8"
                )
                sync(draft)
                draft.replace(sidecar)
                sync(sidecar.parent)
            except OSError as error:
                with suppress(OSError):
                    draft.unlink()
                raise cannot_write(sidecar, error) from error
            self.metadata = described

    def discard(self) -> None:
        """Mark the take as one that was redone. Its files stay."""
        self.describe(discarded=True)

    def __repr__(self) -> str:
        return f"<Take {self.path}>"

    def _warn_of(self, alert: Alert) -> None:
        own = alert.copy()
        if self._alerts.setdefault((alert["topic"], alert["code"]), own) is own:
            log.warning("%s", alert["message"])


def read_sidecar(sidecar: Path) -> dict[str, Any]:
    """What is there now, since a person or another process may have added to it."""
    try:
        return {**json.loads(decode_text(sidecar.read_bytes()), parse_float=_as_typed)}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError) as error:
        raise StoreError(f"{sidecar} cannot be read: {error}. Mend it.") from error


def _as_typed(number: str) -> float | str:
    """So that version 1.10 is not written back as 1.1."""
    return float(number) if repr(float(number)) == number else number


def plain(fields: Mapping[str, object]) -> dict[str, Any]:
    """A copy that JSON can hold. Raises UsageError."""
    return dict(json.loads(as_json(fields, "the metadata")))


def merged(*layers: Mapping[str, object]) -> dict[str, Any]:
    """The fields as plain data, where later ones win and None is no value."""
    fields = plain({name: value for layer in layers for name, value in layer.items()})
    return {name: value for name, value in fields.items() if value is not None}


def new_folder(root: Path, metadata: Mapping[str, object]) -> Path:
    """{session}/{operator}/{task}/{time}, which no other take has."""
    parent = root.joinpath(*(folder_name(metadata.get(name, "")) for name in FOLDER_FIELDS))
    make_folder(parent)
    now, attempts = time_name(), itertools.count(2)
    folder = parent / now
    while True:
        try:
            folder.mkdir()
        except FileExistsError:
            folder = parent / f"{now}_{next(attempts)}"
        else:
            sync(parent)
            return folder


def time_name() -> str:
    return time.strftime("%Y_%m_%d-%H_%M_%S")


def cannot_write(path: Path, error: BaseException) -> StoreError:
    cause = error.strerror if isinstance(error, OSError) else repr(error)
    return StoreError(f"{path} cannot be written: {cause}. Make room, or record somewhere else.")


def folder_name(value: object) -> str:
    """One step of a path on any file system, and not hidden, since ingest passes over those."""
    text = unicodedata.normalize("NFC", str(value))
    # Many scripts write vowels as marks, which \w leaves out.
    marks = "".join({each for each in text if unicodedata.category(each)[0] == "M"})
    name = re.sub(rf"[^\w{marks}.-]+", "_", text)
    return name.lstrip("._-")[:LONGEST_NAME].rstrip("._") or UNNAMED
