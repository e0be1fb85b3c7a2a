"""`Mixture`: several datasets as one stream, in chosen proportions."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from hflow.dataset.dataset import Dataset
from hflow.dataset.stream import Stream
from hflow.errors import UsageError


class Mixture:
    """Several datasets with the same keys and shapes, sampled in proportion to their `weights`.

        mixture = hflow.Mixture({ours.dataset("train"): 3, public.dataset("train"): 1})
        for sample in mixture.shuffled(seed=0): ...

    An epoch has `samples` in all, by default as many as the datasets have together. A dataset
    that has too few is repeated, and one that has too many gives other ones in each epoch.
    Each sample has `dataset_index`, which says where it came from.
    """

    def __init__(self, weights: Mapping[Dataset, float], *, samples: int | None = None) -> None:
        are_datasets = isinstance(weights, Mapping) and all(isinstance(d, Dataset) for d in weights)
        if not (are_datasets and weights):
            raise UsageError("a mixture takes each dataset with its weight: {first: 3, second: 1}")
        if not all(isinstance(w, int | float) and 0 < w < math.inf for w in weights.values()):
            raise UsageError("each weight must be a number above 0")
        if samples is not None and not (isinstance(samples, int) and samples > 0):
            raise UsageError(f"samples is {samples!r}; give a whole number, 1 or more")
        self._datasets = first, *others = list(weights)
        for other in others:
            _require_alike(first, other)
        total = samples or sum(map(len, weights))
        ends = np.rint(np.cumsum([*weights.values()]) / sum(weights.values()) * total).astype(int)
        self.counts: list[int] = np.diff(ends, prepend=0).tolist()
        """The samples that each dataset gives in an epoch."""

    def __len__(self) -> int:
        """The number of samples in an epoch."""
        return sum(self.counts)

    def shuffled(self, **options: Any) -> Stream:
        """One epoch of the mixture in shuffled order. The `options` are `Dataset.shuffled`'s."""
        return Stream(self._datasets, self.counts, names_sources=True, **options)


def _require_alike(first: Dataset, other: Dataset) -> None:
    def shapes(dataset: Dataset) -> dict[str, object]:
        head = dataset._index.head
        return {
            "rate": dataset.fps,
            "columns": dataset.names,
            "cameras": [*head.cameras.items(), *head.depth.items()],
            "steps": {key: steps.tolist() for key, steps in dataset._offsets.items()},
            "subtasks, held rows or weights": (
                head.subtasks is None,
                head.marks_held,
                head.is_weighted,
            ),
        }

    for what, own in shapes(first).items():
        if shapes(other)[what] != own:
            raise UsageError(
                f"{first} and {other} differ in their {what}: {own} and {shapes(other)[what]}. "
                "Describe both with the same features and options"
            )
