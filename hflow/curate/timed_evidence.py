"""What a manifest pins beside each row's canonical file: derived series, and subtasks."""

from collections.abc import Sequence

import pyarrow as pa

from hflow.catalog import extracts
from hflow.catalog.sql import literals
from hflow.curate.rows import SERIES, SUBTASKS
from hflow.curate.scratch_database import Candidates
from hflow.errors import UsageError, choices
from hflow.units import plural


def with_series(candidates: Candidates, rows: pa.Table) -> pa.Table:
    """With the path of each series by its topic, if any of the episodes has one."""
    if not candidates.reader.has_rows_in("series"):
        return rows
    _add_places(candidates, rows)
    candidates.fetch_for_kept("series", extracts.SERIES)
    for topic, first, second in candidates.rows("""
        SELECT topic, min(step), max(step) FROM series
        GROUP BY episode_id, topic HAVING count(*) > 1 LIMIT 1"""):
        raise UsageError(
            f"steps {first} and {second} both write {topic}. Rename one of the series, raise its "
            "step's version, and run again."
        )
    if not candidates.count("series"):
        return rows
    paths = candidates.table("""
        SELECT paths FROM pinned LEFT JOIN (
            SELECT episode_id, map(list(topic ORDER BY topic), list(path ORDER BY topic)) AS paths
            FROM series GROUP BY episode_id
        ) USING (episode_id) ORDER BY place""")
    return rows.append_column(SERIES, paths["paths"])


def with_subtasks(candidates: Candidates, rows: pa.Table, names: Sequence[str]) -> pa.Table:
    """With the annotations that touch each row, of the first of `names` that its episode has."""
    _add_places(candidates, rows)
    candidates.fetch(
        "named",
        candidates.reader,
        f"""SELECT DISTINCT episode_id, name, start_ns, end_ns, coalesce(text, name) AS text,
                text ISNULL AS is_wordless,
                list_position([{literals(names)[1:-1]}], name) AS rank
            FROM annotations WHERE name IN {literals(names)} AND start_ns < end_ns""",
    )
    _require_known(candidates, names)
    candidates.run("""
        CREATE TABLE subtasks AS FROM named SEMI JOIN pinned USING (episode_id)
        QUALIFY rank = min(rank) OVER (PARTITION BY episode_id)""")
    found = candidates.table("""
        SELECT list(
            struct_pack(s.start_ns, s.end_ns, s.text) ORDER BY s.start_ns, s.end_ns DESC, s.text
        ) FILTER (s.text NOTNULL) AS subtasks
        FROM pinned LEFT JOIN subtasks AS s ON pinned.episode_id = s.episode_id
            AND s.start_ns < pinned.end_ns AND pinned.start_ns < s.end_ns
        GROUP BY place ORDER BY place""")["subtasks"]
    if found.null_count:
        candidates.warnings.append(f"there are no subtasks in {plural(found.null_count, 'row')}")
    for name, count in candidates.rows("""
        SELECT name, count(*) FROM subtasks WHERE is_wordless GROUP BY name ORDER BY name"""):
        candidates.warnings.append(
            f"there are no words in {plural(count, 'subtask')}, whose frames get the name {name!r}"
        )
    _warn_of_overlaps(candidates)
    return rows.append_column(SUBTASKS, found)


def _add_places(candidates: Candidates, rows: pa.Table) -> None:
    places = pa.array(range(len(rows)), pa.int64())
    spans = rows.select(["episode_id", "start_ns", "end_ns"])
    candidates.add("pinned", spans.append_column("place", places))


def _require_known(candidates: Candidates, names: Sequence[str]) -> None:
    """One of several names may be still to come, but a misspelt one must not go unnoticed."""
    found = {name for (name,) in candidates.rows("SELECT DISTINCT name FROM named")}
    for name in (name for name in names if name not in found):
        known = candidates.reader.fetch("SELECT DISTINCT name FROM annotations")
        problem = f"no annotation is called {name!r}. {choices(name, [r['name'] for r in known])}"
        if not found:
            raise UsageError(problem)
        candidates.warnings.append(problem)


def _warn_of_overlaps(candidates: Candidates) -> None:
    ((count, example),) = candidates.rows("""
        SELECT count(DISTINCT episode_id), min(episode_id) FROM (
            FROM subtasks QUALIFY start_ns < max(end_ns) OVER (
                PARTITION BY episode_id ORDER BY start_ns, end_ns
                ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
            )
        )""")
    if count:
        candidates.warnings.append(
            f"subtasks overlap in {plural(count, 'episode')}, such as {example}. A frame gets the "
            "one that started last"
        )
