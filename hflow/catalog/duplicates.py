"""Duplicates across the corpus, as SQL over stored fingerprints.

Episodes meet only through a hash that they share, and each is compared with just the first few
holders of that hash. So the work grows with the number of hashes, however many copies there are.

`stored.shared_hashes` has a row for each holder of a hash that has several. Repeated rows there,
and those of other hashes, do no harm. `stored.matches` counts what two episodes have in common.
A large workspace keeps both in its derived table.
"""

from hflow.catalog.sql import View, least_reachable

FIRST_HOLDERS = 8
FEWEST_SHARED_HASHES = 3

HELD = """
    SELECT episode_id, step_key, run_id, name AS kind, unnest(hashes) AS hash
    FROM stored.current_fingerprints WHERE name IN ('messages', 'footage')"""


def matches_among(shared_hashes: str) -> str:
    """Only the holders of a common hash are ranked, which is quicker than ranking them all."""
    return f"""
        WITH holders AS MATERIALIZED (
            SELECT DISTINCT episode_id, kind, hash FROM ({shared_hashes})
        ), later_holders AS (
            FROM holders SEMI JOIN (
                SELECT hash FROM holders GROUP BY hash HAVING count(*) > {FIRST_HOLDERS}
            ) USING (hash)
            QUALIFY rank() OVER (PARTITION BY hash, kind ORDER BY episode_id) > {FIRST_HOLDERS}
        ), first_holders AS (
            SELECT kind, hash, episode_id AS other_id
            FROM holders ANTI JOIN later_holders USING (episode_id, kind, hash)
        )
        SELECT episode_id, other_id, kind, count(*) AS in_common
        FROM holders JOIN first_holders USING (kind, hash)
        WHERE other_id < episode_id GROUP BY ALL
        HAVING kind = 'messages' OR in_common >= {FEWEST_SHARED_HASHES}"""


_SHARED_HASHES = f"""
    FROM ({HELD}) WHERE hash IN (SELECT hash FROM ({HELD}) GROUP BY hash HAVING count(*) > 1)"""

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
    "stored.shared_hashes": View(_SHARED_HASHES, ("stored.current_fingerprints",)),
    "stored.matches": View(matches_among("FROM stored.shared_hashes"), ("stored.shared_hashes",)),
    "duplicate_pairs": View(_PAIRS, ("stored.matches", "stored.current_fingerprints")),
    "duplicates": View(_GROUPS, ("stored.matches",)),
}
