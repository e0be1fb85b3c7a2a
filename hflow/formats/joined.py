"""One episode from several files: a video for each camera, and perhaps an MCAP file of the rest.

Only `hflow import --join` lists such episodes. A video file has no clock that the others share, so
each is matched by the first rule that fits, and the field `camera_clocks` says which that was.
"""

import re
from collections.abc import Mapping
from contextlib import closing

import numpy as np

from hflow.episode import Episode
from hflow.episode.series import Times
from hflow.errors import DecodeError
from hflow.importers.interface import Importer, Part, Source
from hflow.importers.pairing import UNPAIRED
from hflow.importers.video_tracks import VideoTrack, open_video
from hflow.importers.writer import CAMERAS, EpisodeWriter, copy_file, open_mcap
from hflow.units import DAY, SECOND, format_duration, typical_period_ns

SLACK_NS = SECOND // 4
"""Files whose lengths differ by more cannot be taken to have started together."""
TOGETHER = "starts with the other files"


class JoinedImporter(Importer):
    def convert(self, source: Source, part: Part, out: EpisodeWriter) -> None:
        name = part.details["recording"]
        recorded = _copy_recording(source, name, out) if name else {}
        videos = _videos(source, part.details["cameras"], out)
        if not (recorded or videos):
            raise DecodeError("none of its videos can be read")
        if taken := sorted(videos.keys() & recorded.keys()):
            raise DecodeError(f"{name} has a topic {taken[0]} already")
        everything = np.concatenate([*recorded.values()] or [next(iter(videos.values())).shown])
        start_ns, end_ns = int(everything.min()), int(everything.max())
        clocks = []
        for topic, video in videos.items():
            times, rule = _stated_times(topic, video, recorded, start_ns, end_ns)
            if times is None:
                times = video.shown - video.shown[0] + start_ns
                _require_same_time(topic, video, start_ns, end_ns, out)
            video.write(out, topic, 0, times)
            clocks.append(f"{topic}: {rule}")
            if recorded and rule == TOGETHER:
                out.warn(f"nothing states when its videos started, so they start with {name}")
        out._warnings[:] = dict.fromkeys(out._warnings)
        out.describe({"camera_clocks": "; ".join(clocks)})


def _copy_recording(source: Source, name: str, out: EpisodeWriter) -> dict[str, Times]:
    """Gives the log times of each topic that has messages."""
    with source.on_disk(name) as path, closing(open_mcap(path)) as file:
        if not file.message_count:
            raise DecodeError(f"{name}: {file.damage[0].detail if file.damage else 'it is empty'}")
        copy_file(file, out)
        episode = Episode(file)
        return {t: episode.log_times(t) for t, topic in episode.topics.items() if topic.count}


def _videos(
    source: Source, cameras: Mapping[str, str], out: EpisodeWriter
) -> dict[str, VideoTrack]:
    videos = {}
    for camera, name in cameras.items():
        topic = f"{CAMERAS}/{camera}"
        try:
            videos[topic] = VideoTrack(source, name)
            with open_video(source, name) as container:
                if len(container.streams) > 1:
                    out.warn(f"only the pictures of {camera} are kept, and not its other tracks")
        except DecodeError as error:
            out.lose_camera(topic, error)
    return videos


def _stated_times(
    topic: str, video: VideoTrack, recorded: Mapping[str, Times], start_ns: int, end_ns: int
) -> tuple[Times | None, str]:
    """The frames' log times if the files tell them, and the rule in words."""
    if start_ns > DAY and video.shown[0] <= end_ns and start_ns <= video.shown[-1]:
        return video.shown, "its own timestamps"
    camera = re.compile(rf"(?<![a-z0-9]){re.escape(topic.rpartition('/')[2].lower())}(?![a-z0-9])")
    fitting = [each for each, times in recorded.items() if len(times) == video.count > 1]
    fitting = [each for each in fitting if camera.search(each.lower())] or fitting
    if fitting:
        times = recorded[fitting[0]]
        if all(abs(recorded[t] - times).max() <= typical_period_ns(times) for t in fitting):
            return times, f"a frame for each message of {fitting[0]}"
    return None, TOGETHER


def _require_same_time(
    topic: str, video: VideoTrack, start_ns: int, end_ns: int, out: EpisodeWriter
) -> None:
    own_ns, length_ns = int(np.ptp(video.shown)), end_ns - start_ns
    if min(start_ns, video.shown[0]) > DAY:
        apart = format_duration(abs(int(video.shown[0]) - start_ns) / SECOND)
        detail = f"by their own timestamps, {video.name} and the episode start {apart} apart"
        out.quarantine(UNPAIRED, detail, topic)
    elif abs(own_ns - length_ns) > SLACK_NS + typical_period_ns(video.shown):
        detail = (
            f"{video.name} lasts {own_ns / SECOND:.2f} s and the episode {length_ns / SECOND:.2f} "
            "s, so they may not have started together"
        )
        out.quarantine(UNPAIRED, detail, topic)
