"""Write an MP4 for each camera of each row, a JSON file beside each, and the folder's indexes."""

import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

from hflow.catalog.plain_values import plain, write_csv
from hflow.curate.rows import Row, Rows
from hflow.episode import Episode
from hflow.episode.camera import WIDTH
from hflow.episode.stream import WHOLE, Span
from hflow.errors import HflowError
from hflow.exporters.aligned_dataset import facts_of
from hflow.exporters.checksums import CHECKSUMS, write_checksums
from hflow.exporters.clips import fields_of_clip
from hflow.exporters.job import ExportJob
from hflow.exporters.row_files import numbers_by_episode
from hflow.formats.mcap.episodes import KNOWN_RECORDS, fields_given_by
from hflow.formats.mcap.summary import write_summary
from hflow.formats.mcap.verification import GUIDE, SHEET, place_of
from hflow.formats.mp4.evidence import Evidence, evidence_by_episode
from hflow.formats.mp4.sound import SoundTrack, sound_topics
from hflow.formats.mp4.videos import Video, VideoClock, frame_times, write_video
from hflow.store import sha256_of
from hflow.units import SECOND, plural, some

VIDEOS = "videos"
LONGEST_CAMERA_NAME = 100
SHEET_COLUMNS = ["path", "episode_id", "clip", "split", "camera", "duration_s", "task", "sha256"]


@dataclass(frozen=True)
class WrittenVideo:
    row: Row
    topic: str
    stem: str
    """Its path, without the ending."""
    sha256: str
    video: Video
    clock: VideoClock
    has_sound: bool
    metadata: dict[str, Any]
    other_cameras: set[str]


@dataclass
class Losses:
    """What the episodes have and the export lacks. Several threads add to it."""

    topics: set[str] = field(default_factory=set)
    fields: set[str] = field(default_factory=set)
    sound: set[str] = field(default_factory=set)
    empty_cameras: set[str] = field(default_factory=set)


def write(job: ExportJob) -> None:
    table, losses = job.manifest.table(), Losses()
    rows, facts = Rows(table), facts_of(table, job).drop_columns("source_episode_id")
    numbers = numbers_by_episode(table)

    def write_episode(own: list[int]) -> list[WrittenVideo]:
        with job._file_of(rows[own[0]]) as path, Episode.open(path) as whole:
            queried = (facts.slice(number, 1).to_pylist() or [{}] for number in own)
            return [
                video
                for number, (own_facts,) in zip(own, queried, strict=True)
                for video in _write_row(job, rows[number], whole, own_facts, losses)
            ]

    written = job.each("videos", write_episode, list(numbers.values()))
    by_episode = dict(zip(numbers, written, strict=True))
    for episode_id, evidence in evidence_by_episode(job):
        for each in by_episode[episode_id]:
            text = json.dumps(_described(job, each, evidence), indent=2, ensure_ascii=False)
            (job.folder / f"{each.stem}.json").write_bytes(text.encode() + b"\n")
    videos = [each for own in by_episode.values() for each in own]
    _write_sheet(job, videos)
    write_summary(job, "cut" if job.manifest.clips else "whole")
    (job.folder / GUIDE).write_bytes(files(__package__).joinpath(GUIDE).read_bytes())
    checksum = write_checksums(job.folder, {f"{each.stem}.mp4": each.sha256 for each in videos})
    job.report.episodes = len(rows)
    _report(job, videos, losses)
    job.report.notes.append(f"SHA-256 of {CHECKSUMS}: {checksum}")


def _write_row(
    job: ExportJob, row: Row, whole: Episode, facts: dict[str, Any], losses: Losses
) -> Iterator[WrittenVideo]:
    streams = whole._topics.streams
    span = WHOLE if row.clip is None else Span(row.start_ns, row.end_ns)
    episode = whole._with_streams({topic: s.within(span) for topic, s in streams.items()})
    cameras = sorted(topic for topic, s in streams.items() if WIDTH in s.channels[0].metadata)
    if not (shown := [topic for topic in cameras if len(frame_times(episode, topic))]):
        part = "" if row.clip is None else f"{job.manifest._noun} {row.clip} of "
        raise HflowError(
            f"{part}episode {row.episode_id} has no frame of video, so it cannot be an MP4. "
            "Leave it out of the manifest, or export with --to mcap."
        )
    sounds = sound_topics(episode)
    track = SoundTrack(episode, sounds[0]) if sounds else None
    losses.topics.update(streams.keys() - {*cameras, *sounds[:1]}, row._series)
    losses.empty_cameras.update(set(cameras).difference(shown))
    metadata = _metadata(job, row, whole, facts, losses)
    file_count = 2 * len(cameras) * (job.manifest.episodes + job.manifest.clips)
    clip = "" if row.clip is None else f"-{row.clip:03d}"
    for topic, name in zip(cameras, _file_names(map(job.pseudonyms.topic, cameras)), strict=True):
        if topic not in shown:
            continue
        stem = f"{place_of(VIDEOS, row.episode_id, file_count)}{clip}_{name}"
        (path := job.folder / f"{stem}.mp4").parent.mkdir(parents=True, exist_ok=True)
        clock = VideoClock.of(frame_times(episode, topic), episode._camera(topic).period_ns)
        sound = track.beside(clock, span.end_ns) if track else None
        video = write_video(episode, topic, sound, path, job.raise_if_cancelled)
        others = set(cameras) - {topic}
        yield WrittenVideo(
            row, topic, stem, sha256_of(path), video, clock, bool(sound), metadata, others
        )
    if track and track.has_losses:
        losses.sound.add(row.episode_id)


def _metadata(
    job: ExportJob, row: Row, whole: Episode, facts: dict[str, Any], losses: Losses
) -> dict[str, Any]:
    """As in an MCAP delivery, but a field that the query names is kept wherever it came from."""
    records = [record for record in whole.metadata_records if record.name not in KNOWN_RECORDS]
    others = fields_given_by(records, row.metadata)
    withheld = {name for name in others if not job.pseudonyms.is_name_field(name)} - facts.keys()
    losses.fields.update(withheld)
    fields = {name: text for name, text in row.metadata.items() if name not in withheld}
    queried = {name: plain(value) for name, value in facts.items() if value is not None}
    of_clip = fields_of_clip(row, whole._topics.streams)
    found = job.pseudonyms.fields(fields) | queried | job.pseudonyms.fields(of_clip)
    return dict(sorted(found.items()))


def _file_names(topics: Iterable[str]) -> Iterator[str]:
    """Distinct ones, also where a file system ignores case."""
    seen = Counter[str]()
    for topic in topics:
        name = "_".join(re.findall(r"[a-z0-9]+", topic.lower()))[:LONGEST_CAMERA_NAME] or "camera"
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name}-{seen[name]}"


def _described(job: ExportJob, written: WrittenVideo, evidence: Evidence) -> dict[str, Any]:
    row, clock, video, named = written.row, written.clock, written.video, job.pseudonyms.topic
    others = set(map(named, written.other_cameras))
    own = {
        kind: [r for r in rows if r.get("topic") not in others] for kind, rows in evidence.items()
    }
    subtasks = [each._asdict() | {"text": job.pseudonyms.text(each.text)} for each in row.subtasks]
    return {
        "episode_id": row.episode_id,
        "clip": row.clip,
        "split": row.split and named(row.split),
        "status": row.columns["status"],
        "canonical_sha256": row.columns["sha256"],
        "video": {
            "file": f"{written.stem.rpartition('/')[2]}.mp4",
            "sha256": written.sha256,
            "camera": named(written.topic),
            "width": video.width,
            "height": video.height,
            "frames": video.frames,
            "fps": round(video.frames / clock.duration_s, 3),
            "duration_s": round(clock.duration_s, 6),
            "has_sound": written.has_sound,
            "offset_s": round((clock.start_ns - row.start_ns) / SECOND, 6),
            "start_ns": clock.start_ns,
        },
        "metadata": written.metadata,
        "subtasks": list(_in_seconds(subtasks, written)),
        **own,
        "annotations": list(_in_seconds(own["annotations"], written)),
    }


def _in_seconds(spans: list[dict[str, Any]], written: WrittenVideo) -> Iterator[dict[str, Any]]:
    """Those that touch the video, cut to it. The last frame of a clip outlasts the clip."""
    clock, row = written.clock, written.row
    last_ns = clock.end_ns if row.clip is None else min(clock.end_ns, row.end_ns)
    for span in map(dict, spans):
        start_ns, end_ns = span.pop("start_ns"), span.pop("end_ns")
        if start_ns < last_ns and clock.start_ns < max(end_ns, start_ns + 1):
            start_ns, end_ns = max(start_ns, clock.start_ns), min(end_ns, clock.end_ns)
            start_s, end_s = round(clock.seconds(start_ns), 6), round(clock.seconds(end_ns), 6)
            yield {"start_s": start_s, "end_s": end_s, **span}


def _write_sheet(job: ExportJob, videos: list[WrittenVideo]) -> None:
    def line(each: WrittenVideo) -> list[Any]:
        row, named = each.row, job.pseudonyms.topic
        place = [row.episode_id, row.clip, row.split and named(row.split), named(each.topic)]
        duration_s, task = round(each.clock.duration_s, 3), each.metadata.get("task")
        return [f"{each.stem}.mp4", *place, duration_s, task, each.sha256]

    sheet = io.StringIO()
    write_csv(sheet, SHEET_COLUMNS, map(line, videos))
    (job.folder / SHEET).write_bytes(sheet.getvalue().encode("utf-8-sig"))  # or Excel misreads it


def _report(job: ExportJob, videos: list[WrittenVideo], losses: Losses) -> None:
    def named(names: set[str]) -> str:
        return job.pseudonyms.topic(some(sorted(names)))

    report, encoded = job.report, sum(each.video.encoded for each in videos)
    report.notes.append(
        f"{plural(len(videos), 'video')}, {sum(each.has_sound for each in videos):,} with sound: "
        f"{sum(each.video.frames for each in videos) - encoded:,} frames were copied "
        f"and {encoded:,} encoded."
    )
    if losses.topics:
        report.notes.append(f"Left out, as an MP4 has no room for them: {named(losses.topics)}")
    if losses.fields:
        report.notes.append(
            "Left out fields of other metadata records (select them in the query to keep them): "
            + named(losses.fields)
        )
    if losses.empty_cameras:
        report.warnings.append(
            f"some rows have no frame, and so no MP4, of {named(losses.empty_cameras)}"
        )
    if losses.sound:
        report.warnings.append(
            f"some or all of the sound of {plural(len(losses.sound), 'episode')} does not decode "
            f"as AAC, Opus or 16-bit samples, and is missing: {some(sorted(losses.sound))}"
        )
