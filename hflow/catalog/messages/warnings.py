"""What the answer to a query on messages may lack, in words for the user."""

import re
from collections import defaultdict
from collections.abc import Iterable

from hflow.catalog.records import Row
from hflow.message_tables.cache import Decoded, Source, Wanted
from hflow.units import plural, some


def left_out(episode_ids: Iterable[str], noun: str, why: str = "") -> list[str]:
    ids = sorted(set(episode_ids))
    return [f"left out {plural(len(ids), noun)}{why}, such as {example}" for example in ids[:1]]


def refusals(files: list[Decoded]) -> list[str]:
    refused: dict[str, list[Source]] = defaultdict(list)
    for each in files:
        if each.layout.refusal:
            refused[each.layout.refusal].append(each.source)
    return [
        f"{some(sorted({source.topic for source in sources}), 3)} cannot be decoded in "
        f"{_episodes({source.episode_id for source in sources})}, since {cause}"
        for cause, sources in refused.items()
    ]


def _episodes(ids: set[str]) -> str:
    return f"episode {min(ids)}" if len(ids) == 1 else f"{len(ids):,} episodes, such as {min(ids)}"


def undecodable(needed: list[Row], files: list[Decoded]) -> list[str]:
    damaged = [row for row in needed if row["undecodable"] and not row["is_video"]]
    count = sum(row["undecodable"] for row in damaged)
    return refusals(files) + [
        f"no condition on a field can match {plural(count, 'message')} that cannot be decoded, "
        f"such as some of {row['topic']} in episode {row['episode_id']}"
        for row in damaged[:1]
    ]


def dropped(topics: list[Row]) -> list[str]:
    places = sorted((row["episode_id"], row["topic"]) for row in topics if row["has_dropped"])
    return [
        f"ingest left out some messages of {topic} in {plural(len(places), 'episode')}, such as "
        f"{episode_id}; the view `topics` says why"
        for episode_id, topic in places[:1]
    ]


def read_twice(shared_places: list[Row]) -> list[str]:
    """A bag that was ingested during its upload is an episode, and so is the whole bag."""
    episodes: dict[str, set[str]] = defaultdict(set)
    for row in shared_places:
        episodes[row["place"]].add(row["episode_id"])
    places = sorted(place for place, ids in episodes.items() if len(ids) > 1)
    return [
        f"messages may be counted twice, since the query reads {plural(len(places), 'source')} "
        f"both before and after a change, such as {place} (episodes "
        f"{some(sorted(episodes[place]), 3)}). Leave the older out by a condition."
        for place in places[:1]
    ]


def partly_video(files: list[Decoded]) -> list[str]:
    """Where all of it is video, a query that names a field fails instead."""
    videos = [each.source for each in files if each.source.is_video]
    return [
        f"{source.topic} is video in {plural(len(videos), 'episode')}, such as "
        f"{source.episode_id}, so its fields are NULL there"
        for source in videos[:1]
        if len(videos) < len(files)
    ]


def with_nan(query: str, files: list[Decoded], wanted: Wanted) -> list[str]:
    if re.search(r"isnan|isfinite|'nan'", query, re.IGNORECASE):
        return []
    names = {name for each in files for name in each.layout.with_nan}
    return [
        f"{name} holds NaN, which SQL takes to be above every number. Test for it with isnan(), "
        f"or use {name}_peak or {name}_by_name, where it is NULL."
        for name in sorted(names)
        if name.lower() in wanted.names
    ]
