"""What a run found out about its recordings, as a first look for someone who is new to them."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from hflow.catalog.meanings import OF_FAULTS, gate_meanings
from hflow.catalog.quality import FEWEST_EPISODES
from hflow.catalog.reader import Reader
from hflow.catalog.records import Row
from hflow.run.report import RunReport, troubles
from hflow.units import format_duration, listed, plural, some

MOST_LISTED, MOST_TOPICS, LONGEST_TASK = 5, 12, 70
ADVICE = "Nothing was kept. To play and curate these: hflow run SOURCE -w workspace, then hflow ui"
NAME = "source_uri || coalesce('#' || source_part, '')"
TASKS = """
    SELECT task, count(*) AS episodes, median(duration_s) AS duration_s,
        count(*) FILTER (NOT success) AS failed
    FROM episodes GROUP BY task ORDER BY episodes DESC, task"""
TOPICS = """
    SELECT topic, mode(schema ORDER BY schema) AS schema, count(*) AS episodes,
        median((messages_out - 1) / nullif(duration_s, 0)) FILTER (messages_out > 1) AS rate_hz
    FROM topics JOIN (SELECT episode_id, duration_s FROM episodes) USING (episode_id)
    GROUP BY topic ORDER BY episodes DESC, topic"""
FINDINGS = f"""
    SELECT name, count(DISTINCT episode_id) AS episodes, min({NAME}) AS example
    FROM intervals JOIN (SELECT episode_id, source_uri, source_part, status FROM episodes)
    USING (episode_id) WHERE status = 'ok' AND list_contains(?, name)
    GROUP BY name ORDER BY episodes DESC, name"""
LOWEST = f"""
    SELECT {NAME} AS source, quality_score, why
    FROM quality JOIN (SELECT episode_id, source_uri, source_part, status FROM episodes)
    USING (episode_id) WHERE status = 'ok'
    ORDER BY len(why) = 0, quality_score, episode_id LIMIT {MOST_LISTED}"""
COPIES = f"""
    SELECT list({NAME} ORDER BY {NAME}) AS sources
    FROM duplicates JOIN (SELECT episode_id, source_uri, source_part FROM episodes)
    USING (episode_id) GROUP BY duplicate_group ORDER BY 1"""


@dataclass(frozen=True, repr=False)
class Inspection:
    """What `hflow.inspect` found. Each list holds dicts, and printing it gives a summary.

    `run` is the report of its run. `tasks` and `topics` count the episodes that have each.
    `dataset_faults` has the rows of that view, and `duplicates` has the sources in each group of
    copies.
    """

    run: RunReport
    tasks: list[Row]
    topics: list[Row]
    dataset_faults: list[Row]
    findings: list[Row]
    """Faults that quarantine nothing, by the name of their intervals."""
    duplicates: list[Row]
    lowest: list[Row]
    """The `ok` episodes with the lowest quality scores, those with a reason first."""
    _folder: str
    """The folder that all the sources are in. Printed names leave it out."""
    _meanings: Mapping[str, str] = field(default_factory=dict)
    """Of the gates."""

    @property
    def succeeded(self) -> bool:
        """Whether the inspection did its job. Finding faults does not count against that."""
        return self.run.succeeded

    def __repr__(self) -> str:
        sections = {
            "What it holds": self._contents(),
            "What is wrong": self._faults() or ["The checks found nothing."],
            "Watch these first": self._to_watch(),
            "Also": [*self.run._not_checked(), *self.run._left(), *troubles(self.run)],
        }
        shown = ("\n  ".join([title, *lines]) for title, lines in sections.items() if lines)
        return "\n\n".join([*shown, ADVICE])

    def _contents(self) -> list[str]:
        total = self.run.statuses.total()
        tasks = [
            f"{_task(row['task'])}: {plural(row['episodes'], 'episode')}"
            + (f" of about {format_duration(row['duration_s'])}" if row["duration_s"] else "")
            + (f", {row['failed']:,} labelled as failed" if row["failed"] else "")
            for row in self.tasks
        ]
        topics = [
            f"{row['topic']}: {row['schema'] or 'no schema'}"
            + (f", {row['rate_hz']:.3g} Hz" if row["rate_hz"] else "")
            + (f", in {row['episodes']:,} of the episodes" if row["episodes"] < total else "")
            for row in self.topics
        ]
        size = f"{plural(total, 'episode')}, {format_duration(self.run.hours * 3600)} in all"
        return [size, *_at_most(tasks, MOST_LISTED), *_at_most(topics, MOST_TOPICS)]

    def _faults(self) -> list[str]:
        barred = [
            f"{reason} would quarantine {plural(len(own), 'episode')}: {self._names(own)}"
            + (f"\n    The rule: {self._meanings[reason]}" if reason in self._meanings else "")
            for reason, own in self.run._sources_by_reason().items()
        ]
        whole = [
            f"{row['topic'] or row['fault']}, in {plural(row['episodes'], 'episode')}: "
            f"{row['detail']}"
            for row in self.dataset_faults
        ]
        lesser = [
            f"{row['name']} in {plural(row['episodes'], 'episode')} that would still be ok, "
            f"such as {self._names([row['example']])}"
            + (f": {OF_FAULTS[row['name']]}" if row["name"] in OF_FAULTS else "")
            for row in self.findings
        ]
        copies = [
            f"Copies of one another: {self._names(row['sources'])}" for row in self.duplicates
        ]
        return [*barred, *_at_most(whole, MOST_TOPICS), *lesser, *_at_most(copies, MOST_LISTED)]

    def _to_watch(self) -> list[str]:
        if not self.lowest:
            needs = f"a moving arm, and {FEWEST_EPISODES} episodes of a task"
            return [f"None is ranked. That takes {needs}."]
        return [
            f"{self._names([row['source']])} scores {row['quality_score']:.2f}: "
            + "; ".join(row["why"][:2])
            for row in self.lowest
            if row["why"]
        ] or ["No episode stands out from the others of its task."]

    def _names(self, sources: list[str]) -> str:
        return some([source.removeprefix(self._folder) for source in sources], 3)


def inspection_of(run: RunReport, reader: Reader, faults: Iterable[str]) -> Inspection:
    """`faults` are the names of the intervals that count as such."""
    ends = reader.fetch("SELECT min(source_uri) AS a, max(source_uri) AS z FROM episodes")[0]
    shared = os.path.commonprefix([ends["a"] or "", ends["z"] or ""])  # noqa: RUF071 (URLs too)
    return Inspection(
        run,
        reader.fetch(TASKS),
        reader.fetch(TOPICS),
        reader.fetch("FROM dataset_faults ORDER BY episodes DESC, fault, topic, detail"),
        reader.fetch(FINDINGS, list(faults)),
        reader.fetch(COPIES),
        reader.fetch(LOWEST),
        shared[: max(shared.rfind("/"), shared.rfind(os.sep)) + 1],
        gate_meanings(reader.snapshot, reader.pipeline),
    )


def _at_most(lines: list[str], most: int) -> list[str]:
    return [line.strip() for line in listed(lines, most)]


def _task(task: str | None) -> str:
    if not task:
        return "No task given"
    return f"Task {task if len(task) <= LONGEST_TASK else task[:LONGEST_TASK] + '...'!r}"
