"""What the episode list is asked for: its filters, columns and order, as SQL.

The same conditions run on the copy in memory, and go into SQL that a manifest can keep.
"""

from collections.abc import Callable
from datetime import date, timedelta
from typing import Literal

from pydantic import BaseModel, Field, FiniteFloat

from hflow.catalog.sql import identifier, literal
from hflow.errors import UsageError
from hflow.ui import quality_scores
from hflow.ui.episode_list import ABSENT, PEOPLE, EpisodeList, holds_words

OUTCOMES = {"success": "success", "failure": "NOT success", "unknown": "success IS NULL"}
LARGEST_SAMPLE = 10_000
"""A sample's SQL spells out its episodes."""
ALWAYS_SAVED = (
    *("episode_id", "source_uri", "source_part"),
    *("status", "duration_s", "success", "recorded_at"),
)
TIE_BREAKERS = ("source_uri", "try_cast(source_part AS BIGINT)", "source_part", "episode_id")


class EpisodeFilter(BaseModel, frozen=True):
    search: str = ""
    status: Literal["ok", "quarantined", "pending"] | None = None
    reason: str = ""
    task: str = ""
    operator: str = ""
    robot: str = ""
    protocol: str = ""
    outcome: Literal["success", "failure", "unknown"] | None = None
    reviewed: Literal["yes", "no"] | None = None
    since: date | None = None
    until: date | None = Field(None, lt=date.max)
    column: str = ""
    """A measurement or field, which is shown as `value` and which the next three test."""
    least: FiniteFloat | None = None
    most: FiniteFloat | None = None
    equals: str = ""
    sample: int | None = Field(None, ge=1, le=LARGEST_SAMPLE)
    seed: int = 0
    drawn_at: int | None = Field(None, ge=0)
    """The commit as of which the sample is drawn, so that labelling it does not change it."""

    def source(self, listing: EpisodeList) -> str:
        """A subquery on the copy in memory, for the episodes that pass the filters."""
        conditions = self._conditions(listing, listing.column)
        if words := self.search.lower().split():
            conditions.append(listing.holding(words))
        return f"(FROM episodes{where(conditions)})"

    def conditions(self, listing: EpisodeList, name: Callable[[str], str]) -> list[str]:
        """The same, on the catalog's views. `name` spells a column."""
        return self._conditions(listing, name) + holds_words(self.search.lower().split())

    def draw(self, listing: EpisodeList) -> list[str]:
        return listing.values(f"""
            SELECT episode_id FROM {self.source(listing)}
            ORDER BY md5('{self.seed}' || episode_id) LIMIT {self.sample}""")

    def sample_key(self, commit: int) -> "EpisodeFilter":
        """Equal for the requests that have the same sample."""
        own = self.model_dump(include=set(EpisodeFilter.model_fields))
        is_tested = self.equals or (self.least, self.most) != (None, None)
        own |= {"drawn_at": commit, "column": self.column if is_tested else ""}
        return EpisodeFilter(**own)

    def _conditions(self, listing: EpisodeList, name: Callable[[str], str]) -> list[str]:
        found = [f"status = '{self.status}'"] if self.status else []
        if self.reason:
            found.append(f"list_contains(reasons, {literal(self.reason)})")
        for grouping, column in listing.groupings.items():
            if value := getattr(self, grouping):
                found.append(f"{column} {'IS NULL' if value == ABSENT else f'= {literal(value)}'}")
        if self.outcome:
            found.append(OUTCOMES[self.outcome])
        if self.reviewed:
            seen = " UNION ".join(f"SELECT episode_id FROM {view}" for view in PEOPLE)
            found.append(f"episode_id {'IN' if self.reviewed == 'yes' else 'NOT IN'} ({seen})")
        if self.since:
            found.append(f"recorded_at >= '{self.since}'")
        if self.until:
            found.append(f"recorded_at < '{self.until + timedelta(days=1)}'")
        return found + [name(self.column) + test for test in self._tests(listing)]

    def _tests(self, listing: EpisodeList) -> list[str]:
        """Each is what follows the column in a condition."""
        bounds = {">=": self.least, "<=": self.most}
        tests = [
            f" {sign} {repr(bound).removesuffix('.0')}"
            for sign, bound in bounds.items()
            if bound is not None
        ]
        if not (tests or self.equals):
            return []
        kind = listing.kind_of(self.column)
        if tests and kind != "number":
            raise UsageError(f"{self.column} is not a number, so give a value and not a range")
        if self.equals and kind == "number":
            raise UsageError(f"{self.column} is a number, so give a range and not a value")
        return tests or [f"{'::VARCHAR' * (kind == 'flag')} = {literal(self.equals)}"]


class EpisodeQuery(EpisodeFilter, frozen=True):
    sort: Literal[
        "recorded_at",
        "source_uri",
        "status",
        "duration_s",
        "task",
        "operator",
        "success",
        "value",
        "quality_score",
    ] = "recorded_at"
    order: Literal["asc", "desc"] = "desc"
    quality: bool = False
    """Whether to show the quality scores, even if the list is not sorted by them."""

    @property
    def shows_quality(self) -> bool:
        return self.quality or self.sort == "quality_score"

    def ordering(self, name: Callable[[str], str]) -> list[tuple[str, str]]:
        """Expressions with their directions, which leave no ties."""
        key: str = self.sort
        if key == "value":
            key = name(self.column) if self.column else "recorded_at"
        ties = [(each, "ASC") for each in TIE_BREAKERS if each != key]
        return [(key, self.order.upper()), *ties]

    def sql(self, listing: EpisodeList, sample: list[str] | None) -> dict[str, str]:
        """The clauses of a query on the catalog's views that gives this list."""
        columns = [*ALWAYS_SAVED, *listing.grouped_columns]
        if self.column and self.column not in columns:
            columns.append(self._name(self.column))
        source, ordering = "episodes", self.ordering(self._name)
        if self.shows_quality:
            columns += [f"quality.{name}" for name in quality_scores.COLUMNS]
            source += f"\nLEFT JOIN ({quality_scores.QUERY}) AS quality USING (episode_id)"
        if self.sort == "quality_score":
            ordering[0] = "quality.quality_score", self.order.upper()
        (key, direction), *ties = ordering
        conditions = self.conditions(listing, self._name) if sample is None else [among(sample)]
        return {
            "select": f"SELECT {', '.join(columns)}\nFROM {source}",
            "where": where(conditions),
            "order": f"\nORDER BY {key} {direction} NULLS LAST, {', '.join(t for t, _ in ties)}",
        }

    def _name(self, column: str) -> str:
        is_ambiguous = self.shows_quality and column.lower() in quality_scores.COLUMNS
        return "episodes." * is_ambiguous + identifier(column)


def where(conditions: list[str]) -> str:
    return "\nWHERE " + "\n  AND ".join(conditions) if conditions else ""


def among(episode_ids: list[str]) -> str:
    lines = ",\n".join(f"  {literal(each)}" for each in sorted(episode_ids))
    return f"episode_id IN (\n{lines}\n)" if episode_ids else "false"
