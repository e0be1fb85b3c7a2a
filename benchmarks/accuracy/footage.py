"""Real footage as recordings: excerpts of clips, coded as a camera's driver would code them."""

import argparse
import base64
import io
import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Self

import av
import numpy as np
from mcap.writer import CompressionType, Writer
from numpy.typing import NDArray

from hflow import Episode
from hflow.units import SECOND

Picture = NDArray[np.uint8]
"""Limited-range I420: the rows of luma, then half as many of chroma."""

TOPIC = "/camera"
JPEG_FPS = 30
TUNING_CLIPS = ("dopamine_ep1", "so101", "ego_printer")
"""The checks' thresholds were chosen on clips with these names. All others are held out."""


@dataclass(frozen=True)
class Excerpt:
    pictures: list[Picture]
    times_s: NDArray[np.float64]
    fps: int

    @property
    def width(self) -> int:
        return int(self.pictures[0].shape[1])

    def scaled(self, width: int) -> Self:
        height = round(len(luma_of(self.pictures[0])) * width / self.width / 2) * 2
        scaler = av.video.reformatter.VideoReformatter()
        frames = (av.VideoFrame.from_ndarray(picture, "yuv420p") for picture in self.pictures)
        scaled = (scaler.reformat(frame, width, height, threads=1) for frame in frames)
        return replace(self, pictures=[np.array(frame.to_ndarray(), np.uint8) for frame in scaled])

    def take(self, frames: slice | NDArray[np.bool_]) -> Self:
        kept = np.arange(len(self.pictures))[frames]
        pictures = [self.pictures[frame] for frame in kept]
        return replace(self, pictures=pictures, times_s=self.times_s[kept])


@dataclass(frozen=True)
class Coding:
    name: str
    format: str
    codec: str
    pixel_format: str
    options: dict[str, str]

    def packets(self, excerpt: Excerpt) -> Iterator[bytes]:
        encoder = av.CodecContext.create(self.codec, "w")
        assert isinstance(encoder, av.VideoCodecContext)
        encoder.height, encoder.width = luma_of(excerpt.pictures[0]).shape
        encoder.pix_fmt, encoder.thread_count = self.pixel_format, 1
        encoder.time_base, encoder.framerate = Fraction(1, excerpt.fps), Fraction(excerpt.fps)
        encoder.gop_size, encoder.options = excerpt.fps, dict(self.options)
        for number, picture in enumerate(excerpt.pictures):
            frame = av.VideoFrame.from_ndarray(picture, "yuv420p")
            frame.pts = number
            yield from map(bytes, encoder.encode(frame))
        yield from map(bytes, encoder.encode(None))


@dataclass(frozen=True)
class Camera:
    """An excerpt that has been coded."""

    format: str
    packets: list[bytes]
    times_s: NDArray[np.float64]

    @classmethod
    def of(cls, excerpt: Excerpt, coding: Coding) -> Self:
        return cls(coding.format, list(coding.packets(excerpt)), excerpt.times_s)


def h264(crf: int = 23) -> Coding:
    parameters = "bframes=0:scenecut=0:cpu-independent=1"
    options = {"preset": "veryfast", "crf": str(crf), "x264-params": parameters}
    return Coding("H.264", "h264", "libx264", "yuv420p", options)


JPEG = Coding("JPEG", "jpeg", "mjpeg", "yuvj420p", {"qmin": "4", "qmax": "4", "huffman": "default"})
H264 = h264()


def luma_of(picture: Picture) -> Picture:
    return picture[: len(picture) * 2 // 3]


def clips_from_command_line(description: str | None) -> list[Path]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("footage", type=Path, help="a folder of MP4 clips of sound cameras")
    parser.add_argument("jpegs", type=Path, nargs="*", help="folders of JPEG frames, at 30 Hz")
    parser.add_argument("--tuning", action="store_true", help="use the clips that were tuned on")
    arguments = parser.parse_args()
    clips = [
        clip
        for clip in sorted(arguments.footage.glob("*.mp4"))
        if clip.name.startswith(TUNING_CLIPS) == arguments.tuning
    ]
    if not clips:
        parser.error(f"{arguments.footage} has no such clips")
    clips += arguments.jpegs
    print("Clips:", ", ".join(clip.stem for clip in clips), end="\n\n")
    return clips


def clips_beside(clip: Path) -> list[Path]:
    """The other cameras of its episode, whose names differ only after "_cam_"."""
    episode, is_one_of_several, _ = clip.name.partition("_cam_")
    together = clip.parent.glob(f"{episode}_cam_*.mp4") if is_one_of_several else ()
    return sorted(other for other in together if other != clip)


def _opened(clip: Path) -> av.container.InputContainer:
    if not clip.is_dir():
        return av.open(str(clip))
    frames = io.BytesIO(b"".join(path.read_bytes() for path in sorted(clip.glob("*.jpg"))))
    return av.open(frames, "r", format="jpeg_pipe", options={"framerate": str(JPEG_FPS)})


def excerpts(clip: Path, length_s: float) -> Iterator[Excerpt]:
    """The clip in consecutive parts of one length. What is left over is not used."""
    with _opened(clip) as container:
        fps = round(container.streams.video[0].average_rate or JPEG_FPS)
        pictures: list[Picture] = []
        for frame in container.decode(video=0):
            picture = frame.reformat(format="yuv420p", dst_color_range="MPEG").to_ndarray()
            pictures.append(np.array(picture, np.uint8))
            if len(pictures) == round(length_s * fps):
                yield Excerpt(pictures, np.arange(len(pictures)) / fps, fps)
                pictures = []


@contextmanager
def recorded(excerpt: Excerpt, coding: Coding, others: Sequence[Camera] = ()) -> Iterator[Episode]:
    """The excerpt as an MCAP recording, on `TOPIC`, beside any other cameras."""
    cameras = {TOPIC: Camera.of(excerpt, coding)}
    cameras |= {f"/other{number}": camera for number, camera in enumerate(others)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "recording.mcap")
        with path.open("wb") as file:
            writer = Writer(file, compression=CompressionType.NONE)
            writer.start()
            for topic, camera in cameras.items():
                kind = "Image" if camera.format == "jpeg" else "Video"
                schema = writer.register_schema(f"foxglove.Compressed{kind}", "jsonschema", b"{}")
                channel = writer.register_channel(topic, "json", schema)
                for time_s, packet in zip(camera.times_s, camera.packets, strict=True):
                    message = {"format": camera.format, "data": base64.b64encode(packet).decode()}
                    time_ns = round(time_s * SECOND)
                    writer.add_message(channel, time_ns, json.dumps(message).encode(), time_ns)
            writer.finish()  # type: ignore[no-untyped-call]
        with Episode.open(path) as episode:
            yield episode


def tally(outcomes: Sequence[bool]) -> str:
    return f"{sum(outcomes)}/{len(outcomes)} ({np.mean(outcomes):.0%})" if outcomes else "-"


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print()
