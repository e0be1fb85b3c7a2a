"""What is to be hidden in each episode of a manifest. Whatever is in doubt is refused.

Evidence is taken as it is now, since detectors and reviewers may come after a manifest was pinned.
Boxes and regions count only for the very bytes that they were made on.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from hflow.catalog import extracts
from hflow.catalog.catalog import Catalog
from hflow.catalog.reader import Reader
from hflow.catalog.regions import MarkedRegion, regions_of
from hflow.catalog.sql import literal, literals
from hflow.curate.manifest import ROWS, Manifest
from hflow.curate.manifest_store import origins_of
from hflow.errors import HflowError, UsageError, choices
from hflow.redaction.request import Redaction
from hflow.steps.boxes import ENDING
from hflow.units import plural, some

VERSION = 2
"""Raised whenever a plan would give other pictures."""


class RedactionError(HflowError):
    """An episode that cannot be redacted as was asked, and therefore must not leave."""


@dataclass
class Plan:
    episode_id: str
    sha256: str
    """Of its canonical file."""
    redaction: Redaction
    box_files: list[tuple[str, str]] = field(default_factory=list)
    """Each with the name of its boxes."""
    regions: list[MarkedRegion] = field(default_factory=list)
    blanks: list[tuple[int, int]] = field(default_factory=list)

    @property
    def key(self) -> str:
        """The same key gives the same redacted file."""
        parts = self.box_files, self.regions, self.blanks
        facts = VERSION, self.sha256, self.redaction, [sorted(each) for each in parts]
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Plans:
    redaction: Redaction
    by_episode: Mapping[str, Plan]
    """An episode that has none leaves as it is stored."""
    warnings: list[str]

    def key_of(self, episode_id: str) -> str | None:
        return self.by_episode[episode_id].key if episode_id in self.by_episode else None


def plans_for(manifest: Manifest, redaction: Redaction | None) -> Plans:
    if not isinstance(redaction, Redaction | None):
        raise UsageError(
            f'redaction is {redaction!r}; give hflow.Redaction(cover="face") or the like'
        )
    redaction, reader = redaction or Redaction(), Catalog(manifest._store).reader()
    rows = manifest._read(ROWS)
    hashes = dict(zip(rows["episode_id"].to_pylist(), rows["sha256"].to_pylist(), strict=True))
    by_file: dict[str, Plan] = {}

    def plan_of(episode_id: str) -> Plan:
        """Episodes with the same bytes share one, since they will share its copy."""
        sha256 = hashes[episode_id]
        return by_file.setdefault(sha256, Plan(episode_id, sha256, redaction))

    plans = {each: plan_of(each) for each in (hashes if redaction else ())}
    _require_known_topics(reader, redaction)
    _require_known_annotations(reader, redaction)
    if redaction.cover or redaction.blank:
        for own_reader, episodes in _readers(manifest, reader, hashes):
            own = {each: plans[each] for each in episodes}
            _add_boxes(own_reader, redaction, own)
            for name in redaction.blank:
                _add_intervals(own_reader, name, _finders(name, manifest, own_reader, reader), own)
        _add_marks(reader, redaction, plans)
    for episode_id, region in regions_of(reader, hashes):
        plan = plans.setdefault(episode_id, plan_of(episode_id))
        plan.regions.append(_on_the_same_bytes(region, plan))
    return Plans(redaction, plans, list(_uncovered(reader, redaction, hashes)))


def _readers(
    manifest: Manifest, latest: Reader, hashes: Mapping[str, str]
) -> Iterator[tuple[Reader, set[str]]]:
    """Where an episode has been ingested again, its old evidence is at the manifest's commit."""
    files = latest.stream(f"FROM ({extracts.FILES}) WHERE {latest.among('episode_id', hashes)}")
    unchanged = {row["episode_id"] for row in files if row["sha256"] == hashes[row["episode_id"]]}
    if unchanged:
        yield latest, unchanged
    for origin, episodes in origins_of(manifest._store, manifest):
        if changed := episodes - unchanged:
            yield Catalog(manifest._store, origin.commit).reader(), changed


def _add_boxes(reader: Reader, redaction: Redaction, plans: Mapping[str, Plan]) -> None:
    scope = reader.among("episode_id", plans)
    for name in redaction.cover:
        if not (steps := _active_steps(reader, "artifacts", name + ENDING)):
            raise RedactionError(
                f"no step has stored boxes called {name!r} for the manifest's files, so "
                f"nothing was written. {choices(name, _box_names(reader, 'true'))} Run a step that "
                "finds them, and curate again if the episodes have been ingested again."
            )
        _require_to_have_run(reader, steps, plans)
        query = f"FROM artifacts WHERE name = {literal(name + ENDING)} AND {scope}"
        for row in reader.stream(query):
            plans[row["episode_id"]].box_files.append((name, row["sha256"]))


def _active_steps(reader: Reader, table: str, name: str) -> list[str]:
    steps = extracts.steps_that_stored(reader, table, name)
    return [step for step, is_active in steps.items() if is_active]


def _finders(name: str, manifest: Manifest, own: Reader, latest: Reader) -> list[str]:
    """The steps that look for such spans. No result of theirs must not read as no span.

    So one also counts that came after the evidence that is used, or that has left the pipeline
    since the manifest was pinned, unless another has taken its place.
    """
    pinned = {step["name"] for step in manifest.pipeline["steps"]}
    return (
        _active_steps(own, "intervals", name)
        or _active_steps(latest, "intervals", name)
        or list(pinned.intersection(extracts.steps_that_stored(latest, "intervals", name)))
    )


def _add_intervals(reader: Reader, name: str, steps: list[str], plans: Mapping[str, Plan]) -> None:
    scope = reader.among("episode_id", plans)
    _require_to_have_run(reader, steps, plans)
    unsearched = f"FROM step_runs WHERE current AND why_not NOTNULL AND {scope}"
    for row in reader.stream(f"{unsearched} AND {reader.among('step', steps)} ORDER BY episode_id"):
        raise RedactionError(
            f"the step {row['step']} could not look for {name!r} in episode {row['episode_id']} "
            f"({row['why_not']}), so nothing was written. Curate without such episodes, or have "
            "the step return empty evidence where there is nothing to find."
        )
    query = f"FROM intervals WHERE name = {literal(name)} AND start_ns NOTNULL AND {scope}"
    for row in reader.stream(query):
        plans[row["episode_id"]].blanks.append((row["start_ns"], row["end_ns"]))


def _add_marks(reader: Reader, redaction: Redaction, plans: Mapping[str, Plan]) -> None:
    for row in reader.stream(f"FROM marks WHERE current AND name IN {literals(redaction.blank)}"):
        if plan := plans.get(row["episode_id"]):
            plan.blanks.append((row["start_ns"], row["end_ns"]))


def _require_to_have_run(reader: Reader, steps: list[str], plans: Mapping[str, Plan]) -> None:
    scope = reader.among("episode_id", plans)
    for step in sorted(steps):
        query = f"SELECT episode_id FROM step_runs WHERE current AND step = {literal(step)}"
        if lacking := sorted(plans.keys() - _column(reader, f"{query} AND {scope}")):
            raise RedactionError(
                f"the step {step} has no result for {plural(len(lacking), 'episode')}, which "
                f"therefore cannot be redacted: {some(lacking)}. Nothing was written. `hflow run` "
                "runs the step, and `hflow show` says why it has not. Curate again if the episodes "
                "have been ingested again, or if the step has left the pipeline."
            )


def _on_the_same_bytes(region: MarkedRegion, plan: Plan) -> MarkedRegion:
    if region.sha256 != plan.sha256:
        raise RedactionError(
            f"a region of {region.topic} in episode {plan.episode_id} was marked on other "
            "video, so it may not lie in the right place, and nothing was written. Mark it "
            "again or withdraw it, and curate again; the view `regions` lists it."
        )
    return region


def _require_known_topics(reader: Reader, redaction: Redaction) -> None:
    """A misspelt pattern would deliver the topic."""
    if not redaction.drop_topics:
        return
    known = extracts.every_topic(reader)
    for pattern in redaction.drop_topics:
        if not any(is_named(topic, [pattern]) for topic in known):
            raise UsageError(f"no episode has a topic like {pattern!r}. {choices(pattern, known)}")


def _require_known_annotations(reader: Reader, redaction: Redaction) -> None:
    known = extracts.annotation_names(reader) if redaction.blank else []
    for name in sorted(set(redaction.blank).difference(known)):
        raise UsageError(f"no annotation is called {name!r}. {choices(name, known)}")


def is_named(topic: str, patterns: Iterable[str]) -> bool:
    return any(topic == pattern or fnmatchcase(topic, pattern) for pattern in patterns)


def _uncovered(reader: Reader, redaction: Redaction, hashes: Mapping[str, str]) -> Iterator[str]:
    if reader.has_rows_in("artifacts"):
        for name in sorted(_box_names(reader, reader.among("episode_id", hashes))):
            if name not in redaction.cover:
                yield (
                    f"the boxes called {name} are not covered; to hide what is in them, add "
                    f"--cover {name} (redaction=hflow.Redaction(cover={name!r}))"
                )


def _box_names(reader: Reader, scope: str) -> list[str]:
    query = f"SELECT DISTINCT name FROM artifacts WHERE ends_with(name, '{ENDING}') AND {scope}"
    return [name.removesuffix(ENDING) for name in _column(reader, query)]


def _column(reader: Reader, query: str) -> list[str]:
    return [next(iter(row.values())) for row in reader.stream(query)]
