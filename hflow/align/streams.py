"""Which topics are the cameras, the state and the action: as named, or else as found."""

import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from hflow.align.features import Features
from hflow.align.parts import Numbers, Pictures, Size
from hflow.episode import Episode
from hflow.episode.camera import HEIGHT, WIDTH, holds_images
from hflow.episode.roles import ACTION as ACTION
from hflow.episode.roles import NONE as NONE
from hflow.episode.roles import OBSERVATION_WORDS, Roles, TopicField
from hflow.episode.roles import STATE as STATE
from hflow.errors import MOST_CHOICES, NotFoundError, UsageError, choices

CAMERA_FILLERS = OBSERVATION_WORDS | {"camera", "cameras", "images", "image", "image_raw", "video"}
FORMAT_FILLERS = frozenset({"compressed", "color", "rgb", "h264", "jpg"})
DEPTH_FILLERS = frozenset({"compressed", "compresseddepth", "image_rect_raw", "image_rect"})
GRIPPER = re.compile("grip|finger|jaw|claw|suction", re.IGNORECASE)


@dataclass(frozen=True)
class Source(TopicField):
    """Where some numbers are, and what is to be made of them."""

    how: Numbers = field(default_factory=Numbers)


@dataclass(frozen=True)
class Streams:
    cameras: dict[str, str]
    """The topic of each, by its name in the export."""
    vectors: dict[str, tuple[Source, ...]]
    """`STATE`, `ACTION` and extras, each the columns of some sources side by side."""
    depth: dict[str, Pictures] = field(default_factory=dict)
    sizes: dict[str, Size] = field(default_factory=dict)
    """Of the cameras that are resized."""

    @property
    def topics(self) -> set[str]:
        sources = (source for sources in self.vectors.values() for source in sources)
        depth = (each.topic for each in self.depth.values())
        return {*self.cameras.values(), *depth, *(source.topic for source in sources)}


def find_streams(episode: Episode, features: Features, name: str) -> Streams:
    """Where it is unclear, raises a UsageError with the episode's `name` and options to type."""
    try:
        return _streams_in(episode, features)
    except UsageError as error:
        error.args = (f"{name}: {str(error).removeprefix(f'{episode.uri}: ')}",)
        raise


def _streams_in(episode: Episode, features: Features) -> Streams:
    roles, vectors = _roles(episode, features), dict[str, tuple[Source, ...]]()
    for name, given in features._vectors.items():
        found = (
            _found(roles, name) if given is None else [_source(episode, roles, n) for n in given]
        )
        for source in (each for each in found if holds_images(episode._stream(each.topic))):
            raise UsageError(f"{source.topic} is a camera, and has no numbers to align")
        vectors |= {name: tuple(found)} if found else {}
    colour = list(camera_sizes(episode) or episode.cameras)
    wanted = [Pictures("", t) for t in colour] if features._cameras is None else features._cameras
    cameras = _by_name(wanted, colour, "colour camera", features._size, FORMAT_FILLERS)
    depth = _by_name(
        features._depth, depth_topics(episode), "depth camera", features._size, DEPTH_FILLERS
    )
    for name in cameras.keys() & depth.keys():
        raise UsageError(f"a camera and a depth camera are both called {name}. Give NAME=TOPIC")
    if not (cameras or vectors or depth):
        remedy = "Leave it out"
        if numbers := roles.with_numbers(episode.topics):
            remedy += f", or name a topic of numbers with --state. {choices('', numbers)}"
        raise UsageError(f"it gives no camera, state or action. {remedy.removesuffix('.')}.")
    sizes = {name: each.size for name, each in cameras.items() if each.size}
    return Streams({name: each.topic for name, each in cameras.items()}, vectors, depth, sizes)


def camera_sizes(episode: Episode) -> dict[str, Size]:
    """The width and height of each topic that ingest has made video of. No frame is read."""
    stated = {topic: episode._stream(topic).channels[0].metadata for topic in episode.topics}
    return {t: (int(m[WIDTH]), int(m[HEIGHT])) for t, m in stated.items() if WIDTH in m}


def depth_topics(episode: Episode) -> list[str]:
    """Those whose pictures are kept exact."""
    colour = camera_sizes(episode) or episode.cameras
    return [t for t in episode.topics if t not in colour and holds_images(episode._stream(t))]


def grippers_left_out(
    episode: Episode, features: Features, streams: Streams
) -> Iterator[tuple[str, list[str]]]:
    """Each role that was found without a gripper, with the topics that would give it one."""
    roles = _roles(episode, features)
    others = [t for t in episode.topics if GRIPPER.search(t) and t not in streams.topics]
    for role in (r for r in (STATE, ACTION) if features._vectors[r] is None):
        sources = streams.vectors.get(role, ())
        topics = roles.with_numbers(t for t in others if roles.role_of(t) == role)
        if sources and topics:
            names = (name for s in sources for name in episode.series(s.topic, s.field).names)
            if not any(map(GRIPPER.search, (*names, *map(str, sources)))):
                yield role, topics


def _roles(episode: Episode, features: Features) -> Roles:
    given = {role: features._vectors[role] for role in (STATE, ACTION)}
    named = {r: [n.topic for n in own] or NONE for r, own in given.items() if own is not None}
    return Roles(episode, named)


def _found(roles: Roles, role: str) -> list[Source]:
    found = roles.likeliest(role)
    if len(found) > 1:
        typed = " ".join(f"--{role} {shlex.quote(each.topic)}" for each in found[:MOST_CHOICES])
        raise UsageError(
            f"the {role} could be any of {len(found)} topics. Name one, or several to be put "
            f"side by side, or leave it out with --{role} none:\n  {typed}"
        )
    return [Source(each.topic, each.field) for each in found]


def _source(episode: Episode, roles: Roles, how: Numbers) -> Source:
    found = roles.source(how.topic)
    _require_topic(episode.topics, found.topic, "topic")
    return Source(found.topic, found.field, how)


def _by_name(
    wanted: Sequence[Pictures],
    known: Collection[str],
    kind: str,
    size: Size | None,
    own: frozenset[str],
) -> dict[str, Pictures]:
    for each in wanted:
        _require_topic(known, each.topic, kind)
    for fillers in (CAMERA_FILLERS | own, frozenset[str]()):
        named = {each.name or _camera_name(each.topic, fillers): each for each in wanted}
        if len(named) == len(wanted):
            return {name: replace(each, size=each.size or size) for name, each in named.items()}
    raise UsageError("two cameras would get the same name. Give each as --camera NAME=TOPIC")


def _camera_name(topic: str, fillers: frozenset[str]) -> str:
    """/camera/front/image_raw/compressed is "front"."""
    parts = [part for part in re.findall(r"[^/.]+", topic) if part.lower() not in fillers]
    return re.sub(r"\W", "_", "_".join(parts))[:100] or "image"


def _require_topic(known: Collection[str], given: str, kind: str) -> None:
    if given not in known:
        raise NotFoundError(f"it has no {kind} {given!r}. {choices(given, known)}")
