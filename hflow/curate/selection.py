"""From a query and its options to a manifest's rows. Nothing is written here."""

import pyarrow as pa
import pyarrow.compute as pc

from hflow.catalog.catalog import Catalog
from hflow.catalog.episodes_view import ALL_FIELDS
from hflow.catalog.reader import Reader
from hflow.catalog.sql import identifier, literal, literals
from hflow.curate import splits
from hflow.curate.manifest import COLUMNS, Draft
from hflow.curate.query import Query
from hflow.curate.recipe import Selection, Split
from hflow.curate.shelf import Shelf
from hflow.curate.sieve import Sieve
from hflow.errors import QueryError, UsageError, choices
from hflow.units import plural

FROM_THE_CATALOG = ("uri", "sha256", "status", "reasons", "duration_s", "metadata")
"""Columns of `episodes` that a manifest has anyway, and so does not take from the query."""
NEVER_NULL = {"episode_id", "status", "reasons"}
FILES = """
    SELECT episode_id, object AS path, sha256, size_bytes, duration_s, start_ns,
        start_ns + round(duration_s * 1e9)::BIGINT + 1 AS end_ns
    FROM stored.current_ingests WHERE object IS NOT NULL"""


def select(catalog: Catalog, recipe: Selection) -> Draft:
    query, sieve, shelf = Query(recipe.sql), Sieve(catalog.reader()), Shelf(catalog.store)
    sieve.reader.settle_statuses()
    known = {name.lower() for name in sieve.reader.select("FROM episodes").columns}
    selected = _with_own_names(query.run(sieve.reader), keeps_split=not recipe.split)
    sieve.warnings += query.warnings()
    _admit(sieve, selected, recipe, sorted(query.columns_at_risk() & known - NEVER_NULL))
    for reference in recipe.exclude:
        _exclude(sieve, reference, shelf.open(reference).table().select(["episode_id"]))
    if recipe.clips:
        from hflow.curate.clips import cut

        cut(sieve, recipe.clips, catalog.snapshot.pipeline, "pending" in recipe.include)
        _hint_at_quarantined(sieve, recipe)
    if recipe.drop_duplicates:
        _drop_duplicates(sieve)
    _warn_of_reimports(sieve)
    if recipe.split:
        earlier = (
            shelf.open(recipe.continues).table() if recipe.continues else COLUMNS.empty_table()
        )
        values = _values_to_group_by(sieve, recipe.split, selected.column_names, known)
        splits.assign(sieve, recipe.split, values, earlier)
    rows = sieve.table(_rows_sql(recipe, selected.schema, catalog.store.root.uri))
    left_out = sieve.table("FROM left_out ORDER BY episode_id")
    return Draft(_with_metadata(rows, sieve.reader), left_out, sieve.warnings)


def _with_own_names(selected: pa.Table, keeps_split: bool) -> pa.Table:
    """The query's columns. One whose name is taken gets `query_` first."""
    if "episode_id" not in map(str.lower, selected.column_names):
        raise QueryError("the query must select episode_id, as in SELECT * FROM episodes WHERE ...")
    free = {"episode_id", "split"} if keeps_split else {"episode_id"}
    taken, columns = set(COLUMNS.names) - free, {}
    for name, values in zip(selected.column_names, selected.columns, strict=True):
        if name.lower() not in FROM_THE_CATALOG:
            while name.lower() in taken:
                name = f"query_{name}"
            taken.add(name.lower())
            columns[name.lower() if name.lower() in free else name] = values
    return pa.table(columns)


def _admit(sieve: Sieve, selected: pa.Table, recipe: Selection, at_risk: list[str]) -> None:
    """Create `selected`, a row for each episode, and keep those of an allowed status."""
    allowed = f"status IN {literals(['ok', *recipe.include])}"
    lacks = "".join(f", {identifier(name)} IS NULL AS lacks_{n}" for n, name in enumerate(at_risk))
    facts = f"SELECT episode_id, status, reasons{lacks} FROM episodes"
    sieve.fetch("facts", sieve.reader, facts)
    sieve.fetch("files", sieve.reader, FILES)
    _lay_selected(sieve, selected)
    sieve.run("""
        CREATE TABLE kept AS SELECT episode_id, status, reasons, files.* EXCLUDE (episode_id)
        FROM facts SEMI JOIN selected USING (episode_id) LEFT JOIN files USING (episode_id)""")
    sieve.leave_out(f"""
        SELECT episode_id, standing(status, reasons) || if({allowed}, ', with no file', '')
        FROM kept WHERE NOT {allowed} OR path IS NULL""")
    counts = "".join(f", count(*) FILTER (lacks_{n})" for n in range(len(at_risk)))
    ((candidates, *lacking),) = sieve.rows(
        f"SELECT count(*){counts} FROM facts SEMI JOIN files USING (episode_id) WHERE {allowed}"
    )
    sieve.warnings += [
        f"{name} is NULL for {count:,} of {plural(candidates, 'candidate episode')}, "
        "which any condition on it would drop"
        for name, count in zip(at_risk, lacking, strict=True)
        if count
    ]


def _lay_selected(sieve: Sieve, selected: pa.Table) -> None:
    sieve.lay("given", selected)
    sieve.run(
        "CREATE VIEW typed AS SELECT * REPLACE (episode_id::VARCHAR AS episode_id) FROM given"
    )
    for (stray,) in sieve.rows(
        "SELECT episode_id FROM typed ANTI JOIN facts USING (episode_id) LIMIT 1"
    ):
        raise QueryError(f"the query gives the episode_id {stray!r}, which is no episode's")
    if repeats := len(selected) - sieve.count("(SELECT DISTINCT episode_id FROM typed)"):
        sieve.warnings.append(
            f"the query gives {plural(repeats, 'row')} too many; one is kept for each episode"
        )
        sieve.run(
            "CREATE TABLE selected AS SELECT DISTINCT ON (episode_id) * FROM typed ORDER BY ALL"
        )
    else:
        sieve.run("CREATE VIEW selected AS FROM typed")


def _exclude(sieve: Sieve, reference: str, episodes: pa.Table) -> None:
    sieve.fetch_duplicates()
    sieve.lay("barred", episodes)
    sieve.leave_out(f"""
        SELECT episode_id, {literal(f"in {reference}")}
        FROM kept SEMI JOIN barred USING (episode_id)""")
    sieve.leave_out(f"""
        SELECT episode_id, {literal(f"duplicating an episode of {reference}")}
        FROM kept JOIN duplicates USING (episode_id)
        SEMI JOIN (FROM duplicates SEMI JOIN barred USING (episode_id)) USING (duplicate_group)""")


def _hint_at_quarantined(sieve: Sieve, recipe: Selection) -> None:
    if "quarantined" not in recipe.include and sieve.count(
        "left_out SEMI JOIN marked USING (episode_id) WHERE starts_with(why, 'quarantined')"
    ):
        sieve.warnings.append("quarantined episodes give clips only with --include quarantined")


def _drop_duplicates(sieve: Sieve) -> None:
    """The best of a group is ok, then the longest, then the first that was catalogued."""
    sieve.fetch_duplicates()
    arrivals = 'SELECT episode_id, min("commit") AS arrival FROM stored.registrations GROUP BY 1'
    sieve.fetch("arrivals", sieve.reader, arrivals)
    sieve.leave_out("""
        SELECT episode_id, 'duplicating a kept episode'
        FROM kept JOIN duplicates USING (episode_id) JOIN arrivals USING (episode_id)
        QUALIFY row_number() OVER (
            PARTITION BY duplicate_group
            ORDER BY status <> 'ok', round(duration_s, 1) DESC, arrival, episode_id
        ) > 1""")


def _warn_of_reimports(sieve: Sieve) -> None:
    """An imported episode whose files change gets a new id, and the old one stays."""
    imported = """
        SELECT episode_id, concat_ws('#', source_uri, source_part) AS place
        FROM stored.registrations WHERE source_format NOTNULL"""
    sieve.fetch("imported", sieve.reader, imported)
    if places := sieve.rows("""
        SELECT place FROM imported SEMI JOIN kept USING (episode_id)
        GROUP BY place HAVING count(DISTINCT episode_id) > 1 ORDER BY place"""):
        sieve.warnings.append(
            f"it has {plural(len(places), 'imported episode')} from both before and after a change "
            f"to the source, such as {places[0][0]}; reject the older"
        )


def _values_to_group_by(
    sieve: Sieve, split: Split, selected: list[str], known: set[str]
) -> list[pa.Table]:
    """A column of the query comes before one of `episodes`."""
    own, tables = set(map(str.lower, selected)), []
    for name in split.group_by:
        values = f"SELECT episode_id, {identifier(name)}::VARCHAR AS value"
        if name in own:
            tables.append(sieve.table(f"{values} FROM selected"))
        elif name in known:
            tables.append(sieve.reader.select(f"{values} FROM episodes").to_arrow_table())
        else:
            raise UsageError(
                f"there is no column {name!r} to group by. {choices(name, own | known)}"
            )
    return tables


def _rows_sql(recipe: Selection, selected: pa.Schema, root: str) -> str:
    span = "clips" if recipe.clips else "kept"
    split = "selected.split" if "split" in selected.names else "NULL"
    values = {name: f"kept.{name}" for name in COLUMNS.names} | {
        "clip": "clips.clip" if recipe.clips else "NULL::BIGINT",
        **{name: f"{span}.{name}" for name in ("start_ns", "end_ns", "duration_s")},
        "split": "splits.split" if recipe.split else f"{split}::VARCHAR",
        "metadata": "NULL",
    }
    prefix = literal(f"{root}/")
    for column in selected:
        value = f"selected.{identifier(column.name)}"
        if column.type == pa.utf8() and column.name != "source_uri":  # so the workspace can move
            value = f"if(starts_with({value}, {prefix}), {value}[length({prefix}) + 1:], {value})"
        values.setdefault(column.name, value)
    joined = [
        "selected",
        *["clips"] * bool(recipe.clips),
        *["splits"] * bool(recipe.split),
    ]
    return f"""
        SELECT {", ".join(f"{value} AS {identifier(name)}" for name, value in values.items())}
        FROM kept {" ".join(f"JOIN {table} USING (episode_id)" for table in joined)}
        ORDER BY kept.episode_id, {span}.start_ns"""


def _with_metadata(rows: pa.Table, reader: Reader) -> pa.Table:
    """DuckDB is slow to merge, join and sort maps, so they come last, and only where needed."""
    wanted = reader.among("episode_id", rows["episode_id"].to_pylist())
    found = reader.select(f"""
        SELECT episode_id, if(
            labelled.metadata ISNULL AND cardinality(outside.metadata) = 0,
            own.metadata, {ALL_FIELDS}
        ) AS metadata
        FROM (FROM stored.episodes WHERE {wanted}) AS outside
        JOIN stored.last_ingests AS own USING (episode_id)
        LEFT JOIN stored.labelled AS labelled USING (episode_id)""").to_arrow_table()
    metadata = found["metadata"].take(pc.index_in(rows["episode_id"], found["episode_id"]))
    return rows.set_column(COLUMNS.get_field_index("metadata"), "metadata", metadata)
