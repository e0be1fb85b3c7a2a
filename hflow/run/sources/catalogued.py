"""Take episodes into a run from the catalog alone, without a look at their sources."""

from collections.abc import Collection, Sequence

from hflow.catalog.definition import Definition
from hflow.catalog.gates import with_results_of
from hflow.catalog.reader import Reader
from hflow.catalog.sql import literal
from hflow.run.sources.intake import Intake
from hflow.store import Location


def recall(reader: Reader, intake: Intake, episodes: Collection[str]) -> None:
    intake.load(reader, reader.among("episode_id", episodes))
    intake.scope = reader.among("episode_id", intake.episodes)


def departed(
    reader: Reader, sources: Sequence[Location], intake: Intake, unless_done: Definition | None
) -> list[str]:
    """The episodes that came from these places and are there no more, but can still be worked on.

    Those that have a result for every step of `unless_done` are left out.
    """
    folders = (literal(source.uri.rstrip("/") + "/") for source in sources)
    is_from_there = " OR ".join(f"starts_with(source_uri || '/', {folder})" for folder in folders)
    keys = {step.key for step in unless_done.steps} if unless_done else set()
    query = f"""
        SELECT episode_id FROM stored.episodes
        SEMI JOIN (
            SELECT episode_id FROM stored.current_ingests WHERE object NOTNULL
            UNION ALL SELECT episode_id FROM stored.originals
        ) USING (episode_id)
        ANTI JOIN ({with_results_of(keys)}) USING (episode_id)
        WHERE ({is_from_there}) AND NOT {intake.scope}"""
    return [row["episode_id"] for row in reader.stream(query)]
