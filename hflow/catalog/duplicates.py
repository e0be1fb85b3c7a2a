"""Duplicates across the corpus, as SQL over stored fingerprints.

Episodes meet only through a hash that they share, and each is compared with just the first few
holders of that hash. So the work grows with the number of hashes, however many copies there are.

All of it starts from `stored.shared_hashes`, which has a row for each holder of a hash that has
several. Further rows there, and repeated ones, do no harm. A large workspace keeps those rows in
its derived table.
"""

from hflow.catalog.sql import View, least_reachable

FIRST_HOLDERS = 8
FEWEST_SHARED_HASHES = 3

HELD = """
    SELECT episode_id, step_key, run_id, name AS kind, unnest(hashes) AS hash
    FROM stored.current_fingerprints WHERE name IN ('messages', 'footage')"""
READ_BY_HELD = ("stored.current_fingerprints",)

_MATCHES = f"""
    WITH shared AS (
        SELECT DISTINCT episode_id, kind, hash FROM stored.current_shared_hashes
    ), first_holders AS (
        SELECT kind, hash, unnest(min(episode_id, {FIRST_HOLDERS})) AS other_id
        FROM shared GROUP BY kind, hash
    )
    SELECT episode_id, other_id, kind, count(*) AS in_common
    FROM shared JOIN first_holders USING (kind, hash)
    WHERE other_id < episode_id GROUP BY ALL
    HAVING kind = 'messages' OR in_common >= {FEWEST_SHARED_HASHES}"""

_PAIRS = """
    WITH matches AS MATERIALIZED (FROM stored.matches), sizes AS (
        SELECT episode_id, name AS kind, sum(len(hashes)) AS size FROM stored.current_fingerprints
        WHERE episode_id IN (SELECT unnest([episode_id, other_id]) FROM matches) GROUP BY ALL
    )
    SELECT DISTINCT ON (matches.episode_id, other_id)
        matches.episode_id, other_id, kind, in_common / least(one.size, other.size) AS overlap
    FROM matches JOIN sizes one USING (episode_id, kind) JOIN sizes other USING (kind)
    WHERE other.episode_id = other_id
    ORDER BY matches.episode_id, other_id, kind = 'footage'"""

_GROUPS = f"""
    SELECT node AS episode_id, lowest AS duplicate_group,
        count(*) OVER (PARTITION BY lowest) AS group_size
    FROM ({least_reachable("SELECT DISTINCT episode_id, other_id FROM stored.matches")})"""

VIEWS = {
    "stored.matches": View(_MATCHES, ("stored.current_shared_hashes",)),
    "duplicate_pairs": View(_PAIRS, ("stored.matches", "stored.current_fingerprints")),
    "duplicates": View(_GROUPS, ("stored.matches",)),
}


def shared_hashes_from_log() -> View:
    repeated = f"SELECT hash FROM ({HELD}) GROUP BY hash HAVING count(*) > 1"
    return View(f"FROM ({HELD}) WHERE hash IN ({repeated})", READ_BY_HELD)


def shared_hashes_among(hashes: str) -> str:
    """A query for the rows of those that another query gives. It reads each stored hash once."""
    return f"FROM ({HELD}) WHERE hash IN ({hashes}) QUALIFY count(*) OVER (PARTITION BY hash) > 1"
