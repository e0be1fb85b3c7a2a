"""Duplicates across the corpus, as SQL over stored fingerprints.

Episodes meet only through a hash that they share, and each is compared with just the first few
holders of that hash. So the work grows with the number of hashes, however many copies there are.
"""

from hflow.catalog.sql import least_reachable

FIRST_HOLDERS = 8
FEWEST_SHARED_HASHES = 3

_PAIRS = f"""
    WITH held AS NOT MATERIALIZED (
        SELECT episode_id, name AS kind, unnest(hashes) AS hash FROM fingerprints
        WHERE name IN ('messages', 'footage')
    ), shared AS (
        SELECT DISTINCT * FROM held
        WHERE hash IN (SELECT hash FROM held GROUP BY hash HAVING count(*) > 1)
    ), first_holders AS (
        SELECT kind, hash, unnest(min(episode_id, {FIRST_HOLDERS})) AS other_id
        FROM shared GROUP BY kind, hash
    ), matches AS (
        SELECT episode_id, other_id, kind, count(*) AS in_common
        FROM shared JOIN first_holders USING (kind, hash)
        WHERE other_id < episode_id GROUP BY ALL
        HAVING kind = 'messages' OR in_common >= {FEWEST_SHARED_HASHES}
    ), sizes AS (
        SELECT episode_id, name AS kind, sum(len(hashes)) AS size FROM fingerprints GROUP BY ALL
    )
    SELECT DISTINCT ON (matches.episode_id, other_id)
        matches.episode_id, other_id, kind, in_common / least(one.size, other.size) AS overlap
    FROM matches JOIN sizes one USING (episode_id, kind) JOIN sizes other USING (kind)
    WHERE other.episode_id = other_id
    ORDER BY matches.episode_id, other_id, kind = 'footage'"""

_GROUPS = f"""
    SELECT node AS episode_id, lowest AS duplicate_group,
        count(*) OVER (PARTITION BY lowest) AS group_size
    FROM ({least_reachable("SELECT episode_id, other_id FROM duplicate_pairs")})"""

VIEWS = {"duplicate_pairs": _PAIRS, "duplicates": _GROUPS}
