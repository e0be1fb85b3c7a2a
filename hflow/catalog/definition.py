"""A pipeline as data. The catalog keeps this, so that evidence can be judged without any code."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

INGEST = "ingest"
"""The name and kind of the step that reads a source, transforms it and writes it canonically."""

REJECTED = "rejected"
"""The reason for quarantine that a person gives, and no gate."""
DISCARDED = "discarded"
"""The field that marks a take which was recorded again, and the reason that follows from it."""

STANDARD_FIELDS = ("task", "operator", "success", "embodiment", "robot_software_version")
RESERVED_COLUMNS = (
    *("episode_id", "source_uri", "uri", "sha256", "status", "reasons", "duration_s"),
    *("source_format", "source_part", "recorded_at", "tags", "metadata"),
)
Unmeasurable = Literal["pending", "pass", "fail"]


@dataclass(frozen=True)
class Gate:
    name: str
    """The reason that an episode is quarantined for when it fails."""
    condition: str
    if_unmeasurable: Unmeasurable = "pending"


@dataclass(frozen=True)
class StepDefinition:
    name: str
    kind: str
    version: str
    key: str
    """Hashes the name, version and parameters, and the keys of all that it builds on."""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    uses: tuple[str, ...] = ()
    measures: tuple[str, ...] = ()
    """Names known before it runs."""
    measures_no_others: bool = False
    lower_is_worse: tuple[str, ...] = ()
    on_quarantined: bool = False
    code_hash: str = ""
    code: str = ""
    model: str | None = None


@dataclass(frozen=True)
class Definition:
    name: str
    transforms: tuple[StepDefinition, ...]
    steps: tuple[StepDefinition, ...]
    """Ingest first, and each step after those that it uses."""
    gates: tuple[Gate, ...]
    files: tuple[str, ...] = ()
    """Where its code may be found: relative to the workspace, and absolute."""
    is_default: bool = False

    @property
    def ingest(self) -> StepDefinition:
        return self.steps[0]

    def step(self, name: str) -> StepDefinition:
        return next(step for step in self.steps if step.name == name)

    def paths_from(self, workspace: str) -> list[Path]:
        return [Path(os.path.normpath(Path(workspace, file))) for file in self.files]

    def same_work_and_gates(self, other: "Definition") -> bool:
        mine, theirs = (({step.key for step in d.steps}, set(d.gates)) for d in (self, other))
        return self.name == other.name and mine == theirs

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Definition":
        transforms, steps = (tuple(map(_step, data[part])) for part in ("transforms", "steps"))
        gates = tuple(Gate(**gate) for gate in data["gates"])
        return cls(data["name"], transforms, steps, gates, tuple(data["files"]), data["is_default"])


def _step(entry: dict[str, Any]) -> StepDefinition:
    tuples: dict[str, Any] = {k: tuple(v) for k, v in entry.items() if isinstance(v, list)}
    return StepDefinition(**entry | tuples)
