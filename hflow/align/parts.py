"""The parts of a description of features, read from what a user typed."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, cast, get_args

from hflow import limits
from hflow.episode.roles import ACTION, NONE, STATE
from hflow.episode.series import Method
from hflow.errors import UsageError, choices

Size = tuple[int, int]
"""Width and height."""

NAME = re.compile(r"(?=.{1,100}$)\w[\w-]*(\.[\w-]+)*", re.ASCII)
ABSOLUTE, DELTA, RELATIVE, SUM = FORMS = "absolute", "delta", "relative", "sum"
NUMBERS_KEYS = ("topic", "joints", "method", "as", "scale", "full_turn")
PICTURES_KEYS = {"cameras": ("topic", "size"), "depth": ("topic", "size", "scale")}


@dataclass(frozen=True)
class Numbers:
    """Some columns of a vector, from one topic."""

    topic: str = ""
    """As TOPIC or TOPIC:FIELD."""
    joints: tuple[tuple[str, str | None], ...] = ()
    """Each column's name with its recorded one, which is None for zeros. Empty for all of them."""
    method: Method = "nearest"
    form: str | None = None
    """One of `FORMS`. None is `ABSOLUTE`, though the user has not said so."""
    scale: float = 1.0
    full_turn: float | None = None
    """Of angles that wrap around, after scaling."""


@dataclass(frozen=True)
class Pictures:
    name: str
    """Empty if it is to come from the topic."""
    topic: str
    size: Size | None = None
    scale: float | None = None
    """Of depth: the millimetres in a recorded unit."""


def numbers_of(key: str, given: Any) -> tuple[Numbers, ...] | None:
    if given is None:
        return None
    several = _listed(given)
    return () if tuple(several) == NONE else tuple(_numbers(key, each) for each in several)


def extras_of(given: Any) -> dict[str, tuple[Numbers, ...]]:
    extras = {}
    for name, own in mapping("extras", given).items():
        if checked_name("extras", name) in (STATE, ACTION):
            raise UsageError(f"an extra cannot be called {name}; give it a name of its own")
        extras[name] = numbers_of(f"extras: {name}", "" if own is None else own) or ()
    return extras


def pictures_of(key: str, given: Any) -> tuple[Pictures, ...] | None:
    """A dict by name, or a list of [NAME=]TOPIC."""
    if given is None:
        return None
    if not isinstance(given, Mapping) and tuple(_listed(given)) == NONE:
        return ()
    found = []
    pairs = given.items() if isinstance(given, Mapping) else (named(key, e) for e in _listed(given))
    for name, own in pairs:
        where = f"{key}: {name}" if name else key
        values = _with_topic(where, own, PICTURES_KEYS[key])
        scale = values.get("scale")
        found.append(
            Pictures(
                checked_name(key, name) if name else "",
                values["topic"],
                size_of(f"{where}: size", values.get("size")),
                None if scale is None else positive(f"{where}: scale", scale),
            )
        )
    return tuple(found)


def named(key: str, given: Any) -> tuple[str, Any]:
    """[NAME=]TOPIC as its two halves."""
    if not isinstance(given, str) or "=" not in given:
        return "", given
    name, _, topic = given.partition("=")
    return checked_name(key, name), topic


def checked_name(key: str, name: object) -> str:
    if not (isinstance(name, str) and NAME.fullmatch(name)):
        raise UsageError(f"{key} {name}: a name takes letters, digits, _ and -, with dots between")
    return name


def mapping(key: str, given: Any, known: Collection[str] | None = None) -> dict[str, Any]:
    if not isinstance(given, Mapping | None):
        raise UsageError(f"{key} takes names with their values, and not {given!r:.60}")
    values = {str(name): value for name, value in (given or {}).items()}
    for name in (name for name in values if known and name not in known):
        raise UsageError(f"{key} has no key {name!r}. {choices(name, known or ())}")
    return values


def one_of(key: str, given: Any, known: tuple[str, ...]) -> str:
    """The first is the default."""
    if given is not None and given not in known:
        raise UsageError(f"{key} is {given!r}; use {', '.join(known)}")
    return known[0] if given is None else str(given)


def positive(key: str, given: Any, most: float = math.inf) -> float:
    if not 0 < (number := _number(key, given)) <= most:
        bound = f", and up to {most:,}" if most < math.inf else ""
        raise UsageError(f"{key} is {number:g}; give a number above 0{bound}")
    return number


def size_of(key: str, given: Any) -> Size | None:
    """WIDTHxHEIGHT, a pair of them, or one number for a square."""
    if given is None:
        return None
    text = "x".join(map(str, _listed(given)))
    sides = re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX\u00d7]\s*(\d{1,9})\s*)?", text)
    width, height = (int(sides[1]), int(sides[2] or sides[1])) if sides else (0, 0)
    if not (min(width, height) >= 2 and max(width, height) <= limits.PICTURE_SIDE):
        raise UsageError(
            f"{key} is {given!r}; give a width and a height of 2 to {limits.PICTURE_SIDE:,} "
            "pixels, as in 320x240"
        )
    return width, height


def _numbers(key: str, given: Any) -> Numbers:
    values = _with_topic(key, given, NUMBERS_KEYS)
    key, form, full_turn = f"{key}: {values['topic']}", values.get("as"), values.get("full_turn")
    numbers = Numbers(
        values["topic"],
        _joints(f"{key}: joints", values.get("joints")),
        cast(Method, one_of(f"{key}: method", values.get("method"), get_args(Method))),
        None if form is None else one_of(f"{key}: as", form, FORMS),
        _number(f"{key}: scale", values.get("scale", 1)),
        None if full_turn is None else positive(f"{key}: full_turn", full_turn),
    )
    if numbers.form == SUM and numbers.method == "linear":
        raise UsageError(f"{key}: steps that are summed cannot be interpolated. Leave method out")
    if numbers.form == RELATIVE and key.startswith(f"{STATE}:"):
        raise UsageError(f"{key}: the state cannot be relative to itself")
    return numbers


def _joints(key: str, given: Any) -> tuple[tuple[str, str | None], ...]:
    if given is None:
        return ()
    pairs = list(given.items()) if isinstance(given, Mapping) else [(n, n) for n in _listed(given)]
    are_names = all(type(n) in (str, int) and isinstance(r, str | int | None) for n, r in pairs)
    if not (pairs and are_names):
        raise UsageError(f"{key} takes a list of names, or each new name with its recorded one")
    joints = tuple((str(name), None if own is None else str(own)) for name, own in pairs)
    if len(dict(joints)) < len(joints):
        raise UsageError(f"{key} has a name twice. Keep one")
    if "" in dict(joints).values():
        raise UsageError(f"{key} has an empty name. For a column of zeros, write null")
    return joints


def _with_topic(key: str, given: Any, known: Collection[str]) -> dict[str, Any]:
    values = {"topic": given} if isinstance(given, str) else mapping(key, given, known)
    if not (isinstance(topic := values.get("topic"), str) and topic.strip()):
        raise UsageError(f"{key} needs a topic")
    return values


def _number(key: str, given: Any) -> float:
    try:
        if not isinstance(given, bool) and math.isfinite(number := float(given)):
            return number
    except (TypeError, ValueError):
        pass
    raise UsageError(f"{key} is {given!r}; give a number, as in 0.5")


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]
