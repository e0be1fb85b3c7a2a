"""What comes before an episode's steps: read its source, transform it and store it canonically."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hflow.catalog.records import Inputs, Result, Row, Tables
from hflow.container import Damage
from hflow.episode import Episode
from hflow.episode.canonical import Conversion, write_canonical
from hflow.episode.ledger import Ledger
from hflow.episode.signal_table import signals_from_parquet, signals_to_parquet
from hflow.episode.threads import Cores
from hflow.errors import EpisodeError
from hflow.importers.origin import UNREADABLE
from hflow.importers.writer import open_mcap
from hflow.run.jobs import Ingestion, Job
from hflow.run.sources.discovery import SourceFile
from hflow.run.sources.originals import keep
from hflow.run.stored_evidence import evidence_rows
from hflow.run.transform_fields import TransformFields
from hflow.steps import Evidence
from hflow.steps.identity import digest
from hflow.store import Store
from hflow.video.encoder import encoder_build
from hflow.video.settings import Encoding
from hflow.video.signals import Columns, SignalMeter, Signals, completed, still_right

TOPIC_COLUMNS = (
    *("topic", "source_topic", "schema", "treatment"),
    *("messages_in", "messages_out", "undecodable", "note"),
)
REFUSALS = ("empty_file", "not_mcap", "over_limit", UNREADABLE)
SIGNALS_FROM_CANONICAL = "signals_from_canonical"
"""The tag of an episode whose newer signals were taken from its encoded video."""


@dataclass(frozen=True)
class Ingester:
    store: Store
    parameters: Mapping[str, Any]
    """Of the pipeline's ingest, for the file's provenance."""
    declared_fields: Mapping[str, Sequence[str]]
    transform: Callable[[TransformFields, Episode], Episode]
    encoding: Encoding
    cores: Cores | None

    def run(self, job: Job, ingestion: Ingestion, result: Result) -> None:
        """Fill in `result`. A damaged source is no error: its damage is the evidence."""
        if ingestion.stored:
            self._retake_signals(ingestion.source, ingestion.stored, result)
        elif ingestion.source:
            fields = TransformFields(self.declared_fields, {**job.metadata, **job.labels})
            try:
                self._ingest(ingestion.source, ingestion.source_sha256, fields, result)
            finally:
                result.inputs = fields.noted_in(Inputs.parse(result.inputs)).as_text()
        else:
            cause = "the source is gone or has changed"
            remedy = "Put it back, or run on the folder that it has moved to."
            raise EpisodeError(job.source_uri, "missing", cause, remedy)

    def _ingest(
        self, file: SourceFile, source_sha256: str, fields: TransformFields, result: Result
    ) -> None:
        with opened_source(file, self.store) as source, self.store.scratch() as scratch:
            row: Row = {"object": None, "signals": None, "metadata": dict(source.metadata)}
            conversion = Conversion([], list(source.damage), {})
            if episode := _transformed(source, partial(self.transform, fields), result):
                provenance = {
                    "pipeline_version": digest(self.parameters),
                    "source_sha256": source_sha256,
                    "transforms": json.dumps(self.parameters["transforms"], sort_keys=True),
                }
                conversion = write_canonical(
                    episode, scratch, self.encoding, provenance, self.cores
                )
                row["metadata"] = dict(episode.metadata)
            _require_unchanged(file)
            messages = sum(ledger.messages_out for ledger in conversion.ledgers)
            if episode and messages:
                row |= self._store_file(scratch, episode, conversion.signals)
        damage = conversion.damage
        if not messages and not result.why_not and not any(d.code in REFUSALS for d in damage):
            why = "none is left after transforms and drops" if episode else "the file holds none"
            damage = [*damage, Damage("no_messages", f"there are no messages: {why}")]
        evidence = _evidence(conversion.ledgers, damage)
        if row["object"]:
            evidence.measure(duration_s=row["duration_s"])
        originals = keep(result.episode_id, file, self.store) if damage else []
        result.evidence = evidence_rows(evidence, self.store) | {
            "ingests": [row],
            "topics": [_topic_row(ledger) for ledger in conversion.ledgers],
            "intervals": [{**vars(each), "name": each.code} for each in damage],
            "originals": list(map(vars, originals)),
        }

    def _store_file(self, path: Path, episode: Episode, signals: Mapping[str, Signals]) -> Row:
        stored = self.store.adopt(path, ".mcap")
        return {
            "object": stored.key,
            "sha256": stored.sha256,
            "size_bytes": stored.size_bytes,
            "start_ns": episode.start_ns,
            "end_ns": episode.end_ns,
            "duration_s": episode.duration_s,
            "encoder": encoder_build(),
            "signals": self._store_signals(signals) if signals else None,
        }

    def _store_signals(self, signals: Mapping[str, Signals]) -> str:
        return self.store.put(signals_to_parquet(signals), ".parquet").key

    def _retake_signals(self, file: SourceFile | None, stored: Tables, result: Result) -> None:
        """The stored ingest again, with the signals that have been added or corrected since.

        They come from the source if it still gives the file's frames, and else from the file.
        """
        (earlier,), (row,) = stored["results"], stored["ingests"]
        ingest_version, signals_version = earlier["version"].split(".")
        cameras = signals_from_parquet((self.store / row["signals"]).read_bytes())
        cameras = {t: still_right(columns, int(signals_version)) for t, columns in cameras.items()}
        result.version = f"{ingest_version}.{result.version.partition('.')[2]}"
        result.code_hash, result.inputs = earlier["code_hash"], earlier["inputs"]
        result.tags = earlier["tags"]
        signals = None
        if file:
            fields = TransformFields(self.declared_fields, Inputs.parse(result.inputs).metadata)
            with opened_source(file, self.store) as source:
                signals = _completed(cameras, self.transform(fields, source))
            _require_unchanged(file)
        if signals is None:
            with Episode.open((self.store / row["object"]).uri) as episode:
                signals = _completed(cameras, episode)
            result.tags = list({*result.tags, SIGNALS_FROM_CANONICAL})
        if signals is None:
            cause, remedy = "its frames are not those of its signals", "Run `hflow doctor`."
            raise EpisodeError((self.store / row["object"]).uri, "corrupt_frame", cause, remedy)
        result.evidence = {table: rows for table, rows in stored.items() if table != "results"}
        result.evidence["ingests"] = [row | {"signals": self._store_signals(signals)}]


@contextmanager
def opened_source(file: SourceFile, store: Store) -> Iterator[Episode]:
    with store.scratch() if file.origin else file.content.on_disk() as path:
        if file.origin:
            file.origin.convert(path)
        with Episode(open_mcap(path)) as source:
            yield source


def _require_unchanged(file: SourceFile) -> None:
    if not file.is_unchanged():
        remedy = "Run again when it is finished, or use --settle."
        raise EpisodeError(str(file), "changed", "the file changed while it was read", remedy)


def _completed(cameras: Mapping[str, Columns], episode: Episode) -> dict[str, Signals] | None:
    """None unless the episode has the very frames that the stored signals are of."""
    signals = {}
    for topic, stored in cameras.items():
        if not len(stored["times_ns"]):
            signals[topic] = completed(stored, SignalMeter().signals)
            continue
        if topic not in episode.cameras:
            return None
        if not np.array_equal(episode.signals(topic).times_ns, stored["times_ns"]):
            return None
        signals[topic] = completed(stored, partial(episode.signals, topic))
    return signals


def _transformed(
    source: Episode, transform: Callable[[Episode], Episode], result: Result
) -> Episode | None:
    if not any(topic.count for topic in source.topics.values()):
        return None
    try:
        return transform(source)
    except Exception as error:
        if not source.damage:
            raise
        # The damage is the likely cause, and it quarantines the episode in any case.
        result.why_not = f"a transform failed on what was salvaged: {error}"
        return None


def _evidence(ledgers: Sequence[Ledger], damage: Sequence[Damage]) -> Evidence:
    return Evidence(
        damage=", ".join(dict.fromkeys(each.code for each in damage)),
        corrupt_frames=sum(ledger.corrupt_frames for ledger in ledgers),
        messages=sum(ledger.messages_out for ledger in ledgers),
        undecodable_messages=sum(ledger.undecodable for ledger in ledgers),
    )


def _topic_row(ledger: Ledger) -> Row:
    return {name: getattr(ledger, name) for name in TOPIC_COLUMNS} | {
        "dropped": dict(ledger.dropped)
    }
