"""The record `import/v1`, by which an imported file keeps its original's id and damage.

It is sealed with a hash of all that comes before it. A file that has been changed or cut short
is therefore another recording, and cannot take the place of the sound one.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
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


@contextmanager
def recording_at(path: Path, sha256: str, profile: str = "") -> Iterator[Recording]:
    """Write an imported episode, whose original has this hash."""
    with path.open("w+b") as file:
        out = Recording(McapWriter(file, profile, LIBRARY))
        yield out
        out.describe({WARNINGS: "; ".join(out.warnings)})
        out.writer.flush()
        out.writer.add_metadata(MetadataRecord(EPISODE_RECORD, dict(sorted(out.metadata.items()))))
        file.flush()
        values = {"source_sha256": sha256, "damage": json.dumps([vars(d) for d in out.damage])}
        values["seal"] = _seal(FileBlob(str(path), file), file.tell(), values)
        out.writer.add_metadata(MetadataRecord(IMPORT_RECORD, values))
        out.writer.finish()


def original_sha256(location: Location) -> str | None:
    """Of what this file was imported from. None unless it is just as it was written."""
    with closing(location.open()) as blob, suppress(DecodeError):
        if LIBRARY.encode() in blob.read(0, HEADER_BYTES):
            for offset, length in list(places(summary_records(blob)[Opcode.METADATA_INDEX]))[-1:]:
                values = dict(metadata_record(body_at(blob, offset, length)).values)
                if values.pop("seal", None) == _seal(blob, offset, values):
                    return values.get("source_sha256")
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
