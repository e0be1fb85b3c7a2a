"""Recordings in which every frame shows its number, and every sample tells its time."""

import numpy as np
from recordings import scene
from recordings.builder import COMPRESSED, JOINT_STATE, MILLISECOND, RAW, SECOND, START, Recording
from recordings.encoders import jpeg

import hflow

FPS = 10
FRONT, WRIST = "/camera/front/compressed", "/wrist/image_raw"
DEPTH = "/camera/depth/image_raw"
JOINTS, COMMANDS = "/joint_states", "/joint_commands"
NAMES = ["clock", "noise", "seed"]


def joints_at(time_ms, seed, sign=1):
    """The first is the number of the frame that was taken then."""
    return sign * np.array([time_ms * FPS / 1000, np.sin(time_ms * 12.9898 + seed), seed])


class Numbered(Recording):
    def __init__(self, seed=0, frames=24, **metadata):
        fields = {"task": f"task {seed}", "success": "true", "embodiment": "arm-7", **metadata}
        super().__init__(metadata=[("episode/v1", fields)])
        self.seed, self.frames = seed, frames

    def camera(self, topic=FRONT, numbers=None, late_ms=lambda number: 0, size=scene.SIZE):
        for number in range(self.frames) if numbers is None else numbers:
            taken = START + number * SECOND // FPS
            logged = taken + late_ms(number) * MILLISECOND
            fields = {"format": "jpeg", "data": jpeg(number, size)}
            self.publish(topic, COMPRESSED, logged, stamp_ns=taken, **fields)
        return self

    def joints(self, topic=JOINTS, times_ms=None, names=NAMES, velocity=True):
        for ms in range(0, self.frames * 1000 // FPS, 20) if times_ms is None else times_ms:
            values = joints_at(ms, self.seed, -1 if topic == COMMANDS else 1)
            position = values[[NAMES.index(name) for name in names]]
            self.publish(
                topic,
                JOINT_STATE,
                START + ms * MILLISECOND,
                name=list(names),
                position=position,
                velocity=2 * position if velocity else np.empty(0),
                effort=np.empty(0),
            )
        return self

    def depth(self, topic=DEPTH, metres=False):
        for number in range(self.frames):
            depth = scene.depth_map(number)
            if metres:
                depth = np.where(depth, depth / 1000, np.nan).astype("<f4")
            height, width = depth.shape
            self.publish(
                topic,
                RAW,
                START + number * SECOND // FPS,
                height=height,
                width=width,
                encoding="32FC1" if metres else "16UC1",
                is_bigendian=0,
                step=depth.strides[0],
                data=depth.tobytes(),
            )
        return self

    def whole(self):
        return self.camera().camera(WRIST).joints().joints(COMMANDS)


def ingested(folder, *recordings, pipeline=None):
    """A workspace with these, and the manifest "all"."""
    (folder / "in").mkdir(parents=True)
    for number, recording in enumerate(recordings):
        (folder / "in" / f"{number}.mcap").write_bytes(recording.to_bytes())
    return imported(folder / "workspace", folder / "in", pipeline)


def imported(folder, source, pipeline=None):
    workspace = hflow.Workspace(folder)
    workspace.run(source, pipeline or hflow.Pipeline("plain", defaults=False), workers=0)
    workspace.curate("all", "SELECT episode_id FROM episodes", include="quarantined")
    return workspace


def numbers_in(pictures):
    return [scene.number_in(picture) for picture in pictures]


def assert_as_recorded(pictures, state, action, seed):
    """Colours are right, and each frame has the numbers of its own moment, to the last bit."""
    assert max(map(scene.colour_error, pictures)) < scene.TOLERANCE
    expected = [joints_at(number * 1000 // FPS, seed) for number in numbers_in(pictures)]
    np.testing.assert_array_equal(state, np.float32(expected))
    np.testing.assert_array_equal(action, -np.float32(expected))
