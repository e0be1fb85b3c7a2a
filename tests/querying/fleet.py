"""Small recordings whose every value is known, and what a query on them costs."""

import json

import numpy as np
from recordings.builder import JOINT_STATE, JOINTS, MILLISECOND, START, Channel, Message, Recording

import hflow

PERIOD = 100 * MILLISECOND


def arm(efforts, names=("elbow", "wrist"), dialect="ros2msg", **metadata):
    """A message for each row of `efforts`."""
    recording = Recording(dialect, metadata=[("episode/v1", metadata)])
    for number, row in enumerate(efforts):
        values = {"position": np.full(len(names), float(number)), "velocity": np.zeros(0)}
        values |= {"name": list(names), "effort": np.array(row, float)}
        recording.publish(JOINTS, JOINT_STATE, START + number * PERIOD, **values)
    return recording


def with_json(recording, topic, messages, schema=None):
    channel = Channel(topic, "json", schema and (schema, "jsonschema", b"{}"))
    recording.messages += [
        Message(channel, START + number * PERIOD, json.dumps(message).encode())
        for number, message in enumerate(messages)
    ]
    return recording


def ingested(folder, recordings, location=None):
    """A workspace with no checks. `recordings` are by name."""
    (folder / "recordings").mkdir(exist_ok=True)
    for name, recording in recordings.items():
        (folder / "recordings" / f"{name}.mcap").write_bytes(recording.to_bytes())
    workspace = hflow.Workspace(location or folder / "workspace")
    workspace.run(folder / "recordings", hflow.Pipeline("fleet", defaults=False), workers=0)
    return workspace


def asked(workspace, query, **options):
    """The rows, the count of files that were decoded, and the warnings."""
    totals, warnings = {}, []

    def on_progress(now):
        totals[len(totals) - bool(now.done)] = now.total

    found = workspace.sql(query, on_progress=on_progress, on_warning=warnings.append, **options)
    return found.fetchall(), sum(totals.values()), warnings
