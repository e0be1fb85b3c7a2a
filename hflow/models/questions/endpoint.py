"""Where a vision-language model is served. It holds no secret, so it may be shown and sent."""

import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any
from urllib.parse import urlsplit

from hflow.errors import PipelineError
from hflow.models import sampling

DEFAULT_OPTIONS = {"temperature": 0, "max_tokens": 512}
OUR_FIELDS = {"model", "messages", "stream"}
PLACES_OF_KEYS = {"api_key", "authorization", "headers", "extra_headers"}
"""Other clients take these among their options. Ours are stored, as a step's parameters."""


@dataclass(frozen=True, eq=False)
class Endpoint:
    """A server with OpenAI's chat completions API, and the `model` to ask there.

    Only a change of `model`, `revision` or `options` makes a step run again.
    """

    url: str
    """The address up to, and without, `/chat/completions`."""
    model: str
    _: KW_ONLY
    revision: str | None = None
    """Any text that tells versions apart. If the server answers under another name, that name."""
    key_variable: str | None = None
    """The environment variable from which each worker reads the API key."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """More fields for each request. None leaves a default out."""
    concurrency: int = 4
    """The most requests under way at once, from all the workers of one machine."""
    timeout_s: float = 120
    """How long each request may take."""
    retries: int = 4
    """How many more times a request is sent after a failure that may pass."""

    def __post_init__(self) -> None:
        # No message repeats the address or the variable, in case a key was put there.
        if not _is_plain_address(self.url):
            raise PipelineError(
                "an endpoint's url is like 'http://127.0.0.1:8000/v1', with no password or query. "
                "Put a key in an environment variable, and name that in key_variable=."
            )
        if not isinstance(self.model, str) or not self.model.strip():
            raise PipelineError("an endpoint needs the name of its model")
        if self.key_variable is not None and not re.fullmatch(
            r"[A-Z_][A-Z0-9_]*", self.key_variable
        ):
            raise PipelineError(
                "key_variable is the name of an environment variable, in capitals, and not the key"
            )
        _check_options(self.options)
        if not isinstance(self.retries, int) or self.retries < 0:
            raise PipelineError("retries must be a whole number, 0 or more")
        sampling.require_counts(concurrency=self.concurrency)
        sampling.require_durations(timeout_s=self.timeout_s)

    @property
    def _identity(self) -> str:
        return f"{self.model}@{self.revision}" if self.revision else self.model


def _check_options(options: object) -> None:
    if not isinstance(options, Mapping):
        raise PipelineError('an endpoint\'s options are a dict, as in options={"max_tokens": 1000}')
    names = {str(name).lower() for name in options}
    if taken := names & OUR_FIELDS:
        raise PipelineError(f"an endpoint's options cannot set {', '.join(sorted(taken))}")
    if secret := names & PLACES_OF_KEYS:
        raise PipelineError(
            f"an endpoint's options are stored in the catalog, so they cannot hold {min(secret)}. "
            "Put the key in an environment variable, and name that in key_variable=."
        )


def _is_plain_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_host = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except (ValueError, AttributeError, TypeError):
        return False
    return has_host and "@" not in parts.netloc and not re.search(r"[?#\s]", url)
