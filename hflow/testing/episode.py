"""One recording: a stream of simulated messages, with every fault given its turn at each stage."""

import heapq
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from hflow.errors import UsageError
from hflow.testing import ros, sensors
from hflow.testing.arm import ArmMotion, Vector
from hflow.testing.faults import Fault
from hflow.testing.rig import COMMANDS, STATES, Rig, camera_topic
from hflow.testing.ros import write_mcap
from hflow.testing.scene import FixedView, WristView
from hflow.units import MILLISECOND, SECOND

CAMERA_LATENCY_NS = 12 * MILLISECOND
JOINT_LATENCY_NS = 1 * MILLISECOND
START_NS = 1_772_442_000 * SECOND  # 2026-03-02 09:00 UTC
METADATA = {
    "task": "pick_ball",
    "operator": "op-01",
    "success": True,
    "embodiment": "sim-arm",
    "robot_software_version": "1.4.0",
}


class Simulation:
    """Each stream draws its own random numbers, so a fault or another camera leaves it as is."""

    def __init__(self, rig: Rig, seed: int, faults: Sequence[Fault]) -> None:
        self._rig, self._seed, self._faults = rig, seed, faults
        self._take = ArmMotion(self._rng("take"), rig.duration_s + 1)

    def messages(self) -> Iterable[ros.RosMessage]:
        """Every message, in the order in which it reached the recorder."""
        streams = [self._camera(camera) for camera in self._rig.cameras]
        if self._rig.joint_hz:
            streams += [self._joints(STATES, self._states())]
            streams += [self._joints(COMMANDS, self._commands())]
        messages: Iterable[ros.RosMessage] = heapq.merge(*streams, key=lambda sent: sent.arrival_ns)
        for fault in self._faults:
            messages = fault._on_messages(messages)
        return messages

    def _pose(self, time_ns: int) -> Vector:
        return self._take.pose(time_ns - sum(fault._rested_ns(time_ns) for fault in self._faults))

    def _camera(self, camera: str) -> Iterator[ros.RosMessage]:
        captures = ((time_ns, ros.image_fields(jpeg)) for time_ns, jpeg in self._jpegs(camera))
        topic, frame_id = camera_topic(camera), f"{camera}_optical"
        return self._publish(topic, frame_id, ros.IMAGE, CAMERA_LATENCY_NS, captures)

    def _jpegs(self, camera: str) -> Iterator[tuple[int, bytes]]:
        view, sensor = self._view(camera), sensors.ImageSensor(self._rig.size, self._rng(camera))
        for time_ns in self._rig.capture_times(camera_topic(camera)):
            shown_ns = time_ns
            for fault in self._faults:
                shown_ns = fault._on_shutter(camera, time_ns, shown_ns)
            picture = view.render(self._pose(shown_ns))
            for fault in self._faults:
                fault._on_picture(camera, time_ns, picture)
            jpeg = sensor.expose(picture, shown_ns)
            for fault in self._faults:
                jpeg = fault._on_jpeg(camera, time_ns, jpeg)
            yield time_ns, jpeg

    def _view(self, camera: str) -> FixedView | WristView:
        if camera == "wrist":
            return WristView(self._rig.size, self._take.spots)
        tripods = [name for name in self._rig.cameras if name != "wrist"]
        return FixedView(tripods.index(camera), self._rig.size, self._take.spots)

    def _joints(self, topic: str, readings: Iterable[sensors.Reading]) -> Iterator[ros.RosMessage]:
        captures = ((reading.time_ns, ros.joint_fields(reading)) for reading in readings)
        return self._publish(topic, "base_link", ros.JOINT_STATE, JOINT_LATENCY_NS, captures)

    def _states(self) -> Iterable[sensors.Reading]:
        rng = self._rng("encoders")
        readings: Iterable[sensors.Reading] = (
            sensors.measure(self._pose, time_ns, rng) for time_ns in self._rig.capture_times(STATES)
        )
        for fault in self._faults:
            readings = fault._on_readings(readings)
        return readings

    def _commands(self) -> Iterable[sensors.Reading]:
        times_ns = self._rig.capture_times(COMMANDS)
        return (sensors.command(self._pose, time_ns) for time_ns in times_ns)

    def _publish(
        self,
        topic: str,
        frame_id: str,
        type_name: str,
        latency_ns: int,
        captures: Iterable[tuple[int, Mapping[str, object]]],
    ) -> Iterator[ros.RosMessage]:
        """Log each capture a little late, with too little jitter to reorder the topic."""
        rng = self._rng(topic)
        jitter_ns = min(latency_ns, SECOND / self._rig.rates_hz[topic]) / 4
        for sequence, (time_ns, fields) in enumerate(captures):
            arrival_ns = time_ns + latency_ns + int(rng.random() * jitter_ns)
            yield ros.RosMessage(topic, sequence, time_ns, arrival_ns, frame_id, type_name, fields)

    def _rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng([self._seed, zlib.crc32(purpose.encode())])


def make_episode(
    path: str | PathLike[str],
    *,
    duration_s: float = 3.0,
    cameras: tuple[str, ...] = ("front",),
    size: tuple[int, int] = (320, 240),
    fps: float = 30,
    joint_hz: float = 100,
    seed: int = 0,
    start_ns: int = START_NS,
    metadata: Mapping[str, object] | None = None,
    faults: Iterable[Fault] = (),
) -> Path:
    """Write a ROS 2 MCAP of an arm at work to `path`. The same arguments give the same bytes.

    It begins at `start_ns` and lasts `duration_s`. Each of the `cameras` sends `fps` JPEGs a second
    of `size` (width, height) on `/camera/<name>/compressed`, and one named "wrist" rides on the
    arm. `/joint_states` follows `/joint_commands` by 40 ms, and `joint_hz=0` leaves both out.
    Header stamps are capture times, and log times come a little later. Another `seed` is another
    take of the same task.

    `metadata` overrides the defaults in the `episode/v1` record, and None removes a key. `faults`
    are planted in order. One that cannot apply raises `UsageError`.
    """
    rig = Rig(duration_s, cameras, size, fps, joint_hz)
    fitted = [_fit(fault, rig) for fault in faults]
    fields = {**METADATA, **(metadata or {})}
    record = {key: _text(value) for key, value in fields.items() if value is not None}
    messages = Simulation(rig, seed, fitted).messages()

    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_mcap(path, rig, start_ns, record, messages)
    for fault in fitted:
        fault._on_file(path)
    return path


def _fit(fault: Fault, rig: Rig) -> Fault:
    try:
        return fault._fit(rig)
    except UsageError as error:
        raise UsageError(f"Cannot plant {fault}: {error}") from None


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
