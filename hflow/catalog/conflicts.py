"""What a commit must do differently where others have written about its episodes meanwhile.

A writer works from the snapshot that it started with. These rules are applied to the snapshot that
its commit really follows, so every live result rests on the file, the metadata and the earlier
results that count at that commit.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from hflow.catalog import queries
from hflow.catalog.reader import Reader
from hflow.catalog.records import (
    FileOutcome,
    Inputs,
    Label,
    Record,
    Registration,
    Result,
    Retraction,
)
from hflow.catalog.retraction import changed_fields, readers_of, with_dependants
from hflow.catalog.watched_metadata import WatchedMetadata, changed_outside, merged_fields

CONTESTED_BY = ("results", "retractions", "labels", "registrations")
"""The tables in which another writer's row can put a commit about the same episode in doubt."""


class OvertakenError(Exception):
    """A batch's plan for some files is not committed, and has to be made again."""


class Sorted(NamedTuple):
    wanted: list[Result]
    stale: list[Result]
    """They were made from something that has changed since, and are still to be made."""


def sort_out(reader: Reader, results: Sequence[Result], contested: Collection[str]) -> Sorted:
    """A result that another writer has stored first is neither wanted nor stale."""
    episodes = {result.episode_id for result in results}.intersection(contested)
    if not episodes:
        return Sorted(list(results), [])
    standing, found = _Standing(reader, episodes), Sorted([], [])
    for result in results:
        if result.episode_id not in episodes:
            found.wanted.append(result)
        elif standing.has(result):
            continue
        elif standing.supports(result):
            standing.add(result)
            found.wanted.append(result)
        else:
            found.stale.append(result)
    return found


def late_retractions(
    reader: Reader, records: Iterable[Record], contested: Collection[str]
) -> list[Retraction]:
    """Of the results that the records outdate, and that their writer has not seen.

    Raises `OvertakenError` for a batch's plan, which rests on who came to an episode first.
    """
    own = [each for each in records if getattr(each, "episode_id", None) in contested]
    if any(isinstance(each, FileOutcome) for each in own):
        raise OvertakenError
    retractions = [each for each in own if type(each) is Retraction]
    registered = {each.episode_id: each for each in own if isinstance(each, Registration)}
    changed: dict[str, dict[str, str | None]] = {}
    if registered:
        before = queries.registrations(reader, registered)
        changed = changed_fields(before, registered, queries.labels(reader, registered))
    for label in (each for each in own if isinstance(each, Label)):
        changed.setdefault(label.episode_id, {})[label.field] = label.value
    known = {each.link for each in retractions}
    live = {each.link for each in queries.live_results(reader, {link[0] for link in known})}
    retractions = [each for each in retractions if each.link in live]
    found = with_dependants(reader, [*readers_of(reader, changed), *retractions])
    return [each for each in found if each.link not in known]


class _Standing:
    """What counts for some episodes, with the results of the commit that are wanted so far."""

    def __init__(self, reader: Reader, episodes: Collection[str]) -> None:
        live = list(queries.live_results(reader, episodes))
        replaceable = queries.awaiting_replacement(reader, episodes)
        files, labels = queries.files_by_result(reader, episodes), queries.labels(reader, episodes)
        self._live = {(each.episode_id, each.step_key): each.link in replaceable for each in live}
        """Whether each is to be replaced."""
        self._runs = {(each.episode_id, each.step, each.run_id) for each in live}
        self._added: set[tuple[str, str]] = set()
        self._files = {
            each.link[:2]: files[each.link].object for each in live if each.link in files
        }
        self._metadata = {
            episode_id: (episode.metadata, labels.get(episode_id, {}))
            for episode_id, episode in queries.registrations(reader, episodes).items()
        }

    def has(self, result: Result) -> bool:
        is_replaceable = self._live.get((result.episode_id, result.step_key))
        return is_replaceable is not None and not (is_replaceable and result.replaces_for)

    def supports(self, result: Result) -> bool:
        episode_id, inputs = result.episode_id, Inputs.parse(result.inputs)
        if not (file := result.made_on):  # an ingest
            return not changed_outside(inputs.metadata, *self._metadata.get(episode_id, ({}, {})))
        metadata = WatchedMetadata(merged_fields(file.metadata, *self._metadata[episode_id]))
        return (
            self._files.get((episode_id, file.step_key)) == file.object
            and metadata.agrees_with(inputs.metadata)
            and all(self._counts(episode_id, *used) for used in inputs.uses.items())
        )

    def add(self, result: Result) -> None:
        if not result.error:
            self._added.add((result.episode_id, result.step))
            if file := result.canonical:
                self._files[result.episode_id, result.step_key] = file.object

    def _counts(self, episode_id: str, step: str, run_id: str) -> bool:
        return (episode_id, step, run_id) in self._runs or (episode_id, step) in self._added
