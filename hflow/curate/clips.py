"""Clips: what is left of episodes once their faults are cut away."""

from collections.abc import Collection

from hflow.catalog.definition import Definition
from hflow.catalog.gates import with_results_of
from hflow.catalog.sql import literals
from hflow.container.records import DAMAGE_CODES
from hflow.curate.recipe import Clips
from hflow.curate.scratch_database import Candidates
from hflow.errors import choices
from hflow.units import nanoseconds

ALL_FAULTS = "faults"
FAULTS = (
    *("black", "frozen", "stalled", "gap", "late_start", "early_end", "clock_jump"),
    *("non_finite", "joint_jump", "stuck_joint"),
    *DAMAGE_CODES,
)
INTERVAL_OF_GATE = {
    "black_video": "black",
    "frozen_video": "frozen",
    "stalled_video": "stalled",
    "non_finite_state": "non_finite",
}
"""Any other gate's fault is where intervals of the gate's own name are."""
UNBOUNDED = "corrupt_message"
"""Only the first of these is marked, so it spoils all of an episode."""
SPANS = """(
    SELECT episode_id, name, topic, start_ns, end_ns FROM intervals
    UNION ALL SELECT episode_id, name, NULL, start_ns, end_ns FROM marks WHERE current
)"""


def names_to_avoid(given: Collection[str]) -> list[str]:
    groups = (FAULTS if name == ALL_FAULTS else [name] for name in given or [ALL_FAULTS])
    return sorted({name for group in groups for name in group})


def cut(
    candidates: Candidates, clips: Clips, pipeline: Definition | None, allow_unchecked: bool
) -> None:
    """Create `clips`, and leave out the episodes that have none."""
    candidates.fetch(
        "marked",
        candidates.reader,
        f"""SELECT episode_id, name, topic, start_ns, end_ns, name = '{UNBOUNDED}' AS is_unbounded
            FROM {SPANS} WHERE name IN {literals(clips.avoid)}""",
    )
    _leave_out_unlocated(candidates)
    if pipeline and not allow_unchecked:
        _leave_out_unchecked(candidates, pipeline)
    candidates.run(f"""
        CREATE TABLE clips AS WITH faults AS (
            SELECT episode_id,
                coalesce(if(is_unbounded, NULL, marked.start_ns), kept.start_ns) AS since_ns,
                coalesce(if(is_unbounded, NULL, marked.end_ns), kept.end_ns) AS until_ns
            FROM marked JOIN kept USING (episode_id)
            UNION ALL SELECT episode_id, end_ns, end_ns FROM kept
        ), clean AS (
            SELECT episode_id, greatest(start_ns, max(until_ns) OVER earlier) AS start_ns,
                least(since_ns, end_ns) AS end_ns
            FROM faults JOIN kept USING (episode_id)
            WINDOW earlier AS (
                PARTITION BY episode_id ORDER BY since_ns, until_ns
                ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
            )
        )
        SELECT *, (end_ns - start_ns) / 1e9 AS duration_s,
            row_number() OVER (PARTITION BY episode_id ORDER BY start_ns) - 1 AS clip
        FROM clean WHERE end_ns::HUGEINT - start_ns >= {max(nanoseconds(clips.shortest_s), 2)}""")
    candidates.keep_only_clips(f"with no clean stretch of {clips.shortest_s:g} s")
    _warn_of_unknown_names(candidates, clips)


def _leave_out_unlocated(candidates: Candidates) -> None:
    """A quarantined episode has clean parts only if cutting removes all that was wrong with it."""
    cases = " ".join(f"WHEN '{gate}' THEN '{name}'" for gate, name in INTERVAL_OF_GATE.items())
    candidates.leave_out(f"""
        SELECT episode_id,
            standing('quarantined', list(reason ORDER BY reason)) || ', which no clip avoids'
        FROM (
            SELECT *, CASE reason {cases} ELSE reason END AS name
            FROM (SELECT episode_id, unnest(reasons) AS reason FROM kept)
        ) ANTI JOIN marked USING (episode_id, name) GROUP BY episode_id""")


def _leave_out_unchecked(candidates: Candidates, pipeline: Definition) -> None:
    """Quarantine hides that a check has crashed or not yet run, and so has marked nothing."""
    checks = {pipeline.ingest.key, *(step.key for step in pipeline.steps if step.kind == "check")}
    candidates.fetch_for_kept("checked", with_results_of(checks))
    candidates.leave_out("""
        SELECT episode_id, 'not yet through every check'
        FROM kept ANTI JOIN checked USING (episode_id)""")


def _warn_of_unknown_names(candidates: Candidates, clips: Clips) -> None:
    if own := set(clips.avoid) - set(FAULTS):
        known = {
            row["name"] for row in candidates.reader.fetch(f"SELECT DISTINCT name FROM {SPANS}")
        }
        for name in sorted(own - known):
            candidates.warnings.append(f"no interval is called {name!r}. {choices(name, known)}")
