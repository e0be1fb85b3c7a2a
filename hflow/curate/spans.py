"""Spans: the parts of episodes that a query names, each a row with the query's other columns."""

import pyarrow as pa

from hflow.curate.recipe import Spans
from hflow.curate.scratch_database import Candidates
from hflow.errors import QueryError
from hflow.units import nanoseconds, plural

BOUNDS = {"start_ns": " start", "end_ns": " end"}
"""The query's columns, with the names that they have here."""
EXAMPLE = "SELECT episode_id, start_ns, end_ns, detail AS task FROM intervals WHERE name = 'grasp'"


def with_bounds(selected: pa.Table, given: pa.Table) -> pa.Table:
    """`given` has the query's columns under its own names."""
    names = [name.lower() for name in given.column_names]
    for name, own in BOUNDS.items():
        if name not in names and "log_time_ns" in names:
            raise QueryError(
                f"for spans, the query must select {name}. To make spans around its messages, "
                "write WITH hits AS (…) FROM spans('hits', padding_s := 2)"
            )
        if names.count(name) != 1:
            raise QueryError(f"for spans, the query must select {name} once, as in {EXAMPLE}")
        column = given.column(names.index(name))
        if pa.types.is_floating(column.type):
            raise QueryError(
                f"the query's {name} is a floating-point number, which cannot hold a log time "
                "exactly. Write whole numbers, as in start_ns - 2_000_000_000, or use --padding."
            )
        if not (pa.types.is_integer(column.type) or pa.types.is_decimal(column.type)):
            raise QueryError(f"the query's {name} is {column.type}; give log times in nanoseconds")
        selected = selected.append_column(own, column)
    return selected


def number_rows(candidates: Candidates) -> None:
    """Create `selected` from `typed`, with each row once and under a number."""
    candidates.run("""
        CREATE TABLE distinct_rows AS SELECT DISTINCT * FROM typed ORDER BY ALL;
        CREATE VIEW selected AS SELECT *, rowid AS " row" FROM distinct_rows""")


def cut(candidates: Candidates, spans: Spans, within_clips: bool) -> None:
    """Create `clips` anew, with a row for each span. Episodes that have none are left out."""
    _require_sound_rows(candidates)
    padding_ns, shortest_ns = nanoseconds(spans.padding_s), max(nanoseconds(spans.shortest_s), 2)
    candidates.run(f"""
        CREATE TABLE spans AS SELECT episode_id, " row",
            greatest(" start"::HUGEINT - {padding_ns}, room.start_ns) AS start_ns,
            least(" end"::HUGEINT + {padding_ns}, room.end_ns) AS end_ns
        FROM selected JOIN {"clips" if within_clips else "kept"} AS room USING (episode_id);
        CREATE OR REPLACE TABLE clips AS
            SELECT episode_id, " row", start_ns::BIGINT AS start_ns, end_ns::BIGINT AS end_ns,
                (end_ns - start_ns) / 1e9 AS duration_s, row_number() OVER (
                    PARTITION BY episode_id ORDER BY start_ns, end_ns, " row"
                ) - 1 AS clip
            FROM spans WHERE end_ns - start_ns >= {shortest_ns}""")
    _warn_of_lost_rows(candidates, spans, within_clips)
    candidates.keep_only_clips("with no span that is inside it and long enough")


def _require_sound_rows(candidates: Candidates) -> None:
    wanted = "selected SEMI JOIN kept USING (episode_id)"
    for episode_id, start_ns, end_ns in candidates.rows(f"""
        SELECT episode_id, " start", " end" FROM {wanted}
        WHERE (" start" <= " end") IS NOT TRUE LIMIT 1"""):
        raise QueryError(
            f"the query gives episode {episode_id} a span from {start_ns} to {end_ns}. "
            "Leave such rows out, with WHERE start_ns <= end_ns."
        )
    if "split" in candidates.table("FROM selected LIMIT 0").column_names:
        for (episode_id,) in candidates.rows(f"""
            SELECT episode_id FROM {wanted}
            GROUP BY episode_id HAVING count(DISTINCT [split]) > 1 LIMIT 1"""):
            raise QueryError(
                f"the query puts spans of episode {episode_id} into different splits, which would "
                "leak. Work the split out from the episode alone, or use --split."
            )


def _warn_of_lost_rows(candidates: Candidates, spans: Spans, within_clips: bool) -> None:
    ((outside, empty, short),) = candidates.rows("""
        SELECT count(*) FILTER (longest_ns < 0), count(*) FILTER (longest_ns IN (0, 1)),
            count(*) FILTER (longest_ns > 1)
        FROM (
            SELECT max(end_ns - start_ns) AS longest_ns FROM spans
            ANTI JOIN clips USING (" row") GROUP BY " row"
        )""")
    room = "every clean stretch" if within_clips else "the episode, whose times are log times in ns"
    whys = {
        f"outside {room}": outside,
        "of no length, which --padding would give them": empty,
        f"shorter than {spans.shortest_s:g} s": short,
    }
    candidates.warnings += [
        f"left out {plural(count, 'span')} {why}" for why, count in whys.items() if count
    ]
