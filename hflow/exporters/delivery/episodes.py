"""An episode as it is delivered: the stored file's chunks, under metadata that is written anew.

Its bytes do not depend on the manifest, so an upload of the next delivery need not send it again.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
from mcap.reader import SeekingReader

from hflow.catalog.definition import STANDARD_FIELDS
from hflow.catalog.records import Row
from hflow.container import Attachment, MetadataRecord
from hflow.container.summary import read_summary
from hflow.episode.metadata import (
    EPISODE_RECORD,
    PROVENANCE_RECORD,
    field_name,
    fields_of_records,
)
from hflow.errors import WorkspaceError
from hflow.exporters.delivery import layout
from hflow.exporters.delivery.copying import ChunkCopier
from hflow.exporters.delivery.omissions import ATTACHMENT, FIELD, RECORD, Omissions
from hflow.exporters.job import Job
from hflow.store import FileBlob, sha256_of

KNOWN_RECORDS = (EPISODE_RECORD, PROVENANCE_RECORD)


@dataclass(frozen=True)
class Delivered:
    path: str
    sha256: str
    size_bytes: int
    metadata: dict[str, str]
    withheld: set[str]
    """The fields that came from records which were left out."""


def deliver_episodes(job: Job, rows: pa.Table, omissions: Omissions) -> dict[str, Delivered]:
    """By episode id. Clips of one episode share its file."""
    rows = rows.select(["episode_id", "path", "sha256", "metadata"])
    places = {episode_id: at for at, episode_id in enumerate(rows["episode_id"].to_pylist())}

    def deliver(at: int) -> Delivered:
        (row,) = rows.slice(at, 1).to_pylist(maps_as_pydicts="strict")
        with stored_file(job, row["path"], row["sha256"]) as stored:
            return _rewrite(job, row, stored, omissions)

    return dict(zip(places, job.each("episodes", deliver, list(places.values())), strict=True))


@contextmanager
def stored_file(job: Job, key: str, sha256: str) -> Iterator[Path]:
    """Checked against its hash, as the delivery's new checksums would vouch for any damage."""
    remedy = f"`hflow doctor` and `hflow verify {job.manifest.reference}` say what to do."
    if not (job.store / key).is_file():
        raise WorkspaceError(f"{job.store / key} is lost. {remedy}")
    with (job.store / key).on_disk() as path:
        if sha256_of(path) != sha256:
            raise WorkspaceError(f"{job.store / key} has changed since it was stored. {remedy}")
        yield path


def _rewrite(job: Job, row: Row, stored: Path, omissions: Omissions) -> Delivered:
    episode_id, pseudonyms = row["episode_id"], job.pseudonyms
    path = layout.place_of(layout.EPISODES, episode_id, job.manifest.episodes) + ".mcap"
    target = job.folder / path
    target.parent.mkdir(parents=True, exist_ok=True)
    with stored.open("rb") as file, target.open("wb") as out:
        source = FileBlob(str(stored), file)
        contents, summary = read_summary(source), SeekingReader(file).get_summary()
        assert contents and summary, "a canonical file is indexed"
        others = [record for record in contents.metadata if record.name not in KNOWN_RECORDS]
        kept = [record for record in others if omissions.keeps(episode_id, RECORD, record.name)]
        withheld = _given_by(others, row["metadata"]) - _given_by(kept, row["metadata"])
        withheld = {name for name in withheld if not pseudonyms.is_a_name(name)}
        for name in withheld:
            omissions.add(episode_id, FIELD, name)
        fields = {name: text for name, text in row["metadata"].items() if name not in withheld}
        metadata = dict(sorted(pseudonyms.fields(fields).items()))
        provenance = next(r.values for r in contents.metadata if r.name == PROVENANCE_RECORD)
        stamp = {**provenance, "episode_id": episode_id, "canonical_sha256": row["sha256"]}

        writer = ChunkCopier(out)
        writer.add_metadata(MetadataRecord(EPISODE_RECORD, metadata))
        for record in MetadataRecord(PROVENANCE_RECORD, stamp), *kept:
            name, values = pseudonyms.text(record.name), pseudonyms.fields(record.values)
            writer.add_metadata(MetadataRecord(name, values))
        for attachment in contents.attachments:
            if omissions.keeps(episode_id, ATTACHMENT, attachment.name):
                writer.add_attachment(_without_names(attachment, job, omissions))
        for channel in contents.channels.values():
            topic, values = pseudonyms.topic(channel.topic), pseudonyms.fields(channel.metadata)
            writer.add_channel(replace(channel, topic=topic, metadata=values))
        writer.copy_chunks(source, summary)
        writer.finish()
        return Delivered(path, writer.sha256.hexdigest(), out.tell(), metadata, withheld)


def _given_by(records: Sequence[MetadataRecord], metadata: Mapping[str, str]) -> set[str]:
    """Ingest takes fields from every record. These are such, and not standard."""
    return {
        name
        for record in records
        if record.name != f"source/{EPISODE_RECORD}"
        for key, value in fields_of_records([record]).items()
        for name in (key, f"{field_name(record.name)}_{key}")
        if metadata.get(name) == value and name not in STANDARD_FIELDS
    }


def _without_names(attachment: Attachment, job: Job, omissions: Omissions) -> Attachment:
    name = job.pseudonyms.text(attachment.name)
    data = omissions.without_names(name, attachment.read())
    return replace(attachment, name=name, size_bytes=len(data), read=lambda: data)
