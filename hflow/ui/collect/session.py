"""The course of a session: countdown, take, rest, and what each key does to them.

All that must outlast the session is in its takes' sidecars and in the catalog. A key that cannot
do its work raises a UsageError that says why.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Protocol

from hflow.catalog.definition import DISCARDED
from hflow.errors import NotFoundError, UsageError
from hflow.ui.collect.attempts import Attempt, take_at, truth_of
from hflow.ui.collect.plan import PlannedTrial, Settings
from hflow.ui.collect.processes import CUT_SHORT, LinkMessage

COUNTDOWN_S = 3.0
TOO_SOON_S = 0.5
"""An arrow this early in a phase was meant for what came before it."""


class Phase(StrEnum):
    COUNTDOWN = "countdown"
    RECORDING = "recording"
    SAVING = "saving"
    REST = "rest"
    DONE = "done"
    STOPPED = "stopped"


class RecordingScript(Protocol):
    """It answers through the session's `on_started`, `on_stopped` and `on_failure`."""

    def is_ready(self) -> bool: ...
    def start(self, metadata: LinkMessage) -> None: ...
    def stop(self, metadata: LinkMessage) -> None: ...
    def obstacle(self) -> str | None:
        """Why a take that began now would be spoilt."""


class Session:
    def __init__(
        self,
        settings: Settings,
        trials: Sequence[PlannedTrial],
        earlier: Sequence[Attempt],
        rig: RecordingScript,
        judge: Callable[[Attempt], None],
        clock: Callable[[], float],
    ) -> None:
        self.settings, self.trials, self.attempts = settings, trials, list(earlier)
        self._rig, self._judge, self._clock = rig, judge, clock
        self.latest: Attempt | None = None
        """The last take that was finished in this session, which the keys are about."""
        self.notice: str | None = None
        self.phase_number = 0
        """It tells a key that was pressed in this phase from one that was held up on its way."""
        self._trial: PlannedTrial | None = None
        self._next: PlannedTrial | None = None
        self._path: Path | None = None
        self._ending: LinkMessage = {}
        self._then_stops = False
        self._enter(Phase.COUNTDOWN if self.remaining() else Phase.DONE)
        for attempt in earlier:
            judge(attempt)

    def remaining(self) -> list[PlannedTrial]:
        """Each condition needs its number of kept takes, whatever trials those were."""
        kept = [each.trial for each in self.attempts if each.counts]
        taken, filled, remaining = set(kept), Counter(trial.condition for trial in kept), []
        for trial in self.trials:
            if trial not in taken and filled[trial.condition] < trial.condition.trials:
                filled[trial.condition] += 1
                remaining.append(trial)
        return remaining

    @property
    def trial(self) -> PlannedTrial | None:
        """The one being recorded, or else the next."""
        return self._trial or self._next

    @property
    def current_number(self) -> int | None:
        """Of the take that the keys are about: the one being recorded, or else the latest."""
        if self._trial:
            return len(self.attempts) + 1
        return self.attempts.index(self.latest) + 1 if self.latest else None

    @property
    def is_running(self) -> bool:
        return self.phase not in (Phase.DONE, Phase.STOPPED)

    @property
    def elapsed_s(self) -> float:
        return self._clock() - self._since_s

    @property
    def limit_s(self) -> float | None:
        if self._trial and self.phase is Phase.RECORDING:
            return self._trial.condition.length_s or self.settings.length_s
        return {Phase.COUNTDOWN: COUNTDOWN_S, Phase.REST: self.settings.rest_s}.get(self.phase)

    @property
    def obstacle(self) -> str | None:
        return self._rig.obstacle() if self.phase is Phase.COUNTDOWN else None

    @property
    def offers(self) -> list[Attempt]:
        """To redo, in this order: the latest take, quarantined ones, and doubtful ones."""
        poor = [a for a in reversed(self.attempts) if a.standing in ("quarantined", "doubtful")]
        return sorted(poor, key=lambda each: (each is not self.latest, not each.faults))

    def tick(self) -> None:
        if self.obstacle:
            self._since_s = self._clock()
        elif self.limit_s is not None and self.elapsed_s >= self.limit_s:
            self._move_on()

    def advance(self, phase_number: int | None = None) -> None:
        """The right arrow: end the take, or skip the rest or the countdown."""
        if phase_number in (None, self.phase_number) and not self._is_too_soon:
            self._move_on()

    def rerecord(self, number: int | None = None) -> None:
        """The left arrow: discard a take, by default the one that is running or the latest."""
        if attempt := self._finished(number):
            self._require_kept(attempt)
            self.discard(attempt)
        elif self.phase is Phase.SAVING:
            self._ending[DISCARDED] = True
        elif not self._is_too_soon:
            self._end_take({DISCARDED: True})

    def stop(self) -> None:
        """Esc. A take that is running is kept as discarded."""
        if not self.is_running:
            return
        if self.phase is Phase.RECORDING:
            self._end_take({DISCARDED: True})
        self._then_stops = True
        if self.phase is not Phase.SAVING:
            self._enter(Phase.STOPPED)

    def resume(self) -> None:
        if self.phase is Phase.STOPPED:
            self.notice, self._then_stops = None, False
            self._enter(Phase.COUNTDOWN if self.remaining() else Phase.DONE)

    def set_outcome(self, success: bool | None, number: int | None = None) -> None:
        """By default of the latest take. During a take, that could mean either one."""
        if attempt := self._finished(number):
            self._set_outcome(attempt, success)
        elif self.phase is Phase.RECORDING:
            raise UsageError("End the take before you give its outcome.")
        elif self._ending.get(DISCARDED):
            raise self._is_discarded(len(self.attempts) + 1)
        else:
            self._ending["success"] = success

    def discard(self, attempt: Attempt) -> None:
        """Its trial comes next, after a whole rest in which to set it up."""
        if attempt.is_discarded:
            return
        if attempt.is_missing and attempt.entry:
            attempt.relabelling[DISCARDED] = "true"
        else:
            self._overrule(attempt, DISCARDED, True)
            self._reconsider()

    def keep(self, attempt: Attempt) -> None:
        """It takes the place of any take with which its trial was redone."""
        if not attempt.is_discarded:
            return
        self._require_files(attempt)
        if attempt.trial == self._trial:
            raise UsageError(
                f"The trial of take {self._number_of(attempt)} is being recorded again. "
                "End or discard this take first."
            )
        for other in self.attempts:
            if other.trial == attempt.trial and other.counts:
                self._overrule(other, DISCARDED, True)
        self._overrule(attempt, DISCARDED, None)
        self._reconsider()

    def numbered(self, number: int) -> Attempt:
        if not 0 < number <= len(self.attempts):
            raise NotFoundError(f"this session has no take {number}")
        return self.attempts[number - 1]

    def on_takes_changed(self) -> None:
        """By another hand than the operator's. That never sets a finished session going again."""
        if (upcoming := next(iter(self.remaining()), None)) == self._next:
            return
        if self.phase is Phase.DONE:
            self._enter(Phase.STOPPED)
        self._next = upcoming
        self._reconsider()

    def on_started(self, path: Path) -> None:
        self._path = path

    def on_stopped(self) -> None:
        trial, path, ending = self._trial, self._path, self._ending
        self._trial, self._path, self._ending = None, None, {}
        try:
            if trial and path:
                take = take_at(path)
                self.latest = attempt = Attempt(trial, take, truth_of(take.metadata.get("success")))
                self.attempts.append(attempt)
                take.metadata |= ending  # even if a full disk refuses it
                if ending:
                    take.describe(**ending)
                self._judge(attempt)
        finally:
            if trial:
                self._rest()

    def on_failure(self, why: str | None = None) -> None:
        """The script or its disk has failed. What there is of a take is kept as discarded."""
        self.notice, self._then_stops = why or self.notice, True
        if self._trial:
            self._ending |= CUT_SHORT
            self.on_stopped()
        elif self.is_running:
            self._enter(Phase.STOPPED)

    @property
    def _is_too_soon(self) -> bool:
        return self._clock() - self._entered_s < TOO_SOON_S

    def _finished(self, number: int | None) -> Attempt | None:
        """The take of that number or the current one, unless it is still being recorded."""
        if (number := self.current_number if number is None else number) is None:
            raise UsageError("No take has been recorded since this session began.")
        return None if self._trial and number == self.current_number else self.numbered(number)

    def _number_of(self, attempt: Attempt) -> int:
        return self.attempts.index(attempt) + 1

    def _require_kept(self, attempt: Attempt) -> None:
        if attempt.is_discarded:
            raise self._is_discarded(self._number_of(attempt))

    def _is_discarded(self, number: int) -> UsageError:
        return UsageError(f"Take {number} is discarded. To change another take, use the list.")

    def _require_files(self, attempt: Attempt) -> None:
        if not attempt.take.path.is_file():
            raise UsageError(
                f"The recording of take {self._number_of(attempt)} is gone. "
                "Put its folder back to change the take."
            )

    def _set_outcome(self, attempt: Attempt, success: bool | None) -> None:
        self._require_kept(attempt)
        self._overrule(attempt, "success", attempt.recorded_outcome if success is None else success)
        if success is None and attempt.recorded_outcome is not None:
            raise UsageError(
                f"The script wrote its outcome into take {self._number_of(attempt)}, "
                "so that stands. S or F overrules it."
            )

    def _overrule(self, attempt: Attempt, name: str, value: bool | None) -> None:
        """In the sidecar, which goes with the take. A label would outrank that, so it must go."""
        self._require_files(attempt)
        attempt.take.describe(**{name: value})
        if attempt.entry:
            attempt.relabelling[name] = None
        self._judge(attempt)

    def _move_on(self) -> None:
        match self.phase:
            case Phase.COUNTDOWN if self._next and self._rig.is_ready():
                self._start_take(self._next)
            case Phase.RECORDING:
                self._end_take({})
            case Phase.REST:
                self._enter(Phase.COUNTDOWN)

    def _start_take(self, trial: PlannedTrial) -> None:
        self._trial = trial
        dataset, operator = self.settings.dataset, self.settings.operator
        fields = {**trial.condition.fields, "dataset": dataset, "session": dataset}
        given = {name: value for name, value in {**fields, "operator": operator}.items() if value}
        self._rig.start(given | {"trial": trial.number})
        self._enter(Phase.RECORDING)

    def _end_take(self, ending: LinkMessage) -> None:
        self._ending = ending
        self._rig.stop(dict(ending))
        self._enter(Phase.SAVING)

    def _reconsider(self) -> None:
        if self.phase in (Phase.COUNTDOWN, Phase.REST, Phase.DONE):
            self._rest()

    def _rest(self) -> None:
        after = Phase.REST if self.remaining() else Phase.DONE
        self._enter(Phase.STOPPED if self._then_stops else after)

    def _enter(self, phase: Phase) -> None:
        self.phase, self.phase_number = phase, self.phase_number + 1
        self._entered_s = self._since_s = self._clock()
        self._next = next(iter(self.remaining()), None)
