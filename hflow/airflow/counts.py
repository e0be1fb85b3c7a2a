"""A run in figures, for Airflow's metrics and asset events, and for judging its yield."""

from collections import Counter
from typing import Any

from airflow.sdk.observability.stats import Stats

from hflow.errors import UsageError
from hflow.run.report import RunReport
from hflow.units import plural, some

STATUSES = ("ok", "quarantined", "pending")


def counts_of(report: RunReport) -> dict[str, Any]:
    return {
        "episodes": report.statuses.total(),
        **{status: report.statuses[status] for status in STATUSES},
        "failures": len(report.failures) + len(report.errors),
        "hours": round(report.hours, 6),
    }


def send_metrics(report: RunReport, dag_id: str) -> None:
    """As counters, which still add up where StatsD drops the tag."""
    for name, count in counts_of(report).items():
        Stats.incr(f"hflow.{name}", count, tags={"dag_id": dag_id})


def require_share(min_yield: object) -> None:
    if not (isinstance(min_yield, int | float) and 0 <= min_yield <= 1):
        raise UsageError(f"min_yield is {min_yield!r}; give a share from 0 to 1, such as 0.8")


def shortfall(report: RunReport, min_yield: float) -> str | None:
    """Pending episodes are not judged yet, so they count neither way."""
    ok = report.statuses["ok"]
    judged = ok + report.statuses["quarantined"]
    if not judged or ok / judged >= min_yield:
        return None
    reasons = Counter(reason for own in report.quarantined.values() for reason in own)
    commonest = some([f"{reason} ({count:,})" for reason, count in reasons.most_common()], 3)
    return (
        f"The yield is {ok / judged:.1%}, which is below min_yield ({min_yield:.1%}): {ok:,} ok "
        f"of {plural(judged, 'episode')}. The others are quarantined for {commonest}."
    )
