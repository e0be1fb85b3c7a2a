"""Deal episodes into train, validation and test, a group at a time.

An episode has *keys*: its value in each grouping column, and its group of duplicates. Episodes
that share a key are one group, and a hash of the group's least key picks its split. That needs no
knowledge of the other groups, so the corpus can grow. A group's least key can change as it grows,
which is why the earlier version's assignment comes first.

A stratified split instead lines each stratum's new groups up by that hash, and cuts the line where
the splits get what they lack of their shares.
"""

from itertools import accumulate

import pyarrow as pa

from hflow.catalog import extracts
from hflow.catalog.reader import Reader
from hflow.catalog.sql import least_reachable, literal
from hflow.curate.recipe import SPLITS, Split
from hflow.curate.scratch_database import Candidates, ScratchDatabase
from hflow.units import plural

COPIES = "'~' || coalesce(duplicate_group, episode_id)"
"""The key of an episode's duplicates. It sorts after those of columns, which start with a digit."""


def assign(
    candidates: Candidates,
    split: Split,
    groupings: list[pa.Table],
    strata: pa.Table | None,
    earlier: pa.Table,
) -> None:
    """Create `splits`. Each grouping, and `strata`, has episode_id and value for every row."""
    candidates.fetch_duplicates()
    _find_keys(candidates, split, groupings)
    _find_groups(candidates)
    _keep_earlier_splits(candidates, earlier)
    if strata is None:
        _draw(candidates, split)
    else:
        _draw_by_stratum(candidates, split, strata)
    _warn_of_conflicts(candidates)
    _warn_of_empty_splits(candidates, split)
    if strata is not None:
        _warn_of_missing_strata(candidates, split)


def _keep_earlier_splits(candidates: Candidates, earlier: pa.Table) -> None:
    """Create `splits`, where the split of a new group is NULL."""
    candidates.add("earlier_rows", earlier)
    candidates.run(f"""
        CREATE TABLE earlier AS SELECT DISTINCT episode_id, split FROM earlier_rows;
        CREATE TABLE claims AS
            SELECT key, split FROM keys JOIN earlier USING (episode_id)
            UNION SELECT {COPIES}, split FROM earlier JOIN duplicates USING (episode_id);
        CREATE TABLE splits AS WITH by_key AS (
            SELECT episode_id, first(split ORDER BY key DESC, split) AS split
            FROM (FROM keys ANTI JOIN earlier USING (episode_id)) JOIN claims USING (key)
            GROUP BY episode_id
        ), by_group AS (
            SELECT name, min(split) AS split FROM groups
            JOIN (FROM by_key UNION ALL FROM earlier) USING (episode_id) GROUP BY name
        )
        SELECT episode_id, name, coalesce(earlier.split, by_key.split, by_group.split) AS split
        FROM groups LEFT JOIN earlier USING (episode_id) LEFT JOIN by_key USING (episode_id)
        LEFT JOIN by_group USING (name)""")


def _draw(candidates: Candidates, split: Split) -> None:
    bounds = zip(SPLITS, accumulate(split.shares), split.shares, strict=True)
    ends = {name: repr(bound) for name, bound, share in bounds if share}
    chosen = _split_at(_chance(split, "name"), ends)
    candidates.run(f"UPDATE splits SET split = {chosen} WHERE split ISNULL")


def _draw_by_stratum(candidates: Candidates, split: Split, strata: pa.Table) -> None:
    """A group is in the stratum that most of its rows are in, and weighs as much as its rows."""
    candidates.add("strata", strata)
    shares = {name: share for name, share in zip(SPLITS, split.shares, strict=True) if share}
    lacks = {
        name: f"greatest({share!r} * sum(size) - sum(if(split = '{name}', size, 0)), 0)"
        for name, share in shares.items()
    }
    so_far = accumulate(lacks.values(), "{} + {}".format)
    ends = ", ".join(f"{end} AS {name}" for name, end in zip(shares, so_far, strict=True))
    # Where in a group the cut is tested is by chance, so that rounding favours no split. A new
    # stratum's first group is tested at its start, so that every stratum is trained on.
    offset = f"if(before = 0 AND new = total, 0, {_chance(split, 'stratum')})"
    place = f"(before + {offset} * size) / new * {list(shares)[-1]}"
    candidates.run(f"""
        UPDATE splits SET split = drawn FROM (
            WITH counts AS (
                SELECT name, coalesce(value, '') AS value, min(split) AS split, count(*) AS size
                FROM splits JOIN strata USING (episode_id) GROUP BY ALL
            ), sized AS (
                SELECT name, min(split) AS split, sum(size) AS size,
                    first(value ORDER BY size DESC, value) AS stratum
                FROM counts GROUP BY name
            ), lacking AS (
                SELECT stratum, sum(size) AS total, sum(size) FILTER (split ISNULL) AS new, {ends}
                FROM sized GROUP BY stratum
            ), lined_up AS (
                SELECT *, sum(size) OVER (
                    PARTITION BY stratum ORDER BY {_chance(split, "name")}, name
                ) - size AS before FROM sized WHERE split ISNULL
            )
            SELECT name AS own, {_split_at(place, {name: name for name in shares})} AS drawn
            FROM lined_up JOIN lacking USING (stratum)
        ) WHERE name = own""")


def _chance(split: Split, text: str) -> str:
    """SQL for a number from 0 up to 1, which depends on the seed and the text alone."""
    return f"(('0x' || md5({literal(f'{split.seed}:')} || {text})[:8])::UBIGINT / 2 ** 32)"


def _split_at(place: str, ends: dict[str, str]) -> str:
    """SQL for the first split that ends after a place. The last has no end."""
    *others, last = ends
    cases = "".join(f"WHEN {place} < {ends[name]} THEN '{name}' " for name in others)
    return f"CASE {cases} ELSE '{last}' END" if others else f"'{last}'"


def leaks(scratch: ScratchDatabase, reader: Reader, rows: str) -> list[str]:
    """A warning, if splits that were dealt elsewhere part duplicates. `rows` follows a FROM."""
    if scratch.count(f"(SELECT DISTINCT split FROM {rows} WHERE split NOTNULL)") < 2:
        return []
    scratch.fetch("copies", reader, extracts.DUPLICATE_GROUPS)
    count = scratch.count(f"""(
        SELECT duplicate_group FROM (SELECT episode_id, split FROM {rows})
        JOIN copies USING (episode_id) GROUP BY 1 HAVING count(DISTINCT split) > 1)""")
    return [
        f"duplicates lie in different splits, in {plural(count, 'group')}. "
        "Curate with --drop-duplicates, or with --split, which keeps them together."
    ] * bool(count)


def _find_keys(candidates: Candidates, split: Split, values: list[pa.Table]) -> None:
    candidates.run("CREATE TABLE keys (episode_id VARCHAR, key VARCHAR)")
    for number, (column, table) in enumerate(zip(split.group_by, values, strict=True)):
        candidates.add("grouping", table)
        mine = '(SELECT DISTINCT episode_id, value FROM "grouping") WHERE value'
        candidates.run(
            f"INSERT INTO keys SELECT episode_id, '{number}:' || value FROM {mine} NOTNULL"
        )
        if count := candidates.count(f"{mine} ISNULL"):
            candidates.warnings.append(
                f"{column} is NULL for {plural(count, 'episode')}, which it does not group"
            )
    candidates.run(f"""
        INSERT INTO keys
        SELECT episode_id, {COPIES} FROM kept LEFT JOIN duplicates USING (episode_id)
        WHERE duplicate_group NOTNULL OR episode_id NOT IN (SELECT episode_id FROM keys)""")


def _find_groups(candidates: Candidates) -> None:
    """Name each episode's group by the least key that a chain of shared keys leads to."""
    edges = "SELECT DISTINCT home, key FROM keys JOIN homes USING (episode_id) WHERE home <> key"
    candidates.run(f"""
        CREATE TABLE groups AS WITH homes AS MATERIALIZED (
            SELECT episode_id, min(key) AS home FROM keys GROUP BY episode_id
        )
        SELECT episode_id, coalesce(lowest, home) AS name
        FROM homes LEFT JOIN ({least_reachable(edges)}) ON node = home""")


def _warn_of_conflicts(candidates: Candidates) -> None:
    conflicts = candidates.rows("""
        SELECT string_agg(example || ' is in ' || split, ' and ' ORDER BY split) FROM (
            SELECT name, split, min(episode_id) AS example FROM splits
            WHERE name IN (SELECT name FROM splits GROUP BY name HAVING min(split) < max(split))
            GROUP BY name, split
        ) GROUP BY name ORDER BY name""")
    if conflicts:
        candidates.warnings.append(
            "groups that were in different splits have merged, and their earlier splits stand. "
            f"That leaks in {plural(len(conflicts), 'group')}: in one, {conflicts[0][0]}. "
            "To deal every group afresh, change the seed."
        )


def _warn_of_empty_splits(candidates: Candidates, split: Split) -> None:
    used = {name for (name,) in candidates.rows("SELECT DISTINCT split FROM splits")}
    for name, share in zip(SPLITS, split.shares, strict=True):
        if used and share and name not in used:
            groups = plural(candidates.count("(SELECT DISTINCT name FROM splits)"), "group")
            candidates.warnings.append(f"the {name} split is empty, with only {groups} to deal out")


def _warn_of_missing_strata(candidates: Candidates, split: Split) -> None:
    for name, count, example in candidates.rows("""
        WITH dealt AS (SELECT DISTINCT split, coalesce(value, '') AS value
            FROM splits JOIN strata USING (episode_id))
        SELECT split, count(*), min(value)
        FROM (SELECT DISTINCT split FROM dealt) CROSS JOIN (SELECT DISTINCT value FROM dealt)
        ANTI JOIN dealt USING (split, value) GROUP BY split ORDER BY split"""):
        candidates.warnings.append(
            f"the {name} split lacks {plural(count, 'value')} of {split.stratify}, such as "
            f"{example!r}, with too few groups to deal out"
        )
