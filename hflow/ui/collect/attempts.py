"""A session's takes. All that must outlast the session is in their sidecars."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hflow.catalog.definition import DISCARDED
from hflow.episode.metadata import as_fields
from hflow.errors import StoreError
from hflow.record import flag
from hflow.record.take import SIDECAR, Take, folder_name, read_sidecar
from hflow.ui.collect.link import CUT_SHORT, Message
from hflow.ui.collect.plan import Trial, key_of

TRUE = ("true", "t", "yes", "y", "1")
"""As the catalog reads the mark of a discarded take."""


@dataclass(eq=False)
class Attempt:
    """A take, as one try at a trial."""

    trial: Trial
    take: Take
    verdict: Message | None = None
    is_being_judged: bool = False

    @property
    def is_discarded(self) -> bool:
        return str(self.take.metadata.get(DISCARDED)).strip().lower() in TRUE

    @property
    def faults(self) -> list[str]:
        """What the pipeline quarantined it for."""
        reasons = self.verdict["reasons"] if self.verdict else []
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
        if self.verdict and self.verdict["reasons"] != [DISCARDED]:
            status = str(self.verdict["status"])
            return "doubtful" if status == "ok" and self.alerts else status
        return "checking" if self.is_being_judged else "unchecked"


def take_at(path: Path) -> Take:
    """A take that has ended. If that was by its recorder's death, it is discarded here."""
    take, is_abandoned = Take(path), flag.is_abandoned(left := path.with_name(flag.NAME))
    take.metadata = read_sidecar(path.with_name(SIDECAR))
    if is_abandoned and "recorder_drops" not in take.metadata:  # a copy may keep a stale flag
        with suppress(StoreError, OSError):  # it has no footer, so it is quarantined in any case
            take.describe(**CUT_SHORT)
            left.unlink()
    return take


def earlier_attempts(recordings: Path, dataset: str, trials: list[Trial]) -> list[Attempt]:
    """Those of any operator, oldest first."""
    by_key = {trial.key: trial for trial in trials}
    paths = (recordings / folder_name(dataset)).glob("*/*/*/*.mcap")
    found = []
    for take in map(take_at, sorted(paths, key=lambda path: path.parent.name)):
        fields = as_fields(take.metadata)
        if (trial := by_key.get(key_of(fields))) and fields.get("dataset") == dataset:
            found.append(Attempt(trial, take))
    return found
