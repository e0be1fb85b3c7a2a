"""One episode: its details, what to play, its duplicates, and episodes that look like it."""

from fastapi import APIRouter, Response

from hflow.catalog.lineage import Lineage, lineage_by_id
from hflow.catalog.quality import quality_of
from hflow.catalog.records import Row
from hflow.catalog.similarity import embedded_topics, most_similar
from hflow.curate.clips import FAULTS
from hflow.errors import EpisodeError
from hflow.ui.guard import SHARED
from hflow.ui.playback import Playback
from hflow.ui.responses import as_json
from hflow.ui.routes.files import LogTime, canonical_file
from hflow.ui.server_state import ServerState, State

NOT_FINDINGS = ("tile",)
"""Intervals that only say where a contact sheet's pictures are from."""
SHARING_A_HASH = """
    WITH held AS NOT MATERIALIZED (
        SELECT episode_id, unnest(hashes) AS hash FROM fingerprints
    )
    SELECT DISTINCT episode_id FROM held SEMI JOIN (FROM held WHERE episode_id = ?) USING (hash)"""
PAIRS = """
    SELECT if(episode_id = $1, other_id, episode_id) AS episode_id, kind, overlap
    FROM duplicate_pairs pairs WHERE $1 IN (pairs.episode_id, other_id)
    ORDER BY overlap DESC, 1 LIMIT 50"""
MOST_SIMILAR = 6
REVOKED = "Consent for this episode was revoked, so it is not shown."

router = APIRouter(prefix="/api/episodes/{episode_id}")


@router.get("")
def episode(state: State, episode_id: str, at_ns: LogTime | None = None) -> Response:
    """The player starts at the log time `at_ns`."""
    return as_json(details_of(state, episode_id, at_ns))


@router.get("/curves")
def curves(state: State, episode_id: str, topic: str) -> Response:
    return as_json(Playback.of(canonical_file(state, episode_id)).curves(topic))


@router.get("/duplicates")
def duplicates(state: State, episode_id: str) -> Response:
    """Only episodes that share a hash with this one are compared, which is quick."""
    catalog = state.catalog()
    related = [row["episode_id"] for row in catalog.reader().fetch(SHARING_A_HASH, episode_id)]
    pairs = catalog.reader_of(*related).fetch(PAIRS, episode_id)
    with state.listing() as listing:
        return as_json(listing.with_sources(pairs))


@router.get("/quality")
def quality(state: State, episode_id: str) -> Response:
    return as_json(quality_of(state.catalog().reader(), episode_id))


@router.get("/similar")
def similar(state: State, episode_id: str) -> Response:
    found = most_similar(state.catalog().reader(), episode_id, MOST_SIMILAR)
    rows = [{"episode_id": other, "similarity": cosine} for other, cosine in found.items()]
    with state.listing() as listing:
        return as_json(listing.with_sources(rows))


def details_of(state: ServerState, episode_id: str, at_ns: int | None = None) -> Row:
    listed = state.episode(episode_id)
    lineage = lineage_by_id(state.catalog(), episode_id)
    details = listed | {name: value for name, value in vars(lineage).items() if name[0] != "_"}
    details["failures"] = lineage.failures
    details["has_embedding"] = bool(
        embedded_topics(state.catalog().reader_of(episode_id), episode_id)
    )
    faults = {*FAULTS, *(gate.name for gate in lineage._definition.gates)}
    details["intervals"] = [
        row | {"is_fault": row["name"] in faults}
        for row in lineage.intervals
        if row["name"] not in NOT_FINDINGS
    ]
    if lineage.revocation:
        return details | {"player": None, "trouble": REVOKED, "artifacts": []}
    try:
        player = _player(state, lineage, [*details["intervals"], *details["marks"]], at_ns)
    except EpisodeError as error:
        return details | {"player": None, "trouble": str(error)}
    return details | {"player": player}


def _player(
    state: ServerState, lineage: Lineage, spans: list[Row], at_ns: int | None
) -> Row | None:
    """Also puts the spans on its timeline. One that has no place in time covers all of it."""
    if not lineage.uri:
        return None
    file = canonical_file(state, lineage.episode_id)
    recording = Playback.of(file)
    for span in spans:
        start_ns, end_ns = span["start_ns"] or 0, span["end_ns"] or 2**63 - 1
        span["start_s"], span["end_s"] = recording.timeline.seconds([start_ns, end_ns]).tolist()
    return {
        "duration_s": recording.timeline.duration_s,
        "start_s": 0.0 if at_ns is None else float(recording.timeline.seconds(at_ns)),
        "cameras": recording.cameras,
        "curve_topics": list(recording.fields),
        "shared_path": f"{SHARED}{state.keys.for_file(file.name)}/{file.name}",
    }
