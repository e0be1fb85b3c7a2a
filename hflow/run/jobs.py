"""What a worker is asked to do for one episode, and what it says while doing it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from hflow.catalog.records import Row
from hflow.catalog.watched import WatchedMetadata
from hflow.episode import Episode
from hflow.episode.signal_table import signals_from_parquet
from hflow.run.sources.discovery import SourceFile
from hflow.steps import Evidence
from hflow.store import Store


@dataclass(frozen=True)
class Canonical:
    """The stored form of an episode."""

    object: str
    signals: str | None
    metadata: Mapping[str, str]
    """The recording's own."""

    @classmethod
    def of(cls, ingest: Row) -> Self | None:
        return (
            cls(ingest["object"], ingest["signals"], ingest["metadata"])
            if ingest["object"]
            else None
        )

    def open(self, store: Store, outside: Mapping[str, str]) -> Episode:
        """With its stored signals, and the metadata that comes from outside the recording."""
        signals = signals_from_parquet((store / self.signals).read_bytes()) if self.signals else {}
        episode = Episode.open((store / self.object).uri)
        return episode._catalogued(WatchedMetadata({**self.metadata, **outside}), signals)


@dataclass(frozen=True)
class Upstream:
    run_id: str
    evidence: Evidence


@dataclass(frozen=True)
class Job:
    """All that is left to do. A job can be picked up by another worker at any step."""

    run_id: str
    episode_id: str
    source_uri: str
    source_sha256: str
    source: SourceFile | None
    metadata: Mapping[str, str]
    """From people, sidecars and the path."""
    steps: tuple[str, ...]
    canonical: Canonical | None = None
    upstream: Mapping[str, Upstream] = field(default_factory=dict)
    attempt: int = 1
    """At the first of `steps`."""


@dataclass(frozen=True)
class Started:
    job: Job
    """Its first step is the one that starts."""
    timeout_s: float | None = None
