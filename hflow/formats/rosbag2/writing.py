"""Write a ROS 2 bag for each row of a manifest: a folder with one MCAP file and its metadata.yaml.

Every topic keeps its own times. Messages are written in the order of those, as a recorder would.
"""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from hflow.align.video import AlignedVideo
from hflow.container import Batch, Channel, McapFile, McapWriter, MetadataRecord, Schema
from hflow.container.records import MESSAGE_HEAD
from hflow.container.writer import CHUNK_BYTES
from hflow.curate.rows import SERIES, Row, Rows
from hflow.episode import Episode, cdr
from hflow.episode.camera import WIDTH
from hflow.episode.endings import ENDING_CUT, cut_short, listed
from hflow.episode.metadata import EPISODE_RECORD, as_fields
from hflow.episode.stream import Span, Stream, by_log_time
from hflow.errors import DecodeError, HflowError
from hflow.exporters.aligned_dataset import by_split, facts_of
from hflow.exporters.clips import fields_of_clip
from hflow.exporters.job import ExportJob
from hflow.exporters.row_files import numbers_by_episode
from hflow.formats.rosbag2 import QOS
from hflow.formats.rosbag2.channels import Conversion, conversion_of, qos_of, ros_name
from hflow.units import plural, some

INDEX = "metadata.yaml"
INDEX_VERSION = 5
"""Humble's, which later releases also read."""
FIRST_CHANNEL = 1
"""As in rosbag2. Some releases of rosbags pass over a channel 0 in silence."""
CAMERA_SCHEMAS = {
    "jpeg": cdr.COMPRESSED_IMAGE,
    "png": cdr.COMPRESSED_IMAGE,
    "h264": cdr.COMPRESSED_VIDEO,
}

Message = tuple[int, int, int, int, bytes]
"""Its channel in the bag, sequence number, log time, publish time and payload."""
LOG_TIME = itemgetter(2)


@dataclass
class Changes:
    """How bags differ from their episodes, by topic."""

    cameras: set[str] = field(default_factory=set)
    from_ros1: set[str] = field(default_factory=set)
    renamed: set[str] = field(default_factory=set)
    left_out: set[str] = field(default_factory=set)
    endings_cut: set[str] = field(default_factory=set)

    def add(self, other: "Changes") -> None:
        for name, topics in vars(other).items():
            getattr(self, name).update(topics)


def write(job: ExportJob, images: str) -> None:
    table, split_names = by_split(job)
    rows, facts = Rows(table), facts_of(table, job)
    numbers = numbers_by_episode(table)

    def write_episode(own: list[int]) -> Changes:
        changes = Changes()
        with (
            job._file_of(rows[own[0]]) as path,
            closing(McapFile.open(path)) as file,
        ):
            for number in own:
                row, (metadata,) = rows[number], facts.slice(number, 1).to_pylist()
                split = split_names[row.split] if job.manifest.splits else ""
                bag = Bag(job, row, Episode(file), images, changes)
                bag.write(job.folder / split / f"episode_{number:06d}", as_fields(metadata))
        return changes

    changes = Changes()
    for each in job.each("writing", write_episode, list(numbers.values())):
        changes.add(each)
    job.report.episodes = len(rows)
    if SERIES in table.column_names:
        job.report.warnings.append("derived series are left out of bags. --to mcap keeps them")
    _report(job, changes, images)


def _report(job: ExportJob, changes: Changes, images: str) -> None:
    def named(topics: set[str]) -> str:
        return job.pseudonyms.topic(some(sorted(topics), 20))

    notes = {
        f"Cameras, as {CAMERA_SCHEMAS[images].name} in {images}": changes.cameras,
        "Converted from ROS 1": changes.from_ros1,
        "Renamed for ROS 2": changes.renamed,
    }
    job.report.notes += [f"{what}: {named(topics)}" for what, topics in notes.items() if topics]
    if changes.endings_cut:
        lost = cut_short(named(changes.endings_cut))
        job.report.warnings.append(f"where a bag has the field {ENDING_CUT}, {lost}")
    if changes.left_out:
        job.report.warnings.append(
            f"{plural(len(changes.left_out), 'topic')} cannot be converted to ROS 2, so the bags "
            f"lack {named(changes.left_out)}. --to mcap keeps every topic"
        )


class Bag:
    def __init__(self, job: ExportJob, row: Row, whole: Episode, images: str, changes: Changes):
        """A clip starts with the latched messages that stood by then, as a trim does."""
        self._job, self._row, self._images, self._changes = job, row, images, changes
        self._episode, streams = whole, whole._topics.streams
        if row.clip is not None:
            clip = Span(row.start_ns, row.end_ns)
            self._episode = whole._with_streams({t: s.within(clip) for t, s in streams.items()})
        fields = fields_of_clip(row, streams)
        self._fields = job.pseudonyms.fields(fields)
        if lost := fields.get(ENDING_CUT):
            self._fields[ENDING_CUT] = job.pseudonyms.topic(lost)
            changes.endings_cut |= set(listed(lost))
        self._channels: dict[str, Channel] = {}
        """By name, in the order of their numbers in the bag."""
        self._cameras: dict[str, int] = {}
        self._conversions: dict[int, tuple[int, Conversion]] = {}
        """By the id of a stored channel, with the number of the bag's."""
        for topic, stream in self._episode._topics.streams.items():
            self._add_topic(topic, stream)

    def write(self, folder: Path, metadata: Mapping[str, str]) -> None:
        metadata = {**metadata, **self._fields}
        folder.mkdir(parents=True)
        path = folder / f"{folder.name}_0.mcap"
        cameras = (self._pictures(topic, number) for topic, number in self._cameras.items())
        counts, extent_ns = Counter[int](), list[int]()
        with path.open("wb") as file:
            writer = McapWriter(file, "ros2", first_channel=FIRST_CHANNEL)
            writer.add_metadata(MetadataRecord(EPISODE_RECORD, metadata))
            for channel in self._channels.values():
                writer.add_channel(channel)
            for batch in _batches(heapq.merge(self._others(), *cameras, key=LOG_TIME)):
                self._job.raise_if_cancelled()
                writer.add_messages(None, batch)
                counts.update(batch.heads["channel"].tolist())
                first_ns, last_ns = batch.heads["log_time"][[0, -1]].tolist()
                extent_ns = [*(extent_ns[:1] or [first_ns]), last_ns]
            writer.finish()
        if not counts:
            raise HflowError(
                f"episode {self._row.episode_id} has no camera, and no message that can be "
                "converted to ROS 2. Leave it out of the manifest, or export with --to mcap."
            )
        index = _index(path.name, self._channels.values(), counts, *extent_ns)
        (folder / INDEX).write_bytes(yaml.safe_dump(index, sort_keys=False).encode())

    def _add_topic(self, topic: str, stream: Stream) -> None:
        """A topic has one type in ROS 2, which is that of its first channel that converts."""
        if WIDTH in stream.channels[0].metadata:
            self._cameras[topic] = self._add_channel(topic, CAMERA_SCHEMAS[self._images], stream)
            self._changes.cameras.add(topic)
            return
        kept: tuple[int, Schema] | None = None
        for stored_id, channel in zip(stream.channel_ids, stream.channels, strict=True):
            if conversion := conversion_of(channel.message_encoding, channel.schema):
                kept = kept or (
                    self._add_channel(topic, conversion.schema, stream),
                    conversion.schema,
                )
            if not (conversion and kept and conversion.schema.name == kept[1].name):
                kind = " ".join(filter(None, (channel.message_encoding, channel.schema.name)))
                self._changes.left_out.add(f"{topic} ({kind})")
                continue
            self._conversions[stored_id] = kept[0], conversion
            if channel.message_encoding == "ros1":
                self._changes.from_ros1.add(topic)

    def _add_channel(self, topic: str, schema: Schema, stream: Stream) -> int:
        shown = self._job.pseudonyms.topic(topic)
        if (name := ros_name(shown)) in self._channels:
            raise HflowError(
                f"episode {self._row.episode_id} has two topics that ROS 2 would call {name}. "
                "Rename one in a transform, or export with --to mcap."
            )
        if name != shown:
            self._changes.renamed.add(f"{shown} as {name}")
        self._channels[name] = Channel(name, "cdr", schema, {QOS: qos_of(stream.channels)})
        return FIRST_CHANNEL + len(self._channels) - 1

    def _others(self) -> Iterator[Message]:
        """All topics in one pass, since they share their chunks."""
        file, streams = self._episode._file, self._episode._topics.streams
        parts = (stream.rows for topic, stream in streams.items() if topic not in self._cameras)
        rows = np.concatenate([file.rows_of(()), *parts])
        start_ns = 0 if self._row.clip is None else self._row.start_ns
        for batch in file.read(by_log_time(rows[np.isin(rows["channel"], [*self._conversions])])):
            heads = batch.heads[["channel", "sequence", "log_time", "publish_time"]].tolist()
            for head, payload in zip(heads, batch.payloads, strict=True):
                stored_id, sequence, logged, published = head
                number, conversion = self._conversions[stored_id]
                try:
                    data = conversion.to_cdr(payload)
                except DecodeError as error:
                    raise HflowError(
                        f"episode {self._row.episode_id} has a message on "
                        f"{file.channels[stored_id].topic} that cannot be converted, as {error}. "
                        "Leave the episode out of the manifest, or drop that topic."
                    ) from error
                yield number, sequence, max(logged, start_ns), published, data

    def _pictures(self, topic: str, number: int) -> Iterator[Message]:
        stream = self._episode._stream(topic)
        if not len(rows := stream.all_rows[stream.span.slice_of(stream.all_rows["log_time"])]):
            return
        camera = self._episode._camera(topic)
        video = AlignedVideo(
            self._episode, topic, np.arange(len(rows)), self._job.raise_if_cancelled
        )
        coded: Iterable[bytes]
        if self._images == "h264":
            coded = (unit.data for unit in video.access_units(camera.period_ns))
            wrap = cdr.compressed_video
        else:
            coded, wrap = video.files(self._images), cdr.compressed_image
        for packet, data in zip(camera.packets(rows), coded, strict=True):
            logged, published, sequence, stamp_ns, frame_id = packet.envelope
            yield number, sequence, logged, published, wrap(stamp_ns, self._images, data, frame_id)


def _batches(messages: Iterable[Message]) -> Iterator[Batch]:
    heads, payloads, size = list[tuple[int, ...]](), list[bytes](), 0
    for channel, sequence, logged, published, payload in messages:
        heads.append((0, 0, channel, sequence, logged, published))
        payloads.append(payload)
        if (size := size + len(payload) + MESSAGE_HEAD.itemsize) >= CHUNK_BYTES:
            yield Batch(np.array(heads, MESSAGE_HEAD), payloads)
            heads, payloads, size = [], [], 0
    if heads:
        yield Batch(np.array(heads, MESSAGE_HEAD), payloads)


def _index(
    file: str, channels: Iterable[Channel], counts: Counter[int], first_ns: int, last_ns: int
) -> dict[str, Any]:
    def extent() -> dict[str, Any]:
        return {
            "starting_time": {"nanoseconds_since_epoch": first_ns},
            "duration": {"nanoseconds": last_ns - first_ns},
            "message_count": counts.total(),
        }

    topics = [
        {
            "topic_metadata": {
                "name": channel.topic,
                "type": channel.schema.name,
                "serialization_format": channel.message_encoding,
                QOS: channel.metadata[QOS],
            },
            "message_count": counts[number],
        }
        for number, channel in enumerate(channels, FIRST_CHANNEL)
    ]
    return {
        "rosbag2_bagfile_information": {
            "version": INDEX_VERSION,
            "storage_identifier": "mcap",
            **extent(),
            "topics_with_message_count": topics,
            "compression_format": "",
            "compression_mode": "",
            "relative_file_paths": [file],
            "files": [{"path": file, **extent()}],
        }
    }
