"""The catalog's rows as typed records. A record with a `TABLE` can be committed as it is."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

Row = dict[str, Any]
Tables = dict[str, list[Row]]
"""Rows by table. A column that a row leaves out is NULL."""
Kind = TypeVar("Kind")
Link = tuple[str, str, str]
"""Names one result: its episode, step key and run."""

VALUE_COLUMNS = {bool: "flag", int: "integer", float: "number", str: "text"}
"""Where a measurement of each type is stored."""


def now() -> datetime:
    """In UTC. Times are for people; order comes from commit numbers."""
    return datetime.now(UTC).replace(tzinfo=None)


def now_as_text() -> str:
    return now().isoformat(timespec="seconds") + "Z"


def from_stored(kind: type[Kind], values: Mapping[str, Any]) -> Kind:
    """A dataclass from what was stored. Keys that a later release has added are passed over."""
    names = {each.name for each in fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in values.items() if name in names})


class Record(Protocol):
    TABLE: ClassVar[str]


@dataclass(frozen=True)
class Task:
    """The scheduler's task that a run, or a piece of one, is done by."""

    dag_id: str
    dag_run_id: str
    task_id: str
    map_index: int | None
    """The number of its batch, if it has one."""
    try_number: int
    log_url: str


@dataclass(frozen=True)
class Run:
    TABLE: ClassVar = "runs"
    run_id: str
    started_at: datetime
    pipeline: str
    hflow_version: str
    host: str
    task: Task | None = None
    planned_by: str | None = None
    """The run that assigned its work."""


@dataclass(frozen=True)
class Assignment:
    TABLE: ClassVar = "assignments"
    batch: int
    episode_id: str
    steps: list[str]


@dataclass(frozen=True)
class AssignedFile:
    """An MCAP file that a batch is to hash, as it looked when it was listed."""

    TABLE: ClassVar = "assigned_files"
    batch: int
    position: int
    """In the listing."""
    uri: str
    size_bytes: int
    modified_ns: int
    etag: str | None
    sidecars: list[str]
    """Their names."""


@dataclass(frozen=True)
class FileOutcome:
    """What came of an assigned file: an episode, an error, or a reason to leave it for later."""

    TABLE: ClassVar = "file_outcomes"
    uri: str
    episode_id: str | None
    is_new: bool
    """Whether the catalog lacked that episode before the run."""
    error: str | None
    why_deferred: str | None
    warnings: list[str]
    """About any of the files of its commit."""


@dataclass(frozen=True)
class Sighting:
    """An episode as it was found at one place, and how its file looked then."""

    TABLE: ClassVar = "sources"
    episode_id: str
    uri: str
    format: str | None
    """None for MCAP."""
    part: str | None
    listing: str | None
    """JSON that spares the next run from reading the source."""
    sha256: str
    size_bytes: int
    modified_ns: int
    etag: str | None
    path_metadata: Mapping[str, str]
    sidecar_metadata: Mapping[str, str]

    @property
    def place(self) -> tuple[str, str | None]:
        return self.uri, self.part

    @property
    def metadata(self) -> dict[str, str]:
        return {**self.path_metadata, **self.sidecar_metadata}


@dataclass(frozen=True)
class Registration:
    """An episode, with the source that it goes by and the metadata from outside its recording."""

    TABLE: ClassVar = "registrations"
    episode_id: str
    source_uri: str
    source_format: str | None
    source_part: str | None
    source_sha256: str
    source_bytes: int
    metadata: Mapping[str, str]

    @property
    def place(self) -> tuple[str, str | None]:
        return self.source_uri, self.source_part

    @property
    def name(self) -> str:
        """For messages: its source, and the part if that holds several episodes."""
        return "#".join(filter(None, self.place))


@dataclass(frozen=True)
class Original:
    """A source's file, kept in the workspace."""

    TABLE: ClassVar = "originals"
    episode_id: str
    object: str
    name: str | None = None
    """Within a source of another format. None for an MCAP file."""


@dataclass(frozen=True)
class Canonical:
    """The stored form of an episode."""

    step_key: str
    """Of the ingest that wrote it."""
    object: str
    signals: str | None
    metadata: Mapping[str, str]
    """The recording's own."""


@dataclass(frozen=True)
class Retraction:
    """A result that no longer counts."""

    TABLE: ClassVar = "retractions"
    episode_id: str
    step_key: str
    run_id: str
    reason: str

    @property
    def link(self) -> Link:
        return self.episode_id, self.step_key, self.run_id


@dataclass(frozen=True)
class Replacement(Retraction):
    """A result that is to be made again, and counts until it has been."""

    TABLE: ClassVar = "replacements"


@dataclass(frozen=True)
class Examination:
    """Whether a canonical file shows the fault that a correction to ingest mends."""

    TABLE: ClassVar = "examinations"
    episode_id: str
    sha256: str
    correction: str
    is_touched: bool | None
    """None if only the source can tell, and that was gone."""


@dataclass(frozen=True)
class Signed:
    """A person's word on an episode."""

    episode_id: str
    author: str
    created_at: datetime


@dataclass(frozen=True)
class Label(Signed):
    TABLE: ClassVar = "labels"
    field: str
    value: str | None
    """None withdraws an earlier label."""


@dataclass(frozen=True)
class Decision(Signed):
    TABLE: ClassVar = "decisions"
    reason: str
    released: bool
    why: str


@dataclass(frozen=True)
class RevokedPerson:
    TABLE: ClassVar = "revoked_people"
    name: str
    field: str | None
    """None stands for every field that names someone in a recording."""
    why: str
    author: str
    created_at: datetime


@dataclass(frozen=True)
class Mark(Signed):
    TABLE: ClassVar = "marks"
    name: str
    start_ns: int
    end_ns: int
    note: str | None
    withdrawn: bool


@dataclass(frozen=True)
class Region(Signed):
    """A part of a camera's pictures, in the canonical file of that hash."""

    TABLE: ClassVar = "regions"
    topic: str
    start_ns: int
    end_ns: int
    left_px: int
    top_px: int
    right_px: int
    bottom_px: int
    sha256: str
    note: str | None
    withdrawn: bool


@dataclass(frozen=True)
class MarkImport:
    """The file that an episode's marks of the same commit were read from."""

    TABLE: ClassVar = "mark_imports"
    episode_id: str
    uri: str
    sha256: str


class Inputs(NamedTuple):
    """What a result was made from, besides the canonical file and the step's own code."""

    metadata: Mapping[str, str | None]
    """The fields that it read, with the values that they had. For ingest, those that its
    transforms declare, with the values from outside the recording."""
    uses: Mapping[str, str]
    """For each step that it used, the run that made that result."""
    references: Mapping[str, str]
    """A hash of each constant and helper that its code refers to. Release 0.1.0 noted none."""
    undeclared: Mapping[str, Mapping[str, str | None]] = {}
    """For each transform, the other fields that it read, with the values that it saw."""

    @staticmethod
    @lru_cache(maxsize=1024)
    def parse(text: str | None) -> "Inputs":
        stored = json.loads(text or "{}")
        return Inputs(*(stored.get(name, {}) for name in Inputs._fields))

    def as_text(self) -> str | None:
        stored = {n: own for n, own in self._asdict().items() if own or n != "undeclared"}
        return json.dumps(stored) if any(self) else None


class LiveResult(NamedTuple):
    """A stored result that has neither failed nor been retracted."""

    episode_id: str
    step: str
    step_key: str
    run_id: str
    version: str
    code_hash: str
    inputs: str | None
    replace_for: list[str] | None = None
    """The reasons of its `Replacement`s, if it has any."""

    @property
    def link(self) -> Link:
        return self.episode_id, self.step_key, self.run_id

    def retraction(self, reason: str) -> Retraction:
        return Retraction(*self.link, reason)

    def replacement(self, reason: str) -> Replacement:
        return Replacement(*self.link, reason)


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
    """Its `Inputs`, as text."""
    evidence: Tables = field(default_factory=dict)
    replaces_for: str | None = None
    """If it is to take the place of a live result, the reason. This is not stored."""
    made_on: Canonical | None = None
    """The file that the step read. This is not stored."""

    @property
    def canonical(self) -> Canonical | None:
        """The file that it wrote, if it is of an ingest that did."""
        rows = (row for row in self.evidence.get("ingests", ()) if row["object"])
        return next((from_stored(Canonical, row | vars(self)) for row in rows), None)

    def rows(self, run_id: str) -> Tables:
        link = {"episode_id": self.episode_id, "step_key": self.step_key, "run_id": run_id}
        tables = {"results": [vars(self)], **self.evidence}
        return {table: [row | link for row in rows] for table, rows in tables.items()}


def row_of(record: Record, run_id: str) -> Row:
    """It is of the run that commits it, unless it names another."""
    task = vars(record.task) if isinstance(record, Run) and record.task else {}
    return {"run_id": run_id, **vars(record), **task}
