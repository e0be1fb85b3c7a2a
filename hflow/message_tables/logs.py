"""The rows of the views `logs` and `diagnostics`, which are alike whoever wrote the messages."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa

from hflow.errors import DecodeError
from hflow.message_tables.schemas import DIAGNOSTIC_LEVELS, LOG_LEVELS, SEVERITIES
from hflow.messages import Decoder, stamp_of
from hflow.messages.shapes import INT64, Map, Shape, Struct, Text
from hflow.messages.tables import to_table

TEXT = Text()
_SAID: dict[str, Shape] = {"name": TEXT, "message": TEXT}
LOG = Struct(
    {
        "stamp_ns": INT64,
        "level": TEXT,
        "severity": INT64,
        **_SAID,
        "file": TEXT,
        "function": TEXT,
        "line": INT64,
    }
)
STATUS = Struct(
    {"stamp_ns": INT64, "level": TEXT, **_SAID, "hardware_id": TEXT, "details": Map(TEXT, TEXT)}
)

Rows = tuple[list[int], pa.Table]
"""With the position of the message that each row came from."""


def require_log_text(decoder: Decoder, schema: str) -> None:
    """Some bags hold a mere stub of a type's definition, which makes nonsense of its messages."""
    if schema in LOG_LEVELS and decoder.fields and not {"msg", "message"} & decoder.fields.keys():
        raise DecodeError(f"the recording's definition of {schema} has no field for the text")


def log_rows(decoder: Decoder | None, schema: str, payloads: list[bytes]) -> Rows:
    positions, rows, levels = [], [], LOG_LEVELS.get(schema, {})
    for position, message in _messages(decoder if levels else None, payloads):
        level = _level(message.get("level"), levels)
        positions.append(position)
        rows.append(
            message
            | {"stamp_ns": stamp_of(message) or None, "level": level}
            | {
                "severity": SEVERITIES.get(level),
                "message": message.get("msg", message.get("message")),
            }
        )
    return positions, to_table(LOG, rows)


def diagnostic_rows(decoder: Decoder | None, schema: str, payloads: list[bytes]) -> Rows:
    positions, rows, levels = [], [], DIAGNOSTIC_LEVELS.get(schema, {})
    for position, message in _messages(decoder if levels else None, payloads):
        for status in _structs(message.get("status")):
            pairs = _structs(status.get("values"))
            positions.append(position)
            rows.append(
                status
                | {
                    "stamp_ns": stamp_of(message) or None,
                    "level": _level(status.get("level"), levels),
                }
                | {"details": {str(pair.get("key")): pair.get("value") for pair in pairs}}
            )
    return positions, to_table(STATUS, rows)


ROWS_OF = {"logs": log_rows, "diagnostics": diagnostic_rows}


def _messages(
    decoder: Decoder | None, payloads: list[bytes]
) -> Iterator[tuple[int, dict[str, Any]]]:
    if decoder is None:
        return
    for position, payload in enumerate(payloads):
        with suppress(DecodeError):
            yield from ((position, each) for each in _structs([decoder.decode(payload)]))


def _structs(values: object) -> list[dict[str, Any]]:
    """As plain dicts, in which no field hides a method."""
    listed = values if isinstance(values, list) else []
    return [dict(dict.items(each)) for each in listed if isinstance(each, dict)]


def _level(stated: object, levels: dict[int, str]) -> str:
    """JSON may spell it as a word."""
    if isinstance(stated, str):
        word = stated.upper().replace("WARNING", "WARN")
        return word if word in levels.values() else "UNKNOWN"
    return levels.get(stated, "UNKNOWN") if isinstance(stated, int) else "UNKNOWN"
