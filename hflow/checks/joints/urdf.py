"""Joint limits from a robot description, wherever the episode keeps one."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple
from xml.parsers import expat

from hflow.episode import Episode
from hflow.errors import DecodeError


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
