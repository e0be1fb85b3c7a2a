"""Share episodes out among batches of about equal size."""

import heapq
import math
from collections.abc import Mapping
from dataclasses import dataclass

from hflow.errors import UsageError


@dataclass(frozen=True)
class Batching:
    batch_mb: float
    max_batches: int
    max_episodes: int

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, int | float) or not value > 0:
                raise UsageError(f"{name} is {value!r}; give a number above zero")

    def pack(self, sizes: Mapping[str, int]) -> list[list[str]]:
        """Each episode in turn, from the largest down, joins the batch that is then smallest."""
        batches: list[list[str]] = [[] for _ in range(self._count(sizes))]
        loads = [(0, 0, number) for number in range(len(batches))]
        for episode_id in sorted(sizes, key=lambda episode_id: (-sizes[episode_id], episode_id)):
            load, members, number = loads[0]
            batches[number].append(episode_id)
            heapq.heapreplace(loads, (load + sizes[episode_id], members + 1, number))
        return batches

    def _count(self, sizes: Mapping[str, int]) -> int:
        """A power of two if it can be, which the usual numbers of workers share out evenly."""
        needed = max(1, sum(sizes.values()) / (self.batch_mb * 1e6))
        return min(1 << math.ceil(math.log2(needed)), self.max_batches, len(sizes))
