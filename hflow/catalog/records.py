"""What a writer hands to the catalog."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

Row = dict[str, Any]
Rows = dict[str, list[Row]]
"""Rows by table. A column that a row leaves out is NULL."""

VALUE_COLUMNS = {bool: "flag", int: "integer", float: "number", str: "text"}
"""Where a measurement of each type is stored."""


def now() -> datetime:
    """In UTC. Times are for people; order comes from commit numbers."""
    return datetime.now(UTC).replace(tzinfo=None)


def now_as_text() -> str:
    return now().isoformat(timespec="seconds") + "Z"


@dataclass
class Result:
    """One step's attempt at one episode: a row of `results`, and its evidence in other tables."""

    episode_id: str
    step: str
    step_key: str
    version: str
    code_hash: str
    started_at: datetime = field(default_factory=now)
    seconds: float = 0.0
    attempts: int = 1
    error: str | None = None
    traceback: str | None = None
    why_not: str | None = None
    """Why it could measure nothing."""
    tags: list[str] = field(default_factory=list)
    inputs: str | None = None
    """JSON of what it read besides the canonical file: metadata, and other steps' results."""
    evidence: Rows = field(default_factory=dict)

    def rows(self, run_id: str) -> Rows:
        link = {"episode_id": self.episode_id, "step_key": self.step_key, "run_id": run_id}
        own = {name: value for name, value in vars(self).items() if name != "evidence"}
        tables = {"results": [own], **self.evidence}
        return {table: [row | link for row in rows] for table, rows in tables.items()}
