"""What an examination found."""

from dataclasses import dataclass, field

from hflow.errors import Problem
from hflow.units import format_bytes, plural

MOST_LEFTOVERS_LISTED = 5


@dataclass(frozen=True)
class Leftover:
    """A file at `uri` that a writer abandoned. It takes up `size_bytes` and does no other harm."""

    uri: str
    size_bytes: int


@dataclass(repr=False)
class Diagnosis:
    """What a doctor found in its `subject`, a file or a workspace.

    `problems` need mending, while `leftovers` only take up room.
    """

    subject: str
    problems: list[Problem]
    leftovers: list[Leftover] = field(default_factory=list)
    cleaned: bool = False
    """Whether the leftovers were removed."""
    revoked_kept: list[str] = field(default_factory=list)
    """The files of revoked episodes that the workspace still has. They are not examined."""
    revoked_removed: list[str] = field(default_factory=list)
    """The files of revoked episodes that their owner has removed, which is no problem."""

    @property
    def succeeded(self) -> bool:
        """Whether no problem was found."""
        return not self.problems

    def __repr__(self) -> str:
        outcome = plural(len(self.problems), "problem") if self.problems else "all is sound"
        summary = f"Examined {self.subject}: {outcome}."
        return "\n".join([*map(str, self.problems), *self._leftovers(), *self._revoked(), summary])

    def _revoked(self) -> list[str]:
        kept, removed = len(self.revoked_kept), len(self.revoked_removed)
        line = f"Files of revoked episodes: {removed:,} removed, {kept:,} still here."
        return [line + " `hflow revoke` lists them." * bool(kept)] * bool(kept or removed)

    def _leftovers(self) -> list[str]:
        if not self.leftovers:
            return []
        size = format_bytes(sum(leftover.size_bytes for leftover in self.leftovers))
        amount = f"{plural(len(self.leftovers), 'abandoned file')} ({size})"
        if self.cleaned:
            return [f"Removed {amount}."]
        listed = [f"  {leftover.uri}" for leftover in self.leftovers[:MOST_LEFTOVERS_LISTED]]
        return [f"--clean would remove {amount}, such as:", *listed]
