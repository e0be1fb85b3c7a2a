"""One episode: its details, what the player shows of it, and how it compares with others."""

from fastapi import APIRouter, Response

from hflow.catalog import extracts
from hflow.catalog.similarity import most_similar
from hflow.ui import depth, redaction_preview
from hflow.ui.log_lines import log_lines
from hflow.ui.peers import ranked_quality, typical_range
from hflow.ui.playback import Playback, derived_series
from hflow.ui.responses import as_json
from hflow.ui.routes.episode_details import details_of
from hflow.ui.routes.files import LogTime, canonical_file
from hflow.ui.server_state import State

PAIRS = """
    SELECT if(episode_id = $1, other_id, episode_id) AS episode_id, kind, overlap
    FROM duplicate_pairs pairs WHERE $1 IN (pairs.episode_id, other_id)
    ORDER BY overlap DESC, 1 LIMIT 50"""
MOST_SIMILAR = 6

router = APIRouter(prefix="/api/episodes/{episode_id}")


@router.get("")
def episode(state: State, episode_id: str, at_ns: LogTime | None = None) -> Response:
    """The player starts at the log time `at_ns`."""
    return as_json(details_of(state, episode_id, at_ns))


@router.get("/curves")
def curves(state: State, episode_id: str, topic: str) -> Response:
    playback = Playback.of(canonical_file(state, episode_id))
    reader = state.catalog().reader_of(episode_id)
    for row in reader.fetch(f"FROM ({extracts.SERIES}) WHERE topic = ? ORDER BY step", topic):
        return as_json(playback.curves(derived_series(state.store / row["path"])))
    return as_json(playback.curves(playback.series(topic)))


@router.get("/typical")
def typical(state: State, episode_id: str, topic: str) -> Response:
    playback = Playback.of(canonical_file(state, episode_id))
    return as_json(typical_range(state.catalog(), episode_id, playback, topic))


@router.get("/logs")
def logs(state: State, episode_id: str) -> Response:
    return as_json(log_lines(Playback.of(canonical_file(state, episode_id))))


@router.get("/depth")
def depth_scale(state: State, episode_id: str, topic: str) -> Response:
    return as_json(depth.legend(canonical_file(state, episode_id), topic))


@router.get("/cover")
def cover(state: State, episode_id: str, name: str) -> Response:
    playback = Playback.of(canonical_file(state, episode_id))
    return as_json(redaction_preview.covered(state.catalog(), episode_id, playback, name))


@router.get("/blank")
def blank(state: State, episode_id: str, name: str) -> Response:
    playback = Playback.of(canonical_file(state, episode_id))
    return as_json(redaction_preview.blanked(state.catalog(), episode_id, playback, name))


@router.get("/duplicates")
def duplicates(state: State, episode_id: str) -> Response:
    """Only episodes that share a hash with this one are compared, which is quick."""
    catalog = state.catalog()
    related = extracts.sharing_a_hash(catalog.reader(), episode_id)
    pairs = catalog.reader_of(*related).fetch(PAIRS, episode_id)
    with state.listing() as listing:
        return as_json(listing.with_sources(pairs))


@router.get("/quality")
def quality(state: State, episode_id: str) -> Response:
    return as_json(ranked_quality(state.catalog(), episode_id))


@router.get("/similar")
def similar(state: State, episode_id: str) -> Response:
    found = most_similar(state.catalog().reader(), episode_id, MOST_SIMILAR)
    rows = [{"episode_id": other, "similarity": cosine} for other, cosine in found.items()]
    with state.listing() as listing:
        return as_json(listing.with_sources(rows))
