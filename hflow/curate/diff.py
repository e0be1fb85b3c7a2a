"""How two manifests differ, and why."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from hflow.catalog.catalog import Catalog
from hflow.catalog.definition import INGEST
from hflow.catalog.sql import identifier, literal
from hflow.curate.manifest import COLUMNS, LEFT_OUT, ROWS, Manifest
from hflow.curate.manifest_store import is_of_spans
from hflow.curate.recipe import recipe_to_json
from hflow.curate.scratch_database import ScratchDatabase
from hflow.store import Store

CHANGES = ("added", "removed", "changed")
EXAMPLES = 5


@dataclass(frozen=True)
class Side:
    rows: pa.Table
    left_out: pa.Table
    commit: int

    @classmethod
    def of(cls, manifest: Manifest) -> "Side":
        return cls(manifest._read(ROWS), manifest._read(LEFT_OUT), manifest.commit)


@dataclass(frozen=True, repr=False)
class Diff:
    """How the manifest `after` differs from the manifest `before`."""

    before: str
    after: str
    episodes: pa.Table
    """episode_id, change (added, removed or changed), why and detail: a row for each reason."""
    settings: list[str]
    """What differs in SQL, options, steps and gates."""

    def __repr__(self) -> str:
        scratch = ScratchDatabase()
        scratch.add("changes", self.episodes)
        counts = dict(
            scratch.rows("SELECT change, count(DISTINCT episode_id) FROM changes GROUP BY 1")
        )
        totals = ", ".join(f"{counts.get(change, 0):,} {change}" for change in CHANGES)
        lines = [f"From {self.before} to {self.after}: {totals}"]
        for change, why, count, examples in scratch.rows(f"""
            SELECT change, why, count(*), min(concat_ws('  ', episode_id, detail), {EXAMPLES})
            FROM changes GROUP BY change, why
            ORDER BY list_position({list(CHANGES)}, change), count(*) DESC, why"""):
            lines += [
                f"{change.capitalize()}: {count:,} {why}",
                *(f"  {each}" for each in examples),
            ]
            lines += [f"  and {count - EXAMPLES:,} more"] * (count > EXAMPLES)
        return "\n".join(lines + self.settings)


def diff(store: Store, before: Manifest, after: Manifest) -> Diff:
    old, new = dict(_settings(before)), dict(_settings(after))
    settings = [
        f"{name}: {old.get(name, 'none')} -> {new.get(name, 'none')}"
        for name in old | new
        if old.get(name) != new.get(name)
    ]
    are_spans = is_of_spans(store, before) or is_of_spans(store, after)
    episodes = compare(store, Side.of(before), Side.of(after), are_spans)
    return Diff(before.reference, after.reference, episodes, settings)


def compare(store: Store, before: Side, after: Side, are_spans: bool = False) -> pa.Table:
    scratch = ScratchDatabase()
    for name, side in ("before", before), ("after", after):
        scratch.add(f"{name}_rows", side.rows)
        scratch.add(f"{name}_left_out", side.left_out)
        statuses = "SELECT episode_id, status, reasons FROM episodes"
        scratch.fetch(f"{name}_statuses", Catalog(store, side.commit).reader(), statuses)
        scratch.run(f"""
            CREATE VIEW "{name}" AS FROM {name}_rows WHERE coalesce(clip, 0) = 0;
            CREATE VIEW {name}_clips AS
                SELECT episode_id, count(*) AS clips,
                    list((start_ns, end_ns) ORDER BY clip) AS spans
                FROM {name}_rows WHERE clip NOTNULL GROUP BY episode_id""")
    added = _only_in("after", "before", "added", "was ", "new in the catalog", "newly selected")
    removed = _only_in("before", "after", "removed", "", "not yet catalogued", "no longer selected")
    changed = _changed(before.rows.schema, after.rows.schema, are_spans)
    return scratch.table(
        f"FROM (({added}) UNION ALL ({removed}) UNION ALL ({changed})) ORDER BY ALL"
    )


def _only_in(side: str, other: str, change: str, tense: str, unknown: str, unselected: str) -> str:
    """The episodes of one side that the other lacks, with what kept them out of the other."""
    return f"""
        SELECT episode_id, '{change}' AS change, CASE
            WHEN why NOTNULL THEN '{tense}' || why
            WHEN status ISNULL THEN '{unknown}'
            WHEN status NOT IN ('ok', own_status) THEN '{tense}' || standing(status, reasons)
            ELSE '{unselected}' END AS why, NULL::VARCHAR AS detail
        FROM (SELECT episode_id, status AS own_status FROM "{side}")
        ANTI JOIN "{other}" USING (episode_id)
        LEFT JOIN {other}_left_out USING (episode_id)
        LEFT JOIN {other}_statuses USING (episode_id)"""


def _changed(before: pa.Schema, after: pa.Schema, are_spans: bool) -> str:
    """The episodes of both sides, `a` and `b`. A reason holds where its detail is not empty.

    Each span has values of its own, which are compared only with those of the same span.
    """
    same_times = "AND a.start_ns = b.start_ns AND a.end_ns = b.end_ns" if are_spans else ""
    fields = "list_sort(list_distinct(map_keys(a.metadata) || map_keys(b.metadata)))"
    each = f"[field || ': ' || {_change('{0}.metadata[field]')} FOR field IN {fields}]"
    details = {
        "with other canonical bytes": _change("{0}.sha256", "{0}.sha256[:12]"),
        "in another split": _change("{0}.split"),
        "with other clips": _change("{0}_clips.spans", "{0}_clips.clips"),
        "with another status": _change("standing({0}.status, {0}.reasons)"),
        "with other metadata": f"if(a.metadata = b.metadata, '', array_to_string({each}, ', '))",
    }
    columns = ", ".join(f"{detail} AS {identifier(why)}" for why, detail in details.items())
    return f"""
        SELECT episode_id, 'changed', 'with other values in the query''s columns',
            arg_max(detail, (length(detail), detail))
        FROM (
            SELECT a.episode_id, {_other_values(before, after)} AS detail FROM before_rows a
            JOIN after_rows b
            ON a.episode_id = b.episode_id AND coalesce(a.clip, 0) = coalesce(b.clip, 0)
            {same_times}
        ) WHERE detail <> '' GROUP BY episode_id UNION ALL
        SELECT episode_id, 'changed', why, detail FROM (
            SELECT episode_id, {columns} FROM "before" a JOIN "after" b USING (episode_id)
            LEFT JOIN before_clips a_clips USING (episode_id)
            LEFT JOIN after_clips b_clips USING (episode_id)
        ) UNPIVOT (detail FOR why IN ({", ".join(map(identifier, details))})) WHERE detail <> ''"""


def _change(value: str, shown: str | None = None) -> str:
    """SQL for "old -> new" where a value differs, and else NULL. {0} stands for a side."""
    old, new = (f"coalesce({(shown or value).format(side)}::VARCHAR, 'none')" for side in "ab")
    differs = f"{value.format('a')} IS DISTINCT FROM {value.format('b')}"
    return f"if({differs}, {old} || ' -> ' || {new}, NULL)"


def _other_values(before: pa.Schema, after: pa.Schema) -> str:
    """SQL for the names of the columns that differ, less those that only repeat metadata."""
    names = ["NULL"]
    for column in before:
        if column.name in after.names and column.name not in COLUMNS.names:
            name = literal(column.name)
            cast = "" if column.type == after.field(column.name).type else "::VARCHAR"
            a, b = (f"{side}.{identifier(column.name)}{cast}" for side in "ab")
            same_field = f"a.metadata[{name}] IS NOT DISTINCT FROM b.metadata[{name}]"
            names.append(f"if({a} IS DISTINCT FROM {b}, if({same_field}, {name}, NULL), NULL)")
    return f"concat_ws(', ', {', '.join(names)})"


def _settings(manifest: Manifest) -> Iterator[tuple[str, str]]:
    yield "Commit", str(manifest.commit)
    yield "Pipeline", manifest.pipeline["name"]
    yield from _leaves("Role", manifest.pipeline.get("roles", {}))
    for option, value in recipe_to_json(manifest.recipe).items():
        if option == "sql":
            yield "SQL", " ".join(value.split())
        elif value and option != "continues":
            yield from _leaves(f"Option {option}", value)
    for step in manifest.pipeline["steps"]:
        yield f"Step {step['name']}", f"v{step['version']}"
        own = dict(step["parameters"])
        if step["name"] == INGEST:
            own.pop("transforms")  # each is a step of its own here
        yield from _leaves(f"Step {step['name']}", own)
    for gate in manifest.pipeline["gates"]:
        unmeasurable = f"{gate['if_unmeasurable']} if unmeasurable"
        yield f"Gate {gate['name']}", f"{gate['condition']} ({unmeasurable})"


def _leaves(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(f"{name} {key}", inner)
    else:
        yield name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
