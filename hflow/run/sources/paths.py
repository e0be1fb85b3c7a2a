"""Metadata from where a recording is kept."""

import re

from hflow.episode.metadata import as_fields
from hflow.errors import UsageError
from hflow.importers.formats import ENDING
from hflow.importers.source import Source
from hflow.importers.splits import INDEX, is_in_a_bags_folder
from hflow.run.sources.discovery import Neighbours
from hflow.store import Location

_TIME = r"\d{4}_\d\d_\d\d-\d\d_\d\d_\d\d"
RECORDER_LAYOUT = re.compile(
    rf"(?:/(?P<session>{_TIME})(?:/data)?|/data)/(?P<operator>[^/]+)/(?P<task>[^/]+)"
    rf"/(?:episode_)?{_TIME}/[^/]+$"
)
"""RoboOrchard's recorder: {session}/data/{operator}/{task}/episode_{time}/."""

WILDCARDS = {"**/": "(?:[^/]+/)*", "**": ".*", "*": "[^/]*", "?": "[^/]"}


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
    ending = r"/[^/]+" if pattern.strip().endswith("/") else f"{ENDING}?"
    return re.compile(f"/{''.join(parts)}{ending}$")


def fields_of_path(
    recording: Location, pattern: re.Pattern[str], neighbours: Neighbours
) -> dict[str, str] | None:
    """A rosbag2 goes by its folder, or by its file if the pattern fits only that."""
    file = Source(recording.parent, recording.name)
    match = pattern.search(file.folder.uri)
    if not (match and is_in_a_bags_folder(file, bool(neighbours.find(file.folder, [INDEX])))):
        match = pattern.search(recording.uri)
    return as_fields(match.groupdict()) if match else None
