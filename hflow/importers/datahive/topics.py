"""Where a DataHive episode's states are in a recording. The exporter looks for them there."""

OBSERVATIONS = "/observation"
"""Each state that is not of the joints has a topic under this."""
JOINT_ARRAYS = {
    "joint_position": "position",
    "joint_velocity": "velocity",
    "joint_torque_or_current": "effort",
}
"""The field of the state's messages that each becomes."""
FAULTS = "file_faults"
"""The metadata field that says what is wrong with the arrays, which a recording cannot show."""
ESTIMATED = "estimated_states"
"""The metadata field that lists the states which were not measured."""
