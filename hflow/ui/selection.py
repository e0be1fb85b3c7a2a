"""The filters of the episode list, as SQL that a manifest can keep."""

from datetime import date, timedelta
from typing import Literal

from pydantic import BaseModel, Field

from hflow.catalog.sql import literal
from hflow.ui.listing import PEOPLE, Listing

ABSENT = "\N{EM DASH}"
"""As a grouping's value, it selects the episodes that lack the field."""
OUTCOMES = {"success": "success", "failure": "NOT success", "unknown": "success IS NULL"}


class Selection(BaseModel):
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
    sample: int | None = Field(None, ge=1, le=10**9)
    seed: int = 0

    def clauses(self, listing: Listing) -> str:
        """What follows FROM episodes."""
        conditions = "\n  AND ".join(self._conditions(listing))
        text = f"\nWHERE {conditions}" if conditions else ""
        if self.sample:
            text += f"\nORDER BY md5('{self.seed}' || episode_id) LIMIT {self.sample}"
        return text

    def sql(self, listing: Listing) -> str:
        columns = f"episode_id, source_uri, status, duration_s, success, {listing.grouped_columns}"
        return f"SELECT {columns}\nFROM episodes{self.clauses(listing)}"

    def _conditions(self, listing: Listing) -> list[str]:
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
        searched = "lower(concat_ws(' ', episode_id, source_uri, source_part, task, operator))"
        words = self.search.lower().split()
        return found + [f"contains({searched}, {literal(word)})" for word in words]
