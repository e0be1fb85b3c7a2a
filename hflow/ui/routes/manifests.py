"""Manifests: listing, saving and comparing them."""

from collections import Counter
from dataclasses import asdict, fields
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
from fastapi import APIRouter, Response

from hflow.catalog.records import Row
from hflow.curate.diff import CHANGES, diff
from hflow.curate.manifest import Description, Manifest
from hflow.curate.manifest_store import ManifestStore
from hflow.ui.paging import Page, PageNumber, Position, queue_of
from hflow.ui.responses import as_json
from hflow.ui.routes.sql import SqlBody
from hflow.ui.server_state import ServerState, State

ROWS_PER_PAGE = 200

router = APIRouter(prefix="/api")


class RecipeBody(SqlBody):
    include: frozenset[Literal["quarantined", "pending"]] = frozenset()
    drop_duplicates: bool = False
    spans: bool = False

    def options(self) -> Row:
        return {
            "include": sorted(self.include),
            "distinct": self.drop_duplicates,
            "spans": self.spans,
        }


class ManifestBody(RecipeBody):
    name: str


@router.get("/manifests")
def manifests(state: State) -> Response:
    latest_first = sorted(
        ManifestStore(state.store).all(), key=lambda m: (m.created_at, m.version)
    )[::-1]
    return as_json(list(map(_described, latest_first)))


@router.post("/manifests")
def save(state: State, draft: ManifestBody) -> Response:
    reference = state.sandbox.run("manifest", draft.sql, name=draft.name, **draft.options())
    return as_json({"reference": reference})


@router.post("/manifests/preview")
def preview(state: State, draft: RecipeBody) -> Response:
    """What saving would pin."""
    found = state.sandbox.run("preview", draft.sql, **draft.options())
    with state.listing() as listing:
        return as_json(found | {"first": listing.with_sources(found["first"])})


@router.get("/manifests/{reference}")
def manifest(
    state: State, reference: str, page: PageNumber = 1, around: Position | None = None
) -> Response:
    """A clip or span has its start in `at_ns`, as text, since JavaScript would round it."""
    opened = ManifestStore(state.store).open(reference)
    table = opened.table()
    shown = table.select(["episode_id", "clip", "split", "duration_s", "status"])
    if opened.clips:
        starts = pc.if_else(table["clip"].is_valid(), table["start_ns"], None)
        shown = shown.append_column("at_ns", starts.cast(pa.utf8()))
    return as_json(_described(opened) | {"uri": opened.uri} | _page_of(state, shown, page, around))


@router.get("/diff")
def compare(
    state: State, before: str, after: str, page: PageNumber = 1, around: Position | None = None
) -> Response:
    shelf = ManifestStore(state.store)
    found = diff(state.store, shelf.open(before), shelf.open(after))
    episodes = found.episodes.group_by(["change", "episode_id"]).aggregate([])
    counts = Counter(episodes["change"].to_pylist())
    reasons = found.episodes.group_by(["change", "why"]).aggregate([([], "count_all")])
    return as_json(
        {
            "counts": {change: counts[change] for change in CHANGES},
            "reasons": sorted(reasons.to_pylist(), key=lambda row: -row["count_all"]),
            "settings": found.settings,
            **_page_of(state, found.episodes, page, around),
        }
    )


def _described(manifest: Manifest) -> Row:
    facts = {field.name: getattr(manifest, field.name) for field in fields(Description)}
    named = {"name": manifest.name, "version": manifest.version, "reference": manifest.reference}
    return facts | named | {"recipe": asdict(manifest.recipe)}


def _page_of(state: ServerState, table: pa.Table, wanted: int, around: int | None) -> Row:
    page = Page.of(len(table), ROWS_PER_PAGE, wanted)
    with state.listing() as listing:
        rows = listing.with_sources(table.slice(page.offset, ROWS_PER_PAGE).to_pylist())
    return page._asdict() | {"rows": rows, "queue": queue_of(table, page, ROWS_PER_PAGE, around)}
