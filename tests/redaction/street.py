"""Recordings in which a red square stands for a face, and a step that finds it."""

import json

import numpy as np
from recordings.builder import (
    CAMERA,
    FRAME,
    JOINT_STATE,
    JOINTS,
    START,
    Channel,
    Message,
    Recording,
)
from recordings.encoders import still

import hflow
from hflow.messages import foxglove

FRAMES, SEEN = 50, range(13, 27)
"""At 10 a second, so the square is in the second and third of five groups of pictures."""
AUDIO = Channel("/audio", "protobuf", ("foxglove.RawAudio", "protobuf", foxglove.RAW_AUDIO_SCHEMA))
GPS = Channel("/gps/fix", "json")
PLACE = b"48.858370"


def picture(number, size=(96, 64), seen=SEEN):
    pixels = np.full((size[1], size[0], 3), (40, 150, 90), np.uint8)
    pixels[:8, number : number + 8] = 230
    if number in seen:
        pixels[21:41, 2 * number + 1 : 2 * number + 21] = (230, 20, 20)
    return pixels


def is_red(pixels):
    channels = np.asarray(pixels, int)
    return channels[..., 0] - channels[..., 1] > 60


def street(seed=0, frames=None, **fields):
    recording = Recording(
        attachments={"notes.txt": b"sunny", "selfie.jpg": still(picture(20), "JPEG")}
    )
    frames = frames or [still(picture(number), "JPEG", quality=95) for number in range(FRAMES)]
    recording.with_frames(frames, **({"format": "jpeg"} | fields))
    for number in range(FRAMES):
        time_ns, none = START + number * FRAME, np.zeros(0)
        for topic in (JOINTS, "/joint_commands"):
            values = {"name": ["a"], "position": np.array([seed + number / 50])}
            recording.publish(topic, JOINT_STATE, time_ns, **values, velocity=none, effort=none)
        recording.messages += [
            Message(AUDIO, time_ns, foxglove.raw_audio(time_ns, bytes([number, 0]) * 800, 8000, 1)),
            Message(GPS, time_ns, json.dumps({"latitude": PLACE.decode()}).encode()),
        ]
    return recording


def find_faces(episode, cameras=(CAMERA,)):
    evidence = hflow.Evidence().attach("portrait.png", picture(20)).attach("log.txt", "fine")
    for topic in cameras:
        boxes = []
        for frame in episode.frames(topic):
            rows, columns = np.nonzero(is_red(frame.array))
            if len(rows):
                edges = columns.min() - 1, rows.min() - 1, columns.max() + 2, rows.max() + 2
                boxes.append((frame.time_ns, frame.time_ns + 1, *edges))
        evidence.add_boxes("face", topic, boxes)
    return evidence


def pipeline(detector=find_faces, version=1, **options):
    made = hflow.Pipeline("street", defaults=False, **options)
    if detector:
        made.label(version=version, name="faces")(detector)
    return made


def curated(folder, recordings, steps=None, location=None):
    """A workspace with the manifest `all`."""
    (folder / "recordings").mkdir(exist_ok=True)
    for name, recording in recordings.items():
        (folder / "recordings" / f"{name}.mcap").write_bytes(recording.to_bytes())
    workspace = hflow.Workspace(location or folder / "workspace")
    workspace.run(folder / "recordings", steps or pipeline(), workers=0)
    workspace.curate("all", "SELECT episode_id FROM episodes")
    return workspace
