"""How near the joints come to their limits. Each figure is a ratio, and 1 is at the limit.

Limits come from the robot's description (URDF), wherever the episode keeps one.
"""

import fnmatch
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar
from xml.parsers import expat

import numpy as np

from hflow.checks.cadence import Cadence, Times
from hflow.checks.findings import Finding, above, mark
from hflow.checks.joints.reading import Floats, Joint, JointTopic, joint_sources, read_topics
from hflow.episode import Episode, NamedRoles, Roles
from hflow.errors import DecodeError, UsageError
from hflow.steps import Evidence, step
from hflow.units import MILLISECOND, SECOND, typical_period_ns

Limit = TypeVar("Limit")

KINDS = ("position", "velocity", "acceleration")
SPAN_NS = 50 * MILLISECOND
"""Rates are taken over this long, since those between single readings are mostly noise."""


class Limits(NamedTuple):
    """Each kind by joint name."""

    position: Mapping[str, tuple[float, float]]
    velocity: Mapping[str, float]
    acceleration: Mapping[str, float]


def descriptions_in(episode: Episode) -> Iterator[bytes | str]:
    for attachment in episode.attachments:
        if attachment.name.lower().endswith(".urdf") or "urdf" in attachment.media_type:
            yield attachment.read()
    for topic in episode.topics:
        if topic.endswith("robot_description"):
            try:
                message = next(episode.messages(topic), None)
            except DecodeError:
                continue
            if message and isinstance(message.value, dict):
                yield str(message.value.get("data", ""))


def read_limits(urdf: bytes | str) -> Limits:
    """A limit of zero, or a range of no width, is how exporters write "unknown"."""
    position, velocity, acceleration = {}, {}, {}
    for joint, limit in _limit_elements(urdf):
        name = joint.get("name", "")
        lower, upper = _number(limit, "lower"), _number(limit, "upper")
        if lower < upper and joint.get("type") != "continuous":
            position[name] = lower, upper
        if (most := _number(limit, "velocity")) > 0:
            velocity[name] = most
        if (most := _number(limit, "acceleration")) > 0:
            acceleration[name] = most
    return Limits(position, velocity, acceleration)


def _limit_elements(urdf: bytes | str) -> list[tuple[dict[str, str], dict[str, str]]]:
    """The attributes of each `<joint>` and of its `<limit>`."""
    found = []
    tags: list[str] = []
    parents: list[dict[str, str]] = []

    def start(tag: str, attributes: dict[str, str]) -> None:
        if tag == "limit" and tags == ["robot", "joint"]:
            found.append((parents[-1], attributes))
        tags.append(tag)
        parents.append(attributes)

    def refuse_entity(*_: object) -> None:
        raise ValueError("it declares an entity, which could expand without bound")

    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: (tags.pop(), parents.pop())
    parser.EntityDeclHandler = refuse_entity
    try:
        parser.Parse(urdf.lstrip(), True)
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise DecodeError(f"the URDF cannot be read: {error}") from None
    return found


def _number(attributes: dict[str, str], name: str) -> float:
    """Zero where it is left out, as URDF has it, and NaN for an unexpanded xacro expression."""
    try:
        number = float(attributes.get(name, 0))
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan


@step("check", version=2, measures=[f"{kind}_limit_ratio" for kind in KINDS])
def joint_limits(
    episode: Episode,
    *,
    position: Mapping[str, tuple[float, float]] | None = None,
    velocity: Mapping[str, float] | None = None,
    acceleration: Mapping[str, float] | None = None,
    urdf: Path | None = None,
    topics: Mapping[str, str] | None = None,
    roles: NamedRoles | None = None,
) -> Evidence:
    """Compare joints with their limits of `position`, `velocity` and `acceleration`.

    Each maps joints' names or patterns to limits, in the recording's own units. What is not given
    comes from the file `urdf`, or else from a description in the episode. `topics` and `roles` are
    as for `joint_health`.
    """
    given = Limits(position or {}, velocity or {}, acceleration or {})
    _require_sense(given)
    sources, why_not = [given], "no joint has a limit: give some, or a URDF"
    if urdf:
        sources.append(read_limits(Path(urdf).read_bytes()))
    for description in () if urdf else descriptions_in(episode):
        try:
            sources.append(read_limits(description))
        except DecodeError as error:
            why_not = str(error)
    evidence = Evidence()
    if any(map(any, sources)):
        for topic in read_topics(episode, joint_sources(episode, Roles(episode, roles), topics)):
            captured_ns = Cadence(topic.times_ns).by_capture(episode, topic.source.topic).times_ns
            _measure(evidence, topic, captured_ns, sources)
    return evidence if evidence.names else Evidence.not_measurable(why_not)


def _require_sense(given: Limits) -> None:
    if not all(isinstance(limits, Mapping) for limits in given):
        raise UsageError('limits go by joint name or pattern, as in velocity={"*": 2.5}')
    for name, bounds in given.position.items():
        if np.shape(bounds) != (2,) or not -np.inf < bounds[0] < bounds[1] < np.inf:
            raise UsageError(f"the position limit of {name} is {bounds}. Give (lower, upper).")
    for name, most in [*given.velocity.items(), *given.acceleration.items()]:
        if not most > 0:
            raise UsageError(f"a limit of {name} is {most}. Give a number above zero.")


def _measure(
    evidence: Evidence, topic: JointTopic, captured_ns: Times, sources: list[Limits]
) -> None:
    peaks: dict[str, float] = {}
    findings: dict[str, list[Finding]] = {kind: [] for kind in KINDS}
    for joint in topic:
        for kind, times_ns, ratios in _ratios(joint, captured_ns[joint.rows], sources):
            if len(ratios):
                peaks[kind] = max(peaks.get(kind, 0), ratios.max())
                findings[kind] += above(times_ns, ratios, 1, f"{joint.name} reaches a ratio of")
            del times_ns, ratios  # before the next are made
    for kind, peak in peaks.items():
        evidence.measure(topic.name, **{f"{kind}_limit_ratio": peak})
        mark(evidence, f"{kind}_limit", topic.name, findings[kind])


def _ratios(
    joint: Joint, captured_ns: Times, sources: list[Limits]
) -> Iterator[tuple[str, Times, Floats]]:
    if bounds := _limit_of(joint, [limits.position for limits in sources]):
        yield "position", joint.times_ns, _against_range(joint.position, *bounds)
    period_ns = typical_period_ns(captured_ns)
    if joint.is_command or joint.is_switch or not period_ns:  # these may step
        return
    stride = max(round(SPAN_NS / period_ns), 1)
    times_ns, values = joint.times_ns, joint.angle_rad / joint.rad_per_unit
    seconds = (captured_ns - captured_ns[0]) / SECOND
    del captured_ns
    for kind in KINDS[1:]:
        values = values[stride:] - values[:-stride]
        values /= _spans_s(seconds, stride, period_ns)
        seconds = (seconds[stride:] + seconds[:-stride]) / 2
        times_ns = times_ns[stride // 2 :][: len(values)]
        if most := _limit_of(joint, [getattr(limits, kind) for limits in sources]):
            yield kind, times_ns, np.abs(values) / most


def _against_range(position: Floats, lower: float, upper: float) -> Floats:
    outside: Floats = position - upper
    np.maximum(outside, lower - position, out=outside)
    return 1 + outside / ((upper - lower) / 2)


def _spans_s(seconds: Floats, stride: int, period_ns: float) -> Floats:
    """Readings that arrive in a burst were not taken in one."""
    spans = seconds[stride:] - seconds[:-stride]
    return spans.clip(min=stride * period_ns / SECOND, out=spans)


def _limit_of(joint: Joint, sources: list[Mapping[str, Limit]]) -> Limit | None:
    for limits in sources:
        if joint.name in limits:
            return limits[joint.name]
        for pattern, limit in limits.items():
            if fnmatch.fnmatchcase(joint.name, pattern):
                return limit
    return None
