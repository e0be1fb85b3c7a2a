"""The union of some manifests. Where they disagree on an episode, the user must say who wins."""

import pyarrow as pa
import pyarrow.compute as pc

from hflow.catalog.catalog import Catalog
from hflow.catalog.database import users_query
from hflow.catalog.definition import REVOKED
from hflow.catalog.revocations import revoked_among
from hflow.catalog.sql import identifier
from hflow.curate.manifest import COLUMNS, LEFT_OUT, ROWS, Draft, Manifest
from hflow.curate.manifest_store import ManifestStore, is_of_spans
from hflow.curate.recipe import Merger, Selection
from hflow.curate.rows import SERIES, SUBTASKS
from hflow.curate.scratch_database import ScratchDatabase
from hflow.curate.splits import leaks
from hflow.errors import UsageError
from hflow.units import plural

CONFLICTS = {"split": "split", "canonical bytes": "sha256"}
TIMED_EVIDENCE = {"derived series": SERIES, "subtasks": SUBTASKS}
FIRST_ALONE = """
    SELECT * EXCLUDE (" part") FROM together
    QUALIFY " part" = min(" part") OVER (PARTITION BY episode_id)"""


def commit_for(now: Catalog, parts: list[Manifest]) -> int:
    """That of the latest part, unless only a later one knows that an episode is revoked."""
    revoked = revoked_among(now.reader(), None)
    held = (part._read(ROWS)["episode_id"].to_pylist() for part in parts)
    if revoked and not all(map(revoked.isdisjoint, held)):
        return now.snapshot.commit
    return max(part.commit for part in parts)


def merge(catalog: Catalog, recipe: Merger) -> Draft:
    parts, scratch = (
        [ManifestStore(catalog.store).open(name) for name in recipe.merges],
        ScratchDatabase(),
    )
    _add_together(scratch, parts, revoked_among(catalog.reader(), None))
    are_spans = all(is_of_spans(catalog.store, part) for part in parts)
    compared = CONFLICTS if are_spans else CONFLICTS | {"clips": "spans"}
    conflicts = [
        found for what, column in compared.items() for found in _differing(scratch, what, column)
    ]
    if conflicts and not recipe.prefer_first:
        raise UsageError(
            f"{' and '.join(recipe.merges)} disagree on {'; on '.join(conflicts)}. Curate them "
            "again, or let the first that has an episode win with --prefer-first."
        )
    conflicts += _differing(scratch, "metadata", "metadata") + _differing_evidence(scratch)
    with users_query():
        scratch.run(f"CREATE TABLE merged AS {_all_spans(scratch) if are_spans else FIRST_ALONE}")
    left_out = scratch.table("""
        SELECT episode_id, arg_min(why, " part") AS why
        FROM omitted ANTI JOIN merged USING (episode_id) GROUP BY episode_id ORDER BY episode_id""")
    warnings = [f"the first manifest that has an episode won on {each}" for each in conflicts]
    warnings += _doubts(parts) + leaks(scratch, catalog.reader(), "merged")
    return Draft(scratch.table("FROM merged ORDER BY episode_id, clip"), left_out, warnings)


def _all_spans(scratch: ScratchDatabase) -> str:
    """Every manifest's spans, each once. What is said of their episode is the first's."""
    names = scratch.table('SELECT * EXCLUDE (" part") FROM together LIMIT 0').column_names
    pinned = {*COLUMNS.names, *TIMED_EVIDENCE.values()}
    own = ["episode_id", "start_ns", "end_ns", *(n for n in names if n not in pinned)]
    firsts = ", ".join(
        f"first({name}) OVER episode AS {name}"
        for name in ("split", "status", "reasons", "metadata")
    )
    return f"""
        SELECT * EXCLUDE (" part") REPLACE (row_number() OVER (
            PARTITION BY episode_id ORDER BY start_ns, end_ns, " part", clip
        ) - 1 AS clip) FROM (
            SELECT * REPLACE ({firsts}) FROM together
            WINDOW episode AS (PARTITION BY episode_id ORDER BY " part")
            QUALIFY sha256 = first(sha256) OVER episode AND 1 = row_number() OVER (
                PARTITION BY {", ".join(map(identifier, own))} ORDER BY " part", clip
            )
        )"""


def _add_together(scratch: ScratchDatabase, parts: list[Manifest], revoked: set[str]) -> None:
    for number, part in enumerate(parts):
        rows, left_out = part._read(ROWS), part._read(LEFT_OUT)
        if gone := sorted(revoked.intersection(rows["episode_id"].to_pylist())):
            rows = rows.filter(~pc.field("episode_id").isin(gone))
            added = pa.table({"episode_id": gone, "why": [REVOKED] * len(gone)}, left_out.schema)
            left_out = pa.concat_tables([left_out, added])
        scratch.add(f"together_{number}", rows)
        scratch.add(f"omitted_{number}", left_out)
    for view in ("together", "omitted"):
        each = (
            f'SELECT *, {number} AS " part" FROM {view}_{number}' for number in range(len(parts))
        )
        with users_query():
            scratch.run(f"CREATE VIEW {view} AS {' UNION ALL BY NAME '.join(each)}")
    scratch.run("""
        CREATE TABLE shared AS
        SELECT episode_id, coalesce(min(split), '') AS split, min(sha256) AS sha256,
            coalesce(string_agg(start_ns || '-' || end_ns ORDER BY start_ns)
                FILTER (clip NOTNULL), '') AS spans,
            list_sort(map_entries(any_value(metadata))) AS metadata
        FROM together WHERE episode_id IN (
            SELECT episode_id FROM together GROUP BY episode_id HAVING min(" part") < max(" part")
        ) GROUP BY episode_id, " part" """)


def _differing(scratch: ScratchDatabase, what: str, column: str) -> list[str]:
    ((count, example),) = scratch.rows(f"""
        SELECT count(*), min(episode_id) FROM (
            SELECT episode_id FROM shared GROUP BY episode_id HAVING count(DISTINCT {column}) > 1
        )""")
    return [f"the {what} of {plural(count, 'episode')}, such as {example}"] if count else []


def _differing_evidence(scratch: ScratchDatabase) -> list[str]:
    """Of rows that several manifests have."""
    names = scratch.table("FROM together LIMIT 0").column_names
    return [
        f"the {what} of {plural(count, 'episode')}, such as {example}"
        for what, column in TIMED_EVIDENCE.items()
        if column in names
        for count, example in scratch.rows(f"""
            SELECT count(DISTINCT episode_id), min(episode_id) FROM (
                SELECT episode_id FROM together GROUP BY episode_id, start_ns, end_ns
                HAVING count(DISTINCT coalesce({column}::VARCHAR, '')) > 1
            )""")
        if count
    ]


def _doubts(parts: list[Manifest]) -> list[str]:
    doubts, first = [], parts[0]
    for part in parts[1:]:
        both = f"{first.reference} and {part.reference}"
        if part.pipeline != first.pipeline:
            doubts.append(f"{both} were judged by different steps or gates")
        if _splitting(part) != _splitting(first):
            doubts.append(f"{both} were not split in the same way, so a group may span splits")
    wordless = [part.reference for part in parts if SUBTASKS not in part._read(ROWS).column_names]
    if len(wordless) < len(parts):
        doubts += [f"{each} pins no subtasks, so its rows have none" for each in wordless]
    weighted = (p for p in parts if isinstance(p.recipe, Selection) and p.recipe.weight_by)
    return doubts + [f"the weights of {p.reference} are for its own rows alone" for p in weighted]


def _splitting(manifest: Manifest) -> object:
    return (
        manifest.recipe.split if isinstance(manifest.recipe, Selection) else bool(manifest.splits)
    )
