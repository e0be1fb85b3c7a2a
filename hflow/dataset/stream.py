"""`Stream`: one shuffled epoch, which reads ahead of need and decodes each frame once."""

import itertools
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from hflow.dataset.order import Blocks, dealt, even_shares
from hflow.errors import UsageError
from hflow.units import plural

if TYPE_CHECKING:
    from hflow.dataset.dataset import Block, Dataset
    from hflow.dataset.pictures import CameraDecoder

Sample = dict[str, Any]

MEMORY_BYTES = 400e6
LEAST_MIXING, MOST_MIXING = 32, 512
DECODER_BYTES, BYTES_PER_PIXEL = 600e3, 6
"""About what each camera takes in each lane."""
FETCHES_AT_ONCE = 16


class Stream:
    """One epoch of shuffled samples, from `Dataset.shuffled`. Iterate it, or use a `DataLoader`."""

    def __init__(
        self,
        datasets: Sequence["Dataset"],
        samples: Sequence[int],
        *,
        seed: int = 0,
        epoch: int = 0,
        mixing: int | None = None,
        rank: int | None = None,
        ranks: int | None = None,
        drop_last: bool = False,
        start: int = 0,
        batch_size: int | None = None,
        names_sources: bool = False,
    ) -> None:
        """Each dataset gives so many `samples`."""
        if (rank is None) != (ranks is None):
            raise UsageError("give both rank and ranks, or neither")
        _require_counts(0, seed=seed, epoch=epoch, rank=rank, start=start)
        _require_counts(1, mixing=mixing, ranks=ranks, batch_size=batch_size)
        self._takes_default_rank = rank is None
        rank, ranks = _distributed_rank() if rank is None or ranks is None else (rank, ranks)
        if rank >= ranks:
            raise UsageError(f"rank is {rank}; of {ranks} ranks, they count from 0")
        self._datasets, self._samples, self._names_sources = datasets, samples, names_sources
        self._seed, self._epoch, self._start, self._batch_size = seed, epoch, start, batch_size
        self._place, self._total = (rank, ranks), sum(samples) - sum(samples) % ranks * drop_last
        self._share = even_shares(self._total, ranks)[rank]
        self.mixing = mixing or _affordable_lanes(datasets)
        """How many stretches of video each reader takes its samples from in turn."""
        if start > self._share:
            raise UsageError(f"start is {start:,}, and this rank has {self._share:,} samples")
        if torch_data := sys.modules.get("torch.utils.data"):
            torch_data.IterableDataset.register(Stream)

    def __len__(self) -> int:
        """The number of samples in this rank's share, less those that `start` skips."""
        return self._share - self._start

    def __iter__(self) -> Iterator[Sample]:
        """Iterate over this rank's samples, or over a `DataLoader` worker's part of them."""
        self._require_current_rank()
        blocks, taken = self._own_blocks()
        if not any(dataset._has_pictures for dataset in self._datasets):
            for source, start, _ in blocks.cut(taken, blocks.samples):
                yield self._marked(self._datasets[source][start], source)
            return
        threads, converting = ThreadPoolExecutor(FETCHES_AT_ONCE), self._datasets[0]._new_decoders()
        try:
            turns = deque(
                self._lane(each, threads, converting) for each in blocks.lanes(self.mixing, taken)
            )
            while turns:
                if (sample := next(lane := turns.popleft(), None)) is not None:
                    turns.append(lane)
                    yield sample
        finally:
            threads.shutdown(cancel_futures=True)

    def __getitem__(self, index: object) -> NoReturn:
        """Raise `TypeError` for any `index`, since a stream can only be iterated."""
        raise TypeError(
            "a shuffled stream can only be iterated. For a DataLoader, import torch before you "
            "call shuffled(), and give it neither shuffle= nor sampler="
        )

    def __repr__(self) -> str:
        return f"<Stream of {plural(len(self), 'sample')}, from {self.mixing} stretches in turn>"

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker cannot see the process group, so the rank is checked before it goes."""
        self._require_current_rank()
        return vars(self)

    def _require_current_rank(self) -> None:
        if self._takes_default_rank and self._place[1] == 1 and _distributed_rank()[1] > 1:
            raise UsageError(
                "shuffled() was called before torch.distributed was initialised, so every rank "
                "would get the same samples. Call it afterwards, or give it rank and ranks"
            )

    def _own_blocks(self) -> tuple[Blocks, int]:
        """This worker's share, and how much of that it gave before `start`."""
        own = [dataset._blocks() for dataset in self._datasets]
        blocks = Blocks.shuffled(own, self._samples, self._seed, self._epoch)
        blocks, (worker, workers) = blocks.cut(0, self._total).share(*self._place), _loader_worker()
        if workers > 1 and self._start and self._batch_size is None:
            raise UsageError("to resume under several workers, give shuffled() the batch_size too")
        at_once = (self._batch_size or 1) if workers > 1 else 1
        taken, turn = dealt(even_shares(blocks.samples, workers), self._start, at_once)
        number = (worker + turn) % workers  # a DataLoader always begins with its first worker
        return blocks.share(number, workers), taken[number]

    def _lane(
        self, blocks: Blocks, threads: ThreadPoolExecutor, like: Sequence["CameraDecoder"]
    ) -> Iterator[Sample]:
        """Its first block is asked for at once, and each other while the one before is decoded."""
        fetches: Iterator[tuple[int, Future[Block]]] = (
            (source, threads.submit(self._datasets[source]._fetch, start, length))
            for source, start, length in blocks
        )

        def samples(upcoming: tuple[int, "Future[Block]"] | None) -> Iterator[Sample]:
            decoders = self._datasets[0]._new_decoders(like)
            while upcoming:
                (source, fetched), upcoming = upcoming, next(fetches, None)
                own = self._datasets[source]._samples(fetched.result(), decoders)
                yield from map(self._marked, own, itertools.repeat(source))

        return samples(next(fetches))

    def _marked(self, sample: Sample, source: int) -> Sample:
        return sample | {"dataset_index": np.int64(source)} if self._names_sources else sample


def _affordable_lanes(datasets: Sequence["Dataset"]) -> int:
    """Depth takes far more than video does, since it is fetched as whole images."""
    if datasets[0]._index.head.depth:
        return LEAST_MIXING
    pixels = np.max([dataset._largest_pixels for dataset in datasets], axis=0)
    lane_bytes = (DECODER_BYTES + BYTES_PER_PIXEL * pixels).sum()
    return min(max(int(MEMORY_BYTES / max(lane_bytes, 1)), LEAST_MIXING), MOST_MIXING)


def _require_counts(least: int, **counts: object) -> None:
    for name, count in counts.items():
        if count is not None and not (isinstance(count, int | np.integer) and count >= least):
            raise UsageError(f"{name} is {count!r}; give a whole number, {least} or more")


def _distributed_rank() -> tuple[int, int]:
    """PyTorch is never imported here: a program that uses it has done that."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def _loader_worker() -> tuple[int, int]:
    torch_data = sys.modules.get("torch.utils.data")
    worker = torch_data.get_worker_info() if torch_data else None
    return (worker.id, worker.num_workers) if worker else (0, 1)
