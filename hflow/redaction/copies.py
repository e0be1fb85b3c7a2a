"""Write an episode's redacted copy, which is a canonical file like the stored one."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from hflow.container import McapWriter, MetadataRecord
from hflow.curate.manifest import checksum, from_parquet
from hflow.episode import Episode
from hflow.episode.camera import MIXED_HEADERS, Camera
from hflow.episode.canonical import write_videos
from hflow.episode.metadata import PROVENANCE_RECORD
from hflow.episode.regrouping import by_log_time
from hflow.episode.stream import Stream
from hflow.errors import WorkspaceError
from hflow.redaction import contents
from hflow.redaction.plans import Plan, RedactionError, is_named
from hflow.redaction.video import RedactedVideo, touched_by
from hflow.steps import boxes
from hflow.steps.boxes import BOX, NO_TRACK, Boxes
from hflow.store import Store
from hflow.video.settings import PinnedEncoding


@dataclass
class Outcome:
    """What was done to one episode."""

    frames: int = 0
    frames_covered: int = 0
    frames_blanked: int = 0
    frames_encoded_again: int = 0
    messages_blanked: int = 0
    """Of sound, depth and the like, which are left out where a picture would be black."""
    dropped_topics: list[str] = field(default_factory=list)
    dropped_attachments: list[str] = field(default_factory=list)
    uncovered_topics: list[str] = field(default_factory=list)
    """Depth and point clouds, in which no box is covered."""


class RedactedEpisode:
    """Raises RedactionError if the plan cannot be carried out in full."""

    def __init__(
        self, episode: Episode, plan: Plan, store: Store, checkpoint: Callable[[], None]
    ) -> None:
        self._episode, self._plan, self._checkpoint = episode, plan, checkpoint
        self._boxes = boxes_of(plan, store)
        self._videos: dict[Stream, RedactedVideo] = {}
        self._others: dict[Stream, bool] = {}
        """Each with whether it is pictures, sound or the like."""
        self.outcome = outcome = Outcome()
        for topic, stream in episode._topics.streams.items():
            is_unheard = plan.redaction.drop_audio and contents.is_sound(stream)
            if is_unheard or is_named(topic, plan.redaction.drop_topics):
                outcome.dropped_topics.append(topic)
            elif (camera := Camera.of(stream)) and camera.is_canonical:
                self._add_video(topic, camera)
            else:
                self._add_other(topic, stream)
        self._attachments = [a for a in episode.attachments if contents.is_plain_text(a.read())]
        unkept = (each for each in episode.attachments if each not in self._attachments)
        outcome.dropped_attachments = [each.name for each in unkept]

    @property
    def changes(self) -> bool:
        outcome = self.outcome
        is_shorter = outcome.dropped_topics or outcome.dropped_attachments or self._plan.blanks
        return bool(is_shorter) or any(video.changes for video in self._videos.values())

    def write(self, target: Path) -> None:
        with target.open("wb") as file:
            writer = McapWriter(file)
            for record in self._episode.metadata_records:
                note = {"redaction": self._plan.key} if record.name == PROVENANCE_RECORD else {}
                writer.add_metadata(MetadataRecord(record.name, {**record.values, **note}))
            for attachment in self._attachments:
                writer.add_attachment(attachment)
            if not self._write_others(writer) + self.outcome.frames:
                raise RedactionError(
                    f"the redaction leaves no message of episode {self._plan.episode_id}, so "
                    "nothing was written. Drop fewer topics, or curate without that episode."
                )
            cameras = []
            for stream, video in self._videos.items():
                (channel,) = stream.channels
                stated = {MIXED_HEADERS: "true"} if video.has_mixed_headers else {}
                cameras.append(
                    (replace(channel, metadata={**channel.metadata, **stated}), video.units())
                )
            write_videos(writer, cameras)
            writer.finish()
        self.outcome.frames_encoded_again = sum(each.encoded for each in self._videos.values())

    def _add_video(self, topic: str, camera: Camera) -> None:
        (provenance,) = (r for r in self._episode.metadata_records if r.name == PROVENANCE_RECORD)
        settings = dict(
            each.split("=", 1) for each in provenance.values["encoder_settings"].split()
        )
        self._require_regions_inside(topic, camera)
        found, blanks = self._boxes_on(topic, camera.stream), self._plan.blanks
        video = RedactedVideo(camera, found, blanks, PinnedEncoding.of(settings), self._checkpoint)
        self._videos[camera.stream] = video
        self.outcome.frames += len(video.is_blank)
        self.outcome.frames_covered += int((video.is_covered & ~video.is_blank).sum())
        self.outcome.frames_blanked += int(video.is_blank.sum())

    def _add_other(self, topic: str, stream: Stream) -> None:
        covers, is_depth = bool(self._plan.redaction.cover), contents.is_depth(stream)
        matters = (covers or bool(self._plan.blanks)) and not is_depth  # finding out reads it all
        has_pictures = matters and contents.has_pictures(stream)
        if is_depth and covers:
            self.outcome.uncovered_topics.append(topic)
        elif has_pictures and len(self._boxes_on(topic, stream)):
            raise self._refusal(topic, "is stored lossless, so nothing in it can be covered")
        self._others[stream] = is_depth or has_pictures or contents.is_sound(stream)

    def _boxes_on(self, topic: str, stream: Stream) -> Boxes:
        found = [np.empty(0, BOX)]
        for name in self._plan.redaction.cover if len(stream.all_rows) else ():
            if topic not in self._boxes[name]:
                raise self._refusal(topic, f"has pictures that were not searched for {name!r}")
            found += self._boxes[name][topic]
        regions = (each for each in self._plan.regions if each.topic == topic)
        marked = [(each.start_ns, each.end_ns, *each.box, NO_TRACK) for each in regions]
        return np.concatenate([*found, np.array(marked, BOX)])

    def _require_regions_inside(self, topic: str, camera: Camera) -> None:
        """One that was measured on a larger source would cover nothing."""
        assert camera.canonical_layout
        width, height, _ = camera.canonical_layout
        for box in (each.box for each in self._plan.regions if each.topic == topic):
            left, top, right, bottom = box
            if left >= width or top >= height or min(right, bottom) <= 0:
                raise RedactionError(
                    f"the region {box} of {topic} in episode {self._plan.episode_id} lies outside "
                    f"the picture, which is stored at {width}x{height}, so nothing was written. "
                    "Withdraw it, and mark it again in pixels of that size."
                )

    def _refusal(self, topic: str, cause: str) -> RedactionError:
        return RedactionError(
            f"{topic} of episode {self._plan.episode_id} {cause}, and nothing was written. Leave "
            f"it out with --drop-topic {topic}, or make it a camera that the step searches."
        )

    def _write_others(self, writer: McapWriter) -> int:
        """Says how many messages it wrote."""
        file = self._episode._file
        new_ids, groups = np.zeros(max(file.channels) + 1, np.uint16), defaultdict(list)
        for stream, is_media in self._others.items():
            for number, channel in zip(stream.channel_ids, stream.channels, strict=True):
                new_ids[number] = writer.add_channel(channel)
            rows = stream.all_rows
            if is_media:
                is_blank = touched_by(np.ascontiguousarray(rows["log_time"]), self._plan.blanks)
                self.outcome.messages_blanked += int(is_blank.sum())
                rows = rows[~is_blank]
            groups["bulk" if is_media else "state"].append(rows)
        for group, parts in groups.items():
            for batch in file.read(by_log_time(np.concatenate(parts))):
                self._checkpoint()
                batch.heads["channel"] = new_ids[batch.heads["channel"]]
                writer.add_messages(group, batch)
        writer.flush()
        return sum(len(rows) for parts in groups.values() for rows in parts)


def boxes_of(plan: Plan, store: Store) -> dict[str, dict[str, list[Boxes]]]:
    """By name, and then by each camera that was searched."""
    found: dict[str, dict[str, list[Boxes]]] = {name: {} for name in plan.redaction.cover}
    for name, sha256 in plan.box_files:
        data = store.read(key := store.key_of(sha256, ".parquet"))
        if data is None or checksum(data) != sha256:
            raise WorkspaceError(
                f"{store / key}, which holds the boxes {name!r} of episode {plan.episode_id}, is "
                "lost or changed. Restore it, or run its step again with `hflow run --force`."
            )
        for topic, own in boxes.from_parquet(from_parquet(data)).items():
            found[name].setdefault(topic, []).append(own)
    return found
