"""Why people released or rejected episodes, in their own words."""

from dataclasses import dataclass

from hflow.catalog.definition import REVOKED
from hflow.catalog.records import Row
from hflow.report.database import ReportDatabase
from hflow.report.subject import Subject

MOST_DECISIONS = 300
DECISIONS = f"""
    SELECT episode_id, reason, released, why, author, created_at FROM decisions
    WHERE current AND reason <> '{REVOKED}'"""
"""Why consent was revoked is private. It is in no report, as any may be mailed."""


@dataclass(frozen=True)
class Decisions:
    listed: list[Row]
    """The latest first. Gates that were overruled together share a row."""
    total: int


def decisions_of(database: ReportDatabase, subject: Subject) -> Decisions:
    """Those that stand, after `add_gates`.

    A gate's meaning is left out if the episode no longer fails it, as the rule may have changed.
    """
    database.add("decisions", subject.gather(lambda part: part.select(DECISIONS)))
    rows = database.run(f"""
        SELECT episode_id, source, released, why, author, created_at, count(*) OVER () AS total,
            list((reason, if(verdict = 'released', meaning, NULL)) ORDER BY place, reason)
                AS reasons
        FROM (SELECT *, reason AS gate FROM decisions) LEFT JOIN gates USING (part, gate)
        LEFT JOIN objections USING (part, episode_id, gate)
        JOIN (SELECT episode_id, source FROM episodes) USING (episode_id)
        GROUP BY episode_id, source, released, why, author, created_at
        ORDER BY created_at DESC, episode_id, released, why, author LIMIT {MOST_DECISIONS}""")
    return Decisions(rows, rows[0]["total"] if rows else 0)
