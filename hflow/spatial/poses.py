"""Rigid motions, one or many at once. Quaternions are x, y, z, w, as in ROS."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hflow.errors import DecodeError, UsageError

Floats = NDArray[np.float64]

IDENTITY = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0)
"""A translation and then a quaternion, which is how poses are kept in rows."""
NORM_TOLERANCE = 0.01
"""How far a quaternion's squared length may be from one. It is tf2's figure."""


@dataclass(frozen=True, eq=False)
class Pose:
    """Where one coordinate frame is in another. For many times, each array has a row for each."""

    translation: Floats
    """x, y and z in metres."""
    rotation: Floats
    """A unit quaternion: x, y, z and w."""

    @property
    def present(self) -> NDArray[np.bool_]:
        """False for the times at which the pose is not known. Their numbers are NaN."""
        return np.asarray(np.isfinite(self.rotation[..., 3]))

    @property
    def matrix(self) -> Floats:
        """The same motion as a 4 x 4 matrix, which multiplies columns of x, y, z and 1."""
        matrix = np.zeros((*self.translation.shape[:-1], 4, 4))
        turned_axes = _rotate(self.rotation[..., None, :], np.eye(3))
        matrix[..., :3, :3] = np.swapaxes(turned_axes, -1, -2)
        matrix[..., :3, 3], matrix[..., 3, 3] = self.translation, 1
        return matrix

    def apply(self, points: ArrayLike) -> Floats:
        """Transform `points` from the source frame to the target frame.

        A pose for many times takes one point for each time, or one point for all.
        """
        given, own = np.asarray(points, np.float64), self.translation.shape
        if given.shape[-1:] != (3,) or (len(own) > 1 and given.shape not in (own, (3,))):
            wanted = f"one point, or {own[0]:,} x 3" if len(own) > 1 else "rows of x, y and z"
            raise UsageError(f"the points have the shape {given.shape}; give {wanted}")
        with np.errstate(invalid="ignore"):  # a cloud may mark missing points by infinity
            if len(own) == 1:  # the quicker way for a large cloud
                return given @ self.matrix[:3, :3].T + self.translation
            return _rotate(self.rotation, given) + self.translation


def from_rows(rows: ArrayLike) -> Pose:
    numbers = np.asarray(rows, np.float64)
    return Pose(numbers[..., :3], _unit(numbers[..., 3:]))


def row_of(translation: Any, rotation: Any) -> tuple[float, ...]:
    """The seven numbers of a message's vector and quaternion. One that is unset moves nothing."""
    moved = IDENTITY[:3] if translation is None else [float(translation[a]) for a in "xyz"]
    turned = IDENTITY[3:] if rotation is None else [float(rotation[a]) for a in "xyzw"]
    return (*moved, *turned)


def require_rigid(row: tuple[float, ...]) -> None:
    if not all(map(math.isfinite, row)):
        raise DecodeError("it holds NaN or infinity")
    length = math.hypot(*row[3:])
    if abs(length * length - 1) >= NORM_TOLERANCE:
        raise DecodeError(f"its quaternion has the length {length:.4g}, not 1")


def origin_of(message: Any) -> Pose | None:
    """The `pose` of a Foxglove cloud or scan, or None if it is unset or moves nothing."""
    if (pose := message.get("pose")) is None:
        return None
    row = row_of(pose.get("position"), pose.get("orientation"))
    if row == IDENTITY or not any(row):
        return None
    try:
        require_rigid(row)
    except DecodeError as error:
        raise DecodeError(f"its pose is unusable, since {error}") from None
    return from_rows(row)


def compose(outer: Pose, inner: Pose) -> Pose:
    """The motion that applies `inner` and then `outer`."""
    u, s = outer.rotation[..., :3], outer.rotation[..., 3:]
    v, t = inner.rotation[..., :3], inner.rotation[..., 3:]
    parts = s * v + t * u + np.cross(u, v), s * t - (u * v).sum(-1, keepdims=True)
    translation = _rotate(outer.rotation, inner.translation) + outer.translation
    return Pose(translation, np.concatenate(parts, -1))


def invert(pose: Pose) -> Pose:
    back = pose.rotation * (-1, -1, -1, 1)
    return Pose(-_rotate(back, pose.translation), back)


def interpolate(start: Pose, end: Pose, share: Floats) -> Pose:
    """Along a straight line, and turning at a steady rate the shorter way round."""
    share = share[:, None]
    cosine = (start.rotation * end.rotation).sum(-1, keepdims=True)
    angle = np.arccos(np.minimum(np.abs(cosine), 1))
    early, late = (part * np.sinc(part * angle / np.pi) for part in (1 - share, share))
    rotation = early * start.rotation + np.copysign(late, cosine) * end.rotation
    return Pose(start.translation + share * (end.translation - start.translation), _unit(rotation))


def _unit(quaternions: Floats) -> Floats:
    scaled: Floats = quaternions / np.linalg.norm(quaternions, axis=-1, keepdims=True)
    return scaled


def _rotate(quaternions: Floats, points: Floats) -> Floats:
    axis, w = quaternions[..., :3], quaternions[..., 3:]
    twice = 2 * np.cross(axis, points)
    turned: Floats = points + w * twice + np.cross(axis, twice)
    return turned
