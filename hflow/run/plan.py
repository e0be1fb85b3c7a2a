"""What a run would do, in words and figures."""

from collections import Counter
from dataclasses import dataclass, field

from hflow.run import planner
from hflow.run.preparation import Preparation
from hflow.units import format_hours, plural

STATUSES = "SELECT episode_id, status, reasons, duration_s FROM episodes"


@dataclass
class StatusChange:
    before: str
    after: str
    episodes: int = 0
    hours: float = 0.0
    reasons: Counter[str] = field(default_factory=Counter)


@dataclass
class Plan:
    pipeline: str
    episodes: int
    new_episodes: int
    steps: dict[str, Counter[str]]
    """For each step that would run, its episodes by reason."""
    gate_changes: list[str]
    """How its gates differ from the active pipeline's."""
    status_changes: list[StatusChange]
    """From stored evidence alone. Episodes that wait for a step are not counted."""
    deferred: dict[str, str]
    warnings: list[str]

    def __str__(self) -> str:
        scope = f"{plural(self.episodes, 'episode')}, {self.new_episodes:,} new"
        lines = [f"Pipeline {self.pipeline}: {scope}."]
        lines.append("Would run:" if self.steps else "No step would run.")
        width = max(map(len, self.steps), default=0)
        for step, reasons in self.steps.items():
            why = "; ".join(
                f"{reason} ({count:,})" if len(reasons) > 1 else reason
                for reason, count in reasons.most_common()
            )
            lines.append(f"  {step:{width}}  {plural(reasons.total(), 'episode'):>14}  {why}")
        if self.gate_changes:
            lines += ["Gates:", *(f"  {change}" for change in self.gate_changes)]
        if self.gate_changes or self.status_changes:
            lines.append(
                "On stored evidence:" if self.status_changes else "No status would change."
            )
        for change in self.status_changes:
            why = ", ".join(f"{reason} {count:,}" for reason, count in change.reasons.most_common())
            lines.append(
                f"  {change.before} -> {change.after}: {plural(change.episodes, 'episode')}, "
                f"{format_hours(change.hours)}" + (f", for {why}" if why else "")
            )
        lines += [f"Left for later: {path}: {why}" for path, why in self.deferred.items()]
        return "\n".join(lines + [f"Warning: {warning}" for warning in self.warnings])

    __repr__ = __str__


def plan_of(prepared: Preparation) -> Plan:
    definition, intake = prepared.definition, prepared.intake
    steps: dict[str, Counter[str]] = {step.name: Counter() for step in definition.steps}
    anyway = planner.for_quarantined(definition)
    quarantined = planner.quarantined_episodes(prepared.reader)
    for episode_id, planned in prepared.work.steps.items():
        is_judged = not anyway & set(planned)
        for step, reason in planned.items():
            if step in anyway or episode_id not in quarantined:
                steps[step][
                    reason + ("" if step in anyway or is_judged else ", unless quarantined")
                ] += 1
    return Plan(
        pipeline=definition.name,
        episodes=len(intake.episodes),
        new_episodes=len(intake.new),
        steps={step: reasons for step, reasons in steps.items() if reasons},
        gate_changes=_gate_changes(prepared),
        status_changes=_status_changes(prepared),
        deferred=intake.deferred,
        warnings=prepared.doubts + prepared.warnings + intake.errors,
    )


def _gate_changes(prepared: Preparation) -> list[str]:
    if not (active := prepared.catalog.snapshot.pipeline):
        return []
    old, new = ({gate.name: gate for gate in d.gates} for d in (active, prepared.definition))
    changes = [f"{name} is removed" for name in old if name not in new]
    for name, gate in new.items():
        if name not in old:
            changes.append(f"{name} is added: {gate.condition}")
        elif gate.condition != old[name].condition:
            changes.append(f"{name} changes from {old[name].condition} to {gate.condition}")
        elif gate != old[name]:
            changes.append(f"{name} changes to if_unmeasurable={gate.if_unmeasurable!r}")
    return changes


def _status_changes(prepared: Preparation) -> list[StatusChange]:
    active = prepared.catalog.snapshot.pipeline
    if active is None or active.same_work_and_gates(prepared.definition):
        return []
    before = {row["episode_id"]: row for row in prepared.catalog.reader().stream(STATUSES)}
    changes: dict[tuple[str, str], StatusChange] = {}
    for after in prepared.reader.stream(STATUSES):
        old = before[after["episode_id"]]
        waits = after["status"] == "pending" and after["episode_id"] in prepared.work.steps
        if old["status"] != after["status"] and not waits:
            move = old["status"], after["status"]
            change = changes.setdefault(move, StatusChange(*move))
            change.episodes += 1
            change.hours += (after["duration_s"] or 0) / 3600
            change.reasons.update(after["reasons"])
    return [changes[move] for move in sorted(changes)]
