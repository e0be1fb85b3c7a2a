"""Where decoded topics are kept. All of it follows from canonical files, so it is safe to delete.

Files that hold the same columns share a folder, whose `Layout` says which. So a query learns what
it can use from a few listings, and opens no file for that.
"""

import hashlib
import json
import shutil
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

from hflow.errors import StoreError
from hflow.processes import Processes, available_cores
from hflow.progress import OnProgress, each_in_order
from hflow.store import DiskLocation, Location, Store
from hflow.store.disk import sync
from hflow.store.scratch import Scratch, cache_folder, writer_is_alive
from hflow.version import __version__

VERSION = 3
"""Raised whenever the files change within a release."""
LAYOUT = "layout.json"
KEPT_S = 7 * 86_400
"""A folder that no query has used for this long is removed."""
FEW_MESSAGES, FEW_FILES = 100_000, 50
"""Less work than this is done before a worker process would have started."""


class Wanted(NamedTuple):
    """The columns that a query may use."""

    names: frozenset[str] = frozenset()
    """In lower case. They need not all exist."""
    every_field: bool = False


class Source(NamedTuple):
    """One topic of one episode."""

    episode_id: str
    topic: str
    file: Location
    messages: int
    is_video: bool

    @property
    def stem(self) -> str:
        """A stored file is named by its hash."""
        return _digest([self.episode_id, self.topic, self.file.name])


@dataclass(frozen=True)
class Layout:
    parts: list[dict[str, str]]
    """Each file's columns with their types. A topic whose types vary has a file for each set."""
    fields: list[str]
    """Those of the messages, decoded or not."""
    skipped: list[str]
    """The columns that could have been made, and were not."""
    with_nan: list[str]
    refusal: str | None
    """Why a channel could not be decoded at all."""

    def serves(self, wanted: Wanted) -> bool:
        needed = wanted.names | {name.lower() for name in self.fields if wanted.every_field}
        return not self.refusal and needed.isdisjoint(map(str.lower, self.skipped))

    def file_names(self, source: Source) -> list[str]:
        stem = source.stem
        return [f"{stem}.{number}.parquet" for number in range(len(self.parts))]


class Decoded(NamedTuple):
    source: Source
    layout: Layout
    paths: list[str]


def folder_of(store: Store) -> Path:
    """No two workspaces share one, so that a query which is held to one sees no other."""
    return cache_folder() / "messages" / _digest(store.root.uri)


def decoded(
    store: Store,
    view: str,
    sources: Sequence[Source],
    wanted: Wanted,
    on_progress: OnProgress | None,
) -> list[Decoded]:
    """Each source as files for `view`: "messages", "logs" or "diagnostics"."""
    root, found = folder_of(store), dict[Source, Decoded]()
    folders = {
        topic: root / _digest([__version__, VERSION, view, topic])
        for topic in {source.topic for source in sources}
    }
    for topic, folder in folders.items():
        own = [source for source in sources if source.topic == topic]
        found |= {each.source: each for each in _cached(folder, own, wanted)}
    if missing := [source for source in sources if source not in found]:
        _require_writable(root)
        _remove_unused(root.parent)
        jobs = [_Job(view, source, wanted, folders[source.topic]) for source in missing]
        executor, size = _executor(missing)
        with executor, ExitStack() as stack:
            stack.callback(executor.shutdown, wait=False, cancel_futures=True)  # as after Ctrl-C
            made = each_in_order("decoding", _decode, jobs, executor, 16 * size, on_progress)
            found |= {each.source: each for each in made}
    return [found[source] for source in sources]


def _cached(topic_folder: Path, sources: Sequence[Source], wanted: Wanted) -> Iterable[Decoded]:
    for file in sorted(topic_folder.glob(f"*/{LAYOUT}")):
        with suppress(OSError, ValueError):  # it is being removed, or is damaged
            layout = Layout(**json.loads(file.read_bytes()))
            if not (sources and layout.serves(wanted)):
                continue
            present, rest = {each.name for each in file.parent.iterdir()}, []
            for source in sources:
                if present.issuperset(names := layout.file_names(source)):
                    yield Decoded(source, layout, [f"{file.parent}/{name}" for name in names])
                else:
                    rest.append(source)
            if len(rest) < len(sources):
                file.touch()
            sources = rest


class _Job(NamedTuple):
    view: str
    source: Source
    wanted: Wanted
    topic_folder: Path


def _executor(sources: Sequence[Source]) -> tuple[Executor, int]:
    is_on_disk = isinstance(sources[0].file, DiskLocation)
    size = available_cores() * (1 if is_on_disk else 2)  # half of them wait for the bucket
    is_small = sum(each.messages for each in sources) < FEW_MESSAGES and len(sources) < FEW_FILES
    return ThreadPoolExecutor(size) if is_small else Processes(size), size


def _decode(job: _Job) -> Decoded:
    from hflow.message_tables.writing import written

    scratch = _scratch()
    with written(job.view, job.source, job.wanted, scratch) as (layout, files):
        folder = job.topic_folder / _digest(asdict(layout))
        folder.mkdir(parents=True, exist_ok=True)
        paths = [folder / name for name in layout.file_names(job.source)]
        for file, path in zip(files, paths, strict=True):
            sync(file)
            file.replace(path)
    with scratch.file() as file:
        file.write_text(json.dumps(asdict(layout)))
        file.replace(folder / LAYOUT)
    return Decoded(job.source, layout, list(map(str, paths)))


def _scratch() -> Scratch:
    return Scratch(cache_folder() / "tmp")


def _require_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise StoreError(
            f"{cache_folder()}: decoded messages cannot be kept in this cache ({error.strerror}). "
            "Set HFLOW_CACHE to a folder that you can write to."
        ) from error


def _remove_unused(all_workspaces: Path) -> None:
    """Also what was being written when an earlier query was stopped."""
    for file in _scratch().folder.glob("*"):
        with suppress(OSError):
            if writer_is_alive(file.name) is False:
                file.unlink()
    for file in all_workspaces.glob(f"*/*/*/{LAYOUT}"):
        with suppress(OSError):
            if time.time() - file.stat().st_mtime > KEPT_S:
                shutil.rmtree(file.parent)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
