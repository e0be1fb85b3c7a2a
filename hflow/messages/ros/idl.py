"""Parsing `ros2idl` and `omgidl` schemas: modules, structs, typedefs, enums and constants."""

import re

from hflow import limits
from hflow.errors import DecodeError
from hflow.messages.ros.definitions import Definitions, Members, TypeUse, type_key
from hflow.messages.shapes import SCHEMA_FIELDS, require_depth

_TOKEN = re.compile(
    r"""//[^\n]* | /\*.*?(?:\*/|\Z) | \#[^\n]* | ^={3,} | ^IDL:[ \t][^\n]*
      | ( "(?:\\.|[^"\\])*+"? | '(?:\\.|[^'\\])' | (?:::)?\w+(?:::\w+)*+ | \S )""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_NAME = re.compile(r"(?:::)?[A-Za-z_][\w:]*", re.ASCII)
_INTEGER = re.compile(r"[1-9][0-9]{0,9}|0[xX][0-9a-fA-F]{1,8}")
_PRIMITIVES = {
    "boolean": "bool",
    "octet": "uint8",
    "char": "uint8",
    "short": "int16",
    "long": "int32",
    "long long": "int64",
    "unsigned short": "uint16",
    "unsigned long": "uint32",
    "unsigned long long": "uint64",
    "float": "float32",
    "double": "float64",
} | {f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_CHANGE_THE_LAYOUT = ("optional", "bit_bound", "mutable")


def parse_idl(text: str) -> Definitions:
    """Every type that the text defines. Enums are read as their numbers."""
    parser = _Parser([token for token in _TOKEN.findall(text) if token])
    parser.declarations(until="")
    return parser.definitions


class _Parser:
    def __init__(self, tokens: list[str]) -> None:
        self.definitions: Definitions = {}
        self._constants: dict[str, str] = {}
        self._copied = 0
        self._scope: list[str] = []
        self._tokens = tokens[::-1]

    def declarations(self, until: str) -> None:
        while self._skip_annotations() != until:
            match self._take():
                case "module":
                    self._module()
                case "struct":
                    self._struct()
                case "typedef":
                    for name, use in self._members():
                        self.definitions[self._key(name)] = use
                case "enum":
                    self.definitions[self._key(self._name())] = TypeUse(("uint32",))
                    self._take_until("}")
                    self._expect("}")
                case "const":
                    self._type(1)
                    name = self._name()
                    self._expect("=")
                    self._constants[self._key(name)] = " ".join(self._take_until(";"))
                case other:
                    raise DecodeError(f"the IDL declares {other!r:.40}, which is not supported")
            self._expect(";")

    def _module(self) -> None:
        self._scope.append(self._name())
        require_depth(len(self._scope))
        self._expect("{")
        self.declarations(until="}")
        self._expect("}")
        self._scope.pop()

    def _struct(self) -> None:
        name = self._name()
        if self._peek() == ";":
            return  # a forward declaration
        members = self._inherited(self._name()) if self._accept(":") else []
        self._expect("{")
        while self._skip_annotations() != "}":
            members += self._members()
            self._expect(";")
        self._expect("}")
        self.definitions[self._key(name)] = members

    def _inherited(self, base: str) -> Members:
        for candidate in self._candidates(base):
            if isinstance(members := self.definitions.get(candidate), list):
                self._copied += len(members)
                limits.require("the number of inherited fields", self._copied, SCHEMA_FIELDS)
                return list(members)
        raise DecodeError(f"the IDL extends {base!r} before defining it")

    def _members(self) -> Members:
        """A type and the names declared with it, as in `double x, y[3]`."""
        use = self._type(1)
        members: Members = []
        while not members or self._accept(","):
            name, lengths = self._name(), []
            while self._accept("["):
                lengths.append(self._length())
                self._expect("]")
            members.append((name, TypeUse(use.candidates, (*lengths, *use.lengths))))
        return members

    def _type(self, depth: int) -> TypeUse:
        require_depth(depth)
        name = self._name()
        if name == "sequence":
            self._expect("<")
            element = self._type(depth + 1)
            self._skip_bound()
            return TypeUse(element.candidates, (None, *element.lengths))
        if name in ("string", "wstring"):
            if self._accept("<"):
                self._skip_bound()
            return TypeUse((name,))
        while name in ("unsigned", "long", "unsigned long"):
            if self._peek() not in ("short", "long", "double"):
                break
            name += " " + self._take()
        return TypeUse((_PRIMITIVES[name],) if name in _PRIMITIVES else self._candidates(name))

    def _length(self) -> int:
        token = self._take()
        constants = (self._constants.get(name) for name in self._candidates(token))
        digits = next(filter(None, constants), token)
        if not _INTEGER.fullmatch(digits):
            raise DecodeError(f"the IDL gives {digits!r:.40} as the length of an array")
        return int(digits, 0)

    def _skip_bound(self) -> None:
        self._take_until(">")
        self._expect(">")

    def _skip_annotations(self) -> str:
        """Pass over any `@name(...)`, and return the token that comes next."""
        while self._accept("@"):
            if (name := self._name()) in _CHANGE_THE_LAYOUT:
                raise DecodeError(f"the IDL uses @{name}, which is not supported")
            depth = int(self._accept("("))
            while depth:
                depth += {"(": 1, ")": -1}.get(self._take(), 0)
        return self._peek()

    def _key(self, name: str) -> str:
        return type_key("/".join([*self._scope, name]))

    def _candidates(self, name: str) -> tuple[str, ...]:
        nearest = 0 if name.startswith("::") else len(self._scope)
        return tuple(type_key("/".join([*self._scope[:n], name])) for n in range(nearest, -1, -1))

    def _name(self) -> str:
        token = self._take()
        if not _NAME.fullmatch(token):
            raise DecodeError(f"the IDL has {token!r:.40} where a name should be")
        return token

    def _peek(self) -> str:
        return self._tokens[-1] if self._tokens else ""

    def _take(self) -> str:
        if not self._tokens:
            raise DecodeError("the IDL ends in the middle of a declaration")
        return self._tokens.pop()

    def _take_until(self, end: str) -> list[str]:
        taken = []
        while self._peek() != end:
            taken.append(self._take())
        return taken

    def _accept(self, token: str) -> bool:
        return self._peek() == token and bool(self._take())

    def _expect(self, token: str) -> None:
        if (found := self._take()) != token:
            raise DecodeError(f"the IDL has {found!r:.40} where {token!r} should be")
