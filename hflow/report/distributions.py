"""A histogram of each measurement, with the value that the `episodes` view has for an episode."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hflow.catalog.columns import Column
from hflow.catalog.definition import RESERVED_COLUMNS
from hflow.catalog.sql import identifier
from hflow.curate.outgoing import Outgoing
from hflow.curate.recipe import STATUSES
from hflow.report.subject import CatalogPart, Subject

BINS = 24
OUTLYING = 2
"""How far beyond the middle 90% of the values an axis reaches, in widths of that middle."""
MOST_MEASUREMENTS = 120
COLUMNS_AT_ONCE = 16
LIMIT = re.compile(r'\(*"?(\w+)"?\s*[<>]=?\s*(-?\d+\.?\d*(?:e[-+]?\d+)?)\)*', re.IGNORECASE)
"""A condition that compares a measurement with a number."""


Values = NDArray[np.float64]


@dataclass(frozen=True)
class Histogram:
    left: float
    right: float
    bins: list[dict[str, int]]
    """Each with its episodes by status."""
    limits: list[float]
    """Where the gates' limits fall, from 0 at the left to 1 at the right."""

    @property
    def tallest(self) -> int:
        return max(sum(counts.values()) for counts in self.bins)


@dataclass(frozen=True)
class Distribution:
    name: str
    is_flag: bool
    measured: int
    least: float
    median: float
    most: float
    histogram: Histogram | None
    """None if all values are alike."""
    rules: list[str]
    """The gates' conditions on it."""


def distributions_of(subject: Subject) -> tuple[list[Distribution], int]:
    """Gated measurements come first. With them, how many more measurements there are."""
    columns = {c.name: c for part in subject.parts for c in _numeric(part).values()}
    withheld = _of_dropped_topics(subject)
    names = [name for name in columns if name not in withheld]
    names.sort(key=lambda name: (name != "duration_s", not _rules(subject, name)))
    kept, found = names[:MOST_MEASUREMENTS], []
    for first in range(0, len(kept), COLUMNS_AT_ONCE):
        batch = kept[first : first + COLUMNS_AT_ONCE]
        parts = [_values(part, batch) for part in subject.parts]
        table = pa.concat_tables(parts)
        statuses = table["#status"].to_numpy()
        for name in batch:
            values = table[name].to_numpy()
            if (known := np.isfinite(values)).any():
                found.append(_distribution(subject, columns[name], values[known], statuses[known]))
    return found, len(names) - len(kept)


def _of_dropped_topics(subject: Subject) -> set[str]:
    """The measurements of nothing but topics that a redaction has dropped."""
    if not (isinstance(manifest := subject.manifest, Outgoing) and manifest._dropped_topics):
        return set()
    query = f"SELECT DISTINCT episode_id, name, {manifest._topic_stays} AS stays FROM measurements"
    rows = pa.concat_tables(part.select(query) for part in subject.parts)
    staying = rows["name"].filter(rows["stays"])
    return set(rows["name"].unique().to_pylist()).difference(staying.unique().to_pylist())


def _numeric(part: CatalogPart) -> dict[str, Column]:
    return {
        column.name: column
        for name, column in part.columns.items()
        if column.type not in (None, "VARCHAR")
        and (name == "duration_s" or name not in RESERVED_COLUMNS)
    }


def _values(part: CatalogPart, names: list[str]) -> pa.Table:
    own = _numeric(part)
    values = (f"{identifier(n) if n in own else 'NULL'}::DOUBLE AS {identifier(n)}" for n in names)
    status = f'list_position({list(STATUSES)}, status) - 1 AS "#status"'
    query = f"SELECT episode_id, {status}, {', '.join(values)} FROM episodes"
    return part.select(query).drop_columns("episode_id")


def _rules(subject: Subject, name: str) -> list[str]:
    def clauses() -> Iterator[str]:
        for bound in (bound for part in subject.parts for bound in part.gates if not bound.problem):
            for clause in bound.clauses():
                if any(column.name == name for column in clause.columns):
                    yield clause.sql

    return list(dict.fromkeys(clauses()))


def _distribution(
    subject: Subject, column: Column, values: Values, statuses: NDArray[np.int32]
) -> Distribution:
    least, most = float(values.min()), float(values.max())
    rules = _rules(subject, column.name)
    numbers = (float(match[2]) for rule in rules if (match := LIMIT.fullmatch(rule.strip())))
    limits = [number for number in numbers if least <= number <= most]
    is_constant = f"{least:.6g}" == f"{most:.6g}"
    return Distribution(
        subject.text(column.name),
        column.type == "BOOLEAN",
        len(values),
        least,
        float(np.median(values / 2)) * 2,
        most,
        None if is_constant else _histogram(values, statuses, limits),
        [_unbracketed(subject.sql(rule)) for rule in rules],
    )


def _histogram(values: Values, statuses: NDArray[np.int32], limits: list[float]) -> Histogram:
    """Far outliers go into the end bins, so that one broken clock does not flatten the rest."""
    left, right = float(values.min()), float(values.max())
    low, high = np.quantile(values, [0.05, 0.95], method="nearest").tolist()
    if f"{low:.6g}" != f"{high:.6g}":
        margin = OUTLYING * (high - low)
        left = max(left, min([low, *limits]) - margin)
        right = min(right, max([high, *limits]) + margin)

    def along(numbers: Values) -> Values:
        """From 0 at the left to 1 at the right. Halves cannot overflow."""
        return np.asarray((numbers.clip(left, right) / 2 - left / 2) / (right / 2 - left / 2))

    places = np.minimum((along(values) * BINS).astype(int), BINS - 1)
    counts = np.bincount(places * len(STATUSES) + statuses, minlength=BINS * len(STATUSES))
    bins = [dict(zip(STATUSES, row, strict=True)) for row in counts.reshape(BINS, -1).tolist()]
    return Histogram(left, right, bins, along(np.array(limits)).tolist())


def _unbracketed(rule: str) -> str:
    return re.sub(r"^\(([^()]*)\)$", r"\1", rule)
