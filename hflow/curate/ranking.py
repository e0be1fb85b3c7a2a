"""Keep the best demonstrations of each task, by the view `quality`."""

import pyarrow as pa
import pyarrow.compute as pc

from hflow.catalog.quality import FEWEST_EPISODES
from hflow.catalog.sql import literal
from hflow.curate.scratch_database import Candidates
from hflow.units import plural

SCORE = "quality_score"


def fetch_scores(candidates: Candidates) -> None:
    """Add `scores`. Episodes are compared only within a `peer_group`."""
    query = f"SELECT episode_id, {SCORE}, peer_group FROM quality"
    candidates.fetch("scores", candidates.reader, query)


def keep_best(candidates: Candidates, share: float) -> None:
    """Of the episodes that are still kept, rounding up. One with no score stays."""
    if count := candidates.count("kept ANTI JOIN scores USING (episode_id)"):
        candidates.warnings.append(
            f"--best keeps {plural(count, 'episode')} with no quality score. A score needs the "
            f"check `demonstration`, an arm that moves, and {FEWEST_EPISODES} episodes of the task"
        )
    candidates.leave_out(f"""
        SELECT episode_id, {literal(f"outside the best {100 * share:g}% of their task")}
        FROM kept JOIN scores USING (episode_id)
        QUALIFY row_number() OVER (PARTITION BY peer_group ORDER BY {SCORE} DESC, episode_id)
            > ceil(round({share} * count(*) OVER (PARTITION BY peer_group), 9))""")


def with_scores(candidates: Candidates, rows: pa.Table) -> pa.Table:
    """Unless the query has selected such a column itself."""
    if SCORE in map(str.lower, rows.column_names):
        return rows
    scores = candidates.table("FROM scores")
    places = pc.index_in(rows["episode_id"], scores["episode_id"])
    return rows.append_column(SCORE, scores[SCORE].take(places))
