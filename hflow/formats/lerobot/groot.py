"""What GR00T adds to a LeRobot set: meta/modality.json, columns of words, and rewards.

The importer keeps the file as a field of each episode, and the exporter writes it again.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import pyarrow.compute as pc

from hflow.errors import DecodeError
from hflow.importers.interface import Source, Warn
from hflow.importers.writer import topic_of

if TYPE_CHECKING:
    from hflow.align import Features
    from hflow.align.streams import Streams
    from hflow.exporters.job import ExportJob

FILE, FIELD = "meta/modality.json", "gr00t_modality"
OUTCOMES = {"next.reward": "float32", "next.done": "bool", "next.success": "bool"}
VECTOR_KEYS = {"state": "observation.state", "action": "action"}
DESCRIPTION = ".task_description"
"""The end of the key of the column that repeats the task."""

Sections = dict[str, dict[str, dict[str, Any]]]


def modality_in(source: Source, warn: Warn) -> str | None:
    try:
        return json.dumps(_sections(source.text(FILE))) if source.has(FILE) else None
    except (DecodeError, ValueError, RecursionError) as error:
        warn(f"{FILE} is passed over, as it cannot be read: {error}")
        return None


@dataclass(frozen=True)
class Modality:
    sections: Sections
    topics: frozenset[str]
    """Those that every episode has."""
    fields: frozenset[str]

    @classmethod
    def of(cls, job: "ExportJob") -> Self | None:
        """None unless all episodes came from sets with the same file."""
        from hflow.curate.rows import topics_of

        texts = pc.map_lookup(job.manifest.table()["metadata"], FIELD, "first").unique().to_pylist()
        if len(texts) > 1:
            job.report.warnings.append(f"{FILE} is left out, as not all episodes have the same")
        if len(texts) > 1 or texts[0] is None:
            return None
        rows = job.manifest.rows()
        topics = frozenset.intersection(*map(frozenset, job.each("listing", topics_of, rows)))
        return cls(_sections(texts[0]), topics, frozenset(rows[0].metadata))

    def extended(self, features: "Features") -> "Features":
        """With the rewards, and the other columns of numbers that the file names."""
        named = (key for section in VECTOR_KEYS for _, key in self._keys(section))
        keys = [key for key in (*OUTCOMES, *named) if key not in VECTOR_KEYS.values()]
        return features._with_extras(
            {
                k: topic_of(k)
                for k in keys
                if topic_of(k) in self.topics and k not in features._vectors
            }
        )

    @property
    def word_columns(self) -> dict[str, str | None]:
        """The topic of each one's words, or None for the task."""
        from hflow.episode.metadata import field_name

        columns: dict[str, str | None] = {}
        for _, key in self._keys("annotation"):
            topic = topic_of(f"{key}.text")
            if key.endswith(DESCRIPTION):
                columns[key] = None
            elif topic in self.topics or field_name(topic) in self.fields:
                columns[key] = topic
        return columns

    def written(self, streams: "Streams", warn: Callable[[str], None]) -> Sections:
        """Without the entries that would no longer be true of the export."""
        cameras = {topic: f"observation.images.{name}" for name, topic in streams.cameras.items()}
        vectors = {
            VECTOR_KEYS.get(name, name): sources for name, sources in streams.vectors.items()
        }
        kept, lost = {section: dict(entries) for section, entries in self.sections.items()}, []
        for section in self.sections:
            for name, key in self._keys(section):
                if section == "video" and topic_of(key) in cameras:
                    kept[section][name] = kept[section][name] | {
                        "original_key": cameras[topic_of(key)]
                    }
                elif not (key in (*self.word_columns, "task_index") or _is_as_read(vectors, key)):
                    del kept[section][name]
                    lost.append(f"{section}.{name}")
        if lost:
            warn(f"{FILE} lacks {', '.join(lost)}, which the export has changed or left out")
        return kept

    def _keys(self, section: str) -> Iterator[tuple[str, str]]:
        """Each entry's name, with the column or the camera that it describes."""
        prefix = {"video": "observation.images.", "annotation": "annotation."}.get(section, "")
        for name, entry in self.sections.get(section, {}).items():
            yield name, str(entry.get("original_key") or VECTOR_KEYS.get(section, prefix + name))


def _is_as_read(vectors: Mapping[str, Any], key: str) -> bool:
    """The file names columns by their places, so none may have moved or changed its meaning."""
    sources = vectors.get(key, ())
    return bool(sources) and (
        sources[0].topic == topic_of(key)
        and not sources[0].how.joints
        and sources[0].how.form in (None, "absolute", "sum")
    )


def _sections(text: str) -> Sections:
    values = json.loads(text)
    if not (_holds_objects(values) and all(map(_holds_objects, values.values()))):
        raise ValueError("it must hold sections of named entries")
    sections: Sections = values
    return sections


def _holds_objects(value: object) -> bool:
    return isinstance(value, dict) and all(isinstance(each, dict) for each in value.values())
