"""Recordings for the benchmarks, packed as a ROS 2 recorder would pack them.

Pictures come from the videos or JPEG frames given as `--footage`, or else from the simulator, whose
scenes are far easier to encode than real ones. Joints are always simulated.
"""

import argparse
import hashlib
import heapq
import io
import itertools
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from mcap.writer import Writer
from PIL import Image

import hflow
from hflow.episode import cdr
from hflow.episode.camera import VIDEO_SCHEMA
from hflow.messages.foxglove import compressed_video
from hflow.units import SECOND

FPS, JOINTS, START_NS = 30, 14, 1_790_000_000 * SECOND
STATES, COMMANDS = "/joint_states", "/joint_commands"
CAMERA_ENCODER = {"preset": "veryfast", "tune": "zerolatency", "x264-params": "aud=1:scenecut=0"}
VIDEOS, JPEGS = (".avi", ".mkv", ".mov", ".mp4", ".webm"), (".jpeg", ".jpg")
JPEGS_APART = 50
"""Cameras that share a folder of JPEG frames start this many frames apart."""
FOOTAGE = "video files, folders of videos, or folders that each hold one camera's JPEG frames"

Message = tuple[int, str, bytes]
"""A log time, a topic and a payload."""


@dataclass(frozen=True)
class Look:
    size: tuple[int, int] = (640, 480)
    gain: float = 1.0
    noise: float = 0.0
    """A standard deviation in levels, added to each of red, green and blue."""


LOOKS = {
    "plain": Look(),
    "noisy": Look(noise=3),
    "dim": Look(gain=0.25, noise=2),
    "720p": Look(size=(1280, 720)),
}


@dataclass(frozen=True)
class Recipe:
    footage: tuple[Path, ...] = ()
    """Clips, each a video file or a folder of JPEG frames."""
    seconds: int = 20
    cameras: int = 3
    look: Look = LOOKS["plain"]
    codec: str = "jpeg"
    rates_hz: tuple[tuple[str, int], ...] = ((STATES, 200), (COMMANDS, 50))
    number: int = 0
    """Of the episode. Each takes the next clips."""


def parser(about: str) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(
        description=about, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    made.add_argument("--footage", nargs="+", type=Path, default=[], help=FOOTAGE)
    made.add_argument(
        "--keep",
        type=Path,
        default=Path(tempfile.gettempdir(), "hflow-benchmarks"),
        help="where recordings are kept for the next run",
    )
    return made


def corpus(arguments: argparse.Namespace, episodes: int, **choices) -> Path:
    """A folder of recordings, made unless it is there."""
    recipe = Recipe(clips_in(arguments.footage), **choices)
    folder = arguments.keep / hashlib.sha256(repr((recipe, episodes)).encode()).hexdigest()[:12]
    fill(folder, recipe, episodes)
    return folder


def clips_in(footage: Iterable[Path]) -> tuple[Path, ...]:
    clips = []
    for path in map(Path.resolve, footage):
        if not path.exists():
            sys.exit(f"{path} does not exist. Give {FOOTAGE}.")
        elif path.is_dir() and (videos := files_in(path, VIDEOS)):
            clips += videos
        elif path.is_file() or files_in(path, JPEGS):
            clips.append(path)
        else:
            sys.exit(f"{path} holds no videos and no JPEG frames. Give the folder that holds them.")
    return tuple(clips)


def files_in(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.suffix.lower() in suffixes)


def fill(folder: Path, recipe: Recipe, episodes: int) -> None:
    """Write the episodes that the folder lacks."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(episodes):
        if not (path := folder / f"episode_{number}.mcap").exists():
            print(f"making {path}", file=sys.stderr)
            write(path.with_suffix(".part"), replace(recipe, number=number))
            path.with_suffix(".part").rename(path)


def write(path: Path, recipe: Recipe) -> None:
    cameras = [f"/camera_{number}/compressed" for number in range(recipe.cameras)]
    is_video = recipe.codec == "h264"
    kinds = dict.fromkeys(dict(recipe.rates_hz), ("cdr", cdr.JOINT_STATE)) | dict.fromkeys(
        cameras, ("protobuf", VIDEO_SCHEMA) if is_video else ("cdr", cdr.COMPRESSED_IMAGE)
    )
    streams = [joints(topic, rate_hz, recipe) for topic, rate_hz in recipe.rates_hz]
    for number, topic in enumerate(cameras, recipe.number * len(cameras)):
        streams.append(
            as_video(topic, pictures(recipe, number))
            if is_video
            else as_images(topic, jpegs(recipe, number))
        )
    with path.open("wb") as file:
        writer = Writer(file)
        writer.start(profile="ros2")
        writer.add_metadata("episode/v1", {"task": "benchmark", "success": "true"})
        channels = {
            topic: writer.register_channel(
                topic, encoding, writer.register_schema(schema.name, schema.encoding, schema.data)
            )
            for topic, (encoding, schema) in kinds.items()
        }
        for time_ns, topic, payload in heapq.merge(*streams):
            writer.add_message(channels[topic], time_ns, payload, time_ns)
        writer.finish()


def joints(topic: str, rate_hz: int, recipe: Recipe) -> Iterator[Message]:
    random = np.random.default_rng(recipe.number)
    speeds, phases = random.uniform(0.3, 1.5, JOINTS), random.uniform(0, 6, JOINTS)
    names = cdr.name_list([f"joint_{number}" for number in range(JOINTS)])
    for tick in range(recipe.seconds * rate_hz):
        angles, time_ns = phases + speeds * tick / rate_hz, START_NS + tick * SECOND // rate_hz
        noise = random.normal(size=(2, JOINTS))
        columns = np.sin(angles) + noise[0] / 10_000, speeds * np.cos(angles), noise[1]
        yield time_ns, topic, cdr.joint_state(time_ns, names, columns)


def jpegs(recipe: Recipe, camera: int) -> Iterator[bytes]:
    """JPEG frames keep their own bytes and size, unless the recipe changes their look."""
    if recipe.footage and recipe.look == LOOKS["plain"]:
        turn, clip = clip_for(recipe, camera)
        if clip.is_dir():
            files = itertools.islice(forth_and_back(clip, turn), recipe.seconds * FPS)
            yield from map(Path.read_bytes, files)
            return
    for frame in pictures(recipe, camera):
        frame.save(jpeg := io.BytesIO(), "JPEG", quality=90)
        yield jpeg.getvalue()


def pictures(recipe: Recipe, camera: int) -> Iterator[Image.Image]:
    look, random = recipe.look, np.random.default_rng(camera)
    for frame in (filmed if recipe.footage else simulated)(recipe, camera):
        levels = np.asarray(frame.resize(look.size), np.float32) * look.gain
        if look.noise:
            levels += look.noise * random.standard_normal(levels.shape, np.float32)
        yield Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))


def clip_for(recipe: Recipe, camera: int) -> tuple[int, Path]:
    """How many earlier cameras have used this camera's clip, and the clip."""
    turn, number = divmod(camera, len(recipe.footage))
    return turn, recipe.footage[number]


def filmed(recipe: Recipe, camera: int) -> Iterator[Image.Image]:
    """A clip that is too short plays again, and one that is used again goes on further in."""
    (turn, clip), count = clip_for(recipe, camera), recipe.seconds * FPS
    if clip.is_dir():
        files = itertools.islice(forth_and_back(clip, turn), count)
        return (Image.open(file).convert("RGB") for file in files)
    return itertools.islice(looped(clip), turn * count, (turn + 1) * count)


def looped(clip: Path) -> Iterator[Image.Image]:
    while True:
        with av.open(clip) as video:
            yield from (frame.to_image() for frame in video.decode(video=0))


def forth_and_back(folder: Path, turn: int) -> Iterator[Path]:
    """A folder's JPEG frames without end. Turning round at each end avoids a cut in the picture."""
    files = files_in(folder, JPEGS)
    there_and_back = [*files, *reversed(files[1:-1])]
    return itertools.islice(itertools.cycle(there_and_back), turn * JPEGS_APART, None)


def simulated(recipe: Recipe, camera: int) -> Iterator[Image.Image]:
    with tempfile.TemporaryDirectory() as scratch:
        name = "wrist" if camera % 2 else "front"
        path = hflow.testing.make_episode(
            Path(scratch, "scene.mcap"), duration_s=recipe.seconds, cameras=(name,), seed=camera
        )
        with hflow.Episode.open(path) as episode:
            yield from (Image.fromarray(frame.array) for frame in episode.frames(*episode.cameras))


def as_images(topic: str, frames: Iterator[bytes]) -> Iterator[Message]:
    for tick, jpeg in enumerate(frames):
        time_ns = START_NS + tick * SECOND // FPS
        yield time_ns, topic, cdr.compressed_image(time_ns, "jpeg", jpeg)


def as_video(topic: str, frames: Iterator[Image.Image]) -> Iterator[Message]:
    """As a camera's own encoder would give it: no B-frames, and a keyframe each second."""
    codec = av.CodecContext.create("libx264", "w")
    codec.pix_fmt, codec.time_base, codec.framerate = "yuv420p", Fraction(1, FPS), Fraction(FPS)
    codec.gop_size, codec.thread_count, codec.options = FPS, 1, dict(CAMERA_ENCODER)
    for tick, frame in enumerate(map(av.VideoFrame.from_image, frames)):
        if not tick:
            codec.width, codec.height = frame.width, frame.height
        frame.pts, time_ns = tick, START_NS + tick * SECOND // FPS
        (packet,) = codec.encode(frame)
        yield time_ns, topic, compressed_video(time_ns, "camera", bytes(packet))
