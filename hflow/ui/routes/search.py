"""Search by text. The model is loaded by the first search, on that request's own thread."""

import csv
import threading
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel

from hflow.catalog.moments import query_of_condition, searchable_steps
from hflow.ui.responses import as_json
from hflow.ui.routes.episodes import PAGE_SIZE
from hflow.ui.server_state import ServerState, State

router = APIRouter(prefix="/api/search")
_one_at_a_time = threading.Lock()
"""Or two searches at once would each load the model."""


class Search(BaseModel):
    text: str = ""
    where: str = ""
    per: Literal["episode", "moment"] = "episode"
    step: str | None = None


@router.get("/steps")
def steps(state: State) -> Response:
    return as_json([step.name for step in searchable_steps(state.catalog().reader())])


@router.get("")
def matches(state: State, asked: Annotated[Search, Query()]) -> Response:
    """Log times are text, since JavaScript would round them."""
    from hflow.workspace.searching import search

    among, warnings = _episodes_where(state, asked.where) if asked.where.strip() else (None, [])
    with _one_at_a_time:
        found = search(
            state.catalog(), asked.text, among, per=asked.per, limit=PAGE_SIZE, step=asked.step
        )
    shown = "episode_id, score, topic, at_s, start_ns::VARCHAR AS start_ns, status"
    rows = found.rows.project(shown).to_arrow_table().to_pylist()
    with state.listing() as listing:
        rows = listing.with_sources(rows)
    warnings += found.warnings
    return as_json(
        {"rows": rows, "model": found.model, "warnings": warnings, "sql": found.spans_sql}
    )


def _episodes_where(state: ServerState, where: str) -> tuple[list[str], list[str]]:
    """Their ids, and any warnings. It runs in the sandbox, as does all SQL from the page."""
    found = state.sandbox.run("csv", query_of_condition(where))
    _, *rows = csv.reader(found["text"].splitlines())
    return [row[0] for row in rows if row], found["warnings"]
