"""A plain video file: its pictures at their own times, the right way up, and its sound."""

from collections.abc import Iterable

from av.stream import Disposition

from hflow.errors import DecodeError
from hflow.importers.footage import Footage
from hflow.importers.interface import Options, Part, Warn
from hflow.importers.recording import Recording
from hflow.importers.sound import add_sound
from hflow.importers.source import Source
from hflow.importers.tracks import open_video

CAMERA, AUDIO = "/camera", "/audio"
TAGS = {
    "title": "title",
    "comment": "comment",
    "creation_time": "created_at",
    "com.android.model": "device",
    "com.apple.quicktime.model": "device",
}
"""Those that become metadata. Where the footage was taken is not among them."""


def recognises(source: Source) -> bool:
    return True


def episodes(source: Source, warn: Warn) -> Iterable[Part]:
    return [Part("", (source.name,))]


def convert(source: Source, part: Part, out: Recording, options: Options) -> None:
    with open_video(source, source.name) as container:
        tags = {key.lower(): value for key, value in container.metadata.items()}
        is_cover = [Disposition.attached_pic in s.disposition for s in container.streams.video]
        sounds = len(container.streams.audio)
    out.describe({field: tags[tag] for tag, field in TAGS.items() if tag in tags})
    cameras = [Footage(source, source.name, n) for n, cover in enumerate(is_cover) if not cover]
    if not cameras:
        raise DecodeError("the file holds no video")
    # A file that was trimmed without encoding starts with hidden frames, from before time zero.
    shift_ns = -min(0, *(camera.earliest_ns for camera in cameras))
    for number, camera in enumerate(cameras):
        camera.write(out, _numbered(CAMERA, number), int(camera.shown[0]) + shift_ns)
    for number in range(sounds):
        add_sound(out, _numbered(AUDIO, number), source, number, shift_ns)


def _numbered(topic: str, number: int) -> str:
    return f"{topic}_{number + 1}" if number else topic
