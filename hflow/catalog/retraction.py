"""Find the results that a change outdates, under every step key and not just the active ones.

Otherwise going back a version would bring stale evidence to life.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping

from hflow.catalog.definition import INGEST, Definition
from hflow.catalog.reader import Reader
from hflow.catalog.records import Row
from hflow.catalog.watched import EVERYTHING

METADATA_CHANGED = "metadata changed"
ChangedFields = Mapping[str, Mapping[str, str | None]]
"""For each episode, the fields' new values. None where a field falls back on another source."""


def readers_of(reader: Reader, changed: ChangedFields) -> list[Row]:
    """Retractions of the results that read a field which has changed."""
    if not changed:
        return []
    found = []
    for result in reader.stream(f"""
        SELECT episode_id, step_key, run_id, inputs FROM stored.live_results
        WHERE inputs IS NOT NULL AND {reader.among("episode_id", changed)}"""):
        read, fields = json.loads(result["inputs"])["metadata"], changed[result["episode_id"]]
        if EVERYTHING in read or any(
            name in read and (new is None or new != read[name]) for name, new in fields.items()
        ):
            found.append(result | {"reason": METADATA_CHANGED})
    return found


def with_dependants(
    reader: Reader, pipelines: Iterable[Definition], retractions: list[Row]
) -> list[Row]:
    """The retractions, each once, and those of the results that were built on them."""
    found = {(row["episode_id"], row["step_key"]): row for row in reversed(retractions)}
    if not found:
        return []
    builds_on: dict[str, dict[str, str]] = defaultdict(dict)
    for pipeline in pipelines:
        for step in pipeline.steps[1:]:
            for used in map(pipeline.step, (INGEST, *step.uses)):
                builds_on[step.key] |= {used.key: used.name, **builds_on[used.key]}
    scope = reader.among("episode_id", {episode_id for episode_id, _ in found})
    query = f"SELECT episode_id, step_key, run_id FROM stored.live_results WHERE {scope}"
    for result in reader.stream(query):
        episode_id = result["episode_id"]
        for key, name in builds_on[result["step_key"]].items():
            if (episode_id, key) in found:
                link = episode_id, result["step_key"]
                found.setdefault(link, result | {"reason": f"follows {name}"})
    return list(found.values())
