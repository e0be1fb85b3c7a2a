"""From a query and its options to a manifest's rows. Nothing is written here."""

from functools import partial

import pyarrow as pa

from hflow.catalog import extracts
from hflow.catalog.catalog import Catalog
from hflow.catalog.definition import REVOKED
from hflow.catalog.episodes_view import FILE_TIMES
from hflow.catalog.reader import Reader
from hflow.catalog.revocations import revoked_among
from hflow.catalog.shared_places import shared_places
from hflow.catalog.sql import identifier, literal, literals
from hflow.curate import balancing, ranking, spans, splits, timed_evidence
from hflow.curate.assembling import ADDED_LAST, in_order, with_files
from hflow.curate.manifest import COLUMNS, Draft
from hflow.curate.manifest_store import ManifestStore
from hflow.curate.query import Query
from hflow.curate.recipe import Selection
from hflow.curate.rows import SERIES, SUBTASKS
from hflow.curate.scratch_database import Candidates
from hflow.errors import QueryError, UsageError, choices
from hflow.progress import OnProgress
from hflow.units import plural

FROM_THE_CATALOG = ("uri", "sha256", "status", "reasons", "duration_s", "metadata")
"""Columns of `episodes` that a manifest has anyway, and so does not take from the query."""
NEVER_NULL = {"episode_id", "status", "reasons"}
FACTS = ("status", "reasons", "#size_bytes", "#duration_s", "#start_ns")


def select(catalog: Catalog, recipe: Selection, on_progress: OnProgress | None) -> Draft:
    query, candidates, manifests = (
        Query(recipe.sql),
        Candidates(catalog.reader()),
        ManifestStore(catalog.store),
    )
    candidates.reader.settle_statuses()
    known = {name.lower() for name in candidates.reader.episode_columns()}
    given = query.run(candidates.reader, on_progress)
    selected = _with_own_names(given, keeps_split=not recipe.split)
    candidates.warnings += [*query.warnings(), *_unused_spans(given, recipe)]
    _admit(candidates, spans.with_bounds(selected, given) if recipe.spans else selected, recipe)
    at_risk = sorted(query.columns_at_risk() & known - NEVER_NULL)
    candidates.warnings += _nulls_in(candidates.reader, recipe, at_risk)
    for reference in recipe.exclude:
        _exclude(candidates, reference, manifests.open(reference).table().select(["episode_id"]))
    if recipe.clips:
        from hflow.curate.clips import cut

        cut(candidates, recipe.clips, catalog.snapshot.pipeline, "pending" in recipe.include)
        _hint_at_quarantined(candidates, recipe)
    if recipe.spans:
        spans.cut(candidates, recipe.spans, within_clips=bool(recipe.clips))
    _keep_best(candidates, recipe)
    values = partial(_values_of, candidates, recipe, selected.column_names, known)
    if recipe.balance:
        candidates.add("row_values", values(recipe.balance.column, "balance"))
        balancing.balance(candidates, recipe.balance, recipe.is_cut)
    _warn_of_shared_paths(candidates)
    if recipe.split:
        earlier = (
            manifests.open(recipe.continues).table() if recipe.continues else COLUMNS.empty_table()
        )
        groupings = [values(column, "group by") for column in recipe.split.group_by]
        strata = values(recipe.split.stratify, "stratify") if recipe.split.stratify else None
        splits.assign(candidates, recipe.split, groupings, strata, earlier)
    elif "split" in selected.column_names:
        dealt = "selected SEMI JOIN kept USING (episode_id)"
        candidates.warnings += splits.leaks(candidates, candidates.reader, dealt)
    rows = in_order(candidates, _rows_sql(recipe, selected.schema, catalog.store.root.uri))
    if recipe.weight_by:
        candidates.add("row_values", values(recipe.weight_by, "weight by"))
        rows = balancing.with_weights(candidates, recipe.weight_by, rows)
    rows = ranking.with_scores(candidates, rows) if recipe.best else rows
    left_out = candidates.table("FROM left_out ORDER BY episode_id")
    rows = timed_evidence.with_series(candidates, rows)
    if recipe.subtasks:
        rows = timed_evidence.with_subtasks(candidates, rows, recipe.subtasks)
    candidates.close()
    return Draft(rows, left_out, candidates.warnings, partial(with_files, candidates.reader))


def _with_own_names(selected: pa.Table, keeps_split: bool) -> pa.Table:
    """The query's columns. One whose name is taken gets `query_` first."""
    if "episode_id" not in map(str.lower, selected.column_names):
        raise QueryError("the query must select episode_id, as in SELECT * FROM episodes WHERE ...")
    free = {"episode_id", "split"} if keeps_split else {"episode_id"}
    taken, columns = {*COLUMNS.names, SERIES, SUBTASKS} - free, {}
    for name, values in zip(selected.column_names, selected.columns, strict=True):
        if name.lower() not in FROM_THE_CATALOG:
            while name.lower() in taken:
                name = f"query_{name}"
            taken.add(name.lower())
            columns[name.lower() if name.lower() in free else name] = values
    return pa.table(columns)


def _unused_spans(given: pa.Table, recipe: Selection) -> list[str]:
    bounds = [name for name in given.column_names if name.lower() in spans.BOUNDS]
    if recipe.spans or not bounds:
        return []
    rows = "the clips of whole episodes" if recipe.clips else "whole episodes"
    return [
        f"the query's spans ({' and '.join(bounds)}) cut nothing: the rows are {rows}. "
        "To make a row of each span, add --spans (spans=True)."
    ]


def _admit(candidates: Candidates, selected: pa.Table, recipe: Selection) -> None:
    """Create `selected`, a row for each episode or span, and keep those of an allowed status."""
    candidates.add("given", selected)
    candidates.run(
        "CREATE VIEW typed AS SELECT * REPLACE (episode_id::VARCHAR AS episode_id) FROM given"
    )
    reader, ids = candidates.reader, candidates.table("SELECT episode_id FROM typed")
    facts = reader.join(reader.episode_rows(FACTS), ids, "semi").select(
        f'episode_id, status, reasons, "#size_bytes" AS size_bytes, {FILE_TIMES}'
    )
    candidates.create("kept", facts)
    _add_selected(candidates, len(selected) - candidates.count("kept"), bool(recipe.spans))
    if revoked := sorted(revoked_among(candidates.reader, None)):
        candidates.add("revoked", pa.table({"episode_id": revoked}))
        candidates.leave_out(
            f"SELECT episode_id, '{REVOKED}' FROM kept SEMI JOIN revoked USING (episode_id)"
        )
    allowed = _has_allowed_status(recipe)
    candidates.leave_out(f"""
        SELECT episode_id, standing(status, reasons) || if({allowed}, ', with no file', '')
        FROM kept WHERE NOT {allowed} OR (size_bytes > 0) IS NOT TRUE""")


def _has_allowed_status(recipe: Selection) -> str:
    return f"status IN {literals(['ok', *recipe.include])}"


def _add_selected(candidates: Candidates, surplus: int, has_spans: bool) -> None:
    """The `surplus` of rows over kept episodes is made up of strays and repeats."""
    strays = "SELECT episode_id FROM typed ANTI JOIN kept USING (episode_id) LIMIT 1"
    for (stray,) in candidates.rows(strays) if surplus else ():
        raise QueryError(f"the query gives the episode_id {stray!r}, which is no episode's")
    if has_spans:
        spans.number_rows(candidates)
    elif surplus:
        candidates.warnings.append(
            f"the query gives {plural(surplus, 'row')} too many; one is kept for each episode"
        )
        candidates.run(
            "CREATE TABLE selected AS SELECT DISTINCT ON (episode_id) * FROM typed ORDER BY ALL"
        )
    else:
        candidates.run("CREATE VIEW selected AS FROM typed")


def _nulls_in(reader: Reader, recipe: Selection, at_risk: list[str]) -> list[str]:
    """A warning for each of these columns that some candidates lack."""
    if not at_risk:
        return []
    counts = "".join(f", count({identifier(name)}) AS n{n}" for n, name in enumerate(at_risk))
    query = f"SELECT count(*){counts} FROM episodes WHERE {_has_allowed_status(recipe)}"
    has_file = " AND sha256 NOTNULL" * bool(recipe.include)  # every ok episode has one
    total, *having = reader.fetch(query + has_file)[0].values()
    return [
        f"{name} is NULL for {total - count:,} of {plural(total, 'candidate episode')}, "
        "which any condition on it would drop"
        for name, count in zip(at_risk, having, strict=True)
        if count < total
    ]


def _exclude(candidates: Candidates, reference: str, episodes: pa.Table) -> None:
    candidates.fetch_duplicates()
    candidates.add("barred", episodes)
    candidates.leave_out(f"""
        SELECT episode_id, {literal(f"in {reference}")}
        FROM kept SEMI JOIN barred USING (episode_id)""")
    candidates.leave_out(f"""
        SELECT episode_id, {literal(f"duplicating an episode of {reference}")}
        FROM kept JOIN duplicates USING (episode_id)
        SEMI JOIN (FROM duplicates SEMI JOIN barred USING (episode_id)) USING (duplicate_group)""")


def _hint_at_quarantined(candidates: Candidates, recipe: Selection) -> None:
    if "quarantined" not in recipe.include and candidates.count(
        "left_out SEMI JOIN marked USING (episode_id) WHERE starts_with(why, 'quarantined')"
    ):
        candidates.warnings.append(
            "quarantined episodes give clips only with --include quarantined"
        )


def _keep_best(candidates: Candidates, recipe: Selection) -> None:
    if recipe.best:
        ranking.fetch_scores(candidates)
    if recipe.drop_duplicates:
        _drop_duplicates(candidates, by_quality=bool(recipe.best))
    if recipe.best:
        ranking.keep_best(candidates, recipe.best)


def _drop_duplicates(candidates: Candidates, by_quality: bool) -> None:
    """The best of a group is ok, then the best scored, the longest, and the first catalogued."""
    scores = "LEFT JOIN scores USING (episode_id)" * by_quality
    candidates.fetch_duplicates()
    candidates.fetch_for_kept("arrivals", extracts.ARRIVALS)
    candidates.leave_out(f"""
        SELECT episode_id, 'duplicating a kept episode'
        FROM kept JOIN duplicates USING (episode_id) JOIN arrivals USING (episode_id) {scores}
        QUALIFY row_number() OVER (
            PARTITION BY duplicate_group
            ORDER BY status <> 'ok', {"quality_score DESC," * by_quality}
                round(duration_s, 1) DESC, arrival, episode_id
        ) > 1""")


def _warn_of_shared_paths(candidates: Candidates) -> None:
    """A source that is changed or recorded over gets a new id, and the old episode stays."""
    candidates.add("places", shared_places(candidates.reader))
    for is_imported, count, example in candidates.rows("""
        SELECT is_imported, count(*), min(place) FROM (
            SELECT is_imported, place FROM places SEMI JOIN kept USING (episode_id)
            GROUP BY ALL HAVING count(DISTINCT episode_id) > 1
        ) GROUP BY ALL ORDER BY ALL"""):
        what = (
            f"{plural(count, 'imported episode')} from both before and after a change to the source"
            if is_imported
            else f"both the old and the new take where {plural(count, 'path')} got recorded over"
        )
        candidates.warnings.append(f"it has {what}, such as {example}; reject the older")


def _values_of(
    candidates: Candidates,
    recipe: Selection,
    selected: list[str],
    known: set[str],
    column: str,
    purpose: str,
) -> pa.Table:
    """Each row's episode_id, clip, start_ns and value. A column of the query comes first."""
    own, value, source = set(map(str.lower, selected)), f"{identifier(column)}::VARCHAR", ""
    if column in own:
        value = f"selected.{value}"
    elif column in known:
        candidates.fetch_for_kept("facet", f"SELECT episode_id, {value} AS value FROM episodes")
        value, source = "facet.value", "facet"
    else:
        raise UsageError(
            f"there is no column {column!r} to {purpose}. {choices(column, own | known)}"
        )
    place = "clips.clip, clips.start_ns" if recipe.is_cut else "0 AS clip, kept.start_ns"
    return candidates.table(
        f"SELECT episode_id, {place}, {value} AS value FROM {_rows_with(recipe, source)}"
    )


def _rows_with(recipe: Selection, other: str) -> str:
    """What follows a FROM, for one row of the manifest each, with any `other` table's columns."""
    tables = filter(None, ["selected", "clips" * recipe.is_cut, other])
    joins = " ".join(f"JOIN {table} USING (episode_id)" for table in tables)
    return f"kept {joins}" + ' WHERE selected." row" = clips." row"' * bool(recipe.spans)


def _rows_sql(recipe: Selection, selected: pa.Schema, root: str) -> str:
    span = "clips" if recipe.is_cut else "kept"
    split = "selected.split" if "split" in selected.names else "NULL"
    values = {name: f"kept.{name}" for name in COLUMNS.names if name not in ADDED_LAST}
    values |= {
        "clip": "clips.clip" if recipe.is_cut else "NULL::BIGINT",
        **{name: f"{span}.{name}" for name in ("start_ns", "end_ns", "duration_s")},
        "split": "splits.split" if recipe.split else f"{split}::VARCHAR",
    }
    prefix = literal(f"{root}/")
    for column in selected:
        value = f"selected.{identifier(column.name)}"
        if column.type == pa.utf8() and column.name != "source_uri":  # so the workspace can move
            value = f"if(starts_with({value}, {prefix}), {value}[length({prefix}) + 1:], {value})"
        values.setdefault(column.name, value)
    return f"""
        SELECT {", ".join(f"{value} AS {identifier(name)}" for name, value in values.items())}
        FROM {_rows_with(recipe, "splits" if recipe.split else "")}"""
