"""The types of message that are logs or diagnostics, and what their levels mean."""

SEVERITIES = {"DEBUG": 10, "INFO": 20, "WARN": 30, "ERROR": 40, "FATAL": 50}
"""As in ROS 2 and in Python's `logging`."""

_FOXGLOVE = dict(zip((1, 2, 3, 4, 5), SEVERITIES, strict=True))
LOG_LEVELS = {
    "rosgraph_msgs/Log": dict(zip((1, 2, 4, 8, 16), SEVERITIES, strict=True)),
    "rcl_interfaces/Log": {number: level for level, number in SEVERITIES.items()},
    "foxglove/Log": _FOXGLOVE,
    "foxglove_msgs/Log": _FOXGLOVE,
}
DIAGNOSTIC_LEVELS = {
    "diagnostic_msgs/DiagnosticArray": dict(enumerate(("OK", "WARN", "ERROR", "STALE")))
}
SCHEMAS_OF = {"logs": tuple(LOG_LEVELS), "diagnostics": tuple(DIAGNOSTIC_LEVELS)}
