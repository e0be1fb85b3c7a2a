"""The value of a decoded message."""

from typing import Any


class Fields(dict[str, Any]):
    """A decoded message: a dict whose keys are also attributes, as in `message.header.stamp.sec`.

    A field called `values`, `keys` or `items` hides the dict method of that name, so code that
    takes any message calls `dict.items(message)`.
    """

    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        if name in self and not name.startswith("__"):
            return self[name]
        return super().__getattribute__(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Fields, (list(dict.items(self)),)
