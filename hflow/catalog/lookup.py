"""Find episodes by what people call them: a source's path or name, or the start of an id."""

from collections import defaultdict
from collections.abc import Collection

from hflow.catalog.reader import Reader
from hflow.errors import NotFoundError, UsageError
from hflow.store import locate

ENDING = r"(?i)\.[a-z][a-z0-9]{1,3}(\.zstd?)?$"
LATEST_ALONE = 'QUALIFY rank() OVER (PARTITION BY key, place ORDER BY "commit" DESC) = 1'


def find_episodes(reader: Reader, names: Collection[str]) -> dict[str, dict[str, str]]:
    """For each name, the episodes that it fits best: their ids, with a source of each.

    A whole path fits the latest episode found there. Next come the ends of paths, with or without
    their extension, and last the starts of ids. An episode of a dataset is PATH#PART, or PART.
    """
    tails = {name: name.replace("\\", "/").removeprefix("./") for name in names}
    depths = sorted({tail.count("/") + 1 for tail in tails.values()})
    endings = [f"array_to_string(string_split(uri, '/')[-{depth}:], '/')" for depth in depths]
    endings += [f"regexp_replace({ending}, '{ENDING}', '')" for ending in endings]
    whole = ["uri", "uri || '#' || part"]
    ways = [
        ({name: locate(name).uri for name in names}, whole),
        (tails, [*endings, *(f"{ending} || '#' || part" for ending in endings), "part"]),
        (
            {name: name.lower() for name in names if name},
            [f"left(episode_id, {length})" for length in sorted(set(map(len, names)))],
        ),
    ]
    found: dict[str, dict[str, str]] = {name: {} for name in names}
    for spellings, expressions in ways:
        if wanted := {name: key for name, key in spellings.items() if not found[name]}:
            fits: dict[str, dict[str, str]] = defaultdict(dict)
            for row in reader.stream(f"""
                SELECT * FROM (
                    SELECT unnest([{", ".join(expressions)}]) AS key, episode_id, "commit",
                        concat_ws('#', uri, part) AS place
                    FROM stored.sources
                ) WHERE {reader.among("key", wanted.values())}
                {LATEST_ALONE if expressions is whole else ""} ORDER BY "commit" """):
                fits[row["key"]][row["episode_id"]] = row["place"]
            found |= {name: fits[key] for name, key in wanted.items()}
    return found


def find_episode(reader: Reader, name: str) -> str:
    return only_episode(name, find_episodes(reader, [name])[name])


def only_episode(name: str, fits: dict[str, str]) -> str:
    if len(fits) > 1:
        examples = "".join(f"\n  {id_}  {uri}" for id_, uri in sorted(fits.items())[:5])
        raise UsageError(f"{name!r} fits {len(fits):,} episodes; give more of it:{examples}")
    if not fits:
        raise NotFoundError(
            f"no episode has the id or source {name!r}. "
            'List them with: hflow sql "SELECT episode_id, source_uri FROM episodes"'
        )
    return next(iter(fits))
