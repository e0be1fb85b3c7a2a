"""The folder `meta`, which describes a dataset. Public ones stray from the format in many ways."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from hflow.errors import DecodeError
from hflow.importers.interface import Warn
from hflow.importers.source import Source, inside

INFO = "meta/info.json"
PLACEHOLDER = re.compile(r"\{(\w+)(?::0?(\d{1,2})d)?\}")
BUFFER_BYTES = 1 << 20

Row = dict[str, Any]


@dataclass(frozen=True)
class Info:
    values: Mapping[str, Any]
    features: Mapping[str, Row]
    fps: float
    is_v3: bool

    @classmethod
    def read(cls, source: Source) -> Self:
        try:
            values = json.loads(source.text(INFO))
            version, fps = str(values["codebase_version"]), float(values["fps"])
            features = {key: dict(feature) for key, feature in values["features"].items()}
        except KeyError as error:
            raise DecodeError(f"{INFO} lacks {error}") from error
        except (ValueError, TypeError, AttributeError) as error:
            raise DecodeError(f"{INFO} cannot be read: {error}") from error
        if not re.match(r"v?[23]\.", version):
            raise DecodeError(f"it is LeRobot {version}; convert it to v2.0, v2.1 or v3.0")
        if (storage := values.get("storage_format")) == "lance":
            raise DecodeError(f"it is stored as {storage}; only Parquet with MP4 is read")
        if not 0 < fps < math.inf:
            raise DecodeError(f"{INFO} gives a rate of {fps}")
        return cls(values, features, fps, version.lstrip("v").startswith("3"))

    @property
    def tasks_file(self) -> str:
        return "meta/tasks.parquet" if self.is_v3 else "meta/tasks.jsonl"

    @property
    def video_keys(self) -> list[str]:
        return [key for key, feature in self.features.items() if feature.get("dtype") == "video"]

    def video_file(self, key: str, episode: int, chunk: int, file: int) -> str:
        def fill(match: re.Match[str]) -> str:
            name, digits = match[1], int(match[2] or 0)
            if name == "video_key":
                return key
            number = chunk if "chunk" in name else episode if name == "episode_index" else file
            return str(number).zfill(digits)

        return inside(PLACEHOLDER.sub(fill, str(self.values.get("video_path") or "videos/missing")))

    def names_of(self, key: str) -> list[str] | None:
        """They come as a list, or in a list or object that holds one."""
        names = self.features.get(key, {}).get("names")
        if isinstance(names, dict):
            groups = list(names.values())
            names = groups if all(isinstance(group, list) for group in groups) else list(names)
        if not isinstance(names, list):
            return None
        return [str(n) for group in names for n in (group if isinstance(group, list) else [group])]

    def split_of(self, episode: int) -> str | None:
        splits = self.values.get("splits")
        for name, span in splits.items() if isinstance(splits, dict) else ():
            if (ends := re.fullmatch(r"(\d+):(\d+)", str(span))) and (
                int(ends[1]) <= episode < int(ends[2])
            ):
                return str(name)
        return None


@contextmanager
def open_table(source: Source, name: str) -> Iterator[pq.ParquetFile]:
    try:
        with source.open(name) as file:
            yield pq.ParquetFile(file, buffer_size=BUFFER_BYTES, pre_buffer=False)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if getattr(error, "errno", None):  # the system's, such as a full disk
            raise
        raise DecodeError(f"{name} cannot be read: {error}") from error


def rows_in(source: Source, name: str, key: str, warn: Warn) -> dict[int, Row]:
    """A table of Parquet or of JSON lines, by a column of integers. Statistics are left out."""
    rows: list[Any] = []
    try:
        if name.endswith(".parquet"):
            with open_table(source, name) as table:
                columns = [c for c in table.schema_arrow.names if not c.startswith("stats/")]
                rows = table.read(columns, use_threads=False).to_pylist()
        else:
            rows = [_parsed(line) for line in re.split(r"\r\n?|\n", source.text(name))]
    except (DecodeError, UnicodeError) as error:
        warn(str(error))
    found = {}
    for number, row in enumerate(rows, 1):
        if isinstance(row, dict) and type(row.get(key)) is int:
            found[row[key]] = row
        elif row != "":
            warn(f"row {number:,} of {name} is malformed, and is passed over")
    return found


def tasks_in(source: Source, info: Info, warn: Warn) -> dict[int, str]:
    rows = rows_in(source, info.tasks_file, "task_index", warn)
    texts = {number: row.get("task", row.get("__index_level_0__")) for number, row in rows.items()}
    return {number: text for number, text in texts.items() if isinstance(text, str)}


def _parsed(line: str) -> Any:
    try:
        return json.loads(line) if line.strip() else ""
    except (ValueError, RecursionError):
        return None
