"""A trial's facts: their names in `trials.csv` and in the catalog, and DataHive's rules."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import NamedTuple

from hflow.episode.metadata import field_name
from hflow.units import SECOND

COLUMNS = (
    *("trial_id", "lab_id", "platform_id", "attachment_id", "date", "operator_name", "outcome"),
    *("failure_cause", "failure_cause_detail", "severity", "completion_time_s"),
    *("completion_source", "n_attempts", "n_regrasps", "stage_reached", "strategy"),
    *("annotator_name", "notes", "annotated_at", "uploaded_at", "schema_version"),
)
RENAMED = {"operator_name": "operator", "annotator_name": "annotator"}
FIELDS = {column: RENAMED.get(column, column) for column in COLUMNS[:-1]}
"""The metadata field of each column."""
CHOICES = {
    "outcome": ("success", "fail", "timeout", "safety_stop"),
    "strategy": ("prehensile", "non_prehensile"),
    "severity": ("minor", "moderate", "critical"),
    "completion_source": ("timer", "hdf5", "video"),
    "failure_cause": (
        *("grasp_geometry", "kinematic_limit", "perception", "slip", "force_limit"),
        *("control_precision", "other"),
    ),
}
COUNTS = ("n_attempts", "n_regrasps", "stage_reached")
REQUIRED = ("lab_id", "attachment_id", "date", "operator", "annotator", "outcome", "strategy")
PLACEHOLDERS = {"lab_id": "your_lab_id", "operator": "unassigned"}
FORMULA = re.compile(r"[=+@-]")
SLACK_S = 1.0
OF_THE_HEADER = ("session_id", "episode_name", "created_at", "collection_mode", "manual_timer_s")
STATED = tuple(dict.fromkeys((*FIELDS.values(), *FIELDS, *OF_THE_HEADER, "task", "success")))
"""The fields that say something of a trial. DataHive's own name for one beats ours."""
WALL_CLOCK_YEARS = range(2000, 2200)
"""Other log times count from a boot, or from the start of a simulation."""


class Condition(NamedTuple):
    timeout_s: int
    is_staged: bool = False


CONDITIONS = {
    **dict.fromkeys(("valve_ball", "circuit_breaker"), Condition(60)),
    **dict.fromkeys(("valve_ball_ring", "valve_gate_small"), Condition(90)),
    **dict.fromkeys(("valve_gate_large", "light_bulb", "peg_insertion"), Condition(120)),
    **dict.fromkeys(("thread_m8", "thread_m30"), Condition(120)),
    "button": Condition(60, is_staged=True),
    "drawer": Condition(120, is_staged=True),
    **dict.fromkeys(("lock", "shock_absorber"), Condition(180, is_staged=True)),
}
"""HiveBoard's, by `attachment_id`."""


def tidied(facts: Mapping[str, str]) -> dict[str, str]:
    """In DataHive's own spelling, where another can be read in only one way. Blanks go."""
    tidy = {name: _tidied(name, text.strip()) for name, text in facts.items()}
    return {name: text for name, text in tidy.items() if text}


def trial_facts(fields: Mapping[str, str], start_ns: int, duration_s: float) -> dict[str, str]:
    """What an episode's fields state, and where they are silent, what follows from the rest."""
    facts = tidied({RENAMED.get(name, name): fields[name] for name in STATED if name in fields})
    implied = {"attachment_id": facts.pop("task", "")}
    if began := wall_clock(start_ns):
        implied["date"] = began.date().isoformat()
    if facts.get("success") == "true":
        implied["outcome"] = "success"
    if facts.get("completion_source") == "hdf5" and (implied | facts).get("outcome") == "success":
        implied["completion_time_s"] = f"{duration_s:.3f}"
    return tidied(implied) | facts


def wall_clock(time_ns: int) -> datetime | None:
    time = datetime.fromtimestamp(time_ns / SECOND, UTC)
    return time if time.year in WALL_CLOCK_YEARS else None


def trial_problems(facts: Mapping[str, str], duration_s: float) -> list[str]:
    """What `datahive validate` would hold against a trial with these metadata fields."""
    problems = [
        f"{name} is missing" + (f" ({', '.join(CHOICES[name])})" if name in CHOICES else "")
        for name in REQUIRED
        if facts.get(name, "").lower() in ("", PLACEHOLDERS.get(name))
    ]
    problems += misspellings(facts)
    if facts.get("outcome") in CHOICES["outcome"]:
        problems += _outcome_problems(facts, duration_s)
    if condition := CONDITIONS.get(facts.get("attachment_id", "")):
        if condition.is_staged != ("stage_reached" in facts):
            state = "is missing" if condition.is_staged else "must be blank"
            problems.append(f"stage_reached {state} for {facts['attachment_id']}")
        if facts.get("outcome") == "success" and duration_s > condition.timeout_s + SLACK_S:
            problems.append(f"a success may last {condition.timeout_s} s; this is a timeout")
    return problems


def misspellings(facts: Mapping[str, str]) -> Iterator[str]:
    for name, text in facts.items():
        if name in CHOICES and text not in CHOICES[name]:
            yield f"{name} is {text!r}, not one of {', '.join(CHOICES[name])}"
        elif name in COUNTS and not re.fullmatch("[0-9]+", text):
            yield f"{name} is {text!r}, not a whole number"
        elif name == "completion_time_s" and not 0 < _number(text) < math.inf:
            yield f"{name} is {text!r}, not a number above 0"
        elif name in ("date", "annotated_at", "uploaded_at") and not _is_iso(name, text):
            yield f"{name} is {text!r}; write it as YYYY-MM-DD" + " HH:MM:SS" * (name != "date")


def _outcome_problems(facts: Mapping[str, str], duration_s: float) -> Iterator[str]:
    outcome = facts["outcome"]
    if facts.get("success") == str(outcome != "success").lower():
        yield f"outcome is {outcome}, but success is {facts['success']}"
    if outcome == "success":
        blank: tuple[str, ...] = ("failure_cause", "failure_cause_detail", "severity")
        if "completion_time_s" not in facts:
            yield "completion_time_s is missing (completion_source=hdf5 takes the duration)"
    else:
        blank = ("completion_time_s",)
        if "failure_cause" not in facts:
            yield f"failure_cause is missing ({', '.join(CHOICES['failure_cause'])})"
        elif facts["failure_cause"] == "other" and "failure_cause_detail" not in facts:
            yield "failure_cause_detail is missing, which the cause `other` needs"
    yield from (f"{name} must be blank for {outcome}" for name in blank if name in facts)
    is_too_long = _number(facts.get("completion_time_s", "")) > duration_s + SLACK_S
    if is_too_long and facts.get("completion_source") != "timer":
        yield "completion_time_s is longer than the recording"


def _tidied(name: str, text: str) -> str:
    if text.startswith("'") and FORMULA.match(text, 1):
        return text[1:]
    if field_name(text) in CHOICES.get(name, CONDITIONS if name == "attachment_id" else ()):
        return field_name(text)
    if name in COUNTS:
        return re.sub(r"^(\d+)[.,]0*$", r"\1", text)
    if name == "completion_time_s":
        return text.replace(",", ".")  # no trial lasts a thousand seconds
    return _iso_date(text) if name == "date" else text


def _iso_date(text: str) -> str:
    """Unchanged if it is no date, or could be either of two."""
    day, readings = re.sub(r"[ T]\d+:\d\d.*", "", text), set()
    for form in ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y"):
        with suppress(ValueError):
            readings.add(datetime.strptime(day, form).date().isoformat())
    return readings.pop() if len(readings) == 1 else text


def _is_iso(name: str, text: str) -> bool:
    try:
        (date if name == "date" else datetime).fromisoformat(text)
    except ValueError:
        return False
    return bool(re.match(r"\d{4}-\d\d-\d\d", text))


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
