"""What an examination found."""

from dataclasses import dataclass, field

from hflow.units import format_bytes, plural

MOST_LEFTOVERS_LISTED = 5


@dataclass(frozen=True)
class Finding:
    uri: str
    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.uri}: {self.cause}. {self.remedy}"


@dataclass(frozen=True)
class Leftover:
    """A file that a writer abandoned. It takes up room and does no other harm."""

    uri: str
    size_bytes: int


@dataclass(repr=False)
class Diagnosis:
    examined: str
    findings: list[Finding]
    leftovers: list[Leftover] = field(default_factory=list)
    cleaned: bool = False
    """Whether the leftovers were removed."""

    @property
    def succeeded(self) -> bool:
        return not self.findings

    def __repr__(self) -> str:
        verdict = plural(len(self.findings), "problem") if self.findings else "all is sound"
        summary = f"Examined {self.examined}: {verdict}."
        return "\n".join([*map(str, self.findings), *self._leftovers(), summary])

    def _leftovers(self) -> list[str]:
        if not self.leftovers:
            return []
        size = format_bytes(sum(leftover.size_bytes for leftover in self.leftovers))
        amount = f"{plural(len(self.leftovers), 'abandoned file')} ({size})"
        if self.cleaned:
            return [f"Removed {amount}."]
        listed = [f"  {leftover.uri}" for leftover in self.leftovers[:MOST_LEFTOVERS_LISTED]]
        return [f"--clean would remove {amount}, such as:", *listed]
