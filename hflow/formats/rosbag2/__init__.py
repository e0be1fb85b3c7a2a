"""rosbag2. Bags are written in MCAP, which needs no importer, and read here from SQLite.

Those may be split or not, compressed by file or by message, and with or without their index.
"""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from hflow.container import Channel, Schema
from hflow.container.rosbag2 import ZSTD_MAGIC, inflate_into, inflate_message
from hflow.errors import DecodeError
from hflow.exporters.interface import Exporter, require_images
from hflow.importers.interface import Importer, Part, Source, Warn
from hflow.importers.split_bags import bag_part, bag_pieces, lost_pieces
from hflow.importers.writer import EpisodeWriter

if TYPE_CHECKING:
    from rosbags.typesys.store import Typestore

    from hflow.exporters.job import ExportJob

JOURNAL = "-wal"
"""After a crash, a file with this ending holds the last messages."""
QOS = "offered_qos_profiles"
RELEASES = ("ROS2_HUMBLE", "ROS2_FOXY", "ROS2_DASHING", "LATEST")
"""Whose standard types stand in for what a bag from before Iron lacks, the likeliest first."""


class Rosbag2Importer(Importer):
    endings = (".db3", ".db3.zstd")
    listing_version = 2
    profile = "ros2"

    def recording_files(self, source: Source, beside: Iterable[str]) -> list[str]:
        return bag_pieces(source, beside)

    def episodes(self, source: Source, warn: Warn) -> Iterable[Part]:
        part = bag_part(source, warn)
        journals = tuple(name + JOURNAL for name in part.files if source.size(name + JOURNAL))
        return [replace(part, files=part.files + journals)]

    def convert(self, source: Source, part: Part, out: EpisodeWriter) -> None:
        for name in lost_pieces(part):
            out.quarantine("truncated", f"{name} is missing")
        schemas: dict[str, Schema] = {}
        for name in (name for name in part.files if not name.endswith(JOURNAL)):
            try:
                with _database(source, name, name + JOURNAL in part.files, out) as database:
                    channels = _channels(database, schemas, out)
                    out.interleaved(_messages(database, channels, out))
            except sqlite3.DatabaseError as error:
                if not schemas:
                    raise DecodeError(f"the file cannot be read as a bag: {error}") from error
                out.quarantine("bad_crc", f"the rest of a database is lost: {error}")
        if unknown := [name for name, schema in schemas.items() if not schema.data]:
            out.warn(
                f"the bag does not define {', '.join(unknown)}, so such messages do not decode"
            )


@dataclass(frozen=True)
class Rosbag2Exporter(Exporter):
    images: str = "jpeg"

    def __post_init__(self) -> None:
        require_images("rosbag2", self.images, "jpeg", "png", "h264")

    def write(self, job: "ExportJob") -> None:
        from hflow.formats.rosbag2.writing import write

        write(job, self.images)


@contextmanager
def _database(
    source: Source, name: str, has_journal: bool, out: EpisodeWriter
) -> Iterator[sqlite3.Connection]:
    """Opened so that SQLite writes nothing beside the source."""
    with source.on_disk(name) as path, tempfile.TemporaryDirectory(prefix="hflow-") as folder:
        copy = Path(folder, "bag")
        with path.open("rb") as file:
            if file.read(len(ZSTD_MAGIC)) == ZSTD_MAGIC:
                file.seek(0)
                with copy.open("wb") as plain:
                    if damage := inflate_into(file, plain):
                        out.quarantine(damage.code, damage.detail)
            elif has_journal:
                shutil.copyfile(path, copy)
        if has_journal:
            with source.on_disk(name + JOURNAL) as journal:
                shutil.copyfile(journal, f"{copy}{JOURNAL}")
        uri = copy.as_uri() if copy.exists() else f"{path.as_uri()}?immutable=1"
        with closing(sqlite3.connect(uri, uri=True)) as database:
            database.text_factory = lambda data: data.decode(errors="replace")
            database.execute("PRAGMA writable_schema = ON")  # or a file cut short is refused whole
            yield database


def _channels(
    database: sqlite3.Connection, schemas: dict[str, Schema], out: EpisodeWriter
) -> dict[int, int]:
    """The new id of each topic. What older bags lack is taken from the standard types."""
    with suppress(sqlite3.OperationalError):
        query = "SELECT topic_type, encoding, encoded_message_definition FROM message_definitions"
        for name, encoding, text in database.execute(query):
            if text:
                schemas.setdefault(name, Schema(name, encoding, text.encode()))
    columns = [row[1] for row in database.execute("PRAGMA table_info(topics)")]
    query = f"SELECT id, name, type, serialization_format, {QOS if QOS in columns else 'NULL'}"
    channels = {}
    for number, topic, kind, encoding, qos in database.execute(f"{query} FROM topics").fetchall():
        if kind not in schemas:
            definition = _standard_definition(kind, _first_payload(database, number))
            schemas[kind] = Schema(kind, "ros2msg", definition)
        metadata = {QOS: qos} if qos else {}
        channels[number] = out.channel(Channel(topic, encoding or "cdr", schemas[kind], metadata))
    return channels


def _first_payload(database: sqlite3.Connection, topic_id: int) -> bytes | None:
    query = "SELECT data FROM messages WHERE topic_id = ? LIMIT 1"
    with suppress(sqlite3.DatabaseError):
        for (data,) in database.execute(query, [topic_id]):
            return _plain(data)
    return None


def _messages(
    database: sqlite3.Connection, channels: dict[int, int], out: EpisodeWriter
) -> Iterator[tuple[int, int, bytes]]:
    """In the order of writing, which shows a step of the clock."""
    lost = 0
    query = "SELECT topic_id, timestamp, data FROM messages ORDER BY id"
    for topic_id, time, data in database.execute(query):
        if topic_id in channels and isinstance(time, int) and time >= 0 and isinstance(data, bytes):
            yield channels[topic_id], time, _plain(data)
        else:
            lost += 1
    if lost:
        out.quarantine("corrupt_message", f"{lost:,} rows lack a topic, a time or data")


def _plain(data: bytes) -> bytes:
    """A message that does not decompress stays as it is, for ingest to report."""
    with suppress(DecodeError):
        if isinstance(data, bytes) and data.startswith(ZSTD_MAGIC):
            return inflate_message(data)
    return data


def _standard_definition(name: str, sample: bytes | None) -> bytes:
    """That of the first release under which a sample message decodes. Empty for a custom type."""
    fitting = (store for store in _stores_with(name) if not sample or _fits(store, name, sample))
    store = next(fitting, None) or next(_stores_with(name), None)
    return store.generate_msgdef(name, ros_version=2)[0].encode() if store else b""


@cache
def typestore_of(release: str) -> "Typestore":
    from rosbags.typesys import Stores, get_typestore

    return get_typestore(Stores[release])


def _stores_with(name: str) -> Iterator["Typestore"]:
    return (store for store in map(typestore_of, RELEASES) if name in store.fielddefs)


def _fits(store: "Typestore", name: str, sample: bytes) -> bool:
    from rosbags.serde import SerdeError

    try:
        store.deserialize_cdr(sample, name)
    except SerdeError:
        return False
    return True
