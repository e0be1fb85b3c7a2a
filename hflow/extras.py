"""Optional dependencies, and what to say when one is missing."""

import json
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from hflow.errors import UsageError

DISTRIBUTION = "hflow-sdk"


@contextmanager
def needing(extra: str, purpose: str) -> Iterator[None]:
    """Goes around the imports that an extra provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(
            f"{purpose} needs {error.name}, which comes with the extra `{extra}`. "
            f"{_how_to_install(extra)}"
        ) from None


def _how_to_install(extra: str) -> str:
    """From wherever this copy came (PEP 610): its bare name would be looked up on PyPI."""
    from importlib.metadata import PackageNotFoundError, distribution
    from urllib.parse import unquote, urlsplit

    origin = {}
    with suppress(PackageNotFoundError):
        origin = json.loads(distribution(DISTRIBUTION).read_text("direct_url.json") or "{}")
    if not (url := origin.get("url")):
        return f"In your clone of hflow, run: pip install '.[{extra}]'"
    if origin.get("dir_info", {}).get("editable"):
        return "Run: pip install -e " + shlex.quote(f"{unquote(urlsplit(url).path)}[{extra}]")
    if repository := origin.get("vcs_info"):
        url = url.replace("file:///", "file://localhost/")  # older pips want a host here
        url = f"{repository['vcs']}+{url}@{repository['commit_id']}"
    return "Run: pip install " + shlex.quote(f"{DISTRIBUTION}[{extra}] @ {url}")
