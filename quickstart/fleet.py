"""Simulate what two robots upload in two days: ROS 2 bags with a camera, joints and a log.

    python quickstart/fleet.py FOLDER

docs/tutorial-fleet.md goes on from there.
"""

import argparse
import tempfile
from datetime import datetime
from itertools import product
from pathlib import Path

from mcap.reader import make_reader
from rosbags.rosbag2 import Writer
from rosbags.typesys import Stores, get_typestore

from hflow import testing

VERSIONS = {"robot-1": "1.4.0", "robot-2": "1.5.0"}
DAYS = "2026-03-02", "2026-03-03"
EFFORT_LIMITS_NM = {"1.4.0": 5.0, "1.5.0": 1.2}  # the newer software's limit is too low
LOG, ERROR = "rcl_interfaces/msg/Log", 40
TYPES = get_typestore(Stores.ROS2_JAZZY)


def error_line(time_ns: int, text: str) -> memoryview:
    stamp = TYPES.types["builtin_interfaces/msg/Time"](*divmod(time_ns, 10**9))
    return TYPES.serialize_cdr(TYPES.types[LOG](stamp, ERROR, "arm_driver", text, "", "", 0), LOG)


def write_bag(recording: Path, folder: Path, version: str) -> None:
    """Copy a recording into a bag, with an error each time that an effort passes the limit."""
    with recording.open("rb") as file, Writer(folder, version=8) as bag:
        bag.set_custom_data("robot_software_version", version)
        log = bag.add_connection("/rosout", LOG, typestore=TYPES)
        topics, was_over = {}, False
        for schema, channel, message in make_reader(file).iter_messages():
            topic, time_ns = channel.topic, message.log_time
            if topic not in topics:
                topics[topic] = bag.add_connection(topic, schema.name, typestore=TYPES)
            bag.write(topics[topic], time_ns, message.data)
            if topic == "/joint_states":
                efforts = TYPES.deserialize_cdr(message.data, schema.name).effort
                is_over = abs(efforts).max() > EFFORT_LIMITS_NM[version]
                if is_over and not was_over:
                    bag.write(log, time_ns, error_line(time_ns, "Effort limit exceeded"))
                was_over = is_over


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where the robots' folders go")
    uploads = parser.parse_args().folder
    for number, (robot, day) in enumerate(product(VERSIONS, DAYS)):
        folder = uploads / robot / day / f"bag_{number}"
        if folder.exists():
            continue
        with tempfile.TemporaryDirectory() as scratch:
            recording = testing.make_episode(
                Path(scratch, "recording.mcap"),
                duration_s=6,
                size=(160, 120),
                fps=15,
                seed=number,
                start_ns=int(datetime.fromisoformat(f"{day}T09:00Z").timestamp()) * 10**9,
                faults=[testing.Gap(2, 1)] if number == 1 else [],
            )
            folder.parent.mkdir(parents=True, exist_ok=True)
            write_bag(recording, folder, VERSIONS[robot])
        print(folder)


if __name__ == "__main__":
    main()
