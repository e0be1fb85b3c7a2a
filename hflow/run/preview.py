"""What a run would do, in words and figures."""

from collections import Counter
from dataclasses import dataclass, field

from hflow.catalog import queries
from hflow.catalog.catalog import Catalog
from hflow.catalog.definition import Definition
from hflow.catalog.outdated import Outdated, by_cause, describe
from hflow.catalog.undeclared_fields import undeclared_field_warnings
from hflow.run.planner import RunPlan
from hflow.run.remaining import for_quarantined
from hflow.units import format_hours, plural


@dataclass
class StatusChange:
    """How many `episodes` and `hours` would go from the status `before` to the status `after`.

    `reasons` counts the reasons for which they would then be quarantined.
    """

    before: str
    after: str
    episodes: int = 0
    hours: float = 0.0
    reasons: Counter[str] = field(default_factory=Counter)


@dataclass
class Plan:
    """What a run of the named `pipeline` would do. Print it for a summary.

    It covers some `episodes`, of which `new_episodes` are not yet catalogued. `deferred` and
    `warnings` are as in a `RunReport`.
    """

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
    outdated: list[Outdated]
    """What an earlier release made in the whole workspace, and this run would not refresh."""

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
        lines += describe(self.outdated)
        lines += [f"Left for later: {path}: {why}" for path, why in self.deferred.items()]
        return "\n".join(lines + [f"Warning: {warning}" for warning in self.warnings])

    __repr__ = __str__


def preview_of(catalog: Catalog, plan: RunPlan) -> Plan:
    definition, intake, assigned = plan.definition, plan.intake, plan.needs.assigned
    steps: dict[str, Counter[str]] = {step.name: Counter() for step in definition.all_steps}
    anyway = for_quarantined(definition)
    for episode_id, expected in plan.needs.expected.items():
        is_judged = anyway.isdisjoint(expected)
        for step in expected:
            proviso = "" if step in anyway or is_judged else ", unless quarantined"
            steps[step][assigned[episode_id][step] + proviso] += 1
    active = catalog.snapshot.pipeline
    unseen = undeclared_field_warnings(catalog.reader(definition), intake.episodes, intake.labels)
    return Plan(
        pipeline=definition.name,
        episodes=len(intake.episodes),
        new_episodes=len(intake.new),
        steps={step: reasons for step, reasons in steps.items() if reasons},
        gate_changes=_gate_changes(active, definition) if active else [],
        status_changes=_status_changes(catalog, active, plan) if active else [],
        deferred=dict(intake.deferred),
        warnings=[*plan.losses, *plan.doubts, *plan.warnings, *unseen, *intake.errors],
        outdated=by_cause(r for r in plan.outdated if r.step not in assigned.get(r.episode_id, ())),
    )


def _gate_changes(active: Definition, definition: Definition) -> list[str]:
    old, new = ({gate.name: gate for gate in each.gates} for each in (active, definition))
    changes = [f"{name} is removed" for name in old if name not in new]
    for name, gate in new.items():
        if name in definition.added.gates and name not in old:
            continue  # a release's doing, which shows in the statuses if it changes any
        if name not in old:
            changes.append(f"{name} is added: {gate.condition}")
        elif gate.condition != old[name].condition:
            changes.append(f"{name} changes from {old[name].condition} to {gate.condition}")
        elif gate != old[name]:
            changes.append(f"{name} changes to if_unmeasurable={gate.if_unmeasurable!r}")
    return changes


def _status_changes(catalog: Catalog, active: Definition, plan: RunPlan) -> list[StatusChange]:
    old, new = (({s.key for s in d.all_steps}, set(d.gates)) for d in (active, plan.definition))
    if old == new:
        return []
    before = {each.episode_id: each.status for each in queries.standings(catalog.reader(), None)}
    changes: dict[tuple[str, str], StatusChange] = {}
    for after in queries.standings(catalog.reader(plan.definition), None):
        move = before[after.episode_id], after.status
        waits = after.status == "pending" and after.episode_id in plan.needs.assigned
        if move[0] != move[1] and not waits:
            change = changes.setdefault(move, StatusChange(*move))
            change.episodes += 1
            change.hours += (after.duration_s or 0) / 3600
            change.reasons.update(after.reasons)
    return [changes[move] for move in sorted(changes)]
