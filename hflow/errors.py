"""Errors that say what is wrong, where, and what to do about it."""

import difflib
from collections.abc import Collection
from dataclasses import dataclass

MOST_CHOICES = 20


class HflowError(Exception):
    """The base of the errors that hflow raises on purpose.

    Its message is meant for the user and needs no traceback. docs/errors.md lists its subclasses.
    """


class UsageError(HflowError, ValueError):
    """A call that cannot be carried out as it was made, such as one with a bad argument."""


class PipelineError(UsageError):
    """A mistake in a pipeline's definition, or in what one of its steps returned."""


class QueryError(UsageError):
    """SQL that DuckDB refused, or whose result does not fit its purpose."""


class NotFoundError(UsageError, KeyError):
    """A topic, field, episode or manifest that does not exist."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put the message in quotes


class WorkspaceError(HflowError):
    """A workspace that cannot be read or written."""


class StoreError(HflowError):
    """A full disk, or a bucket that is out of reach. No episode is to blame, so it ends a run."""


class DecodeError(HflowError, ValueError):
    """A file, schema, message or picture that is not what its format says."""


@dataclass(eq=False)
class LimitError(DecodeError):
    """Input that is too large for one of the limits in `hflow.limits`."""

    what: str
    found: float
    limit: int

    def __str__(self) -> str:
        return f"{self.what} is {self.found:,}, past the limit of {self.limit:,}"


@dataclass(eq=False)
class EpisodeError(HflowError):
    """A recording that cannot be read. `code` is the reason it would be quarantined for.

    `uri` is the file, `cause` says what is wrong with it, and `remedy` says what to do.
    """

    uri: str
    code: str
    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.uri}: {self.cause}. {self.remedy}"


@dataclass(frozen=True)
class Problem:
    """Something that is wrong with a file, and is reported rather than raised.

    `uri` is the file, `cause` says what is wrong with it, and `remedy` says what to do.
    """

    uri: str
    cause: str
    remedy: str
    sha256: str = ""
    """What the file's hash should be, if that is known."""

    def __str__(self) -> str:
        return f"{self.uri}: {self.cause}. {self.remedy}"


class DamageWarning(UserWarning):
    """Part of a recording could not be read and was left out."""


def cause_of(error: BaseException) -> str:
    """One of ours speaks for itself, and any other needs its type."""
    return str(error) if isinstance(error, HflowError) else f"{type(error).__name__}: {error}"


def choices(given: str, known: Collection[str]) -> str:
    """A sentence that helps with a name that was not found."""
    if close := difflib.get_close_matches(given, known, n=1, cutoff=0.75):
        return f"Did you mean {close[0]!r}?"
    listed = ", ".join(sorted(known)[:MOST_CHOICES]) + (", …" if len(known) > MOST_CHOICES else "")
    return f"There are: {listed}." if known else "There are none."
