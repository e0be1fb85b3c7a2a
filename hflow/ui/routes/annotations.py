"""People's word on an episode. Each request appends rows, and answers with its details."""

from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field, FiniteFloat

from hflow.catalog import people
from hflow.catalog.catalog import Catalog
from hflow.errors import UsageError
from hflow.labelling import as_labels
from hflow.ui.playback import Playback, PlaybackTimeline
from hflow.ui.responses import as_json
from hflow.ui.routes.episode_details import details_of
from hflow.ui.routes.files import canonical_file
from hflow.ui.server_state import ServerState, State

MOST_SUGGESTIONS = 30
Moment = Annotated[str, Field(pattern=r"^-?[0-9]{1,19}$")] | FiniteFloat
"""A log time, as text since a browser would round the number, or else seconds on the timeline."""

router = APIRouter(prefix="/api")


class Labels(BaseModel):
    fields: dict[str, str | None]


class NewDecision(BaseModel):
    why: str


class Span(BaseModel):
    name: str
    start: Moment
    end: Moment
    text: str | None = None

    def on(self, timeline: PlaybackTimeline) -> people.Annotation:
        span_ns = _log_time(self.start, timeline), _log_time(self.end, timeline)
        return people.Annotation(self.name, *span_ns, self.text or None)


class SpanChange(BaseModel):
    sha256: str
    """Of the canonical file that the page shows."""
    removed: list[Span]
    added: list[Span]


class RegionChange(BaseModel):
    sha256: str
    topic: str
    box: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    start: Moment | None = None
    end: Moment | None = None
    note: str | None = None
    withdraw: bool = False


@router.get("/vocabulary")
def vocabulary(state: State) -> Response:
    """The project's fields, and what people have written most often.

    Fields are in the order of their first use, so that each keeps its key on the page.
    """
    reader = state.catalog().reader()
    used: dict[str, dict[str, list[str]]] = {"label": {}, "mark": {}, "decision": {}}
    for row in reader.fetch(f"""
        SELECT kind, key, list(word ORDER BY uses DESC, word)[:{MOST_SUGGESTIONS}] AS words FROM (
            SELECT kind, key, word, count(*) AS uses FROM (
                SELECT 'label' AS kind, field AS key, value AS word FROM labels WHERE current
                UNION ALL SELECT 'mark', 'name', name FROM marks WHERE current
                UNION ALL SELECT 'mark', 'text', note FROM marks WHERE current AND note NOTNULL
                UNION ALL SELECT 'decision', if(released, 'release', 'reject'), why FROM decisions
            ) GROUP BY ALL
        ) LEFT JOIN (SELECT field AS key, min("commit") AS first FROM labels GROUP BY 1) USING (key)
        GROUP BY kind, key, first ORDER BY first, key"""):
        used[row["kind"]][row["key"]] = row["words"]
    return as_json({"fields": list(state.fields.items()), "used": used})


@router.post("/episodes/{episode_id}/labels")
def label(state: State, episode_id: str, given: Labels) -> Response:
    catalog = _writable(state, episode_id)
    fields = as_labels(given.fields, catalog)
    labelling = people.label(catalog, {episode_id: fields}, state.author)
    outcome = {"fields": list(fields), "changed": labelling.labels > 0}
    return as_json(details_of(state, episode_id) | {"labelling": outcome})


@router.post("/episodes/{episode_id}/release")
def release(state: State, episode_id: str, given: NewDecision) -> Response:
    people.release(_writable(state, episode_id), episode_id, given.why, (), state.author)
    return as_json(details_of(state, episode_id))


@router.post("/episodes/{episode_id}/reject")
def reject(state: State, episode_id: str, given: NewDecision) -> Response:
    people.reject(_writable(state, episode_id), episode_id, given.why, state.author)
    return as_json(details_of(state, episode_id))


@router.post("/episodes/{episode_id}/spans")
def change_spans(state: State, episode_id: str, given: SpanChange) -> Response:
    timeline = _timeline_shown(state, episode_id, given.sha256)
    removed, added = ([span.on(timeline) for span in own] for own in (given.removed, given.added))
    people.change_annotations(
        _writable(state, episode_id), episode_id, removed, added, state.author
    )
    return as_json(details_of(state, episode_id))


@router.post("/episodes/{episode_id}/regions")
def change_region(state: State, episode_id: str, given: RegionChange) -> Response:
    timeline = _timeline_shown(state, episode_id, given.sha256)
    start_ns, end_ns = (
        None if each is None else _log_time(each, timeline) for each in (given.start, given.end)
    )
    place = episode_id, given.topic, given.box, (start_ns, end_ns)
    people.mark_region(
        _writable(state, episode_id), *place, given.note, given.withdraw, state.author
    )
    return as_json(details_of(state, episode_id))


def _timeline_shown(state: ServerState, episode_id: str, sha256: str) -> PlaybackTimeline:
    """Seconds and pixels hold only for the file that the page played."""
    file = canonical_file(state, episode_id)
    if file.name != f"{sha256}.mcap":
        raise UsageError("the episode has been ingested again since; reload the page")
    return Playback.of(file).timeline


def _log_time(moment: str | float, timeline: PlaybackTimeline) -> int:
    return int(moment) if isinstance(moment, str) else timeline.log_time(moment)


def _writable(state: ServerState, episode_id: str) -> Catalog:
    state.episode(episode_id)
    return Catalog(state.store)
