"""What the user asks to have redacted."""

from collections.abc import Collection
from dataclasses import dataclass

from hflow.errors import UsageError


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
        for option in ("cover", "blank", "drop_topics"):
            given = getattr(self, option)
            names = [given] if isinstance(given, str) else given
            if not (isinstance(names, Collection) and all(isinstance(n, str) and n for n in names)):
                raise UsageError(f"{option} is {given!r}; give a name, or a list of names")
            object.__setattr__(self, option, tuple(sorted(set(names))))

    def __bool__(self) -> bool:
        return bool(self.cover or self.blank or self.drop_topics or self.drop_audio)
