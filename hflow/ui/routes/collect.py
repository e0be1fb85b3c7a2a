"""The Collect page. Each act answers with the whole state, as does the page's polling."""

import time
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Response
from pydantic import BaseModel

from hflow.catalog.records import Row
from hflow.errors import NotFoundError
from hflow.ui.collect.attempts import Attempt
from hflow.ui.collect.plan import PlannedTrial, Settings
from hflow.ui.collect.session import Session
from hflow.ui.collect.station import Station
from hflow.ui.responses import as_json
from hflow.ui.server_state import State

MOST_LISTED = 100

router = APIRouter(prefix="/api/collect")


class Shown(BaseModel):
    """What the page showed when a key was pressed, since the session may have moved on by now."""

    take: int | None = None
    phase_number: int | None = None


class OutcomeBody(Shown):
    success: bool | None


def _station_of(state: State) -> Station:
    if not state.station:
        raise NotFoundError("hflow ui was started without --collect SCRIPT")
    return state.station


TheStation = Annotated[Station, Depends(_station_of)]


@router.get("")
def current_state(state: State) -> Response:
    return _state(state.station) if state.station else as_json(None)


@router.get("/preview")
def preview(station: TheStation, topic: str) -> Response:
    if not (picture := station.script.preview(topic)):
        raise NotFoundError(f"{topic} has given no picture")
    return Response(picture, media_type="image/jpeg")


@router.post("/begin")
def begin(station: TheStation, form: dict[str, Any]) -> Response:
    station.begin(Settings.from_form(form))
    return _state(station)


@router.post("/leave")
def leave(station: TheStation) -> Response:
    station.leave_session()
    return _state(station)


@router.post("/restart")
def restart(station: TheStation) -> Response:
    station.restart_script()
    return _state(station)


@router.post("/retry")
def retry(station: TheStation) -> Response:
    station.retry_pipeline()
    return _state(station)


@router.post("/outcome")
def outcome(station: TheStation, given: OutcomeBody) -> Response:
    with station.in_session() as session:
        session.set_outcome(given.success, given.take)
    return _state(station)


@router.post("/session/{act}")
def steer(
    station: TheStation, act: Literal["advance", "rerecord", "stop", "resume"], shown: Shown
) -> Response:
    with station.in_session() as session:
        if act == "advance":
            session.advance(shown.phase_number)
        elif act == "rerecord":
            session.rerecord(shown.take)
        else:
            getattr(session, act)()
    return _state(station)


@router.post("/takes/{number}/{act}")
def decide(station: TheStation, number: int, act: Literal["discard", "keep"]) -> Response:
    with station.in_session() as session:
        getattr(session, act)(session.numbered(number))
    return _state(station)


def _state(station: Station) -> Response:
    with station.lock:
        script = station.script
        return as_json(
            {
                "at_s": time.monotonic(),
                "script": {
                    "name": script.name,
                    "is_ready": script.is_ready(),
                    "trouble": script.trouble,
                    "folder": script.folder and str(script.folder),
                },
                "streams": script.diagnostics["streams"],
                "alerts": script.diagnostics["alerts"],
                "pipeline_trouble": station.verdicts.trouble,
                "catalog_trouble": station.catalog_trouble,
                "settings": station.settings.model_dump(),
                "plan": [{"name": each.name, "trials": each.trials} for each in station.plan],
                "session": station.session and _session(station.session),
            }
        )


def _session(session: Session) -> Row:
    def take(attempt: Attempt | None) -> Row | None:
        return _take(attempt, numbers, by_trial) if attempt else None

    attempts, offers = session.attempts, session.offers
    numbers = {attempt: at + 1 for at, attempt in enumerate(attempts)}
    kept = [each for each in attempts if each.counts]
    by_trial = {each.trial: each for each in kept}
    return {
        "phase": session.phase.value,
        "phase_number": session.phase_number,
        "is_running": session.is_running,
        "elapsed_s": session.elapsed_s,
        "limit_s": session.limit_s,
        "obstacle": session.obstacle,
        "notice": session.notice,
        "trial": session.trial and _trial(session.trial),
        "total": len(session.trials),
        "done": len(session.trials) - len(session.remaining()),
        "kept": len(kept),
        "recorded": len(attempts),
        "standings": dict(Counter(each.standing for each in attempts)),
        "without_outcome": sum(each.outcome is None for each in kept),
        "uncatalogued": sum(not (each.is_catalogued or each.is_missing) for each in attempts),
        "missing": [numbers[a] for a in attempts if a.standing == "missing" and a.entry],
        "current": session.current_number,
        "latest": take(session.latest),
        "offer": take(next(iter(offers), None)),
        "offers": [numbers[each] for each in offers],
        "takes": [take(each) for each in reversed(attempts[-MOST_LISTED:])],
    }


def _trial(trial: PlannedTrial) -> Row:
    condition = trial.condition
    return {
        "condition": condition.name,
        "instruction": condition.fields.get("instruction"),
        "number": trial.number,
        "of": condition.trials,
    }


def _take(
    attempt: Attempt, numbers: Mapping[Attempt, int], kept: Mapping[PlannedTrial, Attempt]
) -> Row:
    redo = kept.get(attempt.trial) if attempt.is_discarded else None
    return {
        "number": numbers[attempt],
        "trial": _trial(attempt.trial),
        "success": attempt.outcome,
        "alerts": ", ".join(attempt.alerts) or None,
        "is_discarded": attempt.is_discarded,
        "is_missing": attempt.is_missing,
        "redone_as": redo and numbers[redo],
        "standing": attempt.standing,
        "faults": attempt.faults,
        "episode_id": attempt.entry and attempt.entry.episode_id,
    }
