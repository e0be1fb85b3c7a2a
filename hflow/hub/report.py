"""What an upload tells its user."""

from dataclasses import dataclass, field

from hflow.units import format_bytes, listed, plural


@dataclass(repr=False)
class UploadReport:
    """After a dry run, it says what would have been done."""

    url: str
    dry_run: bool
    sent: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    """Paths in the repository."""
    unchanged: int = 0
    size_bytes: int = 0
    """Of the files that were sent."""
    commit: str | None = None
    """The repository's latest."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        sent, deleted = ("Would send", "Would delete") if self.dry_run else ("Sent", "Deleted")
        lines = [
            f"{sent} {plural(len(self.sent), 'file')} ({format_bytes(self.size_bytes)}) "
            f"to {self.url}, which had {self.unchanged:,} already",
            *(listed(self.sent) if self.dry_run else ()),
        ]
        if self.deleted:
            lines += [f"{deleted} {plural(len(self.deleted), 'file')}", *listed(self.deleted)]
        return "\n".join([*lines, *self.notes, *(f"Warning: {each}" for each in self.warnings)])
