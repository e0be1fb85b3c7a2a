"""`Dataset`: a manifest's rows as the samples that LeRobot would read from its export."""

import copy
import operator
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hflow.align.episode import HELD, SUBTASK
from hflow.align.facts import in_order_of_splits
from hflow.align.features import Features
from hflow.align.layout import pinned_features, with_pinned_roles
from hflow.curate.balancing import WEIGHT
from hflow.curate.consent import what_may_leave
from hflow.curate.manifest import Manifest
from hflow.curate.outgoing import Outgoing
from hflow.curate.rows import Rows
from hflow.curate.status_changes import status_warnings
from hflow.dataset import pictures
from hflow.dataset.index import BLOCKS, EPISODES, PACKETS, ROWS, Index
from hflow.dataset.indexing import index_of
from hflow.dataset.keys import image_key, vector_key
from hflow.dataset.normalisation import statistics_of
from hflow.dataset.pictures import CameraDecoder
from hflow.dataset.ranges import RangeReader
from hflow.dataset.stream import FETCHES_AT_ONCE, Sample, Stream
from hflow.episode import Episode
from hflow.episode.roles import ACTION
from hflow.errors import NotFoundError, UsageError, choices
from hflow.progress import OnProgress
from hflow.redaction import Redaction
from hflow.redaction.plans import plans_for
from hflow.redaction.redacting import redacted
from hflow.store import DiskLocation, Location
from hflow.store.scratch import cache_folder
from hflow.units import SECOND, plural

MOST_STEPS = 10_000
TAKEN = ("index", "episode_index", "frame_index", "timestamp", "task", "task_index", "episode_id")


class Block(NamedTuple):
    """Some samples that follow each other in an episode, with all that their pictures need."""

    episode: int
    rows: NDArray[np.int64]
    """Like the episode, they are counted over the whole manifest."""
    file: Location
    packets: list[pictures.Packets]
    depth: Episode | None


@dataclass(frozen=True)
class DatasetOptions:
    """As `Manifest.dataset` describes them."""

    action_steps: int | None
    observation_steps: int | None
    cache_gb: float

    def __post_init__(self) -> None:
        for name in ("action_steps", "observation_steps"):
            steps = getattr(self, name)
            is_count = isinstance(steps, int | np.integer) and not isinstance(steps, bool)
            if steps is not None and not (is_count and 1 <= steps <= MOST_STEPS):
                raise UsageError(f"{name} is {steps!r}; give a count from 1 to {MOST_STEPS:,}")
        if not (isinstance(self.cache_gb, int | float) and 0 <= self.cache_gb < 1e9):
            raise UsageError(f"cache_gb is {self.cache_gb!r}; give gigabytes, or 0 for no cache")


class Dataset:
    """A sequence of samples, each a dict of NumPy values and text. `Manifest.dataset` makes one.

    It can be pickled, and PyTorch's `DataLoader` takes it as it is.

    `features` and `redaction` are those that it was made with, and `fps` is its rate.
    """

    def __init__(
        self,
        _manifest: Manifest,
        _split: str | None,
        _features: Features,
        _options: DatasetOptions,
        _index: Index,
    ) -> None:
        self._manifest, self._split, self._index = _manifest, _split, _index
        self._reader, head = RangeReader(int(_options.cache_gb * 1e9)), _index.head
        self.features, self.redaction = _features, Redaction()
        self.fps = head.fps
        self.names = {vector_key(name): list(columns) for name, columns in head.vectors.items()}
        """The names of each vector's columns, by the vector's key."""
        self.warnings = list(head.warnings)
        """What an export of the manifest would warn of."""
        ranges = [(first, end) for name, first, end in head.splits if _split in (None, name)]
        self._episodes = range(ranges[0][0], ranges[-1][1])
        first, last = _index[EPISODES][[self._episodes[0], self._episodes[-1]]]
        self._rows = range(int(first["first"]), int(last["first"] + last["length"]))
        self._offsets = self._offsets_for(_options)
        for key in {*TAKEN, SUBTASK, HELD, WEIGHT}.intersection(self.names):
            raise UsageError(f"every sample may have the key {key!r}. Give that extra another name")

    def __len__(self) -> int:
        """The number of samples."""
        return len(self._rows)

    def __getitem__(self, index: int) -> Sample:
        """The sample at `index`. For a whole epoch, `shuffled` is much faster."""
        return self._only_sample(self._fetch_one(index))

    def __getitems__(self, indexes: Sequence[int]) -> list[Sample]:
        """For `DataLoader`. From a bucket, a batch's ranges are fetched side by side."""
        if isinstance(self._manifest._store.root, DiskLocation):
            return [self[index] for index in indexes]
        with ThreadPoolExecutor(FETCHES_AT_ONCE) as threads:
            return list(map(self._only_sample, threads.map(self._fetch_one, indexes)))

    def __iter__(self) -> Iterator[Sample]:
        """Iterate over the samples in order, decoding each frame once."""
        decoders = self._new_decoders()
        for start, length in zip(*self._blocks(), strict=True):
            yield from self._samples(self._fetch(start, length), decoders)

    def __repr__(self) -> str:
        split = f", split {self._split}" if self._split else ""
        sizes = f"{plural(len(self), 'sample')} in {plural(len(self._episodes), 'episode')}"
        return f"<Dataset of {self._manifest.reference}{split}: {sizes} at {self.fps:g} Hz>"

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("_local", "_firsts", "_table")}

    def shuffled(
        self,
        *,
        seed: int = 0,
        epoch: int = 0,
        mixing: int | None = None,
        rank: int | None = None,
        ranks: int | None = None,
        drop_last: bool = False,
        start: int = 0,
        batch_size: int | None = None,
    ) -> Stream:
        """Stream every sample once, in a shuffled order that decodes each frame once.

        - The order follows from `seed` and `epoch`.
        - It takes a sample from each of `mixing` stretches of video in turn. By default they are as
          many as take about 400 MB, from 32 to 512.
        - Of `ranks` processes, `rank` gets an even share, which a `DataLoader`'s workers divide.
          Both default to those of `torch.distributed`. `drop_last` makes the shares exactly equal.
        - `start` skips the samples that this rank has had already. Under several workers it needs
          the `batch_size` in which they came.
        """
        return Stream(
            [self],
            [len(self)],
            seed=seed,
            epoch=epoch,
            mixing=mixing,
            rank=rank,
            ranks=ranks,
            drop_last=drop_last,
            start=start,
            batch_size=batch_size,
        )

    @cached_property
    def statistics(self) -> dict[str, dict[str, NDArray[Any]]]:
        """By key: `mean`, `std`, `min`, `max`, `count` and quantiles such as `q01`, as in LeRobot.

        They are those of the split `train`, whichever split this is, or of all rows if the
        manifest has no splits.
        """
        splits = [name for name, *_ in self._index.head.splits]
        if "train" not in splits and splits != [None]:
            known = choices("train", [name for name in splits if name])
            raise NotFoundError(f"{self._manifest.reference} has no split 'train'. {known}")
        options, split = DatasetOptions(None, None, 0), "train" if "train" in splits else None
        return statistics_of(Dataset(self._manifest, split, self.features, options, self._index))

    def _with_offsets(self, offsets: Mapping[str, Sequence[int]]) -> Self:
        """With any steps of any keys in each sample, counted in rows from its own."""
        head = self._index.head
        known = [*self.names, *map(image_key, (*head.cameras, *head.depth))]
        for key in (key for key in offsets if key not in known):
            raise UsageError(
                f"a sample cannot hold several steps of {key!r}. {choices(key, known)}"
            )
        other = copy.copy(self)
        other._offsets = {key: np.array(steps, np.int64) for key, steps in offsets.items()}
        return other

    def _offsets_for(self, options: DatasetOptions) -> dict[str, NDArray[np.int64]]:
        offsets, head = {}, self._index.head
        if steps := options.observation_steps:
            observed = [k for k in self.names if k.startswith("observation.")]
            keys = (*observed, *map(image_key, (*head.cameras, *head.depth)))
            offsets = dict.fromkeys(keys, np.arange(1 - steps, 1))
        if options.action_steps:
            if ACTION not in self.names:
                raise UsageError(
                    f"action_steps needs an action, and {self._manifest.reference} has none. "
                    'Name it with action="TOPIC"'
                )
            offsets[ACTION] = np.arange(options.action_steps)
        return offsets

    @cached_property
    def _local(self) -> threading.local:
        return threading.local()

    @cached_property
    def _firsts(self) -> NDArray[np.int64]:
        """The first row of each of the manifest's episodes."""
        return np.ascontiguousarray(self._index[EPISODES]["first"])

    @cached_property
    def _table(self) -> Rows:
        return Rows(in_order_of_splits(self._manifest.table()))

    @property
    def _has_pictures(self) -> bool:
        return bool(self._index.head.cameras or self._index.head.depth)

    @property
    def _largest_pixels(self) -> list[int]:
        """Of each camera, as it was recorded."""
        sizes = self._index[EPISODES]["sizes"][self._episodes.start : self._episodes.stop]
        return list(sizes.prod(axis=2, dtype=np.int64).max(axis=0).tolist())

    def _blocks(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Their first samples and their lengths. With no pictures, each sample is one."""
        if not self._has_pictures:
            return np.arange(len(self)), np.ones(len(self), np.int64)
        firsts = self._firsts[self._episodes.start : self._episodes.stop]
        starts = self._index[BLOCKS]
        starts = starts[slice(*np.searchsorted(starts, [self._rows.start, self._rows.stop]))]
        # A block's earliest picture is to be the keyframe, and a history starts before its sample.
        history = (
            -int(self._offsets.get(image_key(c), np.zeros(1)).min())
            for c in self._index.head.cameras
        )
        later = np.setdiff1d(starts, firsts, assume_unique=True) + max([0, *history])
        starts = np.union1d(firsts, later[later < self._rows.stop])
        return starts - self._rows.start, np.diff(starts, append=self._rows.stop)

    def _new_decoders(self, like: Sequence[CameraDecoder] = ()) -> list[CameraDecoder]:
        """One for each camera. Those of one thread can share their converters."""
        if like:
            return [CameraDecoder(each.size, each.converter) for each in like]
        return [CameraDecoder(size) for size in self._index.head.cameras.values()]

    def _fetch_one(self, index: int) -> Block:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"there is no sample {index}; the dataset has {len(self):,}")
        return self._fetch(operator.index(index) % len(self), 1)

    def _only_sample(self, block: Block) -> Sample:
        if not hasattr(self._local, "decoders"):
            self._local.decoders = self._new_decoders()
        (sample,) = self._samples(block, self._local.decoders)
        return sample

    def _fetch(self, start: int, length: int) -> Block:
        """All the waiting for a disk or a bucket is done here, on any thread."""
        index = self._index
        rows = np.arange(start, start + length) + self._rows.start
        number = int(np.searchsorted(self._firsts, rows[0], "right")) - 1
        episode = index[EPISODES][number]
        file = self._manifest._file(episode["sha256"].decode()).location
        wanted = self._wanted(number, rows, "packets", index.head.cameras)
        needed = [pictures.packets_for(each, index[PACKETS]["since_keyframe"]) for each in wanted]
        packets = pictures.fetch(file, needed, index[PACKETS], self._reader) if needed else []
        depth = None
        if index.head.depth:
            times_ns = np.concatenate(
                self._wanted(number, rows, "depth_ns", index.head.depth), None
            )
            topics = [each.topic for each in index.head.depth_of_robots[episode["robot"]].values()]
            row = self._table[int(episode["row"])]
            start_s, end_s = (
                (int(t) - row.start_ns) / SECOND for t in (times_ns.min(), times_ns.max())
            )
            depth = row.open(min(start_s, row.duration_s), end_s + 1e-6, topics=topics)
        return Block(number, rows, file, packets, depth)

    def _wanted(
        self, episode: int, rows: NDArray[np.int64], field: str, cameras: Mapping[str, Any]
    ) -> list[NDArray[np.int64]]:
        """For each camera, a field of the rows whose pictures some samples have."""
        values = self._index[ROWS][field]
        steps = (self._steps(episode, rows, image_key(name))[0] for name in cameras)
        return [values[own, at] for at, own in enumerate(steps)]

    def _steps(
        self, episode: int, rows: NDArray[np.int64], key: str
    ) -> tuple[NDArray[np.int64], NDArray[np.bool_] | None]:
        """The rows that give a key its values, and which of them stand in for rows that are not."""
        if key not in self._offsets:
            return rows, None
        first, length = self._index[EPISODES][["first", "length"]][episode].tolist()
        wanted = rows[:, None] + self._offsets[key]
        inside = wanted.clip(first, first + length - 1)
        return inside, inside != wanted

    def _samples(self, block: Block, decoders: Sequence[CameraDecoder]) -> Iterator[Sample]:
        """Hundreds of these wait at a time, so none holds on to a sample that it has given."""
        columns = self._columns(block) | self._pictures(block, decoders)
        values = {key: iter(column) for key, column in columns.items()}
        try:
            for _ in block.rows:
                yield {key: next(own) for key, own in values.items()}
        finally:
            if block.depth:
                block.depth.close()

    def _columns(self, block: Block) -> dict[str, Any]:
        """All but the pictures, each with a value for every sample."""
        index, head, count = self._index, self._index.head, len(block.rows)
        episode, rows = index[EPISODES][block.episode], index[ROWS][block.rows]
        frames = block.rows - episode["first"]
        columns: dict[str, Any] = {}
        for at, key in enumerate(self.names):
            values = index.vector(at)[self._steps(block.episode, block.rows, key)[0]]
            columns[key] = values[..., 0] if values.shape[-1] == 1 else values
        for key in self._offsets:
            columns[f"{key}_is_pad"] = self._steps(block.episode, block.rows, key)[1]
        columns |= {
            "timestamp": (frames / self.fps).astype(np.float32),
            "frame_index": frames,
            "episode_index": np.full(count, block.episode - self._episodes.start),
            "index": block.rows - self._rows.start,
            "task_index": rows["task"].astype(np.int64),
            "task": [head.tasks[number] for number in rows["task"].tolist()],
            "episode_id": [episode["episode_id"].decode()] * count,
        }
        if head.subtasks is not None:
            columns[SUBTASK] = [head.subtasks[number] for number in rows["subtask"].tolist()]
        if head.marks_held:
            columns[HELD] = rows["held"]
        if head.is_weighted:
            columns[WEIGHT] = np.full(count, episode["weight"])
        return columns

    def _pictures(self, block: Block, decoders: Sequence[CameraDecoder]) -> dict[str, Any]:
        head, episode = self._index.head, self._index[EPISODES][block.episode]
        wanted = self._wanted(block.episode, block.rows, "packets", head.cameras)
        sizes = [(width, height) for width, height in episode["sizes"].tolist()]
        cameras = zip(head.cameras, decoders, block.packets, wanted, sizes, strict=True)
        found: dict[str, Any] = {
            image_key(name): decoder.pictures(block.file, packets, own, size)
            for name, decoder, packets, own, size in cameras
        }
        if block.depth:
            wanted = self._wanted(block.episode, block.rows, "depth_ns", head.depth)
            for name, times_ns in zip(head.depth, wanted, strict=True):
                camera = head.depth_of_robots[episode["robot"]][name]
                found[image_key(name)] = pictures.depth_pictures(block.depth, camera, times_ns)
        return found


def open_dataset(
    manifest: Manifest,
    split: str | None,
    features: Any,
    changes: Mapping[str, Any],
    redaction: Redaction | None,
    options: DatasetOptions,
    on_progress: OnProgress | None,
) -> Dataset:
    if not manifest.episodes:
        raise UsageError(f"manifest {manifest.reference} is empty, so there is nothing to train on")
    if split is not None and split not in manifest.splits:
        known = choices(split, manifest.splits)
        known += "" if manifest.splits else " Name no split, and the dataset has all its rows."
        raise NotFoundError(f"manifest {manifest.reference} has no split {split!r}. {known}")
    manifest, revoked = what_may_leave(manifest, split)
    base = pinned_features(manifest) if features is None else Features.of(features)
    described = with_pinned_roles(base.replace(**changes), manifest)
    plans = plans_for(manifest, redaction)
    of_depth = []
    if plans.by_episode:
        done = redacted(
            Outgoing.of(manifest), plans, cache_folder() / "redacted", None, on_progress
        )
        manifest, of_depth = done.manifest, done.warnings()
    dataset = Dataset(
        manifest, split, described, options, index_of(manifest, described, on_progress)
    )
    dataset.redaction = plans.redaction
    dataset.warnings += plans.warnings + (of_depth if dataset._index.head.depth else [])
    dataset.warnings += revoked + status_warnings(manifest._store, manifest, "dataset")
    return dataset
