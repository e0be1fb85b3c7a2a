"""What is left of the work that a plan assigned."""

from collections.abc import Callable, Collection

from hflow.catalog.catalog import Catalog
from hflow.catalog.columns import columns_by_name
from hflow.catalog.definition import Definition
from hflow.catalog.gates import bind
from hflow.catalog.reader import Reader
from hflow.catalog.sql import literals
from hflow.run import planner

Steps = dict[str, list[str]]
"""Names of steps, for each episode."""


def assigned(reader: Reader, plan: str | None, batch: int | None = None) -> Steps:
    query = "FROM stored.assignments WHERE run_id = ? AND batch = coalesce(?, batch)"
    return {row["episode_id"]: row["steps"] for row in reader.stream(query, plan, batch)}


def outstanding(
    catalog: Catalog, definition: Definition, work: Steps, only: Collection[str] | None = None
) -> Steps:
    """The steps that have no result, unless the episode is unreadable or spared by quarantine."""
    reader = catalog.reader(definition)
    scope = reader.among("episode_id", work)
    steps = [step for step in definition.steps if only is None or step.name in only]
    results = reader.stream(f"""
        SELECT episode_id, step FROM stored.live_results
        WHERE step_key IN {literals(step.key for step in steps)} AND {scope}""")
    done = {(row["episode_id"], row["step"]) for row in results}
    left = {
        episode_id: [s.name for s in steps if s.name in names and (episode_id, s.name) not in done]
        for episode_id, names in work.items()
    }
    unreadable = f"SELECT episode_id FROM stored.current_ingests WHERE object IS NULL AND {scope}"
    for row in reader.stream(unreadable):
        del left[row["episode_id"]]
    anyway = planner.for_quarantined(definition)
    if any(name not in anyway for names in left.values() for name in names):
        spares = _sparing(catalog, definition)
        for row in reader.stream(f"FROM stored.statuses WHERE len(reasons) > 0 AND {scope}"):
            episode_id = row["episode_id"]
            left[episode_id] = [
                name
                for name in left.get(episode_id, ())
                if name in anyway
                or not any(spares(r, name, work[episode_id]) for r in row["reasons"])
            ]
    return {episode_id: names for episode_id, names in left.items() if names}


def _sparing(catalog: Catalog, definition: Definition) -> Callable[[str, str, list[str]], bool]:
    """Whether a reason for quarantine spares an episode a step, given all that it is assigned.

    Gates are judged between stages. One that rests on a result from the step's own stage does not
    count, or the outcome would depend on which of that stage's tasks happened to run first.
    """
    stages = planner.stages_of(definition).values()
    stage_of = {step.name: number for number, steps in enumerate(stages) for step in steps}
    columns = columns_by_name(catalog.snapshot, definition)
    rests_on = {g.name: {c.step.name for c in bind(g, columns).columns} for g in definition.gates}

    def spares(reason: str, step: str, work: list[str]) -> bool:
        awaited = rests_on.get(reason, set()).intersection(work)
        return all(stage_of[name] < stage_of[step] for name in awaited)

    return spares
