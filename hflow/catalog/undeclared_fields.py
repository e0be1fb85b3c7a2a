"""Warnings about transforms that read a field without seeing the value that the catalog has.

Ingest stores what each transform read. So the warning stands until the field is declared, and also
comes when a sidecar or a label arrives after the ingest.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from hflow.catalog.reader import Reader
from hflow.catalog.records import Inputs, Registration
from hflow.catalog.watched_metadata import EVERYTHING, merged_fields
from hflow.units import plural, some

LATEST_ATTEMPTS = """
    SELECT episode_id, inputs, metadata FROM (
        SELECT DISTINCT ON (episode_id) episode_id, step_key, run_id, inputs FROM stored.results
        WHERE step_key = ? AND {scope} ORDER BY episode_id, "commit" DESC
    ) LEFT JOIN stored.ingests USING (episode_id, step_key, run_id)
    WHERE contains(inputs, '"undeclared"')"""
"""Failed ones too, since a missing field is a likely cause."""


def undeclared_field_warnings(
    reader: Reader, episodes: Mapping[str, Registration], labels: Mapping[str, Mapping[str, str]]
) -> list[str]:
    """One for each transform and field, about these episodes."""
    if not (reader.pipeline and reader.pipeline.transforms and episodes):
        return []
    declared, ingest = reader.pipeline.declared_fields, reader.pipeline.ingest
    reader = reader.about(episodes)
    query = LATEST_ATTEMPTS.format(scope=reader.among("episode_id", episodes.keys()))
    missed: dict[tuple[str, str], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for row in reader.stream(query, ingest.key):
        episode, labelled = episodes[row["episode_id"]], labels.get(row["episode_id"], {})
        outside = {**episode.metadata, **labelled}
        merged = merged_fields(row["metadata"] or {}, episode.metadata, labelled)
        for transform, read in Inputs.parse(row["inputs"]).undeclared.items():
            for asked_for, name, seen in _reads(read, outside.keys() - declared[transform]):
                if seen not in (outside[name], merged[name]):  # these differ for a trimmed task
                    missed[transform, asked_for][episode.name].add(name)
    return [_warning(*key, missed[key], declared[key[0]]) for key in sorted(missed)]


def _reads(
    read: Mapping[str, str | None], names: Collection[str]
) -> Iterator[tuple[str, str, str | None]]:
    """For each of the fields that it looked at: what it asked for, the field, and what it saw."""
    everything = json.loads(read.get(EVERYTHING) or "{}")
    for name in names:
        if name in read:
            yield name, name, read[name]
        elif EVERYTHING in read:
            yield EVERYTHING, name, everything.get(name)


def _warning(
    transform: str, field: str, by_source: Mapping[str, set[str]], declared: Collection[str]
) -> str:
    where = f"in {plural(len(by_source), 'episode')}, such as {min(by_source)}"
    if field == EVERYTHING:
        names = sorted(set().union(*by_source.values()))
        return (
            f"transform {transform} reads all metadata at once, but does not see what a sidecar, "
            f"the path or a label says of {some(names)} {where}. Read the fields that it needs "
            "by name, and declare them in its decorator with fields=[...]."
        )
    return (
        f"transform {transform} reads the field {field!r}, but does not see the value that a "
        f"sidecar, the path or a label gives it {where}. Declare it in the transform's decorator "
        f"with fields={json.dumps([*declared, field], ensure_ascii=False)}, and run again."
    )
