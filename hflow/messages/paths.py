"""Field paths such as `transforms[0].transform.translation`, checked against a schema."""

import re
from dataclasses import dataclass

from hflow.errors import NotFoundError
from hflow.messages.shapes import Array, Map, Number, Shape, Struct, Text, Unknown, innermost
from hflow.messages.stamps import STAMP_FIELDS

_PART = re.compile(r"([^\[\]]*)((?:\[-?[0-9]{1,18}\])*)")


@dataclass(frozen=True)
class FieldPath:
    """A path that leads to numbers, as far as the schema can tell."""

    text: str
    steps: tuple[str | int, ...]
    expected: tuple[str, ...]
    """The columns that the schema promises, whatever the messages hold."""


def scalar_name(text: str) -> str:
    """The name of the column for a path that leads to a single number."""
    return text.rpartition(".")[2] or "value"


def field_path(text: str, shape: Shape) -> FieldPath:
    """Parse a path into messages of `shape`. Raises `NotFoundError` unless it can hold numbers."""
    steps = _steps(text)
    target, through_list = shape, False
    for step in steps:
        while isinstance(step, str) and isinstance(target, Array):
            target, through_list = target.element, True
        inner = _step_into(target, step)
        if inner is None:
            raise NotFoundError(f"there is no field {text!r}; {_choices(target, shape)}")
        target = inner
    if steps and not _has_numbers(target):
        raise NotFoundError(f"the field {text!r} is not numeric; {_choices(target, shape)}")
    if through_list:
        return FieldPath(text, steps, ())
    if isinstance(target, Number):
        return FieldPath(text, steps, (scalar_name(text),))
    scalars = [name for name, leaf in _leaves(target, into_lists=False) if isinstance(leaf, Number)]
    if not steps:
        scalars = [name for name in scalars if name.partition(".")[0] not in STAMP_FIELDS]
    return FieldPath(text, steps, tuple(dict.fromkeys(scalars)))


def _steps(text: str) -> tuple[str | int, ...]:
    steps: list[str | int] = []
    for part in text.split(".") if text else ():
        match = _PART.fullmatch(part)
        if not part or not match:
            raise NotFoundError(f"{text!r} is not a field path like 'poses[0].position.x'")
        if match[1]:
            steps.append(match[1])
        steps.extend(int(index) for index in re.findall(r"-?[0-9]+", match[2]))
    return tuple(steps)


def _step_into(shape: Shape, step: str | int) -> Shape | None:
    match shape, step:
        case Unknown(), _:
            return shape
        case Struct(fields), str(name):
            return fields.get(name)
        case (Map(Text(), element), str()) | (Map(Number(), element), int()):
            return element
        case Array(element, length), int(index) if length is None or -length <= index < length:
            return element
    return None


def _has_numbers(shape: Shape) -> bool:
    return any(isinstance(leaf, Number | Unknown) for _, leaf in _leaves(shape, into_lists=True))


def _leaves(shape: Shape, *, into_lists: bool) -> list[tuple[str, Shape]]:
    """Everything but structs within `shape`, each with its dotted name."""
    shape = innermost(shape) if into_lists else shape
    if not isinstance(shape, Struct):
        return [("", shape)]
    return [
        (f"{name}.{rest}" if rest else name, leaf)
        for name, inner in shape.fields.items()
        for rest, leaf in _leaves(inner, into_lists=into_lists)
    ]


def _choices(reached: Shape, message: Shape) -> str:
    """The numeric fields at the point that a path reached, or else those of the message."""
    for shape in (reached, innermost(message)):
        fields = shape.fields if isinstance(shape, Struct) else {}
        if names := [name for name, inner in fields.items() if _has_numbers(inner)]:
            where = "in the message" if shape is message else "at that level"
            return f"the numeric fields {where} are {', '.join(names)}"
    return "the message has no numeric fields"
