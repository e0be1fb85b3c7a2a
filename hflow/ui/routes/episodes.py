"""The episode list: filtered, sorted and paged here."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from hflow.catalog.records import Row
from hflow.catalog.sql import literals
from hflow.ui.episode_list import MOST_CHOICES, PEOPLE, EpisodeList
from hflow.ui.episode_query import EpisodeQuery, among
from hflow.ui.paging import Page, PageNumber, Position, queue_around
from hflow.ui.responses import as_json
from hflow.ui.server_state import State

PAGE_SIZE = 48

router = APIRouter(prefix="/api")


class PageQuery(EpisodeQuery, frozen=True):
    page: PageNumber = 1
    around: Position | None = None
    """A position in the list, whose page is given in place of `page`."""
    as_of: Position | None = None
    """A commit. The queue goes on through the list as it was then."""


@router.get("/episodes")
def episodes(state: State, asked: Annotated[PageQuery, Query()]) -> Response:
    scores = None
    if asked.shows_quality and not (scores := state.quality.at_hand(state.catalog(asked.as_of))):
        return as_json({"is_unscored": True})
    drawn_at, sample = state.sample(asked) if asked.sample else (None, None)
    with state.listing(asked.as_of) as listing:
        if scores:
            listing.use(scores)
        source = (
            asked.source(listing) if sample is None else f"(FROM episodes WHERE {among(sample)})"
        )
        ordering = asked.ordering(listing.column)
        (size,) = listing.rows(f"""
            SELECT count(*) AS total, coalesce(sum(duration_s), 0) / 3600 AS hours FROM {source}""")
        wanted = asked.page if asked.around is None else asked.around // PAGE_SIZE + 1
        page = Page.of(size["total"], PAGE_SIZE, wanted)
        part = queue_around(page.offset, PAGE_SIZE)
        ids = listing.in_order(source, page.total, ordering, part)
        entries = [{"episode_id": each} for each in ids]
        return as_json(
            {
                **page._asdict(),
                "hours": size["hours"],
                "rows": _rows(listing, asked, ids[page.offset - part.start :][:PAGE_SIZE]),
                "queue": {"entries": entries, "offset": part.start, "total": page.total},
                "sql": asked.sql(listing, sample),
                "commit": listing.commit,
                "drawn_at": drawn_at,
                "has_old_scores": bool(scores and scores.commit < listing.commit),
            }
        )


@router.post("/quality")
def score(state: State) -> Response:
    """For a workspace so large that the list does not score it unasked."""
    return as_json({"commit": state.quality.work_out(state.catalog()).commit})


@router.get("/choices")
def choices(state: State) -> Response:
    """What the list can be filtered by, and the columns that it can show."""
    with state.listing() as listing:
        commonest = listing.choices()
        return as_json(
            {
                "filters": {name: sorted(each[:MOST_CHOICES]) for name, each in commonest.items()},
                "with_more": [name for name, each in commonest.items() if each[MOST_CHOICES:]],
                "columns": listing.kinds,
            }
        )


def _rows(listing: EpisodeList, asked: EpisodeQuery, ids: list[str]) -> list[Row]:
    seen = " OR ".join(f"episode_id IN (FROM {view})" for view in PEOPLE)
    value = listing.column(asked.column) if asked.column else "NULL"
    own = f"WHERE episode_id IN {literals(ids)}"
    query = f"SELECT {listing.facts}, {value} AS value, {seen} AS reviewed FROM episodes {own}"
    if asked.shows_quality:
        query = f"FROM ({query}) LEFT JOIN (FROM scores {own}) USING (episode_id)"
    return sorted(listing.rows(query), key=lambda row: ids.index(row["episode_id"]))
