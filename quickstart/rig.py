"""A recording script for a simulated arm with two cameras. Put your own drivers in their place.

hflow ui -w quickstart/output/collected --collect quickstart/rig.py
"""

import argparse
import threading
from pathlib import Path

import hflow
from hflow.testing import SimulatedArm, SimulatedCamera

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--out", default=Path(__file__).parent / "output/takes", help="where takes go")
parser.add_argument("--width", type=int, default=320, help="of the pictures, in pixels")
parser.add_argument("--freeze", type=int, default=2, metavar="TAKE", help="to spoil; 0 for none")
arguments = parser.parse_args()

arm = SimulatedArm(rate_hz=100)
size = arguments.width, arguments.width * 3 // 4
front, wrist = (SimulatedCamera(arm, name, size=size, rate_hz=30) for name in ("front", "wrist"))
metadata = {"embodiment": "simulated_arm", "protocol_version": "1"}


def film(camera, stream, page):
    while page.is_open:
        if (frame := camera.read()) is not None:
            stream.log(frame)


with (
    hflow.Recorder(arguments.out, metadata=metadata) as recorder,
    hflow.ui.attach(recorder) as page,
):
    state = recorder.joints("/joint_states", arm.names, rate_hz=arm.rate_hz)
    command = recorder.joints("/joint_commands", arm.names, rate_hz=arm.rate_hz)
    for camera in front, wrist:
        stream = recorder.camera(f"/camera/{camera.name}", rate_hz=camera.rate_hz)
        threading.Thread(target=film, args=(camera, stream, page)).start()

    takes = []
    while page.is_open:
        reading = arm.read()
        state.log(reading.position, reading.velocity, reading.effort)
        command.log(reading.command)

        if (take := recorder.take) and take not in takes:  # here a lab would start its policy
            takes.append(take)
            if len(takes) == arguments.freeze:
                wrist.fail("frozen", for_s=4)
