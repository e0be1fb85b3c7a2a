"""How a manifest is made. With a commit, a recipe decides every row."""

import math
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from hflow.catalog.records import from_stored
from hflow.errors import UsageError

STATUSES = ("ok", "quarantined", "pending")
SPLITS = ("train", "validation", "test")
LONGEST_S = 1e9
STORED_IF_USED = ("spans", "stratify", "balance", "weight_by", "subtasks", "features", "best")
"""Release 0.1.0 refuses a manifest with an option that it does not know."""


@dataclass(frozen=True)
class Split:
    shares: list[float]
    """Of train, validation and test. They add up to one."""
    group_by: list[str]
    seed: int
    stratify: str | None = None
    """A column, each of whose values is split by the shares."""

    @classmethod
    def of(
        cls, shares: Sequence[float], group_by: Collection[str], seed: int, stratify: str | None
    ) -> Self:
        if len(shares) != len(SPLITS) or min(shares) < 0 or not 0 < sum(shares) < math.inf:
            raise UsageError(
                "a split takes shares for train, validation and test, as in 80/10/10 "
                "(split=(80, 10, 10))"
            )
        columns = list(dict.fromkeys(column.lower() for column in group_by))
        if (stratify := stratify and stratify.lower()) in columns:
            raise UsageError(
                f"--group-by {stratify} keeps each value in one split, and --stratify {stratify} "
                "spreads it over all of them. Choose one."
            )
        return cls([round(share / sum(shares), 9) for share in shares], columns, seed, stratify)


@dataclass(frozen=True)
class Clips:
    shortest_s: float
    avoid: list[str]
    """Names of intervals."""

    def __post_init__(self) -> None:
        if not 0 <= self.shortest_s < math.inf:
            raise UsageError(f"a clip's least length is {self.shortest_s}; give zero or more")


@dataclass(frozen=True)
class Spans:
    padding_s: float
    """On each side."""
    shortest_s: float

    def __post_init__(self) -> None:
        for name, value in (("padding", self.padding_s), ("least length", self.shortest_s)):
            if not 0 <= value < LONGEST_S:
                raise UsageError(f"a span's {name} is {value}; give seconds, zero or more")


@dataclass(frozen=True)
class Balance:
    column: str
    most: int | None
    """Rows for each value. With None, as many as the rarest value has."""

    def __post_init__(self) -> None:
        if self.most is not None and not (isinstance(self.most, int) and self.most > 0):
            raise UsageError(f"--at-most is {self.most}; give a number of rows, 1 or more")


@dataclass(frozen=True)
class Selection:
    sql: str
    include: list[str]
    """The statuses that are let in besides `ok`."""
    exclude: list[str]
    """Manifests, each as name@version."""
    drop_duplicates: bool
    clips: Clips | None
    split: Split | None
    continues: str | None = None
    """The earlier version whose assignment to splits stands."""
    spans: Spans | None = None
    balance: Balance | None = None
    weight_by: str | None = None
    subtasks: list[str] | None = None
    """Names of annotations, the preferred first."""
    features: dict[str, Any] | None = None
    """As `Features.to_dict` gives them."""
    best: float | None = None
    """The share of each task to keep, by quality."""

    def __post_init__(self) -> None:
        if self.best is not None and not (
            isinstance(self.best, int | float) and self.best is not True and 0 < self.best <= 1
        ):
            raise UsageError(
                f"--best is {self.best}; give a share above 0 and up to 1, such as 0.5"
            )
        if unknown := set(self.include) - set(STATUSES):
            raise UsageError(f"{unknown.pop()!r} is no status; include 'quarantined' or 'pending'")

    @property
    def is_cut(self) -> bool:
        """Whether its rows are parts of episodes."""
        return bool(self.clips or self.spans)


@dataclass(frozen=True)
class Merger:
    merges: list[str]
    """Manifests, each as name@version."""
    prefer_first: bool


Recipe = Selection | Merger


def recipe_to_json(recipe: Recipe) -> dict[str, Any]:
    def used(options: list[tuple[str, Any]]) -> dict[str, Any]:
        return {name: value for name, value in options if value or name not in STORED_IF_USED}

    return asdict(recipe, dict_factory=used)


def recipe_from_json(data: dict[str, Any]) -> Recipe:
    if "merges" in data:
        return from_stored(Merger, data)
    kinds: dict[str, type] = {"clips": Clips, "split": Split, "spans": Spans, "balance": Balance}
    parts: dict[str, object] = {
        name: from_stored(kind, data[name]) for name, kind in kinds.items() if data.get(name)
    }
    return from_stored(Selection, data | parts)
