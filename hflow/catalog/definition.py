"""A pipeline as data. The catalog keeps this, so that evidence can be judged without any code."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from hflow.catalog.records import Inputs, Kind, LiveResult, from_stored

INGEST = "ingest"
"""The name under which reading a source, transforming it and writing it canonically is recorded."""

OWN_CODE = "the code"
"""Among a step's edits, that of its own function."""
REJECTED = "rejected"
"""The reason for quarantine that a person gives, and no gate."""
REVOKED = "revoked"
"""The reason for quarantine once consent is withdrawn. A user's gate may have the same name."""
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
    """Hashes what the user chose of it, and the keys of all that it builds on."""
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
    references: Mapping[str, str] = field(default_factory=dict, compare=False)
    """A hash of each constant and helper that its code refers to. Only results store these."""

    def edits_since(self, result: LiveResult) -> list[str]:
        """What has changed since the result: `OWN_CODE`, or the names of constants and helpers."""
        if result.code_hash != self.code_hash:
            return [OWN_CODE]
        then = Inputs.parse(result.inputs).references
        return [name for name, now in self.references.items() if then.get(name, now) != now]

    @property
    def is_built_in(self) -> bool:
        """Whether its version is the release's to raise, and so is no part of its key."""
        return not (self.code_hash or self.model)


@dataclass(frozen=True)
class Additions:
    """What releases after the first have added to a pipeline. The user chose none of it."""

    checks: tuple[str, ...] = ()
    gates: tuple[str, ...] = ()
    measurements: tuple[str, ...] = ()
    """Each as STEP.NAME."""


@dataclass(frozen=True)
class Definition:
    name: str
    transforms: tuple[StepDefinition, ...]
    ingest: StepDefinition
    """Its version is that of ingest and that of the signals, as in "2.2"."""
    steps: tuple[StepDefinition, ...]
    """Checks, labels and enrichments, each after those that it uses."""
    gates: tuple[Gate, ...]
    files: tuple[str, ...] = ()
    """Where its code may be found: relative to the workspace, and absolute."""
    is_default: bool = False
    added: Additions = field(default=Additions(), compare=False)
    roles: Mapping[str, list[str]] = field(default_factory=dict, hash=False)
    """The topics that the user named as the state and the action."""
    meanings: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The user's words for gates, by name. They decide nothing."""
    first_encoding: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The settings that the first release had for the chosen encoding. It remakes a lost file with
    the latest that are stored as `encoding`, so those in use are stored as `tuning`."""

    @property
    def all_steps(self) -> tuple[StepDefinition, ...]:
        """All that leaves a result: ingest, and then the steps."""
        return self.ingest, *self.steps

    @property
    def chosen_gates(self) -> tuple[Gate, ...]:
        """All but those that a release has added."""
        return tuple(gate for gate in self.gates if gate.name not in self.added.gates)

    @property
    def declared_fields(self) -> dict[str, Sequence[str]]:
        """By the name of each transform, the fields that it takes from outside the recording."""
        listed = self.ingest.parameters["transforms"]
        return {each["name"]: each.get("fields", ()) for each in listed}

    def step(self, name: str) -> StepDefinition:
        return next(step for step in self.all_steps if step.name == name)

    def with_upstream(self, names: Iterable[str]) -> set[str]:
        """These steps, and all that they use."""
        found = set(names)
        for step in reversed(self.steps):
            if step.name in found:
                found.update(step.uses)
        return found

    def paths_from(self, workspace: str) -> list[Path]:
        return [Path(os.path.normpath(Path(workspace, file))) for file in self.files]

    def same_choices(self, other: "Definition") -> bool:
        """Whether they have the same steps and gates, apart from what a release has added."""
        checks = {*self.added.checks, *other.added.checks}
        gates = {*self.added.gates, *other.added.gates}
        mine, theirs = (
            (
                each.name,
                each.roles,
                {s.key for s in each.all_steps if not (s.name in checks and s.is_built_in)},
                {gate for gate in each.gates if gate.name not in gates},
            )
            for each in (self, other)
        )
        return mine == theirs

    def to_json(self) -> dict[str, Any]:
        """Added gates are kept apart, or the first release would take the pipeline for changed."""
        data = asdict(self)
        data["gates"] = [asdict(gate) for gate in self.chosen_gates]
        data["added_gates"] = [
            [place, asdict(gate)]
            for place, gate in enumerate(self.gates)
            if gate.name in self.added.gates
        ]
        parameters, first = data["ingest"]["parameters"], data.pop("first_encoding")
        if first:
            parameters.update(encoding=first, tuning=parameters["encoding"])
        data["steps"] = [data.pop("ingest"), *data["steps"]]
        for step in (*data["transforms"], *data["steps"]):
            del step["references"]
        return data

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Definition":
        transforms, (ingest, *steps) = (
            tuple(_frozen(StepDefinition, step) for step in data[part])
            for part in ("transforms", "steps")
        )
        parameters, first = dict(ingest.parameters), {}
        if "tuning" in parameters:
            first, parameters["encoding"] = parameters["encoding"], parameters.pop("tuning")
        ingest = replace(ingest, parameters=parameters)
        parts: dict[str, Any] = {"transforms": transforms, "ingest": ingest, "steps": steps}
        parts["first_encoding"] = first
        gates = list(data["gates"])
        for place, gate in data.get("added_gates", ()):
            gates.insert(place, gate)
        parts["gates"] = [_frozen(Gate, gate) for gate in gates]
        return _frozen(cls, {**data, **parts, "added": _frozen(Additions, data.get("added", {}))})


def numbers_in(version: str) -> tuple[int, ...]:
    """Of a built-in's version, for comparing. A version in words has none."""
    parts = version.split(".")
    return tuple(map(int, parts)) if all(map(str.isdecimal, parts)) else ()


def _frozen(kind: type[Kind], values: Mapping[str, Any]) -> Kind:
    return from_stored(kind, {k: tuple(v) if isinstance(v, list) else v for k, v in values.items()})
