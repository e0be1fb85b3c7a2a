"""What a run did, and how the episodes in its scope stand afterwards."""

from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field
from pathlib import PurePath

import duckdb

from hflow.catalog import queries
from hflow.catalog.catalog import Catalog
from hflow.catalog.definition import Definition
from hflow.catalog.gates import bound_gates
from hflow.catalog.outdated import Outdated, by_cause, describe, outdated_results
from hflow.catalog.reader import Reader
from hflow.catalog.records import Result
from hflow.catalog.unchecked import Unchecked, unchecked_among
from hflow.catalog.undeclared_fields import undeclared_field_warnings
from hflow.episode.endings import ENDING_CUT, cut_short
from hflow.errors import HflowError
from hflow.importers.writer import WARNINGS
from hflow.progress import OnProgress
from hflow.run.sources.intake import Intake
from hflow.units import format_bytes, format_duration, format_hours, plural, some

MOST_LISTED = 5


@dataclass(frozen=True)
class Failure:
    """A `step` that failed with an `error` on the episode `episode_id`, from `source_uri`."""

    episode_id: str
    source_uri: str
    step: str
    error: str


@dataclass(frozen=True)
class EpisodeStatus:
    """An episode's `status` after a run, with the `reasons` for any quarantine.

    `episode_id` and `source_uri` identify the episode.
    """

    episode_id: str
    source_uri: str
    status: str
    reasons: list[str]


@dataclass
class RunReport:
    """What a run did, in how many `seconds`, up to the catalog's `commit`. Print it for a summary.

    `statuses` counts the run's episodes by status, and `hours`, `source_bytes` and
    `canonical_bytes` give their size. `failures` lists the steps that crashed, and `warnings` say
    what to check.
    """

    run_id: str | None
    """The run's id. None if there was nothing to do, in which case nothing was written."""
    commit: int
    seconds: float
    processed: int
    """How many episodes some step ran on."""
    statuses: Counter[str] = field(default_factory=Counter)
    hours: float = 0.0
    source_bytes: int = 0
    canonical_bytes: int = 0
    quarantined: dict[str, list[str]] = field(default_factory=dict)
    """The reasons for each quarantined episode, by its source."""
    episodes: list[EpisodeStatus] = field(default_factory=list)
    """The episodes that had steps to run, or whose metadata changed."""
    pending_elsewhere: int = 0
    """How many episodes outside this run are `pending`."""
    failures: list[Failure] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """Files that could not be opened, and gates that could not be judged."""
    deferred: dict[str, str] = field(default_factory=dict)
    """The sources that seem to be still being written, each with the reason."""
    warnings: list[str] = field(default_factory=list)
    outdated: list[Outdated] = field(default_factory=list)
    """What an earlier release made in the whole workspace, and is still to be refreshed."""
    _unchecked: Unchecked = field(default_factory=Unchecked)

    @property
    def succeeded(self) -> bool:
        """Whether the run did its job. A quarantined episode does not count against that."""
        return not self.failures and not self.errors

    def __str__(self) -> str:
        lines = [*self._totals(), *self._reasons(), *self._not_checked(), *self._left()]
        lines += describe(self.outdated)
        return "\n".join(lines + troubles(self))

    __repr__ = __str__

    def _totals(self) -> list[str]:
        did = f"Processed {plural(self.processed, 'episode')} in {format_duration(self.seconds)}."
        if not self.processed:
            did = "No step needed to run." if self.run_id else "Nothing to do."
        counts = ", ".join(f"{self.statuses[s]:,} {s}" for s in ("ok", "quarantined", "pending"))
        scope = f"{plural(self.statuses.total(), 'episode')}, {format_hours(self.hours)}"
        lines = [did, f"{scope}: {counts}"] if self.statuses else [did]
        if self.source_bytes:
            saved = self.source_bytes - self.canonical_bytes
            lines.append(
                f"{format_bytes(self.source_bytes)} of recordings are "
                f"{format_bytes(self.canonical_bytes)} in canonical form: "
                f"{format_bytes(abs(saved))} ({abs(saved) / self.source_bytes:.0%}) "
                f"{'saved' if saved >= 0 else 'more'}"
            )
        return lines

    def _sources_by_reason(self) -> dict[str, list[str]]:
        sources: dict[str, list[str]] = {}
        for source, reasons in sorted(self.quarantined.items()):
            for reason in reasons:
                sources.setdefault(reason, []).append(source)
        return sources

    def _reasons(self) -> list[str]:
        sources = self._sources_by_reason()
        width = max(map(len, sources), default=0)
        ranked = sorted(sources.items(), key=lambda item: (-len(item[1]), item[0]))
        lines = [f"  {reason:{width}}  {len(own):>4,}  {_names(own)}" for reason, own in ranked]
        return ["Quarantined, and kept (`hflow show EPISODE` says more):", *lines] if lines else []

    def _not_checked(self) -> list[str]:
        notes = [*self._unchecked.about_state(), *self._unchecked.about_cameras()]
        return ["Ok, but not fully checked:", *(f"  {note}" for note in notes)] if notes else []

    def _left(self) -> list[str]:
        lines = []
        if self.deferred:
            lines.append(f"Left for the next run, as still being written: {len(self.deferred):,}")
            lines += [f"  {path}: {why}" for path, why in list(self.deferred.items())[:MOST_LISTED]]
        if self.pending_elsewhere:
            lines.append(
                f"Pending elsewhere in the workspace: {plural(self.pending_elsewhere, 'episode')}. "
                "Run with no source to catch up."
            )
        return lines


def troubles(report: RunReport) -> list[str]:
    """The failures, warnings and errors, in words."""
    by_step: dict[str, list[Failure]] = {}
    for failure in report.failures:
        by_step.setdefault(failure.step, []).append(failure)
    lines = [
        f"Step {step} failed on {plural(len(own), 'episode')}: "
        f"{_names([failure.source_uri for failure in own])}\n  {own[0].error}\n"
        f"  See: hflow show {own[0].episode_id[:12]}"
        for step, own in by_step.items()
    ]
    lines += [f"Warning: {warning}" for warning in report.warnings]
    return lines + [f"Error: {error}" for error in report.errors]


def failure_of(result: Result, intake: Intake) -> Failure:
    name = intake.episodes[result.episode_id].name
    return Failure(result.episode_id, name, result.step, result.error or "")


def report_on(
    catalog: Catalog,
    ran: Definition,
    report: RunReport,
    intake: Intake,
    assigned: Container[str],
    on_progress: OnProgress = lambda progress: None,
) -> RunReport:
    """The report, filled in with how its episodes stand in the catalog, whoever wrote last.

    The derived table is first brought up to date, so that this and later queries are quick.
    """
    catalog.catch_up()
    try:
        catalog.update_derived_table(on_progress)
    except (HflowError, OSError, duckdb.OperationalError) as error:
        report.warnings.append(f"queries stay slower until a run can store their table: {error}")
    active, report.commit = catalog.snapshot.pipeline or ran, catalog.snapshot.commit
    reader = catalog.reader(ran if ran == active else active)
    if not ran.same_choices(active):
        report.warnings.append(
            "the workspace's active pipeline is no longer the one that ran here. "
            "These statuses are those of the active one."
        )
    ok = set()
    for each in queries.standings(reader, intake.scope):
        if not (episode := intake.episodes.get(episode_id := each.episode_id)):
            continue
        report.statuses[each.status] += 1
        if each.status == "ok":
            ok.add(episode_id)
        report.hours += (each.duration_s or 0) / 3600
        if each.size_bytes:
            report.source_bytes += episode.source_bytes
            report.canonical_bytes += each.size_bytes
        if each.reasons:
            report.quarantined[episode.name] = each.reasons
        if episode_id in assigned or episode_id in intake.changed_fields:
            report.episodes.append(
                EpisodeStatus(episode_id, episode.name, each.status, each.reasons)
            )
    report.pending_elsewhere = queries.count_of_pending(reader) - report.statuses["pending"]
    if ok:
        report._unchecked = unchecked_among(reader, ok)
    report.deferred, report.errors = dict(intake.deferred), list(intake.errors)
    report.outdated = by_cause(outdated_results(reader, None))
    if report.run_id and report.processed:
        report.warnings += _ingest_warnings(reader, report.run_id, intake)
    report.warnings += undeclared_field_warnings(reader, intake.episodes, intake.labels)
    if (report.statuses["pending"] or report.pending_elsewhere) and not report.failures:
        gates = bound_gates(reader.snapshot, reader.pipeline)
        report.errors += [gate.problem for gate in gates if gate.problem]
    return report


def _ingest_warnings(reader: Reader, run_id: str, intake: Intake) -> list[str]:
    undecodable = queries.undecodable_topics(reader, run_id, MOST_LISTED)
    imported = queries.ingested_by_field(reader, run_id, WARNINGS, MOST_LISTED)
    shortened = queries.ingested_by_field(reader, run_id, ENDING_CUT, MOST_LISTED)
    remedy = "If only idle time was trimmed, give the trim keep_ending=True."
    imported |= {f"{cut_short(topics)}. {remedy}": own for topics, own in shortened.items()}
    return [
        f"{topic} is copied but does not decode, in {plural(count, 'episode')}: {note}"
        for topic, note, count in undecodable
    ] + [
        f"{_names(sorted(intake.episodes[each].name for each in episodes))}: {warning}"
        for warning, episodes in imported.items()
    ]


def _names(sources: list[str]) -> str:
    return some([PurePath(source).name for source in sources], 3)
