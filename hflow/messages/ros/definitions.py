"""ROS type definitions as a schema states them, and their resolution into one shape."""

from dataclasses import dataclass
from typing import Any, TypeAlias

from hflow import limits
from hflow.errors import DecodeError
from hflow.messages import shapes
from hflow.messages.shapes import Array, Shape, Struct, Text, require_depth, short_name


@dataclass(frozen=True)
class TypeUse:
    """A mention of a type.

    `candidates` are the names that it may mean, nearest scope first. `lengths` has an entry for
    each array around it, outermost first, with None for a sequence.
    """

    candidates: tuple[str, ...]
    lengths: tuple[int | None, ...] = ()


Members: TypeAlias = list[tuple[str, TypeUse]]
Definitions: TypeAlias = dict[str, Members | TypeUse]
"""Structs and aliases by `type_key`."""

_PLACEHOLDER = "structure_needs_at_least_one_member"
_ROS2_TIME = Struct({"sec": shapes.INT32, "nanosec": shapes.UINT32})
_ROS1_TIME = Struct({"sec": shapes.UINT32, "nanosec": shapes.UINT32})
_ROS1_DURATION = Struct({"sec": shapes.INT32, "nanosec": shapes.INT32})

_ROS2_PRIMITIVES: dict[str, Shape] = {
    "bool": shapes.BOOL,
    "byte": shapes.UINT8,
    "char": shapes.UINT8,
    "int8": shapes.INT8,
    "int16": shapes.INT16,
    "int32": shapes.INT32,
    "int64": shapes.INT64,
    "uint8": shapes.UINT8,
    "uint16": shapes.UINT16,
    "uint32": shapes.UINT32,
    "uint64": shapes.UINT64,
    "float32": shapes.FLOAT32,
    "float64": shapes.FLOAT64,
    "string": Text(),
    "wstring": Text(wide=True),
    "time": _ROS2_TIME,
    "duration": _ROS2_TIME,
}
_ROS1_PRIMITIVES: dict[str, Shape] = _ROS2_PRIMITIVES | {
    "byte": shapes.INT8,
    "time": _ROS1_TIME,
    "duration": _ROS1_DURATION,
}
PRIMITIVES = frozenset(_ROS2_PRIMITIVES)

_BUILT_IN = {
    "builtin_interfaces/Time": TypeUse(("time",)),
    "builtin_interfaces/Duration": TypeUse(("duration",)),
}


def type_key(name: str) -> str:
    """`package/Type`, whether the name says `msg`, `srv`, `action` or nothing in between."""
    parts = short_name(name).split("/")
    if len(parts) == 3 and parts[1] in ("srv", "action"):
        del parts[1]
    return "/".join(parts)


def resolve(name: str, definitions: Definitions, *, ros1: bool) -> Struct:
    """The shape of a message type. Standard types stand in for missing or empty definitions."""
    shape = _Resolver(definitions, ros1).shape(TypeUse((type_key(name),)), 1)
    if not isinstance(shape, Struct):
        raise DecodeError(f"{name!r} is not a message type")
    return shape


class _Resolver:
    def __init__(self, definitions: Definitions, ros1: bool) -> None:
        self._definitions = definitions
        self._ros1 = ros1
        self._shapes: dict[str, Shape] = dict(_ROS1_PRIMITIVES if ros1 else _ROS2_PRIMITIVES)

    def shape(self, use: TypeUse, depth: int) -> Shape:
        if use.candidates == ("byte",) and use.lengths:
            shape: Shape = shapes.UINT8  # a ROS 1 byte is signed, but an array of them is a blob
        else:
            shape = self._named(use.candidates, depth)
        for length in reversed(use.lengths):
            shape = _array_of(shape, length)
        return shape

    def _named(self, candidates: tuple[str, ...], depth: int) -> Shape:
        stated = (name for name in candidates if name in self._shapes or name in self._definitions)
        name = next(stated, candidates[-1])
        if name not in self._shapes:
            require_depth(depth)
            definition = self._definition(name)
            if isinstance(definition, TypeUse):
                self._shapes[name] = self.shape(definition, depth + 1)
            else:
                self._shapes[name] = self._struct(name, definition, depth)
        return self._shapes[name]

    def _definition(self, name: str) -> Members | TypeUse:
        stated = self._definitions.get(name)
        found = stated or _BUILT_IN.get(name) or self._implied(name) or _standard(name, self._ros1)
        if found is None and stated is None:
            raise DecodeError(f"the schema does not define {name!r}, nor is it a standard ROS type")
        return found or []

    def _implied(self, name: str) -> Members | None:
        """The wrappers that ROS 2 generates around a service's or an action's own types."""
        base, _, suffix = name.rpartition("_")
        if suffix == "Event" and f"{base}_Request" in self._definitions:
            return [
                ("info", TypeUse(("service_msgs/ServiceEventInfo",))),
                ("request", TypeUse((f"{base}_Request",), (None,))),
                ("response", TypeUse((f"{base}_Response",), (None,))),
            ]
        if suffix == "FeedbackMessage" and f"{base}_Feedback" in self._definitions:
            return [
                ("goal_id", TypeUse(("unique_identifier_msgs/UUID",))),
                ("feedback", TypeUse((f"{base}_Feedback",))),
            ]
        return None

    def _struct(self, name: str, members: Members, depth: int) -> Struct:
        fields = {field: self.shape(use, depth + 1) for field, use in members}
        if len(fields) < len(members):
            raise DecodeError(f"{name} has two fields with the same name")
        return shapes.bounded_struct({} if list(fields) == [_PLACEHOLDER] else fields)


def _array_of(element: Shape, length: int | None) -> Array:
    """An array. One of several fixed dimensions is flat, as it is on the wire."""
    if length == 0:
        raise DecodeError("the schema has an array whose fixed length is zero")
    if length and isinstance(element, Array) and element.length:
        limits.require("the length of an array", length * element.length, limits.RECORD_BYTES)
        return Array(element.element, length * element.length)
    if isinstance(element, Array) and isinstance(element.element, Array):
        raise DecodeError("the schema has sequences nested more than two deep")
    return Array(element, length)


def _standard(name: str, ros1: bool) -> Members | None:
    """The definition of a standard type, from the stores that rosbags keeps."""
    from rosbags.typesys.stores import latest, ros1_noetic

    store = ros1_noetic.FIELDDEFS if ros1 else latest.FIELDDEFS
    definition = store.get(name.replace("/", "/msg/", 1))
    return [(field, _stored_use(node)) for field, node in definition[1]] if definition else None


def _stored_use(node: Any) -> TypeUse:
    kind, detail = node
    if kind.name == "BASE":
        return TypeUse((detail[0],))
    if kind.name == "NAME":
        return TypeUse((type_key(detail),))
    element, length = detail
    return TypeUse(_stored_use(element).candidates, (length if kind.name == "ARRAY" else None,))
