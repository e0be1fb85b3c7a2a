"""A take as one try at a trial: its outcome, its standing, and whether it counts.

The catalog decides these. Only while a change is on its way there are they worked out here, in
the catalog's order of rank: a person's label or release, then the sidecar, then the recording.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hflow.catalog.definition import DISCARDED
from hflow.episode.metadata import as_fields
from hflow.errors import StoreError
from hflow.record import flag
from hflow.record.take import SIDECAR, Take, folder_name, read_sidecar
from hflow.text import TRUTHS
from hflow.ui.collect.catalog_entries import CatalogEntry
from hflow.ui.collect.plan import PlannedTrial, Settings
from hflow.ui.collect.processes import CUT_SHORT


@dataclass(eq=False)
class Attempt:
    trial: PlannedTrial
    take: Take
    scripts_outcome: bool | None = None
    """The one that it ended with."""
    entry: CatalogEntry | None = None
    is_missing: bool = False
    is_being_judged: bool = False
    is_catalogued: bool = False
    """Whether the catalog has its sidecar as that now is."""
    relabelling: dict[str, str | None] = field(default_factory=dict)
    """Labels that are about to be set or withdrawn, so that the operator's word stands."""

    @property
    def outcome(self) -> bool | None:
        if entry := self._current_entry:
            return entry.success
        given = truth_of(self._field("success"))
        return self.recorded_outcome if given is None else given

    @property
    def recorded_outcome(self) -> bool | None:
        """The one in the recording itself, which can be overruled but not withdrawn."""
        entry = self.entry
        return entry.recorded_success if entry and self._has_verdict else self.scripts_outcome

    @property
    def is_discarded(self) -> bool:
        if entry := self._current_entry:
            return DISCARDED in entry.reasons
        if self.entry and DISCARDED in self.entry.released and DISCARDED not in self.relabelling:
            return False
        return truth_of(self._field(DISCARDED) or False) is not False

    @property
    def counts(self) -> bool:
        return not (self.is_missing or self.is_discarded)

    @property
    def faults(self) -> list[str]:
        """What the pipeline or a person quarantined it for."""
        reasons = self.entry.reasons if self.entry else []
        return [reason for reason in reasons if reason != DISCARDED]

    @property
    def alerts(self) -> list[str]:
        """What the recorder saw go wrong with its streams, which may be too little for a gate."""
        alerts = str(self.take.metadata.get("recorder_alerts", "")).split(", ")
        return [alert for alert in alerts if alert not in ("", "disk_low")]

    @property
    def standing(self) -> str:
        """Its status, or what stands in for one."""
        if self.is_discarded:
            return DISCARDED
        if self.is_missing:
            return "missing"
        if self.faults:
            return "quarantined"
        if self.entry and self.entry.status == "ok":
            return "doubtful" if self.alerts and not self.entry.released else "ok"
        if self.is_being_judged:
            return "checking"
        return "pending" if self._current_entry else "unchecked"

    @property
    def _has_verdict(self) -> bool:
        return self.entry is not None and (self.is_catalogued or self.entry.status == "ok")

    @property
    def _current_entry(self) -> CatalogEntry | None:
        is_current = (self.is_catalogued or self.is_missing) and not self.relabelling
        return self.entry if is_current else None

    def _field(self, name: str) -> object:
        label = self.relabelling.get(name, self.entry and self.entry.labels.get(name))
        return label or self.take.metadata.get(name)


def truth_of(value: object) -> bool | None:
    return {"true": True, "false": False}.get(TRUTHS.get(str(value).strip().lower(), ""))


def take_at(path: Path) -> Take:
    """A take that has ended. If that was by its recorder's death, it is discarded here."""
    take, is_abandoned = Take(path), flag.is_abandoned(left := path.with_name(flag.NAME))
    take.metadata = read_sidecar(path.with_name(SIDECAR))
    if is_abandoned and "recorder_drops" not in take.metadata:  # a copy may keep a stale flag
        with suppress(StoreError, OSError):  # it has no footer, so it is quarantined in any case
            take.describe(**CUT_SHORT)
            left.unlink()
    return take


def earlier_takes(recordings: Path, dataset: str) -> list[Take]:
    """Those of any operator, oldest first. Letter case does not tell datasets apart."""
    folders = (each for each in recordings.glob("*") if _alike(each.name, folder_name(dataset)))
    paths = (path for folder in folders for path in folder.glob("*/*/*/*.mcap"))
    takes = map(take_at, sorted(paths, key=lambda path: path.parent.name))
    return [take for take in takes if _alike(as_fields(take.metadata).get("dataset", ""), dataset)]


def as_spelled_in(takes: Sequence[Take], settings: Settings) -> Settings:
    """So that a change of letter case does not make two datasets or two tasks of one."""
    described = [as_fields(take.metadata) for take in takes]
    spelled = {}
    for name, typed in ("dataset", settings.dataset), ("task", settings.task):
        known = [each[name] for each in described if name in each and _alike(each[name], typed)]
        spelled[name] = known[-1] if known and typed not in known else typed
    return settings.model_copy(update=spelled)


def attempts_at(trials: Sequence[PlannedTrial], takes: Sequence[Take]) -> Iterator[Attempt]:
    """The takes of these trials' conditions, even those beyond the number that is now asked for."""
    exact = {trial.condition.name: trial.condition for trial in trials}
    folded = {name.casefold(): condition for name, condition in exact.items()}
    for take in takes:
        fields = as_fields(take.metadata)
        name, number = fields.get("condition", fields.get("task", "")), fields.get("trial", "")
        if (condition := exact.get(name) or folded.get(name.casefold())) and number.isdecimal():
            yield Attempt(PlannedTrial(condition, int(number)), take)


def _alike(one: str, other: str) -> bool:
    return one.casefold() == other.casefold()
