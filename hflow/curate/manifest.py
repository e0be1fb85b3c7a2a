"""A manifest: its rows, what was left out, and a description of how they came about."""

import hashlib
import io
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hflow.catalog.catalog import revoked_now
from hflow.curate.recipe import Recipe
from hflow.curate.rows import Rows
from hflow.errors import NotFoundError, QueryError, WorkspaceError, choices
from hflow.store import Location, Store, sha256_of
from hflow.units import format_hours, plural, some

if TYPE_CHECKING:
    from hflow.align import Features
    from hflow.dataset import Dataset
    from hflow.progress import OnProgress
    from hflow.redaction import Redaction

FOLDER = "manifests"
ROWS, LEFT_OUT, DESCRIPTION = "episodes.parquet", "left_out.parquet", "manifest.json"
COLUMNS = pa.schema(
    {
        "episode_id": pa.utf8(),
        "clip": pa.int64(),
        "split": pa.utf8(),
        "start_ns": pa.int64(),
        "end_ns": pa.int64(),
        "duration_s": pa.float64(),
        "path": pa.utf8(),
        "sha256": pa.utf8(),
        "size_bytes": pa.int64(),
        "status": pa.utf8(),
        "reasons": pa.list_(pa.utf8()),
        "metadata": pa.map_(pa.utf8(), pa.utf8()),
    }
)
"""Every manifest's first columns. The query's own follow."""
ROWS_PER_GROUP = 1 << 20
"""As in every manifest so far. With another number, a rebuild would give other bytes."""


class HashedFile(NamedTuple):
    location: Location
    sha256: str


@dataclass(frozen=True)
class Draft:
    """What a recipe gives, before it is pinned."""

    rows: pa.Table
    """In order. They may lack their widest columns as yet."""
    left_out: pa.Table
    warnings: list[str]
    complete: Callable[[pa.Table], pa.Table] = lambda rows: rows
    """Adds those columns to some consecutive rows."""

    def row_groups(self) -> Iterator[pa.Table]:
        """The complete rows, a part at a time, so that they need not all be in memory."""
        for start in range(0, len(self.rows) or 1, ROWS_PER_GROUP):
            yield self.complete(self.rows.slice(start, ROWS_PER_GROUP))

    def files(self) -> dict[str, bytes]:
        return {ROWS: to_parquet(self.row_groups()), LEFT_OUT: to_parquet([self.left_out])}


@dataclass(frozen=True)
class Description:
    created_at: str
    hflow_version: str
    commit: int
    recipe: Recipe
    episodes: int
    clips: int
    hours: float
    splits: dict[str, dict[str, Any]]
    """The episodes and hours of each split."""
    left_out: dict[str, int]
    """How many episodes the query selected but the manifest left out, by reason."""
    warnings: list[str]
    checksums: dict[str, str]
    """The SHA-256 of the manifest's own Parquet files."""
    encoders: list[str]
    """The builds of the encoders that wrote its episodes' files."""
    pipeline: dict[str, Any]
    """The pipeline's name, its steps with their versions and parameters, and its gates."""


@dataclass(frozen=True, repr=False)
class Manifest(Description):
    """One `version` of the manifest `name`, whose rows never change. See docs/manifests.md.

    It was pinned at `created_at` by the release `hflow_version`, from the catalog as of `commit`.
    `recipe` is the query and options, or the merge, that made it, and `warnings` are those given
    then. `episodes` and `hours` give its size, and `clips` counts the rows that are clips or spans.
    """

    name: str
    version: int
    _store: Store = field(compare=False)

    @property
    def reference(self) -> str:
        """Its name and version as "name@version", which the methods of `Workspace` take."""
        return f"{self.name}@{self.version}"

    @property
    def uri(self) -> str:
        """Where its Parquet file is. Its JSON description is beside that."""
        return (self._store / self._key(ROWS)).uri

    def table(self, split: str | None = None) -> pa.Table:
        """Its rows, or those of one `split`, as an Arrow table.

        The column `uri` is added, and says where each episode's file is now.
        """
        rows = self._read(ROWS)
        if split is not None:
            if split not in self.splits:
                known = choices(split, self.splits)
                raise NotFoundError(f"manifest {self.reference} has no split {split!r}. {known}")
            rows = rows.filter(pc.field("split") == split)
        uris = pc.binary_join_element_wise(self._store.root.uri, rows["path"], "/")
        return rows.add_column(1, "uri", uris)

    def rows(self, split: str | None = None) -> Rows:
        """Its rows, or those of one `split`, as a sequence from which to read frames and series."""
        rows = self.table(split)
        if revoked := sorted(revoked_now(self._store, rows["episode_id"].to_pylist())):
            warnings.warn(
                f"{self.reference}: its rows hold {plural(len(revoked), 'revoked episode')}: "
                f"{some(revoked)}. Curate again, or use dataset(), which leaves such episodes out",
                stacklevel=2,
            )
        return Rows(rows)

    def dataset(
        self,
        split: str | None = None,
        *,
        action_steps: int | None = None,
        observation_steps: int | None = None,
        features: "Features | Mapping[str, Any] | str | os.PathLike[str] | None" = None,
        redaction: "Redaction | None" = None,
        cache_gb: float = 10.0,
        on_progress: "OnProgress | None" = None,
        **changes: Any,
    ) -> "Dataset":
        """Its frames, or those of one `split`, as training samples like a LeRobot export's.

            dataset = manifest.dataset("train", action_steps=50, size=(224, 224))
            for sample in dataset.shuffled(seed=0):
                sample["observation.images.front"], sample["action"], sample["action_is_pad"]

        With `action_steps`, a sample has that many actions from its own on. With
        `observation_steps`, it has that many pictures and states up to its own.
        `features` takes the place of those that it was pinned with, and `changes` are keys of
        `Features` that go on top. `cache_gb` bounds the video that is kept from a bucket.
        `redaction` hides what it would hide in an export.
        The first use reads every episode once, and reports that to `on_progress`.
        """
        from hflow.dataset.dataset import DatasetOptions, open_dataset

        options = DatasetOptions(action_steps, observation_steps, cache_gb)
        dataset = open_dataset(self, split, features, changes, redaction, options, on_progress)
        for warning in dataset.warnings:
            warnings.warn(f"{self.reference}: {warning}", stacklevel=2)
        return dataset

    @property
    def _noun(self) -> str:
        """For a row that is part of an episode."""
        return "span" if getattr(self.recipe, "spans", None) else "clip"

    def __repr__(self) -> str:
        clips = f" in {plural(self.clips, self._noun)}" if self.clips else ""
        lines = [
            f"Manifest {self.name}, version {self.version}: {plural(self.episodes, 'episode')}, "
            f"{format_hours(self.hours)}{clips}, as of commit {self.commit}",
            f"  {self.uri}",
        ]
        for name, size in self.splits.items():
            episodes = plural(size["episodes"], "episode")
            lines.append(f"Split {name}: {episodes}, {format_hours(size['hours'])}")
        lines += [f"Left out: {count:,} {why}" for why, count in self.left_out.items()]
        return "\n".join(lines + [f"Warning: {warning}" for warning in self.warnings])

    def _key(self, file: str) -> str:
        return key_of(self.name, self.version, file)

    def _file(self, sha256: str) -> HashedFile:
        """What to read for the rows whose canonical file has that hash."""
        return HashedFile(self._store / self._store.key_of(sha256, ".mcap"), sha256)

    def _read(self, file: str) -> pa.Table:
        data = self._store.read(self._key(file))
        if data is None or checksum(data) != self.checksums[file]:
            raise WorkspaceError(
                f"{self._store / self._key(file)} is {'lost' if data is None else 'changed'}. "
                f"`hflow verify {self.reference}` says what to do."
            )
        return from_parquet(data)


@contextmanager
def checked_file(file: HashedFile, manifest: str) -> Iterator[Path]:
    """On the local disk. It is hashed, since what is made from it would vouch for any damage."""
    remedy = f"`hflow doctor` and `hflow verify {manifest}` say what to do."
    if not file.location.is_file():
        raise WorkspaceError(f"{file.location} is lost. {remedy}")
    with file.location.on_disk() as path:
        if sha256_of(path) != file.sha256:
            raise WorkspaceError(f"{file.location} has changed since it was stored. {remedy}")
        yield path


def key_of(name: str, version: int, file: str) -> str:
    return f"{FOLDER}/{name}/{version}/{file}"


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def from_parquet(data: bytes) -> pa.Table:
    """From a copy, as an Arrow thread that lets go of Python's bytes at exit aborts the process."""
    copy = pa.BufferOutputStream()
    copy.write(data)
    return pq.ParquetFile(pa.BufferReader(copy.getvalue())).read()


def to_parquet(tables: Iterable[pa.Table]) -> bytes:
    write_parquet(tables, buffer := io.BytesIO())
    return buffer.getvalue()


def write_parquet(tables: Iterable[pa.Table], file: BinaryIO) -> None:
    """Each is written while the next is made, and in one piece, or the bytes would vary."""
    tables = iter(tables)
    table: pa.Table = next(tables)
    try:
        with (
            pq.ParquetWriter(file, table.schema, compression="zstd") as writer,
            ThreadPoolExecutor(1) as thread,
        ):
            while table is not None:
                writing = thread.submit(writer.write_table, table.combine_chunks(), ROWS_PER_GROUP)
                del table
                table = next(tables, None)
                writing.result()
    except pa.ArrowNotImplementedError as error:
        raise QueryError(
            f"Parquet cannot hold a column of the query ({error}); cast it to a number or text"
        ) from None
