"""One row of a manifest as a trial. Only what follows from the catalog is filled in."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from hflow.checks.datahive.profile import Profile
from hflow.checks.datahive.trials import (
    CHOICES,
    CONDITIONS,
    FIELDS,
    FORMULA,
    STATED,
    trial_facts,
    trial_problems,
    wall_clock,
)
from hflow.curate.rows import Row
from hflow.episode.metadata import as_fields
from hflow.exporters.datahive.steps import Steps
from hflow.exporters.pseudonyms import Pseudonyms

ID_DIGITS = 12


@dataclass(frozen=True)
class Trial:
    episode_id: str
    problems: list[str]
    session: str = ""
    name: str = ""
    """DataHive's id of the episode."""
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
    fields = row.metadata | as_fields({name: row.columns.get(name) for name in STATED})
    duration_s = steps.duration_s or row.duration_s  # steps that have problems may be none
    facts = trial_facts(fields, row.start_ns, duration_s)
    facts.setdefault("platform_id", str(profile["platform_id"]))
    problems = [*steps.problems, *trial_problems(facts, duration_s)]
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
    header: dict[str, object] = {
        **{key: cells[key] for key in ("lab_id", "platform_id", "trial_id")},
        "session_id": session,
        "episode_id": file_name(name),
        "created_at": _created_at(row, facts),
        "collection_mode": facts.get("collection_mode"),
        "manual_timer_s": _number_or_none(facts.get("manual_timer_s", "")),
        **({"split": row.split} if row.split else {}),
    }
    return Trial(row.episode_id, problems, session, file_name(name), bool(clip), cells, header)


def file_name(text: str) -> str:
    return re.sub(r"[^\w-]", "_", text)


def _created_at(row: Row, facts: dict[str, str]) -> str:
    with suppress(KeyError, ValueError):
        return datetime.fromisoformat(facts["created_at"]).isoformat().replace("+00:00", "Z")
    began = wall_clock(row.start_ns)
    return began.isoformat() if began else f"{facts.get('date')}T00:00:00Z"


def _number_or_none(text: str) -> float | None:
    with suppress(ValueError):
        return float(text)
    return None


def _as_text(cell: str) -> str:
    """So that no spreadsheet runs it."""
    return f"'{cell}" if FORMULA.match(cell) else cell
