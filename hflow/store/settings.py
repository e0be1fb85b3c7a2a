"""The endpoint and credentials of each place in a bucket.

They are the environment's AWS_, GOOGLE_ and AZURE_ variables, unless a prefix has been given its
own. Those are kept in the environment too, so that every process that this one starts has them.
"""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

STARTS = ("AWS_", "GOOGLE_", "AZURE_")
BY_PREFIX = "_HFLOW_BUCKET_SETTINGS"

Overrides = Mapping[str, str | None]
"""By the name of a variable. None stands for one that is not set."""


def from_environment() -> dict[str, str]:
    return {name: os.environ[name] for name in os.environ if name.startswith(STARTS)}


def overrides_for(uri: str) -> Overrides:
    """Those of the longest prefix that holds it."""
    given: dict[str, Overrides] = json.loads(os.environ.get(BY_PREFIX, "{}"))
    fitting = [prefix for prefix in given if f"{uri}/".startswith(prefix.removesuffix("/") + "/")]
    return given[max(fitting, key=len)] if fitting else {}


def settings_for(uri: str) -> dict[str, str]:
    settings = {**from_environment(), **overrides_for(uri)}
    return {name: value for name, value in settings.items() if value is not None}


@contextmanager
def overridden(by_prefix: Mapping[str, Overrides]) -> Iterator[None]:
    """A prefix is a URI, or a scheme such as `s3://`."""
    before = os.environ.get(BY_PREFIX)
    os.environ[BY_PREFIX] = json.dumps(by_prefix)
    try:
        yield
    finally:
        del os.environ[BY_PREFIX]
        os.environ.update({BY_PREFIX: before} if before else {})
