"""Hours, yield and pace over time, reasons for quarantine, distributions, and runs."""

import math
from datetime import timedelta
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Response

from hflow.catalog import extracts
from hflow.catalog.records import Row
from hflow.catalog.sql import literals
from hflow.catalog.syntax import names_in
from hflow.errors import UsageError
from hflow.ui.episode_list import ABSENT, EpisodeList
from hflow.ui.paging import Page, PageNumber
from hflow.ui.responses import as_json
from hflow.ui.server_state import State

NUMERIC = ("DOUBLE", "BIGINT")
MOST_LINES, GROUPS_PER_PAGE, MOST_RUNS, BINS = 8, 200, 8, 30
LONGEST_RESET_S = 600
"""A longer wait between an operator's episodes is a break, and not counted as time at work."""
PERIODS = {"hour": timedelta(days=1), "day": timedelta(days=90), "week": timedelta(days=730)}
"""With the longest span that each is used for. Beyond those it is months."""
FIGURES = """
    count(*) AS episodes, count(*) FILTER (status = 'ok') AS ok,
    count(*) FILTER (status = 'quarantined') AS quarantined,
    count(*) FILTER (status = 'pending') AS pending, count(*) - count(recorded_at) AS undated,
    coalesce(sum(duration_s), 0) / 3600 AS hours,
    coalesce(sum(duration_s) FILTER (status = 'ok'), 0) / 3600 AS ok_hours,
    ok / nullif(count(*), 0) AS yield, avg(success::INTEGER) AS success_rate,
    count(worked_s) * 3600 / nullif(sum(worked_s), 0) AS per_hour"""

router = APIRouter(prefix="/api/overview")


def _recent(days: Annotated[int | None, Query(ge=1, le=10_000)] = None) -> str:
    """The episodes of the last days, today included."""
    since = f"(now() AT TIME ZONE 'UTC')::DATE - {days} + 1"
    return f"(FROM episodes WHERE recorded_at >= {since})" if days else "episodes"


Recent = Annotated[str, Depends(_recent)]


@router.get("")
def overview(
    state: State,
    recent: Recent,
    by: Literal["task", "operator", "robot", "protocol"] = "task",
    page: PageNumber = 1,
) -> Response:
    pipeline = state.catalog().snapshot.pipeline
    gated = [names_in(gate.condition)[0] for gate in (pipeline.gates if pipeline else ())]
    with state.listing() as listing:
        worked = listing.keep(_worked(listing, recent, listing.groupings.get(by, "NULL")))
        (total,) = listing.rows(
            f'SELECT count(DISTINCT "group") AS groups, {FIGURES} FROM {worked}'
        )
        shown = Page.of(total["groups"], GROUPS_PER_PAGE, page)
        groups = listing.rows(f"""
            SELECT "group", {FIGURES} FROM {worked} GROUP BY "group"
            ORDER BY episodes DESC, "group" LIMIT {GROUPS_PER_PAGE} OFFSET {shown.offset}""")
        numbers = [name for name, kind in listing.measurements.items() if kind in NUMERIC]
        return as_json(
            {
                "is_empty": not listing.values("SELECT episode_id FROM episodes LIMIT 1"),
                "total": total,
                "groups": shown._asdict() | {"rows": groups},
                **_over_time(listing, worked),
                "reasons": listing.rows(f"""
                    SELECT reason, count(*) AS episodes
                    FROM (SELECT unnest(reasons) AS reason FROM {recent})
                    GROUP BY reason ORDER BY episodes DESC, reason"""),
                "measurements": ["duration_s", *numbers],
                "gated": [name for name in gated if listing.measurements.get(name) == "DOUBLE"],
            }
        )


@router.get("/distribution")
def distribution(state: State, recent: Recent, name: str) -> Response:
    with state.listing() as listing:
        if listing.kind_of(name) != "number":
            raise UsageError(f"{name} is not a number")
        values = (
            f"(SELECT status, {listing.column(name)} AS value FROM {recent}) WHERE value NOTNULL"
        )
        (spread,) = listing.rows(f"""
            SELECT count(*) AS episodes, min(value)::DOUBLE AS low, max(value)::DOUBLE AS high,
                median(value) AS median FROM {values}""")
        low, high = spread["low"] or 0.0, spread["high"] or 0.0
        width = (abs(low) or 1) / BINS if math.isclose(low, high) else high / BINS - low / BINS
        query = f"""
            SELECT least(floor((value - ?) / ?), {BINS - 1}) AS bin, status, count(*) AS episodes
            FROM {values} GROUP BY ALL ORDER BY ALL"""
        bins = listing.rows(query, low, width)
    return as_json(spread | {"width": width, "bins": bins})


@router.get("/runs")
def runs(state: State) -> Response:
    reader = state.catalog().reader()
    recent = extracts.latest_runs(reader, MOST_RUNS)
    failures = [step._asdict() for step in extracts.failing_steps(reader)]
    return as_json({"runs": recent, "failures": failures})


def _worked(listing: EpisodeList, episodes: str, column: str) -> str:
    """Each episode with its group, and the time from its start to the next one's, if dated."""
    worker = f"coalesce(operator, {listing.groupings['robot']})"
    return f"""
        SELECT status, success, duration_s, recorded_at, coalesce({column}, '{ABSENT}') AS "group",
            epoch(lead(recorded_at) OVER turns - recorded_at) - duration_s AS reset_s,
            duration_s + CASE WHEN reset_s BETWEEN 0 AND {LONGEST_RESET_S} THEN reset_s
                WHEN recorded_at NOTNULL THEN 0 END AS worked_s
        FROM {episodes}
        WINDOW turns AS (PARTITION BY {worker} ORDER BY recorded_at)"""


def _over_time(listing: EpisodeList, worked: str) -> Row:
    dated = f"{worked} WHERE recorded_at NOTNULL"
    (span,) = listing.values(f"SELECT max(recorded_at) - min(recorded_at) FROM {dated}")
    period = next((name for name, most in PERIODS.items() if not span or span <= most), "month")
    groups = listing.values(f"""
        SELECT "group" FROM {dated} GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT {MOST_LINES + 1}""")
    lines = groups if len(groups) <= MOST_LINES else groups[: MOST_LINES - 1]
    points = listing.rows(f"""
        SELECT date_trunc('{period}', recorded_at)::TIMESTAMP AS time,
            if("group" IN {literals(lines)}, "group", NULL) AS line, {FIGURES}
        FROM {dated} GROUP BY 1, 2 ORDER BY 1""")
    return {"period": period, "lines": lines, "points": points}
