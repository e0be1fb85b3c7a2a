"""What the user asks to have redacted."""

import shlex
from collections.abc import Collection
from dataclasses import dataclass

from hflow.errors import UsageError

FLAGS = {"cover": "--cover", "blank": "--blank", "drop_topics": "--drop-topic"}
"""Of the options that take names."""


@dataclass(frozen=True)
class Redaction:
    """What an export or a dataset hides. Regions that people have marked are always covered.

        workspace.export("march", "out", to="mp4", redaction=hflow.Redaction(cover="face"))

    `cover` names the boxes that steps have stored, which are filled with grey.
    `blank` names annotations, during which pictures are black and sound is left out.
    `drop_topics` are topics, or patterns such as "/gps*". `drop_audio` drops all sound.
    """

    cover: Collection[str] = ()
    blank: Collection[str] = ()
    drop_topics: Collection[str] = ()
    drop_audio: bool = False

    def __post_init__(self) -> None:
        for option in FLAGS:
            given = getattr(self, option)
            names = [given] if isinstance(given, str) else given
            if not (isinstance(names, Collection) and all(isinstance(n, str) and n for n in names)):
                raise UsageError(f"{option} is {given!r}; give a name, or a list of names")
            object.__setattr__(self, option, tuple(sorted(set(names))))

    def __bool__(self) -> bool:
        return bool(self._as_flags())

    def _as_flags(self) -> set[str]:
        """As `hflow export` takes it, with an item for each thing that is hidden."""
        named = ((flag, name) for option, flag in FLAGS.items() for name in getattr(self, option))
        flags = {f"{flag} {shlex.quote(name)}" for flag, name in named}
        return flags | {"--drop-audio"} if self.drop_audio else flags
