"""What the recorder's tests share."""

import threading
import time
from contextlib import contextmanager

import numpy as np

import hflow
from hflow import testing

CAMERA, STATES, COMMANDS = "/camera/front", "/joint_states", "/joint_commands"
ORANGE = (220, 120, 30)


def picture(number, size=(64, 48)):
    """An orange RGB frame with a sensor's noise, and a bar whose place tells its number."""
    frame = np.random.default_rng(number).integers(-3, 4, (size[1], size[0], 3)) + ORANGE
    frame[: size[1] // 4, number % size[0] :][:, :8] = 0
    return frame.astype(np.uint8)


def wait_for(condition, doing=lambda: None):
    """Keeps `doing` until the condition gives something, and returns that."""
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen"
        doing()
        time.sleep(0.01)
    return found


def alerts_of(recorder):
    return {(alert["topic"], alert["code"]) for alert in recorder.diagnostics()["alerts"]}


def stream_of(recorder, topic):
    return next(each for each in recorder.diagnostics()["streams"] if each["topic"] == topic)


def counts(take):
    with hflow.Episode.open(take.path) as episode:
        return {name: topic.count for name, topic in episode.topics.items()}


@contextmanager
def running_rig(recorder):
    """A simulated arm and camera that log to the recorder. Gives the camera."""
    arm, stopped = testing.SimulatedArm(rate_hz=50), threading.Event()
    device = testing.SimulatedCamera(arm, size=(96, 72), rate_hz=20)
    camera = recorder.camera(CAMERA, rate_hz=20)
    state, command = (recorder.joints(t, arm.names, rate_hz=50) for t in (STATES, COMMANDS))

    def film():
        while not stopped.is_set():
            if (frame := device.read()) is not None:
                camera.log(frame)

    def control():
        while not stopped.is_set():
            reading = arm.read()
            state.log(reading.position, reading.velocity, reading.effort)
            command.log(reading.command)

    threads = [threading.Thread(target=loop, daemon=True) for loop in (film, control)]
    for thread in threads:
        thread.start()
    try:
        yield device
    finally:
        stopped.set()
        for thread in threads:
            thread.join()
