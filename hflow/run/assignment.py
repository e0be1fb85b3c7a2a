"""Turn planned work into jobs, with what the catalog holds by the time that their stage starts."""

from collections import defaultdict

import duckdb

from hflow.catalog.definition import INGEST, StepDefinition
from hflow.catalog.records import Rows
from hflow.catalog.sql import fetch, literals
from hflow.run import planner
from hflow.run.jobs import Canonical, Job, Upstream
from hflow.run.preparation import Preparation
from hflow.run.stored_evidence import restore


def jobs_for(
    prepared: Preparation, run_id: str, steps: list[StepDefinition], skip_quarantined: bool
) -> list[Job]:
    wanted = {
        episode_id: names
        for episode_id, planned in prepared.work.steps.items()
        if (names := tuple(step.name for step in steps if step.name in planned))
    }
    canonicals: dict[str, Canonical | None] = {}
    upstream: dict[str, dict[str, Upstream]] = {}
    if any(names[0] != INGEST for names in wanted.values()):
        connection = prepared.catalog.connect(prepared.definition)
        ingests = fetch(connection, "FROM stored.current_ingests")
        canonicals = {row["episode_id"]: Canonical.of(row) for row in ingests}
        upstream = _upstream(connection, prepared, {name for step in steps for name in step.uses})
        anyway = planner.for_quarantined(prepared.definition)
        if skip_quarantined and any(step.name not in anyway for step in steps):
            for episode_id in planner.quarantined_episodes(connection) & set(wanted):
                wanted[episode_id] = tuple(name for name in wanted[episode_id] if name in anyway)
    return [
        Job(
            run_id,
            episode_id,
            prepared.intake.episodes[episode_id]["source_uri"],
            prepared.intake.episodes[episode_id]["source_sha256"],
            prepared.intake.files.get(episode_id),
            prepared.intake.episodes[episode_id]["metadata"],
            names,
            canonicals.get(episode_id),
            upstream.get(episode_id, {}),
        )
        for episode_id, names in wanted.items()
        if names and (names[0] == INGEST or canonicals.get(episode_id))
    ]


def _upstream(
    connection: duckdb.DuckDBPyConnection, prepared: Preparation, names: set[str]
) -> dict[str, dict[str, Upstream]]:
    """The stored evidence of the steps that others use, by episode and step."""
    only = f"WHERE step_key IN {literals(prepared.definition.step(name).key for name in names)}"
    rows: dict[tuple[str, str], Rows] = defaultdict(lambda: defaultdict(list))
    for table in ("measurements", "intervals", "artifacts", "fingerprints"):
        for row in fetch(connection, f"FROM stored.current_{table} {only}"):
            rows[row["episode_id"], row["step_key"]][table].append(row)
    found: dict[str, dict[str, Upstream]] = defaultdict(dict)
    for result in fetch(connection, f"FROM stored.live_results {only}"):
        own = rows[result["episode_id"], result["step_key"]]
        evidence = restore(result, own, prepared.catalog.store)
        found[result["episode_id"]][result["step"]] = Upstream(result["run_id"], evidence)
    return found
