"""What an export tells its user."""

from dataclasses import dataclass, field
from pathlib import Path

from hflow.units import format_bytes, plural


@dataclass(repr=False)
class ExportReport:
    manifest: str
    """As name@version."""
    format: str
    folder: Path
    episodes: int = 0
    """A clip counts as one."""
    frames: int = 0
    """Zero where the format keeps each stream at its own rate."""
    size_bytes: int = 0
    worst_alignment_ms: float | None = None
    """The furthest that any sample is from the time of its frame."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        frames = f", {plural(self.frames, 'frame')}" if self.frames else ""
        head = (
            f"Exported {self.manifest} as {self.format}: {plural(self.episodes, 'episode')}"
            f"{frames}, {format_bytes(self.size_bytes)}"
        )
        warnings = [f"Warning: {warning}" for warning in self.warnings]
        return "\n".join([head, f"  {self.folder}", *self.notes, *warnings])
