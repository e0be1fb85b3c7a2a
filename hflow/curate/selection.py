"""Run a query over the catalog, and pin the episodes that it selects."""

from collections import Counter
from collections.abc import Collection
from typing import Any

import pyarrow as pa

from hflow.catalog.catalog import Catalog
from hflow.catalog.definition import Definition
from hflow.catalog.records import Row, now_as_text
from hflow.catalog.sql import users_query
from hflow.curate.manifest import Description, Manifest, pin, require_name
from hflow.errors import QueryError, UsageError
from hflow.version import __version__

STATUSES = ("ok", "quarantined", "pending")
PINNED = pa.schema(
    {
        "episode_id": pa.utf8(),
        "path": pa.utf8(),
        "sha256": pa.utf8(),
        "size_bytes": pa.int64(),
        "status": pa.utf8(),
        "duration_s": pa.float64(),
    }
)
"""Every manifest's first columns, taken from the catalog whatever the query says. The path is
relative to the workspace."""

FACTS = """
    SELECT episode_id, object AS path, sha256, size_bytes, status, reasons, duration_s
    FROM stored.statuses LEFT JOIN stored.current_ingests USING (episode_id)"""


def curate(catalog: Catalog, name: str, sql: str, include: Collection[str] = ()) -> Manifest:
    require_name(name)
    if unknown := set(include) - set(STATUSES):
        raise UsageError(f"{unknown.pop()!r} is no status; include 'quarantined' or 'pending'")
    statuses = [status for status in STATUSES if status == "ok" or status in include]
    reader = catalog.reader()
    facts = {row["episode_id"]: row for row in reader.stream(FACTS)}
    with users_query():
        selected = reader.select(sql).to_arrow_table()
    first_rows = _first_row_of_each(selected, facts)
    left_out = Counter(filter(None, (_why_left_out(facts[id_], statuses) for id_ in first_rows)))
    kept = {id_: at for id_, at in first_rows.items() if not _why_left_out(facts[id_], statuses)}
    rows = pa.Table.from_pylist([facts[episode_id] for episode_id in kept], PINNED)
    taken = selected.take(pa.array(list(kept.values()), pa.int64()))
    for column, values in zip(taken.column_names, taken.columns, strict=True):
        if column not in (*rows.column_names, "uri"):
            rows = rows.append_column(column, values)
    warnings = [] if kept else ["it is empty"]
    if repeats := len(selected) - len(first_rows):
        warnings.append(f"{repeats:,} rows repeat an episode, and only the first of each is kept")
    description = Description(
        sql=sql,
        commit=catalog.snapshot.commit,
        created_at=now_as_text(),
        hflow_version=__version__,
        pipeline=_describe(catalog.snapshot.pipeline),
        statuses=statuses,
        episodes=len(kept),
        hours=sum(facts[episode_id]["duration_s"] for episode_id in kept) / 3600,
        left_out=dict(left_out.most_common()),
        warnings=warnings,
    )
    return pin(catalog.store, name, rows, description)


def _first_row_of_each(selected: pa.Table, facts: dict[str, Row]) -> dict[str, int]:
    if "episode_id" not in selected.column_names:
        raise QueryError("the query must select episode_id, as in SELECT * FROM episodes WHERE ...")
    first_rows: dict[str, int] = {}
    for at, episode_id in enumerate(
        selected[selected.column_names.index("episode_id")].to_pylist()
    ):
        if episode_id not in facts:
            raise QueryError(
                f"the query gives the episode_id {episode_id!r}, which is no episode's"
            )
        first_rows.setdefault(episode_id, at)
    return first_rows


def _why_left_out(episode: Row, statuses: list[str]) -> str | None:
    if episode["status"] not in statuses:
        reasons = ", ".join(episode["reasons"])
        return f"{episode['status']} for {reasons}" if reasons else str(episode["status"])
    return None if episode["path"] else "with no canonical file"


def _describe(pipeline: Definition | None) -> dict[str, Any]:
    if pipeline is None:
        return {}
    facts = ("name", "kind", "version", "parameters", "key", "code_hash")
    steps = (*pipeline.transforms, *pipeline.steps)
    return {
        "name": pipeline.name,
        "steps": [{fact: getattr(step, fact) for fact in facts} for step in steps],
        "gates": [vars(gate) for gate in pipeline.gates],
    }
