"""A manifest on disk: `episodes.parquet` holds its rows, and `manifest.json` says how they came.

Creating the Parquet file claims a version's number, and the JSON completes it. Neither changes.
"""

import io
import json
import re
from dataclasses import asdict, dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hflow.errors import NotFoundError, UsageError, choices
from hflow.store import Store, locate
from hflow.units import format_hours, plural

FOLDER, ROWS, DESCRIPTION = "manifests", "episodes.parquet", "manifest.json"
NAME = re.compile(r"\w[\w.-]{0,99}")


@dataclass(frozen=True)
class Description:
    sql: str
    commit: int
    created_at: str
    hflow_version: str
    pipeline: dict[str, Any]
    """Its name, steps with their versions and parameters, and gates."""
    statuses: list[str]
    """Those that were let in."""
    episodes: int
    hours: float
    left_out: dict[str, int]
    """Episodes that the query selected and their status kept out, by status and reasons."""
    warnings: list[str]


@dataclass(frozen=True, repr=False)
class Manifest(Description):
    name: str
    version: int
    _store: Store = field(compare=False)

    def __len__(self) -> int:
        return self.episodes

    @property
    def uri(self) -> str:
        """Of its Parquet file. The JSON is beside it."""
        return (self._store / f"{FOLDER}/{self.name}/{self.version}/{ROWS}").uri

    def table(self) -> pa.Table:
        """Its rows, with `uri` added: where each episode's file is now."""
        rows = pq.ParquetFile(pa.BufferReader(locate(self.uri).read_bytes())).read()
        uris = [(self._store / key).uri for key in rows["path"].to_pylist()]
        return rows.add_column(1, "uri", pa.array(uris, pa.utf8()))

    def __repr__(self) -> str:
        lines = [
            f"Manifest {self.name}, version {self.version}: {plural(self.episodes, 'episode')}, "
            f"{format_hours(self.hours)}, as of commit {self.commit}",
            f"  {self.uri}",
        ]
        lines += [f"Left out: {count:,} {why}" for why, count in self.left_out.items()]
        return "\n".join(lines + [f"Warning: {warning}" for warning in self.warnings])


def require_name(name: str) -> None:
    if not NAME.fullmatch(name):
        raise UsageError(f"{name!r} cannot name a manifest; use letters, digits, _, - and . only")


def pin(store: Store, name: str, rows: pa.Table, description: Description) -> Manifest:
    buffer = io.BytesIO()
    pq.write_table(rows, buffer, compression="zstd")
    version = max(_versions(store, name), default=0) + 1
    while not store.create(f"{FOLDER}/{name}/{version}/{ROWS}", buffer.getvalue()):
        version += 1
    facts = {"name": name, "version": version, **asdict(description)}
    text = json.dumps(facts, indent=2, ensure_ascii=False) + "\n"
    store.create(f"{FOLDER}/{name}/{version}/{DESCRIPTION}", text.encode())
    return open_manifest(store, name, version)


def open_manifest(store: Store, name: str, version: int | None = None) -> Manifest:
    """The latest version, unless one is given."""
    require_name(name)
    if not (versions := _versions(store, name)):
        raise NotFoundError(
            f"there is no manifest {name!r}. {choices(name, (store / FOLDER).names())}"
        )
    if version is not None and version not in versions:
        raise NotFoundError(
            f"manifest {name} has no version {version}; its latest is {max(versions)}"
        )
    text = store.read(f"{FOLDER}/{name}/{version or max(versions)}/{DESCRIPTION}")
    return Manifest(**json.loads(text or b""), _store=store)


def _versions(store: Store, name: str) -> list[int]:
    numbered = filter(str.isdecimal, (store / FOLDER / name).names())
    return [int(v) for v in numbered if (store / FOLDER / name / v / DESCRIPTION).is_file()]
