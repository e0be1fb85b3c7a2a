"""One recording."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path

from hflow.errors import UsageError
from hflow.testing.faults.base import Fault
from hflow.testing.rig import Rig
from hflow.testing.ros import write_mcap
from hflow.testing.simulation import Simulation
from hflow.units import SECOND

START_NS = 1_772_442_000 * SECOND  # 2026-03-02 09:00 UTC
METADATA = {
    "task": "pick_ball",
    "operator": "op-01",
    "success": True,
    "embodiment": "sim-arm",
    "robot_software_version": "1.4.0",
}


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
    """Write a ROS 2 MCAP of an arm at work. The same arguments give the same bytes.

    Each camera sends JPEGs of `size` (width, height) on `/camera/<name>/compressed`, and one
    named "wrist" rides on the arm. `/joint_states` follows `/joint_commands` by 40 ms;
    `joint_hz=0` leaves both out. Header stamps are capture times, and log times come a little
    later. Another `seed` is another take of the same task.

    `metadata` overrides the defaults in the `episode/v1` record, and None removes a key.
    `faults` are planted in order. One that cannot apply raises `UsageError`.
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
