"""One row of a manifest as a trial. Only what follows from the catalog is filled in."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from hflow.curate.rows import Row
from hflow.episode.metadata import as_fields
from hflow.exporters.datahive.steps import Steps
from hflow.exporters.pseudonyms import Pseudonyms
from hflow.importers.datahive.profile import Profile
from hflow.importers.datahive.trials import (
    CHOICES,
    CONDITIONS,
    FIELDS,
    FORMULA,
    RENAMED,
    tidied,
    trial_problems,
)
from hflow.units import SECOND

OF_THE_HEADER = ("session_id", "episode_name", "created_at", "collection_mode", "manual_timer_s")
WALL_CLOCK_YEARS = range(2000, 2200)
"""Other log times count from a boot, or from the start of a simulation."""
ID_DIGITS = 12


@dataclass(frozen=True)
class Trial:
    episode_id: str
    problems: list[str]
    session: str = ""
    name: str = ""
    """DataHive's id of the episode."""
    split: str | None = None
    is_clip: bool = False
    cells: dict[str, str] = field(default_factory=dict)
    """Its row of trials.csv."""
    header: dict[str, object] = field(default_factory=dict)

    @property
    def unique_keys(self) -> dict[str, str]:
        if not self.cells:
            return {}
        trial = f"{self.session}/{self.cells['trial_id']}"
        return {"session_id and trial_id": trial, "episode_name": self.name}


def trial_of(row: Row, profile: Profile, steps: Steps, pseudonyms: Pseudonyms) -> Trial:
    facts = _facts(row, profile, steps.duration_s)
    problems = [*steps.problems, *trial_problems(facts, steps.duration_s)]
    for name in facts.keys() - {*CHOICES, "success"}:
        is_condition = name == "attachment_id" and facts[name] in CONDITIONS
        facts[name] = facts[name] if is_condition else pseudonyms.value(facts[name], name)
    clip = "" if row.clip is None else f"c{row.clip}"
    # Not a running number, which another export to the same session would use again.
    trial_id = facts.get("trial_id", row.episode_id[:ID_DIGITS]) + clip
    day = facts.get("date", "").replace("-", "")
    customary = f"{facts.get('lab_id')}_{facts['platform_id']}_{day}"
    session = file_name(facts.get("session_id", customary))
    name = facts["episode_name"] + clip if "episode_name" in facts else f"{session}_t{trial_id}"
    cells = {column: _as_text(facts.get(source, "")) for column, source in FIELDS.items()}
    cells |= {"trial_id": file_name(trial_id), "schema_version": "datahive_trial_v1"}
    header = {
        **{key: cells[key] for key in ("lab_id", "platform_id", "trial_id")},
        "session_id": session,
        "episode_id": file_name(name),
        "created_at": _created_at(row, facts),
        "collection_mode": facts.get("collection_mode"),
        "manual_timer_s": _number_or_none(facts.get("manual_timer_s", "")),
    }
    return Trial(
        row.episode_id, problems, session, file_name(name), row.split, bool(clip), cells, header
    )


def file_name(text: str) -> str:
    return re.sub(r"[^\w-]", "_", text)


def _facts(row: Row, profile: Profile, duration_s: float) -> dict[str, str]:
    """The query's columns beat the metadata, and both beat what follows from them."""
    names = {*FIELDS.values(), *FIELDS, *OF_THE_HEADER, "task", "success"}
    stated = {**row.metadata, **as_fields({n: row.columns.get(n) for n in names})}
    facts = tidied({RENAMED.get(name, name): stated[name] for name in stated if name in names})
    implied = {"platform_id": str(profile["platform_id"]), "attachment_id": facts.pop("task", "")}
    if began := _wall_clock(row):
        implied["date"] = began.date().isoformat()
    if facts.get("success") == "true":
        implied["outcome"] = "success"
    if facts.get("completion_source") == "hdf5" and (implied | facts).get("outcome") == "success":
        implied["completion_time_s"] = f"{duration_s:.3f}"
    return tidied(implied) | facts


def _wall_clock(row: Row) -> datetime | None:
    began = datetime.fromtimestamp(row.start_ns / SECOND, UTC)
    return began if began.year in WALL_CLOCK_YEARS else None


def _created_at(row: Row, facts: dict[str, str]) -> str:
    with suppress(KeyError, ValueError):
        return datetime.fromisoformat(facts["created_at"]).isoformat().replace("+00:00", "Z")
    began = _wall_clock(row)
    return began.isoformat() if began else f"{facts.get('date')}T00:00:00Z"


def _number_or_none(text: str) -> float | None:
    with suppress(ValueError):
        return float(text)
    return None


def _as_text(cell: str) -> str:
    """So that no spreadsheet runs it."""
    return f"'{cell}" if FORMULA.match(cell) else cell
