"""From the gates' objections and people's decisions to each episode's verdicts and status."""

from collections.abc import Collection

from hflow.catalog.definition import DISCARDED, REJECTED, REVOKED, Definition
from hflow.catalog.gates import BoundGate, with_results_of
from hflow.catalog.sql import View, literal, literals
from hflow.text import TRUTHS

RELEASED = "(SELECT episode_id, reason AS gate FROM main.decisions WHERE current AND released)"
REVOCATIONS = View(
    f"""
    SELECT episode_id, why, author, created_at, "commit" FROM stored.decisions
    WHERE reason = '{REVOKED}' AND NOT released
    QUALIFY row_number() OVER (PARTITION BY episode_id ORDER BY "commit") = 1""",
    ("stored.decisions",),
)
"""A decision on a gate of the same name always releases, so the two cannot be confused."""
OWN_DECISIONS = f"""
    FROM stored.decisions ANTI JOIN (
        SELECT episode_id, '{REJECTED}' AS reason, "commit" FROM stored.decisions
        WHERE reason = '{REVOKED}' AND NOT released
    ) USING (episode_id, reason, "commit")"""
"""Without the rejection that goes with each revocation, for release 0.1.0 to heed."""
DISCARDED_TAKES = f"""
    SELECT episode_id, '{DISCARDED}' AS gate
    FROM stored.episodes AS outside LEFT JOIN stored.labelled AS labelled USING (episode_id)
    WHERE lower(coalesce(labelled.metadata['{DISCARDED}'], outside.metadata['{DISCARDED}']))
        NOT IN {literals(word for word, truth in TRUTHS.items() if truth == "false")}"""
"""Those marked with any word but a known one for no.

A recording's own records do not count, as a delivery keeps there the mark of a released take.
"""


def statuses_view(
    pipeline: Definition | None, gates: list[BoundGate], fields: Collection[str]
) -> View:
    """`ok` takes a canonical file, every gate passed or released, and no check that crashed."""
    steps = pipeline.steps if pipeline else ()
    checks = literals(step.key for step in steps if step.kind == "check")
    gated = {step.key for step in steps if any(step.key in bound.step_keys for bound in gates)}
    discarded = f"""
        UNION SELECT episode_id, {len(gates) + 1}, gate, 'failed' FROM ({DISCARDED_TAKES})
        ANTI JOIN {RELEASED} USING (episode_id, gate)"""
    places = {bound.gate.name: place for place, bound in enumerate(gates)}
    reads = ["objections", "results", "live_results", "registrations", "current_ingests"]
    reads += ["episodes", "labelled"] if DISCARDED in fields else []
    sql = f"""
        WITH objections AS MATERIALIZED (FROM stored.objections), crashes AS (
            SELECT episode_id, step_key FROM stored.results
            WHERE error IS NOT NULL AND step_key IN {checks}
        ), against AS (
            SELECT episode_id, place, gate, verdict FROM (
                FROM objections WHERE verdict = 'failed'
            ) ANTI JOIN {RELEASED} USING (episode_id, gate)
            UNION SELECT episode_id, 0, NULL, verdict FROM objections WHERE verdict <> 'failed'
            UNION SELECT episode_id, {len(gates)}, reason, 'failed' FROM main.decisions
                WHERE current AND reason = {literal(REJECTED)} AND NOT released
            UNION SELECT episode_id, {places.get(REVOKED, -1)}, '{REVOKED}', 'failed'
                FROM main.revocations
            {discarded if DISCARDED in fields else ""}
            UNION SELECT episode_id, 0, NULL, 'pending'
                FROM crashes ANTI JOIN (
                    FROM stored.live_results SEMI JOIN crashes USING (episode_id, step_key)
                ) USING (episode_id, step_key)
        ), evidence AS (
            SELECT episode_id, NULL AS piece FROM stored.registrations
            UNION ALL SELECT episode_id, 1 FROM stored.current_ingests WHERE size_bytes > 0
            UNION ALL SELECT episode_id, 1 FROM stored.live_results
                WHERE step_key IN {literals(sorted(gated))}
        )
        SELECT episode_id, coalesce(reasons, []) AS reasons,
            CASE WHEN len(reasons) > 0 THEN 'quarantined'
                 WHEN pieces = {1 + len(gated)} AND is_opposed IS NULL THEN 'ok'
                 ELSE 'pending' END AS status
        FROM (SELECT episode_id, count(piece) AS pieces FROM evidence GROUP BY episode_id)
        LEFT JOIN (
            SELECT episode_id, true AS is_opposed,
                list(gate ORDER BY place) FILTER (verdict = 'failed') AS reasons
            FROM against GROUP BY episode_id
        ) USING (episode_id)"""
    return View(sql, ("decisions", "revocations", *(f"stored.{name}" for name in reads)))


def verdicts_view(gates: list[BoundGate]) -> View:
    if not gates:
        return View("SELECT '' episode_id, '' gate, '' condition, '' verdict, [''] topics LIMIT 0")
    judged = " UNION ALL ".join(
        f"SELECT episode_id, {literal(bound.gate.name)} AS gate "
        f"FROM ({with_results_of(bound.step_keys)})"
        for bound in gates
    )
    listed = ", ".join(f"({literal(b.gate.name)}, {literal(b.gate.condition)})" for b in gates)
    sql = f"""
        SELECT episode_id, gate, condition,
            CASE WHEN verdict = 'failed' AND is_released THEN 'released'
                 ELSE coalesce(verdict, if(is_judged, 'passed', 'pending')) END AS verdict,
            coalesce(topics, []) AS topics
        FROM stored.episodes CROSS JOIN (VALUES {listed}) AS gates(gate, condition)
        LEFT JOIN (SELECT *, true AS is_judged FROM ({judged})) USING (episode_id, gate)
        LEFT JOIN (SELECT *, true AS is_released FROM {RELEASED}) USING (episode_id, gate)
        LEFT JOIN (
            SELECT episode_id, gate, min(verdict) AS verdict,
                list(DISTINCT topic ORDER BY topic) FILTER (topic IS NOT NULL) AS topics
            FROM stored.objections GROUP BY ALL
        ) USING (episode_id, gate)"""
    return View(sql, ("decisions", "stored.episodes", "stored.live_results", "stored.objections"))
