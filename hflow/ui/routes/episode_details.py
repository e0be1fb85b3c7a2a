"""All that an episode's page is opened with, which is also the answer to each act on it."""

from collections.abc import Iterator

from hflow.catalog.definition import INGEST
from hflow.catalog.gates import bound_gates
from hflow.catalog.lineage import Lineage, lineage_by_id
from hflow.catalog.reader import Reader
from hflow.catalog.records import Row
from hflow.catalog.similarity import embedded_topics
from hflow.curate.clips import FAULTS
from hflow.errors import EpisodeError
from hflow.steps import boxes
from hflow.ui import redaction_preview
from hflow.ui.guard import SHARED
from hflow.ui.playback import Playback
from hflow.ui.routes.files import canonical_file
from hflow.ui.server_state import ServerState

NOT_FINDINGS = ("tile",)
"""Intervals that only say where a contact sheet's pictures are from."""
REVOKED = "Consent for this episode was revoked, so it is not shown."


def details_of(state: ServerState, episode_id: str, at_ns: int | None = None) -> Row:
    listed, catalog = state.episode(episode_id), state.catalog()
    lineage, reader = lineage_by_id(catalog, episode_id), catalog.reader_of(episode_id)
    details = listed | {name: value for name, value in vars(lineage).items() if name[0] != "_"}
    intervals = list(_intervals(lineage))
    details |= {
        "failures": lineage.failures,
        "outdated_steps": _outdated_steps(lineage),
        "has_embedding": bool(embedded_topics(reader, episode_id)),
        "verdicts": _with_failing_readings(reader, lineage),
        "intervals": intervals,
        "spans": list(_spans(reader, intervals)),
    }
    if lineage.revocation:
        return details | {"player": None, "trouble": REVOKED, "artifacts": []}
    if not lineage.uri:
        return details | {"player": None}
    try:
        playback = Playback.of(canonical_file(state, episode_id))
    except EpisodeError as error:
        return details | {"player": None, "trouble": str(error)}
    regions = redaction_preview.regions(reader, playback)
    for span in (*intervals, *details["marks"], *details["spans"], *regions):
        span_ns = span["start_ns"] or 0, span["end_ns"] or 2**63 - 1  # unplaced, it covers all
        span["start_s"], span["end_s"] = playback.timeline.seconds(span_ns).tolist()
    for span in (*details["spans"], *regions):
        span["start"], span["end"] = str(span.pop("start_ns")), str(span.pop("end_ns"))
    return details | {"regions": regions, "player": _player(state, lineage, playback, at_ns)}


def _player(state: ServerState, lineage: Lineage, playback: Playback, at_ns: int | None) -> Row:
    name, artifacts = playback.file.name, (row["name"] for row in lineage.artifacts)
    return {
        "duration_s": playback.timeline.duration_s,
        "start_s": 0.0 if at_ns is None else float(playback.timeline.seconds(at_ns)),
        "cameras": playback.cameras,
        "stills": playback.stills,
        "curve_topics": list(
            dict.fromkeys([*playback.fields, *(row["topic"] for row in lineage.series)])
        ),
        "has_logs": bool(playback.log_topics),
        "box_names": sorted(
            {each.removesuffix(boxes.ENDING) for each in artifacts if each.endswith(boxes.ENDING)}
        ),
        "shared_path": f"{SHARED}{state.keys.for_file(name)}/{name}",
    }


def _intervals(lineage: Lineage) -> Iterator[Row]:
    """What ingest and the checks found is evidence. Other steps propose what people may correct."""
    pipeline = lineage._definition
    faults = {*FAULTS, *(gate.name for gate in pipeline.gates)}
    measuring = {INGEST, *(step.name for step in pipeline.steps if step.kind == "check")}
    for row in lineage.intervals:
        if row["name"] not in NOT_FINDINGS:
            is_fault = row["name"] in faults
            has_length = row["start_ns"] is not None and row["start_ns"] < row["end_ns"]
            is_proposal = has_length and not is_fault and row["step"] not in measuring
            yield row | {"is_fault": is_fault, "is_proposal": is_proposal}


def _spans(reader: Reader, intervals: list[Row]) -> Iterator[Row]:
    """The marks, and the proposals that still stand."""

    def key_of(row: Row) -> tuple[object, ...]:
        return row["step"], row["name"], row["start_ns"], row["end_ns"]

    proposals = {key_of(row) for row in intervals if row["is_proposal"]}
    for row in reader.fetch("""
        SELECT DISTINCT start_ns, end_ns, name, nullif(text, '') AS text, made_by, step
        FROM annotations ORDER BY ALL"""):
        if not row["step"] or key_of(row) in proposals:
            yield row | {"is_proposal": bool(row["step"])}


def _outdated_steps(lineage: Lineage) -> list[str]:
    """The active steps whose result was taken back, as when a label changes what they read."""
    latest = {row["step_key"]: row for row in lineage.step_runs}
    current = {row["step_key"] for row in lineage.step_runs if row["current"]}
    return [
        step.name
        for step in lineage._definition.all_steps
        if step.key not in current and latest.get(step.key, {}).get("retracted")
    ]


def _with_failing_readings(reader: Reader, lineage: Lineage) -> list[Row]:
    """Each verdict with the names and topics of the measurements in the conditions that fail."""
    failed = {row["gate"] for row in lineage.verdicts if row["verdict"] in ("failed", "released")}
    failing: dict[str, list[Row]] = {name: [] for name in failed}
    for bound in bound_gates(reader.snapshot, lineage._definition) if failed else ():
        for clause in bound.clauses() if bound.gate.name in failed else ():
            fails = f"{clause.verdict(bound.gate.if_unmeasurable)} = 'failed'"
            rows = reader.fetch(f'SELECT "#topic" AS topic FROM ({clause.values()}) WHERE {fails}')
            failing[bound.gate.name] += [
                row | {"name": column.name} for row in rows for column in clause.columns
            ]
    return [row | {"failing": failing.get(row["gate"], [])} for row in lineage.verdicts]
