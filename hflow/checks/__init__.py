"""The built-in steps. Most run by default, and `Pipeline.add` adds one or sets its parameters.

They use only the public step API, so each is also an example. Besides that they import only
`hflow.errors`, `hflow.units` and what `hflow.episode` itself exports. `make lint` enforces that.
"""

from hflow.checks import cameras, joints
from hflow.checks.cameras import (
    camera_blockage,
    camera_exposure,
    camera_focus,
    camera_freezes,
    camera_rate,
    camera_shake,
)
from hflow.checks.contact_sheet import contact_sheet
from hflow.checks.demonstration import demonstration
from hflow.checks.fingerprint import fingerprint
from hflow.checks.joints import joint_health, joint_limits, joint_tracking, trim_idle
from hflow.checks.motion_lag import motion_lag
from hflow.checks.outcome import outcome_label
from hflow.checks.segments import segments
from hflow.checks.text_spans import text_spans
from hflow.checks.timing import clocks, topic_rates
from hflow.checks.topics import topic_coverage
from hflow.formats.datahive.rules import datahive_trial

__all__ = [
    "camera_blockage",
    "camera_exposure",
    "camera_focus",
    "camera_freezes",
    "camera_rate",
    "camera_shake",
    "clocks",
    "contact_sheet",
    "datahive_trial",
    "demonstration",
    "fingerprint",
    "joint_health",
    "joint_limits",
    "joint_tracking",
    "motion_lag",
    "outcome_label",
    "segments",
    "text_spans",
    "topic_coverage",
    "topic_rates",
    "trim_idle",
]

DEFAULT_CHECKS = (
    *(camera_exposure, camera_freezes, camera_focus, camera_rate, camera_shake, camera_blockage),
    *(topic_rates, topic_coverage, clocks, motion_lag),
    *(joint_health, joint_limits, joint_tracking),
    *(outcome_label, fingerprint, demonstration),
)
DEFAULT_GATES = {**cameras.DEFAULT_GATES, **joints.DEFAULT_GATES}
