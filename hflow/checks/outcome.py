"""Whether anyone has said how the episode ended."""

from hflow.episode import Episode
from hflow.steps import Evidence, step


@step("check", version=1, measures=["outcome_missing"])
def outcome_label(episode: Episode) -> Evidence:
    """Note an episode that is marked as neither a success nor a failure."""
    return Evidence(outcome_missing=episode.metadata.get("success") not in ("true", "false"))
