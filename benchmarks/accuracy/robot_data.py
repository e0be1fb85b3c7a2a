"""Recorded times and trajectories from the public samples, and MCAP files made from them."""

import argparse
import io
import json
import re
import struct
import tarfile
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import av
import numpy as np
import pyarrow.parquet as pq
from mcap.writer import CompressionType, Writer
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from hflow import Episode
from hflow.units import SECOND

START_NS = 1_772_442_000 * SECOND
JOINT_STATE, IMAGE = "sensor_msgs/msg/JointState", "sensor_msgs/msg/Image"
G1_ARCHIVE = "lerobot/v21_g1_real.tar.gz"
POSE = ("x", "y", "z", "roll", "pitch", "yaw")
TYPES = get_typestore(Stores.ROS2_HUMBLE)
HEADER_ONLY = (
    f"std_msgs/Header header\n{'=' * 80}\nMSG: std_msgs/Header\n"
    + TYPES.generate_msgdef("std_msgs/msg/Header", ros_version=2)[0]
)


@dataclass(frozen=True)
class Stream:
    """A topic's times, with a row of joint positions or a grey picture for each, if it has any."""

    topic: str
    schema: str
    logged_ns: np.ndarray
    stamps_ns: np.ndarray
    values: np.ndarray | None = None
    names: Sequence[str] = ()

    def take(self, rows: slice | np.ndarray) -> Self:
        values = None if self.values is None else self.values[rows]
        return replace(
            self, logged_ns=self.logged_ns[rows], stamps_ns=self.stamps_ns[rows], values=values
        )

    def delayed(self, delay_ns: int) -> Self:
        return replace(
            self, logged_ns=self.logged_ns + delay_ns, stamps_ns=self.stamps_ns + delay_ns
        )


@dataclass(frozen=True)
class Take:
    state: Stream
    rate_hz: float
    command: Stream | None = None
    video: Path | None = None
    is_simulated: bool = False

    def camera(self) -> Stream:
        """The video in grey, at the times of the states."""
        with av.open(str(self.video)) as video:
            stream = video.streams.video[0]
            height = stream.height * 256 // stream.width
            frames = [
                frame.to_ndarray(format="gray", width=256, height=height)
                for frame in video.decode(stream)
            ]
        return replace(self.state, topic="/camera", schema=IMAGE, values=np.array(frames))


def data_folder(description: str | None) -> Path:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that holds bags/, lerobot/ and rlds/")
    return parser.parse_args().data


def bag_stream(bag: Path, topic: str) -> Stream:
    """Log times and header stamps as recorded. The stamps are zero where there is no header."""
    with AnyReader([bag], default_typestore=TYPES) as reader:
        info, logged, stamps = reader.topics[topic], [], []
        for connection, time_ns, payload in reader.messages(info.connections):
            header = getattr(reader.deserialize(payload, connection.msgtype), "header", None)
            logged.append(time_ns)
            stamps.append(header.stamp.sec * SECOND + header.stamp.nanosec if header else 0)
    return Stream(topic, info.msgtype, np.array(logged), np.array(stamps))


def droid(data: Path) -> list[Take]:
    """The hand's pose stands in for joints: this sample's joint columns hold one vector in all."""
    folder = data / "lerobot/v30_droid"
    table = pq.read_table(folder / "data/chunk-000/file-000.parquet")
    pose = np.array(table["observation.state.cartesian_position"].to_pylist())
    return [Take(_joints("/joint_states", pose, 15, POSE), 15, video=next(folder.rglob("*.mp4")))]


def gr00t(data: Path) -> list[Take]:
    folder, takes = data / "lerobot/v20_gr00t_sim", []
    for path in sorted(folder.rglob("episode_*.parquet")):
        table = pq.read_table(path)
        state, command = (
            _joints(topic, np.array(table[column].to_pylist()), 20, [f"j{n}" for n in range(44)])
            for topic, column in (("/joint_states", "observation.state"), ("/action", "action"))
        )
        video = next(folder.rglob(f"{path.stem}.mp4"))
        takes.append(Take(state, 20, command, video, is_simulated=True))
    return takes


def g1(data: Path) -> list[Take]:
    """Real encoders and their commands: 14 joints of the arms, and then 12 of the hands."""
    with tarfile.open(data / G1_ARCHIVE) as archive:
        files = {each.name: archive.extractfile(each).read() for each in archive if each.isfile()}
    info = json.loads(next(files[name] for name in files if name.endswith("info.json")))
    names, takes = info["features"]["action"]["names"][0], []
    for name in sorted(name for name in files if name.endswith(".parquet")):
        table = pq.read_table(io.BytesIO(files[name]))
        state, command = (
            _joints(topic, np.array(table[column].to_pylist()), 30, names)
            for topic, column in (("/joint_states", "observation.state"), ("/action", "action"))
        )
        takes.append(Take(state, 30, command))
    return takes


def bridge(data: Path) -> list[Take]:
    """The hand's pose and opening. Each episode's are one packed list of ten steps."""
    records = next((data / "rlds/bridge_dataset").rglob("*-train.tfrecord*")).read_bytes()
    packed = re.findall(rb"steps/observation/state.{6}\n\x98\x02(.{280})", records, re.DOTALL)
    states = [np.frombuffer(floats, "<f4").reshape(10, 7).astype(float) for floats in packed]
    return [Take(_joints("/joint_states", state, 5, (*POSE, "gripper")), 5) for state in states]


def as_mcap(*streams: Stream) -> bytes:
    """The streams as a ROS 2 MCAP file."""
    buffer = io.BytesIO()
    writer = Writer(buffer, compression=CompressionType.NONE)
    writer.start("ros2")
    for stream in streams:
        definition = HEADER_ONLY
        if stream.values is not None:
            definition = TYPES.generate_msgdef(stream.schema, ros_version=2)[0]
        schema = writer.register_schema(stream.schema, "ros2msg", definition.encode())
        channel = writer.register_channel(stream.topic, "cdr", schema)
        for time_ns, payload in zip(stream.logged_ns.tolist(), _payloads(stream), strict=True):
            writer.add_message(channel, time_ns, payload, time_ns)
    writer.finish()
    return buffer.getvalue()


@contextmanager
def recorded(*streams: Stream) -> Iterator[Episode]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "episode.mcap"
        path.write_bytes(as_mcap(*streams))
        with Episode.open(path) as episode:
            yield episode


def print_table(title: str, heads: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n")
    for cells in (heads, ["---"] * len(heads), *rows):
        print(f"| {' | '.join(map(str, cells))} |")


def tally(outcomes: Iterable[object]) -> str:
    found = list(map(bool, outcomes))
    return f"{sum(found)}/{len(found)}"


def error_summary(errors: Sequence[float | None]) -> str:
    """The median and worst size of the errors, and how many trials gave a figure."""
    sizes = np.abs([error for error in errors if error is not None])
    given = tally(error is not None for error in errors)
    return f"{np.median(sizes):.1f}, {sizes.max():.1f} ({given})" if len(sizes) else f"({given})"


def _joints(topic: str, values: np.ndarray, rate_hz: int, names: Sequence[str]) -> Stream:
    times_ns = START_NS + np.arange(len(values)) * SECOND // rate_hz
    return Stream(topic, JOINT_STATE, times_ns, times_ns, values, names)


def _payloads(stream: Stream) -> Iterator[bytes]:
    """Little-endian CDR, with an empty frame id."""
    names = struct.pack("<I", len(stream.names))
    for name in stream.names:
        text = name.encode() + b"\0"
        names += struct.pack("<I", len(text)) + text + bytes(-len(text) % 4)
    for row, stamp_ns in enumerate(stream.stamps_ns.tolist()):
        body = struct.pack("<iII4x", *divmod(stamp_ns, SECOND), 1)
        if stream.values is not None and stream.schema == IMAGE:
            height, width = (picture := stream.values[row]).shape
            body += struct.pack("<III6s2xII", height, width, 6, b"mono8", width, picture.size)
            body += picture.tobytes()
        elif stream.values is not None:
            body += names + struct.pack("<I", len(stream.names))
            body += bytes(-len(body) % 8) + stream.values[row].tobytes() + bytes(8)
        yield b"\0\1\0\0" + body
