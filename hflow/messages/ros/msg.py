"""Parsing `ros1msg` and `ros2msg` schemas: a definition, followed by those that it depends on."""

import re
from collections.abc import Iterator

from hflow.errors import DecodeError
from hflow.messages.ros.definitions import PRIMITIVES, Definitions, Members, TypeUse, type_key

_HEADING = re.compile(r"(?:MSG|SRV|ACTION):\s*(\S+)")
_MEMBER = re.compile(
    r"""(?P<type>[A-Za-z][\w/]*) (?:<=\d+)?
        (?: \s* (?P<array>\[ (?: (?P<length>\d{1,10}) | <=\d+ )? \]) \s* | \s+ )
        (?P<name>[A-Za-z_]\w*)
        (?: (?P<constant>\s*=.*) | \s.* )?""",
    re.VERBOSE | re.ASCII,
)
_PARTS = {2: ("Request", "Response"), 3: ("Goal", "Result", "Feedback")}
"""What the parts of a service and of an action are called, by how many there are."""


def parse_msg(schema_name: str, text: str) -> Definitions:
    """Every type that the text defines. Constants, defaults and bounds are not kept."""
    definitions: Definitions = {}
    for name, lines in _sections(type_key(schema_name), text):
        parts = _parts(name, lines)
        if len(parts) == 1:
            definitions[name] = definitions.get(name) or parts[0]
        elif len(parts) in _PARTS:
            base = name.partition("/")[0] + "/" + name.rpartition("/")[2].partition("_")[0]
            for suffix, members in zip(_PARTS[len(parts)], parts, strict=True):
                definitions[f"{base}_{suffix}"] = members
        else:
            raise DecodeError(f"the definition of {name} has {len(parts)} parts")
    return definitions


def _sections(name: str, text: str) -> Iterator[tuple[str, list[str]]]:
    """The name of each definition and its lines, without comments."""
    lines: list[str] = []
    for raw in re.split(r"[\r\n]", text):
        line = raw.partition("#")[0].strip()
        if heading := _HEADING.fullmatch(line):
            yield name, lines
            name, lines = type_key(heading[1]), []
        elif line.strip("="):
            lines.append(line)
    yield name, lines


def _parts(name: str, lines: list[str]) -> list[Members]:
    parts: list[Members] = [[]]
    for line in lines:
        if line.startswith("---"):
            parts.append([])
        elif not (member := _MEMBER.fullmatch(line)):
            raise DecodeError(f"the definition of {name} has a line that is no field: {line!r:.80}")
        elif not member["constant"]:
            length = int(member["length"]) if member["length"] else None
            use = TypeUse(_candidates(member["type"], name), (length,) if member["array"] else ())
            parts[-1].append((member["name"], use))
    return parts


def _candidates(mention: str, within: str) -> tuple[str, ...]:
    if mention in PRIMITIVES or "/" in mention:
        return (type_key(mention),)
    package = within.rpartition("/")[0]
    local = f"{package}/{mention}" if package else mention
    return (local, "std_msgs/Header") if mention == "Header" else (local,)
