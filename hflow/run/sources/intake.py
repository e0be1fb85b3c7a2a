"""The episodes that a run takes in: their files and metadata, and what is new to the catalog."""

from collections import defaultdict
from dataclasses import dataclass, field

from hflow.catalog.reader import Reader
from hflow.catalog.records import Row, Rows
from hflow.run.sources.discovery import SourceFile

Place = tuple[str, str | None]
"""A source's URI, and the part if it holds several episodes."""


@dataclass(frozen=True)
class SourceOptions:
    path_pattern: str | None = None
    settle_s: float = 0.0
    part: str | None = None
    """Take only this episode of a source that holds several."""
    most_new: int | None = None
    """Further recordings that would have to be read are postponed."""
    known_finished: bool = False
    """The caller has seen that nothing writes to them any more, whatever flags were left."""


@dataclass
class Intake:
    episodes: dict[str, Row] = field(default_factory=dict)
    """The episodes in scope, as rows of `registrations`."""
    files: dict[str, SourceFile] = field(default_factory=dict)
    """For each of them, a file that still holds it."""
    copies: list[tuple[str, SourceFile]] = field(default_factory=list)
    """Every file that holds one of them."""
    new: set[str] = field(default_factory=set)
    rows: Rows = field(default_factory=lambda: defaultdict(list))
    """What to commit."""
    deferred: dict[str, str] = field(default_factory=dict)
    postponed: int = 0
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    scope: str = "true"
    """The episodes as a SQL condition, for the reader that they were taken in with."""
    labels: dict[str, dict[str, str]] = field(default_factory=dict)
    changed_fields: dict[str, dict[str, str | None]] = field(default_factory=dict)
    """Of episodes that were catalogued already, where no person's label hides the change."""

    def load(self, reader: Reader, scope: str) -> list[Row]:
        """Add the catalogued episodes that fit a SQL condition, with people's labels of them."""
        rows = reader.fetch(f"FROM stored.episodes WHERE {scope}")
        self.episodes.update({row["episode_id"]: row for row in rows})
        for row in reader.stream(f"FROM stored.labelled WHERE {scope}"):
            self.labels[row["episode_id"]] = row["metadata"]
        return rows

    def metadata_of(self, episode_id: str) -> dict[str, str]:
        """All that comes from outside the recording."""
        return {**self.episodes[episode_id]["metadata"], **self.labels.get(episode_id, {})}

    def name_of(self, episode_id: str) -> str:
        """For messages: its source, and the part if that holds several episodes."""
        return "#".join(filter(None, home_of(self.episodes[episode_id])))


def home_of(episode: Row) -> Place:
    return episode["source_uri"], episode["source_part"]
