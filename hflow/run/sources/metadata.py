"""Metadata from outside a recording: from its path, and from JSON and YAML sidecars beside it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from hflow import documents
from hflow.catalog.definition import DISCARDED
from hflow.episode.metadata import as_fields, bag_custom_data, field_name
from hflow.errors import DecodeError, UsageError
from hflow.importers.registry import any_ending, stem_of
from hflow.importers.source import LocatedSource
from hflow.importers.split_bags import INDEX, INDEX_KEY, is_in_a_bags_folder
from hflow.run.sources.discovery import Neighbours
from hflow.store import Location
from hflow.text import TRUTHS, decode_text

_TIME = r"\d{4}_\d\d_\d\d-\d\d_\d\d_\d\d"
RECORDER_LAYOUT = re.compile(
    rf"(?:/(?P<session>{_TIME})(?:/data)?|/data)/(?P<operator>[^/]+)/(?P<task>[^/]+)"
    rf"/(?:episode_)?{_TIME}/[^/]+$"
)
"""RoboOrchard's recorder: {session}/data/{operator}/{task}/episode_{time}/."""

WILDCARDS = {"**/": "(?:[^/]+/)*", "**": ".*", "*": "[^/]*", "?": "[^/]"}

EXTENSIONS = (".yml", ".yaml", ".json")
FOLDER_STEMS = ("metadata", "meta", "episode_meta")
SYNONYMS = {"user_name": "operator", "task_name": "task"}
TAGS = "metas"
DISCARD = re.compile(rf"""\b{DISCARDED}["'“”]?\s*[:=][ \t"'“”]*(\w*)""", re.IGNORECASE)


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """A pattern such as "{operator}/{task}/*", to be matched against the end of a path."""
    parts, names = [], set()
    for token in re.findall(r"\{\w+\}|\*\*/?|.", pattern.strip().replace("\\", "/").strip("/")):
        if token.startswith("{") and token[1:-1].isidentifier() and token not in names:
            names.add(token)
            parts.append(f"(?P<{token[1:-1]}>[^/]+?)")
        elif token[0] in "{}":
            names.clear()
            break
        else:
            parts.append(WILDCARDS.get(token, re.escape(token)))
    if not names:
        raise UsageError(
            f"the path pattern {pattern!r} must name each field once, in braces, as in "
            "'{operator}/{task}/*'. It is matched against the end of each file's path."
        )
    ending = r"/[^/]+" if pattern.strip().endswith("/") else f"{any_ending()}?"
    return re.compile(f"/{''.join(parts)}{ending}$")


def fields_of_path(
    recording: Location, pattern: re.Pattern[str], neighbours: Neighbours
) -> dict[str, str] | None:
    """A rosbag2 goes by its folder, or by its file if the pattern fits only that."""
    file = LocatedSource(recording.parent, recording.name)
    match = pattern.search(file.folder.uri)
    if not (match and is_in_a_bags_folder(file, bool(neighbours.find(file.folder, [INDEX])))):
        match = pattern.search(recording.uri)
    return as_fields(match.groupdict()) if match else None


class SidecarReader:
    def __init__(self, neighbours: Neighbours) -> None:
        self._neighbours = neighbours
        self._read: dict[Location, dict[str, str]] = {}
        self._has_any: dict[str, bool] = {}

    def fields_for(self, recording: Location) -> dict[str, str]:
        """A sidecar named after the recording beats one for its folder. Raises DecodeError."""
        if (folder := recording.parent).uri not in self._has_any:
            names = (name.lower() for name in self._neighbours.names(folder))
            self._has_any[folder.uri] = any(name.endswith(EXTENSIONS) for name in names)
        if not self._has_any[folder.uri]:
            return {}
        fields: dict[str, str] = {}
        for path in self._neighbours.find(folder, sidecars_of(recording.name)):
            if path not in self._read:
                self._read[path] = read_sidecar(path)
            fields |= self._read[path]
        return fields

    def discard_of(self, recording: Location) -> dict[str, str]:
        """The mark of a discarded take, even in text that does not parse. Raises OSError."""
        marks = []
        for path in self._neighbours.find(recording.parent, sidecars_of(recording.name)):
            if path.stat().size_bytes <= documents.LARGEST_BYTES:
                with suppress(ValueError):
                    marks += DISCARD.findall(decode_text(path.read_bytes()))
        is_discarded = marks and TRUTHS.get(marks[-1].lower()) != "false"
        return {DISCARDED: "true"} if is_discarded else {}


def sidecars_of(name: str) -> list[str]:
    """The names that a recording's sidecars may have, each beating those before it."""
    stem = stem_of(name)
    stems = (*FOLDER_STEMS, f"{stem}.meta", f"{stem}_meta", stem, name)
    names = (stem + extension for stem in stems for extension in EXTENSIONS)
    return [each for each in names if each.lower() != name.lower()]


def read_sidecar(path: Location) -> dict[str, str]:
    try:
        text = documents.read_text(path)
        if text.lstrip().startswith(INDEX_KEY) and not re.search(r"custom_data:(?!\s*~)", text):
            return {}  # parsing a bag's whole index is slow, and gives nothing
        values = documents.parse(text, is_json=path.name.lower().endswith(".json"))
        if isinstance(values, list) and len(values) == 1:
            values = values[0]
        if not isinstance(values, Mapping):
            raise ValueError('it must hold names and values, such as {"task": "fold"}')
        return _fields(values)
    except (OSError, ValueError, RecursionError) as error:
        raise DecodeError(f"{path}: this sidecar cannot be read: {error}") from error


def _fields(values: Mapping[Any, Any]) -> dict[str, str]:
    if INDEX_KEY in values:
        return as_fields(bag_custom_data(values[INDEX_KEY]))
    tags = [key for key in values if field_name(key) == TAGS and isinstance(values[key], Mapping)]
    fields = as_fields({key: value for key, value in values.items() if key not in tags})
    for key in tags:
        fields = as_fields(values[key]) | fields
    for spelling, name in SYNONYMS.items():
        if spelling in fields and name not in fields:
            fields[name] = fields.pop(spelling)
    return fields
