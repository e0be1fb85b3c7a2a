"""A hash for each row of an export, which is the same for as long as its buyer needs no new copy.

It is known before anything is written, and holds nothing that a release decides.
"""

import copy
import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa

from hflow.align.facts import facts_of, queried_columns
from hflow.catalog.catalog import Catalog
from hflow.catalog.deliveries import Place
from hflow.catalog.records import Row
from hflow.curate.manifest import Manifest
from hflow.curate.manifest_store import origins_of
from hflow.curate.rows import SERIES, SUBTASKS, Rows
from hflow.exporters.interface import FOR_BUYERS, AlignedExporter, Exporter
from hflow.exporters.pseudonyms import Pseudonyms
from hflow.plugins import options_of
from hflow.store import sha256_of

PINNED = ("sha256", "split", "start_ns", "end_ns", "status", "reasons", SERIES)


def content_keys(
    manifest: Manifest,
    format: str,
    exporter: Exporter,
    pseudonyms: Pseudonyms,
    redaction_of: Callable[[str], str | None],
) -> dict[Place, str]:
    pseudonyms = copy.copy(pseudonyms)
    pseudonyms._reworded = set()  # the report is to name only the fields that are written
    table, keys = manifest.table(), {}
    common = [format, pseudonyms.keeps_names, dict(_choices(exporter, manifest))]
    annotations = _annotations(manifest) if format in FOR_BUYERS else {}
    is_whole = options_of(exporter).get("whole_episodes")
    queried = queried_columns(table, manifest) if format == "mcap" else []  # no other has lists
    nested = [SUBTASKS, *(name for name in queried if pa.types.is_nested(table[name].type))]
    facts = (each for batch in facts_of(table, manifest).to_batches() for each in batch.to_pylist())
    for row, own_facts in zip(Rows(table), facts, strict=True):
        known = {name: value for name, value in own_facts.items() if value is not None}
        spans = [
            each
            for each in annotations.get(row.episode_id, ())
            if is_whole or (each["start_ns"] < row.end_ns and row.start_ns <= each["end_ns"])
        ]
        lists = {name: row.columns[name] for name in nested if row.columns.get(name)}
        parts = [
            common,
            {name: row.columns[name] for name in PINNED if row.columns.get(name)},
            pseudonyms.value([row.metadata, known, lists, spans]),
            redaction_of(row.episode_id),
        ]
        text = json.dumps(parts, sort_keys=True, default=repr)
        keys[row.episode_id, row.clip] = hashlib.sha256(text.encode()).hexdigest()[:32]
    return keys


def _choices(exporter: Exporter, manifest: Manifest) -> Iterator[tuple[str, object]]:
    """The options that are not the defaults. Features are text, since their order counts."""
    defaults = options_of(type(exporter)())
    for name, value in options_of(exporter).items():
        if name not in ("split", "features") and repr(value) != repr(defaults[name]):
            yield name, sha256_of(value) if isinstance(value, Path) and value.is_file() else value
    if isinstance(exporter, AlignedExporter):
        yield "features", json.dumps(exporter.described(manifest).to_dict())


def _annotations(manifest: Manifest) -> dict[str, list[Row]]:
    found = defaultdict(list)
    for origin, episode_ids in origins_of(manifest._store, manifest):
        reader = Catalog(manifest._store, origin.commit).reader()
        for row in reader.stream(f"""
            SELECT episode_id, start_ns, end_ns, name, text, topic FROM annotations
            WHERE {reader.among("episode_id", episode_ids)} ORDER BY ALL"""):
            found[row.pop("episode_id")].append(row)
    return found
