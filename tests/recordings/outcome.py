"""Ingest many recordings in one run, and read what came of each with the stock libraries."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import av
import pytest
from foxglove_schemas_protobuf.CompressedVideo_pb2 import CompressedVideo
from mcap.reader import make_reader
from recordings.builder import CAMERA
from recordings.encoders import nal_units
from recordings.scene import COLOURS, TOLERANCE, colour_error, number_in

import hflow

IDR, SPS, PPS, DELIMITER = 5, 7, 8, 9
UNSPECIFIED_MATRIX = 2


@dataclass
class Outcome:
    source: Path
    episode: dict
    """Its row of the view `episodes`."""
    kept_uri: str | None
    topics: dict
    intervals: list

    @property
    def reasons(self):
        assert self.episode["status"] == ("quarantined" if self.episode["reasons"] else "ok")
        return set(self.episode["reasons"] or ())

    @property
    def details(self):
        return " | ".join(interval["detail"] for interval in self.intervals)

    @cached_property
    def messages(self):
        """By topic, in order of log time."""
        found = defaultdict(list)
        if self.episode["uri"]:
            with Path(self.episode["uri"]).open("rb") as file:
                for _, channel, message in make_reader(file, validate_crcs=True).iter_messages():
                    found[channel.topic].append(message)
        return found

    def open(self):
        return hflow.Episode.open(self.episode["uri"])

    def payloads(self, topic):
        return [message.data for message in self.messages[topic]]

    def video(self, topic=CAMERA):
        return [CompressedVideo.FromString(payload) for payload in self.payloads(topic)]

    def keyframes(self, topic=CAMERA):
        """Their positions. Each must be a place where a player can start."""
        kinds = [[unit[0] & 31 for unit in nal_units(each.data)] for each in self.video(topic)]
        assert all(found[0] == DELIMITER and found.count(DELIMITER) == 1 for found in kinds)
        assert all({SPS, PPS} <= set(found) for found in kinds if IDR in found)
        return [position for position, found in enumerate(kinds) if IDR in found]

    def pictures(self, topic=CAMERA):
        """RGB arrays, from video that must keep the canonical format's promises."""
        decoder, frames = av.CodecContext.create("h264", "r"), []
        decoder.options = {"err_detect": "explode"}
        for message in self.video(topic):
            assert message.format == "h264"
            frames += decoder.decode(av.Packet(message.data))
        frames += decoder.decode(None)
        assert len(frames) == len(self.messages[topic])
        assert not frames or self.keyframes(topic)[0] == 0
        for frame in frames:
            assert frame.format.name in ("yuv420p", "yuvj420p")
            assert frame.pict_type != av.video.frame.PictureType.B
            assert frame.color_range and frame.colorspace != UNSPECIFIED_MATRIX
        return [
            frame.to_ndarray(format="rgb24", src_color_range=frame.color_range, dst_color_range=2)
            for frame in frames
        ]

    def numbers(self, topic=CAMERA, colours=COLOURS):
        """Which pictures of the scene the video shows. Their colours must be right."""
        pictures = self.pictures(topic)
        assert max((colour_error(rgb, colours) for rgb in pictures), default=0) <= TOLERANCE
        return [number_in(rgb) for rgb in pictures]


def ingest(sources, workspace, pipeline=None):
    """An `Outcome` for each path. No step may fail, and every topic's account must balance."""
    workspace = hflow.Workspace(workspace)
    report = workspace.run(sources, pipeline or hflow.Pipeline("bare", defaults=False), workers=0)
    assert report.succeeded, report.failures

    rows = workspace.sql("""
        SELECT sources.uri, episodes, kept_uri,
            (SELECT list(topics) FROM topics WHERE episode_id = sources.episode_id),
            (SELECT list(intervals) FROM intervals WHERE episode_id = sources.episode_id)
        FROM sources JOIN episodes USING (episode_id)""")
    outcomes = {}
    for uri, episode, kept_uri, topics, intervals in rows.fetchall():
        accounts = {row["topic"]: row for row in topics or ()}
        for row in accounts.values():
            assert row["messages_in"] == row["messages_out"] + sum(row["dropped"].values())
        outcomes[Path(uri)] = Outcome(Path(uri), episode, kept_uri, accounts, intervals or [])
    return outcomes


def ingest_all(recordings, folder, pipeline=None):
    """An `Outcome` for each name. A recording is a `Recording` or a file's bytes."""
    paths = {name: folder.resolve() / f"{at}.mcap" for at, name in enumerate(recordings)}
    for name, each in recordings.items():
        paths[name].write_bytes(each if isinstance(each, bytes) else each.to_bytes())
    outcomes = ingest(list(paths.values()), folder / "workspace", pipeline)
    return {name: outcomes[path] for name, path in paths.items()}


def outcomes_fixture(make_recordings, pipeline=None):
    """A module's fixture of the outcomes of the recordings that a function gives by name."""

    @pytest.fixture(scope="module")
    def outcomes(tmp_path_factory):
        return ingest_all(make_recordings(), tmp_path_factory.mktemp("recordings"), pipeline)

    return outcomes
