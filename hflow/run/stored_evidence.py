"""A step's evidence as catalog rows and stored artifacts, and back again."""

import copy
import io
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hflow.catalog.records import VALUE_COLUMNS, Result, Row, Tables
from hflow.catalog.tables import as_stored
from hflow.episode import Episode, Series, derived
from hflow.episode.decoding import series_of
from hflow.episode.stream import Stream
from hflow.errors import PipelineError, choices
from hflow.steps import Evidence, Interval, Step, boxes
from hflow.steps.evidence import Measurement
from hflow.steps.step import verdict_name
from hflow.store import Store, StoredObject
from hflow.units import SECOND
from hflow.video.thumbnails import to_jpeg, to_png


def record(result: Result, evidence: Evidence, step: Step, episode: Episode, store: Store) -> None:
    """Put the evidence into the result."""
    _require_what_was_declared(evidence, step)
    _require_series_to_fit(evidence, step, episode)
    _require_boxes_to_fit(evidence, episode)
    rows = evidence_rows(evidence, store, step.prefix)
    if evidence.verdict is not None:
        verdict = {"name": verdict_name(step.name), "flag": bool(evidence.verdict)}
        rows["measurements"].append(verdict)
    outcome: Row = {"why_not": evidence.why_not, "tags": evidence.tags}
    try:
        result.evidence = {table: as_stored(table, found) for table, found in rows.items()}
        (outcome,) = as_stored("results", [outcome])
    except (TypeError, ValueError, OverflowError) as error:
        raise PipelineError(
            f"its evidence cannot be stored: {error}. Fill an Evidence through its methods, "
            "with numbers, booleans and text."
        ) from None
    result.why_not, result.tags = outcome["why_not"], outcome["tags"]


def evidence_rows(evidence: Evidence, store: Store, prefix: str = "") -> Tables:
    found_boxes = {n + boxes.ENDING: boxes.to_parquet(own) for n, own in evidence.boxes.items()}
    stored = {n: _store(n, each, store) for n, each in (evidence.artifacts | found_boxes).items()}
    rows: Tables = {
        "measurements": [_measurement_row(each) for each in evidence.measurements.values()],
        "intervals": [asdict(interval) for interval in evidence.intervals],
        "artifacts": [{"name": name, **_object_row(kept)} for name, kept in stored.items()],
        "series": [
            {"name": name, **_stored_series(derived.DERIVED + prefix + name, series, store)}
            for name, series in evidence.series.items()
        ],
        "fingerprints": [
            {"name": name, "topic": topic, "hashes": hashes}
            for (name, topic), hashes in evidence.fingerprints.items()
        ],
        "embeddings": [
            {"name": name, "topic": topic, "vector": vector.tolist()}
            for (name, topic), vector in evidence.embeddings.items()
        ],
        "moment_embeddings": [
            vars(each) | {"vector": each.vector.tolist()} for each in evidence.moment_embeddings
        ],
        "trajectories": [
            {"name": "trajectory", "columns": each.columns}
            | {"states": each.states.ravel().tolist(), "moves": each.moves.ravel().tolist()}
            for each in filter(None, [evidence.trajectory])
        ],
    }
    return {t: [row | {"name": prefix + row["name"]} for row in found] for t, found in rows.items()}


def restore(result: Row, rows: Tables, store: Store) -> Evidence:
    """The evidence as a later step sees it, with each artifact as the path of its file."""
    evidence = Evidence().tag(*result["tags"])
    evidence.why_not = result["why_not"]
    for row in rows.get("measurements", ()):
        value = next((row[c] for c in VALUE_COLUMNS.values() if row.get(c) is not None), None)
        if row["name"] == verdict_name(result["step"]):
            evidence.verdict = value
        found = Measurement(row["name"], row.get("topic"), value, row.get("why_not"))
        evidence.measurements[found.name, found.topic] = found
    for row in rows.get("intervals", ()):
        evidence.intervals.append(Interval(**{name: row[name] for name in Interval.__match_args__}))
    for row in rows.get("artifacts", ()):
        path = store.cached(row["object"])
        if row["name"].endswith(boxes.ENDING) and boxes.are_in(table := pq.read_table(path)):
            evidence.boxes[row["name"].removesuffix(boxes.ENDING)] = boxes.from_parquet(table)
        else:
            evidence.attach(row["name"], path)
    for row in rows.get("series", ()):
        ((topic, stream),) = derived.stored_streams([store / row["object"]]).items()
        evidence.series[row["name"]] = series_of(topic, stream, "value")
    for row in rows.get("fingerprints", ()):
        evidence.add_fingerprint(row["name"], row["hashes"], row["topic"])
    for row in rows.get("embeddings", ()):
        evidence.embeddings[row["name"], row["topic"]] = np.array(row["vector"], np.float32)
    for row in rows.get("moment_embeddings", ()):
        place = row["topic"], row["start_ns"], row["end_ns"]
        evidence.add_moment_embedding(row["name"], row["vector"], *place)
    for row in rows.get("trajectories", ()):
        arrays = (np.reshape(row[name], (-1, len(row["columns"]))) for name in ("states", "moves"))
        evidence.add_trajectory(row["columns"], *arrays)
    return evidence


def with_series(episode: Episode, earlier: Iterable[Evidence]) -> Episode:
    """The episode with the series of earlier steps among its topics."""
    streams: dict[str, Stream] = {}
    for evidence in earlier:
        for name, series in evidence.series.items():
            streams |= derived.as_streams(derived.DERIVED + name, series)
    return episode._with_derived(streams)


@contextmanager
def lent(evidence: Evidence) -> Iterator[Evidence]:
    """A copy for a later step, with copies of the artifacts' files, so that it can harm neither."""
    own = copy.deepcopy(evidence)
    if not own.artifacts:
        yield own
        return
    with TemporaryDirectory(prefix="hflow-") as folder:
        for number, (name, stored) in enumerate(evidence.artifacts.items()):
            own.attach(name, shutil.copyfile(stored, Path(folder, f"{number}{stored.suffix}")))
        yield own


def _require_what_was_declared(evidence: Evidence, step: Step) -> None:
    if not isinstance(evidence.verdict, bool | np.bool_ | None):
        raise PipelineError(
            f"its verdict is {evidence.verdict!r:.40}, not True or False. "
            "To keep such a value, give it another name."
        )
    if step.critical and evidence.verdict is None and evidence.why_not is None:
        raise PipelineError(
            "a critical check must give a verdict. "
            "Return True or False, or hflow.Evidence(verdict=..., your_measurement=...)."
        )
    for name in evidence.names if step.measures else ():
        if name not in step.measures:
            raise PipelineError(f"{name!r} is not in its measures=. {choices(name, step.measures)}")


def _require_series_to_fit(evidence: Evidence, step: Step, episode: Episode) -> None:
    for name, series in evidence.series.items():
        if (topic := derived.DERIVED + step.prefix + name) in episode.topics:
            raise PipelineError(
                f"the recording has a topic {topic} already, as a delivery may. Give series "
                f"{name!r} another name, or drop that topic in a transform."
            )
        first_ns, last_ns = series.times_ns[[0, -1]].tolist()
        if first_ns < episode.start_ns or last_ns > episode.end_ns:
            raise PipelineError(
                f"series {name!r} runs from {first_ns} to {last_ns}, and the episode from "
                f"{episode.start_ns} to {episode.end_ns}. Give log times inside the episode, such "
                "as those of episode.log_times(topic)."
            )


def _require_boxes_to_fit(evidence: Evidence, episode: Episode) -> None:
    """Boxes in the wrong place would cover nothing, and nobody would be told."""
    for name, by_camera in evidence.boxes.items():
        for topic, own in by_camera.items():
            if topic not in episode.cameras:
                known = choices(topic, episode.cameras)
                raise PipelineError(f"boxes {name!r} are of {topic}, which is no camera. {known}")
            first_ns, last_ns = episode.log_times(topic)[[0, -1]] if len(own) else (0, 0)
            if ((own["end_ns"] <= first_ns - SECOND) | (own["start_ns"] > last_ns + SECOND)).any():
                raise PipelineError(
                    f"some boxes {name!r} lie outside the frames of {topic}, which run from "
                    f"{first_ns} to {last_ns}. Give log times, such as a frame's time_ns."
                )


def _stored_series(topic: str, series: Series, store: Store) -> Row:
    stored = store.put(derived.to_mcap(topic, series), ".mcap")
    return {"topic": topic, "columns": [*series.names], "samples": len(series)} | _object_row(
        stored
    )


def _object_row(stored: StoredObject) -> Row:
    return {"object": stored.key, "sha256": stored.sha256, "size_bytes": stored.size_bytes}


def _measurement_row(measurement: Measurement) -> Row:
    row: Row = {
        "name": measurement.name,
        "topic": measurement.topic,
        "why_not": measurement.why_not,
    }
    for kind, column in VALUE_COLUMNS.items():  # bool comes before int, which it is a kind of
        if isinstance(measurement.value, kind):
            return row | {column: measurement.value}
    return row


def _store(name: str, content: Any, store: Store) -> StoredObject:
    suffix = PurePath(content.name if isinstance(content, Path) else name).suffix.lower()
    suffix = suffix if re.fullmatch(r"\.[a-z0-9]{1,10}", suffix) else ""
    if isinstance(content, Path | bytes):
        return store.put(content, suffix)
    if isinstance(content, str):
        return store.put(content.encode(), suffix or ".txt")
    if isinstance(content, np.ndarray) and content.dtype == np.uint8 and content.shape[2:] == (3,):
        if suffix in (".jpg", ".jpeg"):
            return store.put(to_jpeg(content), suffix)
        if suffix != ".npy":
            return store.put(to_png(content), ".png")
    buffer = io.BytesIO()
    if isinstance(content, np.ndarray):
        np.save(buffer, content, allow_pickle=False)
        return store.put(buffer.getvalue(), ".npy")
    try:
        pq.write_table(pa.table(content), buffer, compression="zstd")
    except (TypeError, ValueError, AttributeError) as error:
        raise PipelineError(
            f"artifact {name!r} is a {type(content).__name__} that cannot be stored ({error}). "
            "Attach a Path, bytes, text, an array, a data frame or a dict of columns."
        ) from None
    return store.put(buffer.getvalue(), ".parquet")
