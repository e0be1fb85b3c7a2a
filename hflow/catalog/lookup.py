"""Find episodes by what people call them: a source's path or name, or the start of an id."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from hflow.catalog.reader import Reader
from hflow.errors import NotFoundError, UsageError
from hflow.store import locate

ENDING = r"(?i)\.[a-z][a-z0-9]{1,3}(\.zstd?)?$"
ID_OF_IMPORT = r"-[0-9a-f]{8}\.mcap$"
"""What `hflow import` adds to an episode's name."""
LEADING_ZEROS = r"^0+(\d+)$"
SHORTEST_NUMBER, SURELY_AN_ID = 4, 12
"""In characters of an id's start. Fewer digits than the first are never taken for one."""
LATEST_ALONE = 'QUALIFY rank() OVER (PARTITION BY key, place ORDER BY "commit" DESC) = 1'


@dataclass(frozen=True)
class Fits:
    """What a name fits best."""

    episodes: dict[str, str]
    """Their ids, with a source of each."""
    doubt: str | None = None
    """Why a name that starts an id may not be meant as one."""


def find_episodes(reader: Reader, names: Collection[str]) -> dict[str, Fits]:
    """A whole path fits the latest episode found there.

    Next come the ends of paths, with or without their extension, and last the starts of ids.
    An episode of a dataset is PATH#PART, or PART.
    """
    tails = {name: name.replace("\\", "/").removeprefix("./") for name in names}
    depths = sorted({tail.count("/") + 1 for tail in tails.values()})
    endings = [f"array_to_string(string_split(uri, '/')[-{depth}:], '/')" for depth in depths]
    endings += [f"regexp_replace({ending}, '{ENDING}', '')" for ending in endings]
    endings += [f"regexp_replace({each}, '{ID_OF_IMPORT}', '')" for each in endings[: len(depths)]]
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
    by_id = {name: found[name] for name in wanted if found[name] and len(name) < SURELY_AN_ID}
    doubts = _doubts(reader, by_id) if by_id else {}
    return {name: Fits(episodes, doubts.get(name)) for name, episodes in found.items()}


def _doubts(reader: Reader, by_id: dict[str, dict[str, str]]) -> dict[str, str]:
    """People also go by an episode's number, or by a word of its name."""
    words = {name: re.sub(LEADING_ZEROS, r"\1", name.lower()) for name in by_id}
    file = f"regexp_replace(parse_filename(uri), '{ENDING}', '')"
    called = f"lower(concat_ws(' ', parse_filename(parse_dirpath(uri)), {file}, part))"
    tokens = " || ".join(f"regexp_extract_all({called}, '[{c}]+')" for c in ("a-z0-9", "0-9"))
    rows = reader.stream(f"""
        SELECT word, list(episode_id)[:2] AS episodes, list(place)[:2] AS places FROM (
            SELECT DISTINCT ON (word, episode_id) episode_id, concat_ws('#', uri, part) AS place,
                regexp_replace(token, '{LEADING_ZEROS}', '\\1') AS word
            FROM stored.sources, unnest({tokens}) AS tokens(token)
            WHERE {reader.among("word", words.values())}
        ) GROUP BY word""")
    named = {row["word"]: dict(zip(row["episodes"], row["places"], strict=True)) for row in rows}
    count = reader.fetch("SELECT count(*) AS count FROM stored.episodes")[0]["count"]
    doubts = {}
    for name, fits in by_id.items():
        others = [place for own, place in named.get(words[name], {}).items() if own not in fits]
        if others:
            doubts[name] = f"it is also in the name of {others[0]}"
        elif name.isdecimal() and (len(name) < SHORTEST_NUMBER or int(name) <= count):
            doubts[name] = "it could also be the number of an episode or of a row"
    return doubts


def find_episode(reader: Reader, name: str) -> str:
    return only_episode(name, find_episodes(reader, [name])[name])


def only_episode(name: str, found: Fits) -> str:
    fits = found.episodes
    if len(fits) > 1:
        examples = "".join(f"\n  {id_}  {uri}" for id_, uri in sorted(fits.items())[:5])
        raise UsageError(f"{name!r} fits {len(fits):,} episodes; give more of it:{examples}")
    if found.doubt:
        ((episode_id, source),) = fits.items()
        raise UsageError(
            f"{name!r} starts the id of {source}, but {found.doubt}. "
            f"Give a file's name, or more of the id, as in {episode_id[:SURELY_AN_ID]}."
        )
    if not fits:
        raise NotFoundError(
            f"no episode has the id or source {name!r}. "
            'List them with: hflow sql "SELECT episode_id, source_uri FROM episodes"'
        )
    return next(iter(fits))
