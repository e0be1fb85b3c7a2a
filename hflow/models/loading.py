"""What the loaders of models share. A model in a folder is known by its content, wherever it is."""

from collections.abc import Mapping
from pathlib import Path

from hflow.errors import UsageError
from hflow.steps.identity import digest


def revision_of(checksums: Mapping[str, str]) -> str:
    """From each file's SHA-256, by its name."""
    return digest(checksums)


def require_revision(folder: Path, found: str, wanted: str) -> None:
    if found != wanted:
        raise UsageError(
            f"{folder} holds revision {found} of the model, but the step's results go under "
            f"revision {wanted}. Restore those files, or give revision={found!r} to use these."
        )


def first_line(error: Exception) -> str:
    """A model library's errors run to paragraphs."""
    return str(error).strip().partition("\n")[0]
