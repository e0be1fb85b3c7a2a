"""Write an episode in canonical form, streaming, so that memory does not grow with its length.

The bytes depend only on the episode, the provenance given and the encoder's settings and build.
"""

import heapq
import itertools
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from hflow.container import Batch, Channel, Damage, McapFile, McapWriter, MetadataRecord
from hflow.container.records import MESSAGE_HEAD
from hflow.episode.camera import Camera
from hflow.episode.carried import prefer_carried
from hflow.episode.clock import find_clock_steps
from hflow.episode.copy_sink import CopySink
from hflow.episode.episode import Episode
from hflow.episode.ledger import REMOVED, Ledger
from hflow.episode.metadata import EPISODE_RECORD, PROVENANCE_RECORD
from hflow.episode.regrouping import by_log_time, enough_of_each, joined
from hflow.episode.stream import Stream, streams_of
from hflow.episode.threads import Cores, in_order
from hflow.episode.video_sink import EncodedSegment, Spool, VideoSink, stretches, transcode
from hflow.errors import DamageWarning, UsageError
from hflow.messages.foxglove import compressed_video
from hflow.units import plural
from hflow.video.encoder import AccessUnit, encoder_build
from hflow.video.settings import SECOND_GENERATION, Encoding, has_growing_chunks, spelled_out
from hflow.video.signals import Signals

SCHEMA_VERSION = "1"
UNITS_PER_BATCH = 64


@dataclass(frozen=True)
class Conversion:
    ledgers: list[Ledger]
    damage: list[Damage]
    """Of the source, whatever the edits cut away."""
    signals: dict[str, Signals]


def write_canonical(
    episode: Episode,
    target: Path,
    encoding: Encoding,
    provenance: Mapping[str, str],
    cores: Cores | None = None,
) -> Conversion:
    source, streams = episode._file, episode._topics.streams
    ledgers = {topic: _ledger(topic, stream, source) for topic, stream in streams.items()}
    with target.open("wb") as file, tempfile.TemporaryFile(dir=target.parent) as scratch:
        # Beside video, state is little of a file's size, and short chunks make windows cheaper.
        is_growing = has_growing_chunks(encoding) and not episode.cameras
        writer = McapWriter(file, growing=["state"] * is_growing)
        spool = Spool(scratch)
        _write_metadata(writer, episode, encoding, provenance)
        copies: dict[Stream, CopySink] = {}
        videos: dict[Stream, VideoSink] = {}
        for topic, stream in streams.items():
            camera = Camera.of(stream)
            if camera and not camera.is_exact:
                videos[stream] = VideoSink(camera, ledgers[topic], spool)
            else:
                copies[stream] = CopySink(stream, camera, writer, ledgers[topic])
        tasks = [partial(_copy, copies, writer)] + [
            partial(transcode, stretch, encoding, spool)
            for stretch in stretches([video.camera for video in videos.values()], encoding)
        ]
        is_thread_safe = not any(stream.calls_user_code for stream in videos)
        for pieces in in_order(tasks, cores if is_thread_safe else None):
            for piece in pieces:
                videos[piece.camera.stream].add(piece)
        for video in videos.values():
            video.finish()
        write_videos(writer, [(video.channel(), video.units()) for video in videos.values()])
        writer.finish()
    accounts = [*ledgers.values(), *_removed(source, streams)]
    for ledger in accounts:
        assert ledger.balances, f"messages went missing: {ledger}"
    steps = find_clock_steps([source.rows_of([number])["log_time"] for number in source.channels])
    return Conversion(
        accounts,
        [*source.damage, *steps, *(damage for ledger in accounts for damage in ledger.damage)],
        {v.ledger.topic: prefer_carried(v.camera, v.signals()) for v in videos.values()},
    )


def save(episode: Episode, path: Path) -> Path:
    """The file appears when it is whole. Damage that is met on the way gives a warning."""
    if path.exists():
        raise UsageError(f"{path} is already there, and hflow overwrites nothing. Give a new name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    records = (record for record in episode.metadata_records if record.name == PROVENANCE_RECORD)
    earlier = next(records, None)
    encoding, provenance = (SECOND_GENERATION, earlier.values) if earlier else (Encoding(), {})
    with tempfile.TemporaryDirectory(prefix=".hflow-", dir=path.parent) as folder:
        scratch = Path(folder, path.name)
        for ledger in write_canonical(episode, scratch, encoding, provenance).ledgers:
            if ledger.corrupt_frames:
                lost = f"{plural(ledger.corrupt_frames, 'frame')} of {ledger.topic} left out"
                warnings.warn(f"{path}: {lost}, as corrupt", DamageWarning, stacklevel=3)
        return scratch.rename(path)


def _ledger(topic: str, stream: Stream, source: McapFile) -> Ledger:
    count = len(stream.all_rows)
    if stream.file is not source:
        return Ledger(topic, None, stream.schema, "derived", count)
    return Ledger(topic, stream.channels[0].topic, stream.schema, messages_in=count)


def _removed(source: McapFile, kept: Mapping[str, Stream]) -> list[Ledger]:
    kept_ids = {stream.channel_ids for stream in kept.values() if stream.file is source}
    ledgers = []
    for topic, stream in streams_of(source).items():
        if stream.channel_ids not in kept_ids:
            ledgers.append(Ledger(topic, topic, stream.schema, REMOVED, len(stream.all_rows)))
            ledgers[-1].drop(REMOVED, len(stream.all_rows))
    return ledgers


def _write_metadata(
    writer: McapWriter, episode: Episode, encoding: Encoding, provenance: Mapping[str, str]
) -> None:
    settings = " ".join(f"{name}={value}" for name, value in spelled_out(encoding).items())
    ours = {
        EPISODE_RECORD: dict(sorted(episode.metadata.items())),
        PROVENANCE_RECORD: {
            "schema_version": SCHEMA_VERSION,
            **provenance,
            "encoder": encoder_build(),
            "encoder_settings": settings,
        },
    }
    for name, values in ours.items():
        writer.add_metadata(MetadataRecord(name, values))
    for record in episode.metadata_records:
        if record.name not in ours:
            writer.add_metadata(record)
        elif not record.values.items() <= ours[record.name].items():
            writer.add_metadata(MetadataRecord(f"source/{record.name}", record.values))
    for attachment in episode.attachments:
        writer.add_attachment(attachment)


def _copy(copies: Mapping[Stream, CopySink], writer: McapWriter) -> list[EncodedSegment]:
    """Write all that is not video. That leaves no pieces for later."""
    for file in dict.fromkeys(stream.file for stream in copies):
        own = {stream: sink for stream, sink in copies.items() if stream.file is file}
        sinks = {number: sink for stream, sink in own.items() for number in stream.channel_ids}
        parts = [sink.rows for sink in own.values()]
        rows = by_log_time(np.concatenate(parts) if parts[1:] else parts[0])
        for run in enough_of_each(file.read(rows), len(own)):
            whole, is_bulk = joined(run), np.zeros(sum(map(len, run)), bool)
            for number, positions in whole.by_channel():
                whole.heads[positions] = sinks[number].relabel(number, whole.take(positions)).heads
                is_bulk[positions] = sinks[number].is_bulk
            # Batch by batch, since that decides the order of the file's chunks.
            for at in np.split(np.arange(len(whole)), np.cumsum([len(each) for each in run[:-1]])):
                writer.add_messages("state", whole.take(at[~is_bulk[at]]))
                writer.add_messages("bulk", whole.take(at[is_bulk[at]]))
        writer.flush()
    for sink in copies.values():
        sink.finish()
    return []


def write_videos(writer: McapWriter, videos: list[tuple[Channel, Iterator[AccessUnit]]]) -> None:
    tagged = [zip(itertools.repeat(writer.add_channel(each)), units) for each, units in videos]
    merged = heapq.merge(*tagged, key=lambda pair: pair[1].envelope.log_time_ns)
    while pairs := list(itertools.islice(merged, UNITS_PER_BATCH)):
        heads, payloads = [], []
        for channel, unit in pairs:
            at = unit.envelope
            heads.append((0, 0, channel, at.sequence, at.log_time_ns, at.publish_time_ns))
            payloads.append(compressed_video(at.stamp_ns, at.frame_id, unit.data))
        writer.add_messages(
            "video", Batch(np.array(heads, MESSAGE_HEAD), payloads), compressed=False
        )
