"""Turn planned work into jobs, with what the catalog holds by the time that their stage starts."""

from collections import defaultdict

from hflow.catalog.definition import INGEST, StepDefinition
from hflow.catalog.reader import Reader
from hflow.catalog.records import Rows
from hflow.catalog.sql import literals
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
        reader = prepared.catalog.reader(prepared.definition)
        scope = reader.among("episode_id", wanted)
        ingests = reader.stream(f"FROM stored.current_ingests WHERE {scope}")
        canonicals = {row["episode_id"]: Canonical.of(row) for row in ingests}
        upstream = _upstream(
            reader, scope, prepared, {name for step in steps for name in step.uses}
        )
        anyway = planner.for_quarantined(prepared.definition)
        if skip_quarantined and any(step.name not in anyway for step in steps):
            for episode_id in planner.quarantined_episodes(reader) & set(wanted):
                wanted[episode_id] = tuple(name for name in wanted[episode_id] if name in anyway)
    return [
        Job(
            run_id,
            episode_id,
            prepared.intake.name_of(episode_id),
            prepared.intake.episodes[episode_id]["source_sha256"],
            prepared.intake.files.get(episode_id),
            prepared.intake.metadata_of(episode_id),
            names,
            canonicals.get(episode_id),
            upstream.get(episode_id, {}),
        )
        for episode_id, names in wanted.items()
        if names and (names[0] == INGEST or canonicals.get(episode_id))
    ]


def _upstream(
    reader: Reader, scope: str, prepared: Preparation, names: set[str]
) -> dict[str, dict[str, Upstream]]:
    """The stored evidence of the steps that others use, by episode and step."""
    if not names:
        return {}
    keys = literals(prepared.definition.step(name).key for name in names)
    only = f"WHERE step_key IN {keys} AND {scope}"
    rows: dict[tuple[str, str], Rows] = defaultdict(lambda: defaultdict(list))
    for table in ("measurements", "intervals", "artifacts", "fingerprints", "embeddings"):
        for row in reader.stream(f"FROM stored.current_{table} {only}"):
            rows[row["episode_id"], row["step_key"]][table].append(row)
    found: dict[str, dict[str, Upstream]] = defaultdict(dict)
    for result in reader.stream(f"FROM stored.live_results {only}"):
        own = rows[result["episode_id"], result["step_key"]]
        evidence = restore(result, own, prepared.catalog.store)
        found[result["episode_id"]][result["step"]] = Upstream(result["run_id"], evidence)
    return found
