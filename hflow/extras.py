"""Optional dependencies, and what to say when one is missing."""

from collections.abc import Iterator
from contextlib import contextmanager

from hflow.errors import UsageError


@contextmanager
def needing(extra: str, purpose: str) -> Iterator[None]:
    """Goes around the imports that an extra provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(
            f"{purpose} needs {error.name}, which comes with the extra `{extra}`. "
            f"In your clone of hflow, run: pip install '.[{extra}]'"
        ) from None
