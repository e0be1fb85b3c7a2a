"""An episode's lineage as text, with the answers first: its status, and why."""

import json
from collections.abc import Iterator
from dataclasses import replace

from hflow.catalog.definition import DISCARDED, INGEST, StepDefinition
from hflow.catalog.lineage import Lineage
from hflow.catalog.records import Row
from hflow.cli.output import aligned, short
from hflow.units import SECOND, format_duration, plural, some

MOST_LISTED = 8


def format_lineage(episode: Lineage, *, recorded: bool = True, code: bool = False) -> str:
    """Without `recorded`, what would only point into a catalog is left out."""
    sections = {
        f"Episode {episode.episode_id}: {episode.status}": _facts(episode),
        "Why": list(_why(episode)),
        "Quality": _quality(episode.quality),
        "People": _people(episode),
        "Topics": _topics(episode),
        f"Steps of pipeline {episode.pipeline}": list(_steps(episode, recorded)),
        "Airflow logs": _logs(episode),
        "Earlier results": _history(episode),
        "Code": _code(episode) if code else [],
        "Warnings": [f"  {warning}" for warning in episode.warnings],
        "Errors": [f"  {error}" for error in episode.errors],
    }
    return "\n\n".join("\n".join([title, *lines]) for title, lines in sections.items() if lines)


def _facts(episode: Lineage) -> list[str]:
    rows = [("source", "#".join(filter(None, (s["uri"], s["part"])))) for s in episode.sources]
    kept = next((source["kept_uri"] for source in episode.sources), None)
    passed = [verdict["gate"] for verdict in episode.verdicts if verdict["verdict"] == "passed"]
    others = {
        "original kept": kept,
        "canonical": episode.uri,
        "duration": episode.duration_s is not None and format_duration(episode.duration_s),
        "metadata": ", ".join(f"{k}={short(v):.60}" for k, v in sorted(episode.metadata.items())),
        "tags": ", ".join(episode.tags),
        "gates passed": f"{len(passed)} of {len(episode.verdicts)}",
    }
    return aligned(rows + [(name, text) for name, text in others.items() if text], "  ")


def _why(episode: Lineage) -> Iterator[str]:
    for verdict in episode.verdicts:
        if verdict["verdict"] == "failed" or (verdict["verdict"] == "pending" and episode.sha256):
            yield from _explain(verdict, episode)
    for row in episode.decisions:
        if row["current"] and not row["released"]:
            yield f"  {row['reason']}: by {row['author']}: {row['why']}"
    if episode.revocation:
        yield "    This is for good. Its files may have been removed; `hflow revoke` lists them."
    if DISCARDED in episode.reasons:
        yield f"  {DISCARDED}: its metadata marks it so; `hflow release` takes it back"
    for run in episode.failures:
        yield f"  step {run['step']} failed: {run['error']}"
        yield from (f"    {line}" for line in (run["traceback"] or "").splitlines())
    ran = {run["step_key"] for run in episode.step_runs if run["current"] or run["error"]}
    waiting = [
        s.name
        for s in episode._definition.all_steps
        if s.key not in ran and s.kind in (INGEST, "check")
    ]
    if waiting and episode.status == "pending":
        yield f"  still to run: {', '.join(waiting)}"


def _explain(verdict: Row, episode: Lineage) -> Iterator[str]:
    failed = verdict["verdict"] == "failed"
    damage = [i for i in episode.intervals if i["step"] == INGEST and i["name"] == verdict["gate"]]
    outcome = "fails" if failed else "cannot yet judge"
    yield f"  {verdict['gate']}: {outcome} {verdict['condition']}"
    if verdict["meaning"]:
        yield f"    The rule: {verdict['meaning']}"
    if damage:
        yield from _intervals(damage, episode, "    ")
        return

    def on_its_topics(rows: list[Row]) -> list[Row]:
        topics = verdict["topics"]
        return [row for row in rows if not topics or row["topic"] in (None, *topics)]

    measured = on_its_topics(episode.measurements)
    used = [row for row in measured if row["name"].lower() in verdict["measures"]]
    for row in used[:MOST_LISTED]:
        yield f"    {row['name']} is {_value(row)}" + (
            f" on {row['topic']}" if row["topic"] else ""
        )
    keys = {row["step_key"] for row in used}
    related = [i for i in on_its_topics(episode.intervals) if i["step_key"] in keys]
    yield from _intervals(related, episode, "    ")


def _quality(row: Row | None) -> list[str]:
    if not row:
        return []
    peers = f"{plural(row['task_episodes'], 'episode')} of its task"
    head = f"  It scores {row['quality_score']:.2f} out of 1, among {peers}."
    return [head, *(f"    {why}" for why in row["why"])]


def _people(episode: Lineage) -> list[str]:
    said = [
        (
            row,
            f"{row['field']}={short(row['value'])}" if row["value"] else f"withdrew {row['field']}",
        )
        for row in episode.labels
    ]
    for row in episode.decisions:
        decision = f"released for {row['reason']}" if row["released"] else row["reason"]
        said.append((row, f"{decision}: {row['why']}"))
    for row in episode.marks:
        act = "withdrew the mark" if row["withdrawn"] else "marked"
        said.append((row, f"{act} {row['name']}, {row['duration_s']:.2f} s long"))
    said.sort(key=lambda pair: pair[0]["commit"])
    return aligned(
        [(f"{r['created_at']:%Y-%m-%d %H:%M} UTC", r["author"], text) for r, text in said], "  "
    )


def _topics(episode: Lineage) -> list[str]:
    def is_plain(topic: Row) -> bool:
        return topic["treatment"] == "copied" and not topic["dropped"] and not topic["undecodable"]

    rows = []
    for topic in sorted(episode.topics, key=is_plain)[: 3 * MOST_LISTED]:
        notes = [f"{count:,} {reason}" for reason, count in topic["dropped"].items()]
        if topic["undecodable"]:
            notes.append(f"{topic['undecodable']:,} do not decode: {topic['note']}")
        flow = f"{topic['messages_in']:,} in, {topic['messages_out']:,} out"
        rows.append((topic["topic"], topic["treatment"], flow, ", ".join(notes)))
    hidden = len(episode.topics) - len(rows)
    return aligned(rows, "  ") + ([f"  and {hidden:,} more"] if hidden else [])


def _steps(episode: Lineage, recorded: bool) -> Iterator[str]:
    current = {run["step_key"]: run for run in episode.step_runs if run["current"]}
    failed = {run["step_key"] for run in episode.failures}
    for step in episode._definition.transforms:
        yield f"  {_title(step)}: {'applied in ingest' if episode.sha256 else 'not applied'}"
    for step in episode._definition.all_steps:
        if not (run := current.get(step.key)):
            yield f"  {_title(step)}: {'failed' if step.key in failed else 'not run'}"
            continue
        origin = f", run {run['run_id']}, commit {run['commit']}" if recorded else ""
        code = f", code {run['code_hash'][:8]}" if recorded and run["code_hash"] else ""
        title = _title(replace(step, version=run["version"]))
        yield f"  {title}: {run['seconds'] * 1000:,.0f} ms{code}{origin}"
        if step.model:
            yield f"      model-labelled by {step.model}"
        if run["why_not"]:
            yield f"      not measurable: {run['why_not']}"
        yield from _evidence(step, episode)


def _title(step: StepDefinition) -> str:
    shown = step.parameters if step.code and step.kind != INGEST else {}
    given = ", ".join(f"{name}={json.dumps(value):.40}" for name, value in shown.items())
    kind = "" if step.kind == INGEST else f"{step.kind} "
    return f"{kind}{step.name} v{step.version}" + (f" ({given})" if given else "")


def _evidence(step: StepDefinition, episode: Lineage) -> Iterator[str]:
    by_topic: dict[str, list[Row]] = {}
    for row in episode.measurements:
        if row["step_key"] == step.key and row["value"] != "":
            by_topic.setdefault(row["topic"] or "", []).append(row)
    for topic, rows in sorted(by_topic.items())[:MOST_LISTED]:
        yield "      " + (f"{topic}: " if topic else "") + _values(rows)
    if len(by_topic) > MOST_LISTED:
        yield f"      and {plural(len(by_topic) - MOST_LISTED, 'more topic')}"
    yield from _intervals(
        [i for i in episode.intervals if i["step_key"] == step.key], episode, " " * 6
    )
    for artifact in episode.artifacts:
        if artifact["step_key"] == step.key:
            yield f"      artifact {artifact['name']}: {artifact['uri'] or 'not kept'}"
    for series in episode.series:
        if series["step_key"] == step.key:
            samples = plural(series["samples"], "sample")
            yield f"      series {series['topic']}: {samples} of {some(series['columns'])}"


def _intervals(intervals: list[Row], episode: Lineage, indent: str) -> Iterator[str]:
    for interval in intervals[:MOST_LISTED]:
        text = interval["name"]
        if interval["start_ns"] is not None and episode.start_ns is not None:
            start, end = ((interval[e] - episode.start_ns) / SECOND for e in ("start_ns", "end_ns"))
            text += (
                f" at {start:.2f} s" if end - start < 0.01 else f" from {start:.2f} to {end:.2f} s"
            )
        text += f" on {interval['topic']}" if interval["topic"] else ""
        yield indent + text + (f": {interval['detail']}" if interval["detail"] else "")
    if len(intervals) > MOST_LISTED:
        yield f"{indent}and {plural(len(intervals) - MOST_LISTED, 'more interval')}"


def _values(rows: list[Row]) -> str:
    """A reason why several could not be measured is given once."""
    values = [f"{row['name']}={_value(row)}" for row in rows if row["value"] is not None]
    lacking: dict[str, list[str]] = {}
    for row in rows:
        if row["value"] is None:
            lacking.setdefault(_value(row), []).append(row["name"])
    parts = [", ".join(values), *(f"{', '.join(names)} {why}" for why, names in lacking.items())]
    return "; ".join(filter(None, parts))


def _value(row: Row) -> str:
    return f"not measurable ({row['why_not']})" if row["value"] is None else short(row["value"])


def _logs(episode: Lineage) -> list[str]:
    """A task that ran several steps goes by the first."""
    first_steps: dict[str, str] = {}
    for run in episode.step_runs:
        if run["log_url"] and (run["current"] or run in episode.failures):
            first_steps.setdefault(run["log_url"], run["step"])
    return aligned([(step, url) for url, step in first_steps.items()], "  ")


def _history(episode: Lineage) -> list[str]:
    """Steps of one run whose results ceased to count for one reason share a line."""
    versions = {step.name: step.version for step in episode._definition.all_steps}
    steps: dict[tuple[str, str], list[str]] = {}
    for run in episode.step_runs:
        if not run["current"] and run not in episode.failures:
            why = run["error"] or run["retracted"] or _change(run, versions.get(run["step"]))
            own = steps.setdefault((run["run_id"], short(why)[:100]), [])
            own.append(f"{run['step']} v{run['version']}")
    return aligned([(some(own, 2), f"run {run}", why) for (run, why), own in steps.items()], "  ")


def _change(run: Row, version_now: str | None) -> str:
    if version_now is None:
        return "no longer in the pipeline"
    is_same = version_now == run["version"]
    return "parameters or inputs have changed" if is_same else f"it is now v{version_now}"


def _code(episode: Lineage) -> list[str]:
    runs = [run for run in episode.step_runs if run["current"] or run in episode.failures]
    return [f"  {line}" for run in runs if run["code"] for line in (*run["code"].splitlines(), "")]
