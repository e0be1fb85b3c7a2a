"""The order of a shuffled epoch, as arithmetic on blocks of samples. No sample is read here.

A block is a run of samples that decode together. The blocks are shuffled, and cut into an even
share for each reader. A reader divides its share into lanes, and takes a sample from each lane in
turn. So any position can be worked out without going through the samples before it.
"""

import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hflow.errors import UsageError

Counts = NDArray[np.int64]


@dataclass(frozen=True)
class Blocks:
    sources: Counts
    """Which dataset each is of."""
    starts: Counts
    lengths: Counts

    @classmethod
    def shuffled(
        cls,
        datasets: Sequence[tuple[Counts, Counts]],
        samples: Sequence[int],
        seed: int,
        epoch: int,
    ) -> Self:
        """So many `samples` of each dataset's blocks. None repeats until all have come."""
        random, parts = np.random.default_rng([seed, epoch]), []
        for source, ((starts, lengths), count) in enumerate(zip(datasets, samples, strict=True)):
            rounds = max(-(-count // int(lengths.sum())), 1)
            order = np.concatenate([random.permutation(len(starts)) for _ in range(rounds)])
            parts.append(
                cls(np.full(len(order), source), starts[order], lengths[order]).cut(0, count)
            )
        columns = [
            np.concatenate(own) for own in zip(*(vars(p).values() for p in parts), strict=True)
        ]
        order = random.permutation(len(columns[0]))
        return cls(*(column[order] for column in columns))

    @property
    def samples(self) -> int:
        return int(self.lengths.sum())

    def __iter__(self) -> Iterator[tuple[int, int, int]]:
        return zip(
            map(int, self.sources), map(int, self.starts), map(int, self.lengths), strict=True
        )

    def cut(self, first: int, end: int) -> Self:
        """The samples from `first` up to `end`, counted along all the blocks."""
        ends = np.cumsum(self.lengths)
        begins = ends - self.lengths
        since, until = np.maximum(begins, first), np.minimum(ends, end)
        kept = since < until
        return type(self)(
            self.sources[kept], (self.starts + since - begins)[kept], (until - since)[kept]
        )

    def share(self, number: int, among: int) -> Self:
        sizes = even_shares(self.samples, among)
        return self.cut(sum(sizes[:number]), sum(sizes[: number + 1]))

    def lanes(self, most: int, taken: int) -> list[Self]:
        """Of whole blocks, less the first `taken` samples. The one whose turn it is leads."""
        targets = np.arange(1, most) * self.samples / most
        cuts = np.unique(np.searchsorted(np.cumsum(self.lengths), targets) + 1)
        columns = (
            np.split(column, cuts[cuts < len(self.starts)]) for column in vars(self).values()
        )
        lanes = [type(self)(*own) for own in zip(*columns, strict=True)]
        done, turn = dealt([lane.samples for lane in lanes], taken, 1)
        left = [lane.cut(count, lane.samples) for lane, count in zip(lanes, done, strict=True)]
        return [lane for lane in (*left[turn:], *left[:turn]) if lane.samples]


def even_shares(total: int, among: int) -> list[int]:
    return [total // among + (number < total % among) for number in range(among)]


def dealt(sizes: Sequence[int], taken: int, at_once: int) -> tuple[list[int], int]:
    """How many each has given when `taken` have come, `at_once` from each in turn; and who is next.

    That is how lanes give samples, and how a `DataLoader`'s workers give batches.
    """
    limits: Counts = np.array(sizes)

    def after(rounds: int) -> Counts:
        return limits.clip(max=rounds * at_once)

    most_rounds = -(-max(sizes) // at_once)
    rounds = bisect.bisect_right(range(most_rounds + 1), taken, key=lambda r: after(r).sum()) - 1
    given, more = after(rounds), after(rounds + 1) - after(rounds)
    totals = (given.sum() + np.cumsum([0, *more])).tolist()
    if taken not in totals:
        raise UsageError(
            f"start is {taken:,}, where no batch of {at_once} ended. Count the samples of whole "
            "batches, and resume with the same batch_size and number of workers"
        )
    turn = totals.index(taken)
    given[:turn] += more[:turn]
    return given.tolist(), turn % len(sizes)
