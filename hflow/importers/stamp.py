"""The record `import/v1`, by which an imported file keeps its original's id and damage.

It is sealed with a hash of all that comes before it. A file that has been changed or cut short
is therefore another recording, and cannot take the place of the sound one.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from mcap.opcode import Opcode

from hflow.container import Damage, McapFile, McapWriter, MetadataRecord
from hflow.container.parse import metadata_record
from hflow.container.summary import body_at, places, summary_records
from hflow.episode.metadata import EPISODE_RECORD, IMPORT_RECORD
from hflow.errors import DecodeError
from hflow.importers.recording import Recording
from hflow.store import Blob, FileBlob, Location

LIBRARY = "hflow import"
HEADER_BYTES = 64
WARNINGS = "import_warnings"


@dataclass(frozen=True)
class Stamp:
    sha256: str
    """Of the original."""
    described: Mapping[str, str] = field(default_factory=dict)
    """Metadata from outside the original. The catalog follows edits to it, as to a sidecar."""


@contextmanager
def recording_at(
    path: Path, stamp: Stamp, profile: str = "", *, is_scratch: bool = False
) -> Iterator[Recording]:
    with path.open("w+b") as file:
        out = Recording(McapWriter(file, profile, LIBRARY), is_scratch=is_scratch)
        yield out
        out.describe({WARNINGS: "; ".join(out.warnings), **stamp.described})
        out.writer.flush()
        out.writer.add_metadata(MetadataRecord(EPISODE_RECORD, dict(sorted(out.metadata.items()))))
        file.flush()
        values = {
            "source_sha256": stamp.sha256,
            "described": json.dumps(dict(stamp.described), sort_keys=True),
            "damage": json.dumps([vars(each) for each in out.damage]),
        }
        values["seal"] = _seal(FileBlob(str(path), file), file.tell(), values)
        out.writer.add_metadata(MetadataRecord(IMPORT_RECORD, values))
        out.writer.finish()


def stamp_of(location: Location) -> Stamp | None:
    """None unless `hflow import` wrote this file, and it is just as it was written."""
    with closing(location.open()) as blob, suppress(DecodeError, KeyError):
        if LIBRARY.encode() in blob.read(0, HEADER_BYTES):
            for offset, length in list(places(summary_records(blob)[Opcode.METADATA_INDEX]))[-1:]:
                values = dict(metadata_record(body_at(blob, offset, length)).values)
                if values.pop("seal") == _seal(blob, offset, values):
                    return Stamp(values["source_sha256"], json.loads(values["described"]))
    return None


def open_mcap(path: Path) -> McapFile:
    """Any MCAP file, checked whole. The damage of an imported one's original counts as its own."""
    file = McapFile.open(path, check_all=True)
    for record in file.metadata:
        if record.name == IMPORT_RECORD:
            with suppress(KeyError, TypeError, ValueError):  # then the file's CRC has failed too
                file.damage += [Damage(**each) for each in json.loads(record.values["damage"])]
    return file


def _seal(blob: Blob, end: int, values: Mapping[str, str]) -> str:
    digest = hashlib.sha256(json.dumps(values, sort_keys=True).encode())
    for piece in blob.pieces(0, end):
        digest.update(piece)
    return digest.hexdigest()
