"""JSON and YAML as people and their editors save them.

Fractions stay as they were typed, so that version 1.10 does not become 1.1. In YAML, all values do.
"""

import json
from typing import Any

import yaml

from hflow.store import Location
from hflow.text import decode_text

LARGEST_BYTES = 16 << 20
MOST_ALIASES = 16
"""Each alias can double what a YAML document holds."""


def read_text(file: Location, encoding: str | None = None) -> str:
    """Raises OSError, or ValueError for a file that is empty, too large or no text."""
    if file.stat().size_bytes > LARGEST_BYTES:
        raise ValueError(f"it is larger than the limit of {LARGEST_BYTES:,} bytes")
    text = decode_text(file.read_bytes(), encoding).replace("\xa0", " ")
    if not text.strip():
        raise ValueError("it is empty")
    return text


def parse(text: str, *, is_json: bool) -> Any:
    """Raises ValueError, which says in one line what is wrong and where."""
    try:
        return _from_json(text) if is_json else _from_yaml(text)
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise ValueError(cause) from error


def _from_json(text: str) -> Any:
    try:
        return json.loads(
            text,
            parse_float=str,
            parse_constant=lambda _: None,
            object_pairs_hook=_unique,
            strict=False,
        )
    except json.JSONDecodeError as error:
        raise ValueError(
            f"line {error.lineno} is not JSON at {text[error.pos : error.pos + 20]!r}. "
            "JSON takes no comments, single quotes or commas before a closing bracket"
        ) from error


class _TextLoader(yaml.BaseLoader):
    """Leaves every scalar as text, but for the spellings of nothing."""

    def construct_scalar(self, node: Any) -> Any:
        text = super().construct_scalar(node)
        return None if not node.style and text in ("~", "null", "Null", "NULL") else text

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        pairs = self.construct_pairs(node, deep)
        merged = [value for key, value in pairs if key == "<<" and isinstance(value, dict)]
        own = _unique([(key, value) for key, value in pairs if key != "<<"])
        return {key: value for values in (*merged, own) for key, value in values.items()}


def _from_yaml(text: str) -> Any:
    if "*" in text:
        events = yaml.parse(text, _TextLoader)
        if sum(isinstance(event, yaml.AliasEvent) for event in events) > MOST_ALIASES:
            raise ValueError(f"it has more than the limit of {MOST_ALIASES} aliases")
    documents = [document for document in yaml.load_all(text, _TextLoader) if document]
    return documents[0] if len(documents) == 1 else documents or {}


def _unique(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    values: dict[Any, Any] = {}
    for key, value in pairs:
        if values.setdefault(str(key), value) != value:
            raise ValueError(f"it gives {key!r} twice, differently")
    return values
