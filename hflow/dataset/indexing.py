"""Align all of a manifest once, and keep the outcome in the local cache.

Each canonical file is checked against its hash here. The checksums that are then taken of its
frames vouch for every later read.
"""

import fcntl
import hashlib
import itertools
import json
import shutil
import zlib
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hflow.align.episode import AlignedEpisode, AlignedRow
from hflow.align.facts import facts_of, in_order_of_splits
from hflow.align.features import Features
from hflow.align.layout import Layout, MisfitError, robot_of
from hflow.align.log import AlignmentLog, EpisodeAlignment, RowAlignment
from hflow.align.survey import Finding, Survey
from hflow.curate.balancing import WEIGHT
from hflow.curate.manifest import ROWS as MANIFEST_ROWS
from hflow.curate.manifest import Manifest, checked_file
from hflow.curate.rows import SUBTASKS, Row, Rows
from hflow.dataset.index import (
    BLOCKS,
    EPISODES,
    PACKET,
    PACKETS,
    ROWS,
    VERSION,
    Head,
    Index,
    types_of,
)
from hflow.episode.camera import Camera
from hflow.errors import WorkspaceError
from hflow.importers.writer import TASK
from hflow.processes import available_cores
from hflow.progress import OnProgress, each_in_order
from hflow.store.disk import sync
from hflow.store.scratch import cache_folder
from hflow.version import __version__
from hflow.video import h264
from hflow.video.records import Packet

MOST_THREADS = 8


def index_of(manifest: Manifest, features: Features, on_progress: OnProgress | None) -> Index:
    """The one in the cache. Of several processes that lack it, one makes it and the others wait."""
    recipe = manifest.checksums[MANIFEST_ROWS], repr(manifest.recipe), features.to_dict()
    key = hashlib.sha256(json.dumps([VERSION, __version__, *recipe]).encode()).hexdigest()
    folder = cache_folder() / "datasets" / key[:32]
    with suppress(OSError, ValueError):
        return Index(folder)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with folder.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with suppress(OSError, ValueError):
                return Index(folder)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            try:
                _Indexer(manifest, features, folder).run(on_progress)
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
            return Index(folder)
    except OSError as error:
        raise WorkspaceError(
            f"the dataset's index cannot be kept in {folder.parent}: {error.strerror}. "
            "Set HFLOW_CACHE to a folder that can be written to and has room."
        ) from error


@dataclass(frozen=True)
class _Arrays:
    """Of one episode of the dataset. Its packets and blocks count from its own first."""

    by_name: dict[str, NDArray[Any]]
    tasks: list[str]
    subtasks: list[str]


@dataclass(frozen=True)
class _IndexedRow:
    finding: Finding
    split: str | None
    episodes: list[_Arrays] = field(default_factory=list)
    alignment: RowAlignment | None = None


class _Indexer:
    def __init__(self, manifest: Manifest, features: Features, folder: Path) -> None:
        self._manifest, self._folder = manifest, folder
        self._table = table = in_order_of_splits(manifest.table())
        self._rows, self._facts = Rows(table), facts_of(table, manifest)
        self._layout = layout = Layout.of(manifest, features)
        self._survey, self._log = Survey(layout), AlignmentLog(layout)
        widths = map(len, layout.columns.values())
        self._types = types_of(widths, len(layout.sizes), len(layout.depth_sizes))
        self._lengths = Counter(dict.fromkeys(self._types, 0))
        self._words: dict[str, dict[str, int]] = {"task": {}, "subtask": {}}
        self._splits: dict[str | None, tuple[int, int]] = {}

    def run(self, on_progress: OnProgress | None) -> None:
        ids = self._table["episode_id"].to_pylist()
        files = [list(own) for _, own in itertools.groupby(range(len(ids)), ids.__getitem__)]
        count = min(available_cores() + 2, MOST_THREADS)
        with ExitStack() as stack:
            outputs = {n: stack.enter_context((self._folder / n).open("wb")) for n in self._types}
            threads = ThreadPoolExecutor(count)
            stack.callback(threads.shutdown, cancel_futures=True)
            done = each_in_order("indexing", self._of_file, files, threads, 2 * count, on_progress)
            for row in itertools.chain.from_iterable(done):
                for name, values in self._placed(row):
                    outputs[name].write(values.tobytes())
                    self._lengths[name] += len(values)
        self._survey.require_all_fit("there is no dataset")
        for name in self._types:
            sync(self._folder / name)
        self._head().write(self._folder)

    def _of_file(self, places: list[int]) -> list[_IndexedRow]:
        """The rows of one episode. This runs on any thread."""
        file = self._manifest._file(self._rows[places[0]].columns["sha256"])
        with checked_file(file, self._manifest.reference) as path:
            return [self._of_row(at, replace(self._rows[at], uri=str(path))) for at in places]

    def _of_row(self, at: int, row: Row) -> _IndexedRow:
        (facts,) = self._facts.slice(at, 1).to_pylist()
        try:
            with self._layout.open(row, {TASK}) as tracks:
                aligned = AlignedRow.of(row, tracks, self._layout, facts)
                finding = self._survey.judge(row, [e.span for e in aligned.episodes], aligned.gaps)
                if finding.problem:
                    return _IndexedRow(finding, row.split)
                lines = list(map(EpisodeAlignment.of, aligned.episodes))
                arrays = [self._arrays_of(each, at) for each in aligned.episodes]
        except MisfitError as error:
            return _IndexedRow(Finding(problem=str(error), detail=row.episode_id), row.split)
        return _IndexedRow(
            finding, row.split, arrays, RowAlignment(lines, aligned.gaps, aligned.lost)
        )

    def _arrays_of(self, entry: AlignedEpisode, place: int) -> _Arrays:
        span, layout, row = entry.span, self._layout, entry.row
        rows, episode = np.zeros(len(span), self._types[ROWS]), np.zeros(1, self._types[EPISODES])
        rows["time_ns"], rows["held"] = span.times_ns, span.held
        packets = np.empty(0, PACKET)
        for at, name in enumerate(layout.sizes):
            track = span._tracks.cameras[name]
            camera = span._tracks.episode._camera(track.topic)
            own, places = _packets_of(camera, span._positions(track))
            rows["packets"][:, at] = places + len(packets)
            packets = np.concatenate([packets, own])
            episode["sizes"][0, at] = (camera.canonical_layout or ())[:2]
        for at, name in enumerate(layout.depth_sizes):
            rows["depth_ns"][:, at] = span._log_times(span._tracks.depth[name])
        weight = entry.facts.get(WEIGHT)
        episode["length"], episode["row"] = len(span), place
        episode["robot"] = list(layout.robots).index(robot_of(row, layout.features))
        episode["weight"] = weight if isinstance(weight, int | float) else 1
        episode["episode_id"], episode["sha256"] = row.episode_id, row.columns["sha256"]
        blocks = _block_starts(packets["since_keyframe"], rows["packets"], layout)
        vectors = {f"vector-{at}": entry.vectors[name] for at, name in enumerate(layout.columns)}
        arrays = {ROWS: rows, EPISODES: episode, PACKETS: packets, BLOCKS: blocks, **vectors}
        return _Arrays(arrays, entry.tasks, entry.subtasks)

    def _placed(self, row: _IndexedRow) -> Iterator[tuple[str, NDArray[Any]]]:
        """Its arrays, as they are to follow those written so far."""
        self._survey.add(row.finding)
        if row.alignment:
            self._log.add(row.alignment)
        for episode in row.episodes:
            arrays, before = episode.by_name, self._lengths
            arrays[ROWS]["packets"] += before[PACKETS]
            arrays[BLOCKS] += before[ROWS]
            arrays[EPISODES]["first"] = before[ROWS]
            for kind, texts in ("task", episode.tasks), ("subtask", episode.subtasks):
                known = self._words[kind]
                arrays[ROWS][kind] = [known.setdefault(text, len(known)) for text in texts]
            first, _ = self._splits.get(row.split, (before[EPISODES], 0))
            self._splits[row.split] = first, before[EPISODES] + 1
            yield from arrays.items()

    def _head(self) -> Head:
        layout = self._layout
        return Head(
            fps=layout.fps,
            vectors={name: list(columns) for name, columns in layout.columns.items()},
            cameras=layout.sizes,
            depth=layout.depth_sizes,
            depth_of_robots=[streams.depth for streams in layout.robots.values()],
            marks_held=layout.features._gaps == "hold",
            is_weighted=WEIGHT in self._facts.column_names,
            tasks=list(self._words["task"]),
            subtasks=list(self._words["subtask"]) if SUBTASKS in self._table.column_names else None,
            splits=[(name, *episodes) for name, episodes in self._splits.items()],
            warnings=[*self._survey.warnings(), *self._log.warnings()],
            lengths=dict(self._lengths),
        )


def _packets_of(
    camera: Camera, positions: NDArray[np.intp]
) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """Those from the keyframe before the first position, and each position's place among them."""
    assert camera.canonical_layout
    stream, entries = camera.stream, list[tuple[int, int, int, int]]()
    positions = positions + stream.span.slice_of(stream.all_rows["log_time"]).start
    start = max(int(positions[0]) - camera.canonical_layout[2] + 1, 0)
    rows = stream.all_rows[start : positions[-1] + 1]
    for packet, payload_at in zip(camera.packets(rows), stream.file.places_of(rows), strict=True):
        assert isinstance(packet, Packet), "the file has its hash, and ingest wrote it"
        if h264.is_keyframe(packet.data) or entries:
            since = 0 if h264.is_keyframe(packet.data) else entries[-1][3] + 1
            offset = stream.file.find(packet.data, payload_at)
            entries.append((offset, len(packet.data), zlib.crc32(packet.data), since))
        else:
            start += 1
    return np.array(entries, PACKET), positions - start


def _block_starts(
    since_keyframe: NDArray[np.int32], packets: NDArray[np.int64], layout: Layout
) -> NDArray[np.int64]:
    """For each keyframe of the first camera, the row near it at which all cameras waste least."""
    if not layout.sizes:
        return np.arange(0, len(packets), max(round(layout.fps), 1))
    waste = since_keyframe[packets].sum(axis=1)
    keyframes = packets[:, 0] - since_keyframe[packets[:, 0]]
    groups = np.split(np.arange(len(packets)), np.flatnonzero(np.diff(keyframes)) + 1)
    return np.array([0, *(rows[waste[rows].argmin()] for rows in groups[1:])], np.int64)
