"""Hold one file against the canonical format."""

import os
import zlib
from collections.abc import Iterator
from contextlib import closing

import numpy as np
from mcap.opcode import Opcode

from hflow.container import McapFile
from hflow.container.parse import FOOTER_BYTES, RECORD_HEAD
from hflow.container.records import MAGIC, RECORD_HEAD_BYTES
from hflow.container.summary import read_summary
from hflow.doctor.diagnosis import Diagnosis
from hflow.doctor.video import faults_of_video
from hflow.episode.camera import Camera, holds_images
from hflow.episode.canonical import SCHEMA_VERSION
from hflow.episode.copy_sink import BULK_MESSAGE_BYTES, BULK_SCHEMAS
from hflow.episode.metadata import EPISODE_RECORD, PROVENANCE_RECORD
from hflow.episode.stream import Stream, streams_of
from hflow.errors import Problem, UsageError
from hflow.store import Blob, FileBlob, locate

PROVENANCE_FIELDS = (
    *("schema_version", "pipeline_version", "source_sha256"),
    *("transforms", "encoder", "encoder_settings"),
)
CRC_BYTES = 4
IF_DAMAGED = "Copy it again, or make it again from its source with `hflow run`."
IF_NOT_CANONICAL = "`hflow run` makes a canonical file of any recording."


def examine_file(path: str | os.PathLike[str]) -> Diagnosis:
    """Check every byte of the canonical file at `path`, and decode all its video.

    The file may be on disk or in a bucket.
    """
    location = locate(path)
    if not location.is_file():
        raise UsageError(f"{location}: there is no such file. Give a workspace with -w.")
    with location.on_disk() as local, closing(FileBlob(location.uri, local.open("rb"))) as blob:
        file = McapFile(blob, check_all=True)
        problems = [Problem(file.uri, damage.detail, IF_DAMAGED) for damage in file.damage]
        if not problems:  # what follows from damage is not worth telling
            causes = [*_faults_of_container(file, blob), *_faults_of_contents(file)]
            problems = [Problem(file.uri, cause, IF_NOT_CANONICAL) for cause in causes]
    return Diagnosis(location.uri, problems)


def _faults_of_container(file: McapFile, blob: Blob) -> Iterator[str]:
    indexed = read_summary(blob)
    if indexed is None:
        yield "it has no sound summary that indexes every message"
        return
    if not np.array_equal(indexed.rows, file.rows):
        yield "its indexes disagree with its chunks"
    if not all(block.crc for block in indexed.blocks):
        yield "it has chunks with no CRC"
    footer = blob.read(blob.size - len(MAGIC) - FOOTER_BYTES, FOOTER_BYTES)
    if not any(footer[-CRC_BYTES:]):
        yield "its summary has no CRC"
    summary_start = int.from_bytes(footer[RECORD_HEAD_BYTES:][:8], "little")
    data_end, crc = summary_start - RECORD_HEAD_BYTES - CRC_BYTES, 0
    for piece in blob.pieces(0, data_end):
        crc = zlib.crc32(piece, crc)
    expected = RECORD_HEAD.pack(Opcode.DATA_END, CRC_BYTES) + crc.to_bytes(CRC_BYTES, "little")
    if blob.read(data_end, len(expected)) != expected:
        yield "the CRC of its data section is absent or does not match"


def _faults_of_contents(file: McapFile) -> Iterator[str]:
    records = {record.name: record.values for record in file.metadata}
    for name in (EPISODE_RECORD, PROVENANCE_RECORD):
        if name not in records:
            yield f"it has no {name} record"
    provenance = records.get(PROVENANCE_RECORD)
    if provenance is not None:
        if lacking := [name for name in PROVENANCE_FIELDS if name not in provenance]:
            yield f"its {PROVENANCE_RECORD} record lacks {', '.join(lacking)}"
        elif (version := provenance["schema_version"]) != SCHEMA_VERSION:
            yield f"its schema version is {version}, and this hflow knows {SCHEMA_VERSION}"
    # A transform may ask for a camera to be kept as it is.
    may_keep_cameras = (provenance or {}).get("transforms", "[]") != "[]"
    chunks: dict[str, set[int]] = {"camera": set(), "state": set(), "bulk": set()}
    for topic, stream in streams_of(file).items():
        camera = Camera.of(stream)
        is_video = camera and not camera.is_exact and (camera.is_canonical or not may_keep_cameras)
        if is_video:
            yield from (f"{topic}: {fault}" for fault in faults_of_video(stream))
        group = "camera" if is_video else "bulk" if _is_bulk(stream) else "state"
        chunks[group].update(np.unique(stream.all_rows["block"]).tolist())
    for one, other in (("camera", "state"), ("camera", "bulk"), ("state", "bulk")):
        if chunks[one] & chunks[other]:
            yield f"{one} and {other} topics share chunks"


def _is_bulk(stream: Stream) -> bool:
    if holds_images(stream) or any(name in stream.schema for name in BULK_SCHEMAS):
        return True
    first = stream.file.read(stream.all_rows[:1])
    return any(len(batch.payloads[0]) > BULK_MESSAGE_BYTES for batch in first)
