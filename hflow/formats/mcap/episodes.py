"""An episode as it is delivered: the stored file's chunks, under metadata that is written anew.

A whole episode's bytes do not depend on the manifest, so an upload of the next delivery need not
send it again.
"""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO

import pyarrow as pa
from mcap.reader import SeekingReader
from mcap.summary import Summary

from hflow.catalog.definition import STANDARD_FIELDS
from hflow.container import Attachment, McapWriter, MetadataRecord
from hflow.container.summary import read_summary
from hflow.curate.rows import Row, Rows
from hflow.episode import Episode
from hflow.episode.derived import stored_streams
from hflow.episode.metadata import (
    EPISODE_RECORD,
    PROVENANCE_RECORD,
    field_name,
    fields_of_records,
)
from hflow.episode.stream import WHOLE, Span
from hflow.exporters.clips import fields_of_clip
from hflow.exporters.interface import FLAGS
from hflow.exporters.job import ExportJob
from hflow.exporters.row_files import numbers_by_episode
from hflow.formats.mcap import DeliveryExporter
from hflow.formats.mcap.cutting import cut_file
from hflow.formats.mcap.verification import (
    EPISODES,
    LEFT_OUT,
    place_of,
)
from hflow.store import Blob, FileBlob
from hflow.text import decode_text
from hflow.units import plural, some

RECORD, FIELD, ATTACHMENT, ARTIFACT = "metadata record", "field", "attachment", "artifact"
UNREDACTED = "unredacted artifact"
OPTIONS = {RECORD: "keep_records", ATTACHMENT: "keep_attachments", ARTIFACT: "keep_attachments"}
WHY_NOT = {FIELD: "of those records", UNREDACTED: "it may show what was hidden"}
MOST_NAMED = 8

KNOWN_RECORDS = (EPISODE_RECORD, PROVENANCE_RECORD)


class Omissions:
    """What may name people in ways that we cannot see is left out and listed, unless asked for."""

    def __init__(self, job: ExportJob, options: DeliveryExporter) -> None:
        self._job, self._options = job, options
        self._left_out: set[tuple[str, str, str]] = set()
        self._matched: set[tuple[str, str]] = set()
        self._unsearched: set[str] = set()

    def keeps(self, episode_id: str, kind: str, name: str) -> bool:
        """Whether the user named it. If not, it is listed."""
        matched = {
            (OPTIONS[kind], pattern)
            for pattern in getattr(self._options, OPTIONS[kind])
            if name == pattern or fnmatchcase(name, pattern)
        }
        self._matched.update(matched)
        if not matched:
            self.add(episode_id, kind, name)
        return bool(matched)

    def add(self, episode_id: str, kind: str, name: str) -> None:
        self._left_out.add((episode_id, kind, self._job.pseudonyms.text(name)))

    def without_names(self, name: str, data: bytes) -> bytes:
        """A file that is kept. Only text can be searched for names."""
        if self._job.pseudonyms.keeps_names:
            return data
        try:
            text = decode_text(data)
        except ValueError:
            text = "\0"
        if "\0" in text:
            self._unsearched.add(name)
            return data
        replaced = self._job.pseudonyms.text(text)
        return data if replaced == text else replaced.encode()

    def table(self) -> pa.Table:
        schema = pa.schema(dict.fromkeys(("episode_id", "kind", "name"), pa.utf8()))
        rows = [dict(zip(schema.names, row, strict=True)) for row in sorted(self._left_out)]
        return pa.Table.from_pylist(rows, schema)

    def report(self) -> None:
        report, names = self._job.report, defaultdict[str, set[str]](set)
        for _, kind, name in self._left_out:
            names[kind].add(name)
        for kind in filter(names.__contains__, (RECORD, FIELD, ATTACHMENT, ARTIFACT, UNREDACTED)):
            way = WHY_NOT.get(kind) or f"name with {FLAGS[OPTIONS[kind]]}"
            listed = some(sorted(names[kind]), MOST_NAMED)
            report.notes.append(f"Left out {plural(len(names[kind]), kind)} ({way}): {listed}")
        if names:
            report.notes.append(f"{LEFT_OUT} lists them by episode.")
        for option in dict.fromkeys(OPTIONS.values()):
            for pattern in getattr(self._options, option):
                if (option, pattern) not in self._matched:
                    report.warnings.append(f"{FLAGS[option]} {pattern!r} matches nothing")
        if self._unsearched:
            listed = some(sorted(self._unsearched), MOST_NAMED)
            report.warnings.append(f"not text, so any names are kept: {listed}")


@dataclass(frozen=True)
class Delivered:
    path: str
    sha256: str
    size_bytes: int
    metadata: dict[str, str]
    withheld: set[str]
    """The fields that came from records which were left out."""


def deliver_episodes(job: ExportJob, omissions: Omissions, cut: set[str]) -> list[Delivered]:
    """One for each row. The rows of an episode that is not to be `cut` share its file."""
    table = job.manifest.table()
    rows, places = Rows(table), numbers_by_episode(table)

    def deliver(own: list[int]) -> list[Delivered]:
        first = rows[own[0]]
        with job._file_of(first) as stored:
            if first.episode_id not in cut:
                shared = _rewrite(job, replace(first, clip=None), stored, stored, omissions)
                return [shared] * len(own)
            with Episode.open(stored) as whole:
                return [deliver_clip(rows[at], stored, whole) for at in own]

    def deliver_clip(row: Row, stored: Path, whole: Episode) -> Delivered:
        job.raise_if_cancelled()
        metadata = row.metadata | fields_of_clip(row, whole._topics.streams)
        with cut_file(job.folder, stored, whole, row) as clip:
            return _rewrite(job, replace(row, metadata=metadata), stored, clip, omissions)

    delivered = job.each("episodes", deliver, list(places.values()))
    return [each for own in delivered for each in own]


def _rewrite(
    job: ExportJob, row: Row, stored: Path, messages: Path, omissions: Omissions
) -> Delivered:
    """The records of one file, with the chunks of another or of the same."""
    episode_id, pseudonyms = row.episode_id, job.pseudonyms
    files = job.manifest.episodes + (0 if row.clip is None else job.manifest.clips)
    clip = "" if row.clip is None else f"-{row.clip:03d}"
    path = f"{place_of(EPISODES, episode_id, files)}{clip}.mcap"
    target = job.folder / path
    target.parent.mkdir(parents=True, exist_ok=True)
    with stored.open("rb") as records, messages.open("rb") as file, target.open("wb") as out:
        source, summary = FileBlob(str(messages), file), SeekingReader(file).get_summary()
        contents = read_summary(FileBlob(str(stored), records))
        chunked = contents if messages == stored else read_summary(source)
        assert contents and chunked and summary, "a canonical file is indexed"
        others = [record for record in contents.metadata if record.name not in KNOWN_RECORDS]
        kept = [record for record in others if omissions.keeps(episode_id, RECORD, record.name)]
        withheld = fields_given_by(others, row.metadata) - fields_given_by(kept, row.metadata)
        withheld = {name for name in withheld if not pseudonyms.is_name_field(name)}
        for name in withheld:
            omissions.add(episode_id, FIELD, name)
        fields = {name: text for name, text in row.metadata.items() if name not in withheld}
        metadata = dict(sorted(pseudonyms.fields(fields).items()))
        provenance = next(r.values for r in contents.metadata if r.name == PROVENANCE_RECORD)
        stamp = {**provenance, "episode_id": episode_id, "canonical_sha256": row.columns["sha256"]}
        if row.clip is not None:
            stamp |= {"start_ns": str(row.start_ns), "end_ns": str(row.end_ns)}

        writer = ChunkCopier(out)
        writer.add_metadata(MetadataRecord(EPISODE_RECORD, metadata))
        for record in MetadataRecord(PROVENANCE_RECORD, stamp), *kept:
            name, values = pseudonyms.text(record.name), pseudonyms.fields(record.values)
            writer.add_metadata(MetadataRecord(name, values))
        for attachment in contents.attachments:
            if omissions.keeps(episode_id, ATTACHMENT, attachment.name):
                writer.add_attachment(_without_names(attachment, job, omissions))
        for channel in chunked.channels.values():
            topic, values = pseudonyms.topic(channel.topic), pseudonyms.fields(channel.metadata)
            writer.add_channel(replace(channel, topic=topic, metadata=values))
        writer.copy_chunks(source, summary)
        _add_series(writer, row, job)
        writer.finish()
        return Delivered(path, writer.sha256.hexdigest(), out.tell(), metadata, withheld)


def _add_series(writer: McapWriter, row: Row, job: ExportJob) -> None:
    span = WHOLE if row.clip is None else Span(row.start_ns, row.end_ns)
    for topic, stream in stored_streams(row._series.values()).items():
        number = writer.add_channel(replace(stream.channels[0], topic=job.pseudonyms.topic(topic)))
        for batch in stream.batches(span):
            batch.heads["channel"] = number
            writer.add_messages(topic, batch)


def fields_given_by(records: Sequence[MetadataRecord], metadata: Mapping[str, str]) -> set[str]:
    """Ingest takes fields from every record. These are such, and not standard."""
    return {
        name
        for record in records
        if record.name != f"source/{EPISODE_RECORD}"
        for key, value in fields_of_records([record]).items()
        for name in (key, f"{field_name(record.name)}_{key}")
        if metadata.get(name) == value and name not in STANDARD_FIELDS
    }


def _without_names(attachment: Attachment, job: ExportJob, omissions: Omissions) -> Attachment:
    name = job.pseudonyms.text(attachment.name)
    data = omissions.without_names(name, attachment.read())
    return replace(attachment, name=name, size_bytes=len(data), read=lambda: data)


class ChunkCopier(McapWriter):
    """A chunk names its channels by id, so add the source's channels first and in their order."""

    def __init__(self, file: IO[bytes]) -> None:
        self.sha256 = hashlib.sha256()
        super().__init__(file)

    def copy_chunks(self, source: Blob, summary: Summary) -> None:
        """Message indexes count from their chunk's start, so they move with it unchanged."""
        assert summary.statistics and list(summary.channels) == [c.id for c in self._channels]
        for chunk in summary.chunk_indexes:
            start, shift = chunk.chunk_start_offset, self._offset - chunk.chunk_start_offset
            end = start + chunk.chunk_length + chunk.message_index_length
            for piece in source.pieces(start, end):
                self._write(piece)
            moved = {channel: at + shift for channel, at in chunk.message_index_offsets.items()}
            self._chunks.append(
                replace(chunk, chunk_start_offset=start + shift, message_index_offsets=moved)
            )
        self._counts.update(summary.statistics.channel_message_counts)

    def _write(self, data: bytes) -> None:
        super()._write(data)
        self.sha256.update(data)
