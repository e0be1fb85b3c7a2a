"""Checks of joint states and commands, and a transform that trims idle ends."""

from hflow.checks.joints.health import joint_health
from hflow.checks.joints.limits import joint_limits
from hflow.checks.joints.motion import trim_idle
from hflow.checks.joints.tracking import joint_tracking

DEFAULT_GATES = {"non_finite_state": "non_finite_samples = 0"}

__all__ = ["DEFAULT_GATES", "joint_health", "joint_limits", "joint_tracking", "trim_idle"]
