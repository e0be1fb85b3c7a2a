"""The review and Collect pages, served from this machine. See docs/review.md.

A page is a module in `routes/` and one in `static/pages/`, each named in its folder's index.
"""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from hflow.errors import UsageError
from hflow.extras import needing

if TYPE_CHECKING:
    from hflow.record.recorder import Recorder
    from hflow.ui.collect.page import CollectPage
    from hflow.ui.server import Server

__all__ = ["attach", "serve"]


def serve(
    workspace: str | os.PathLike[str],
    *,
    port: int | None = None,
    fields: Mapping[str, Sequence[str]] | None = None,
    author: str | None = None,
    collect: str | os.PathLike[str] | Sequence[str] | None = None,
    plan: str | os.PathLike[str] | None = None,
    pipeline: str | os.PathLike[str] | None = None,
    text_encoding: str | None = None,
) -> "Server":
    """Serve the review page of a `workspace` on loopback, from a thread.

    Open the result's `url` in a browser. A `with` block stops the server at its end.

    - `port` 0 takes any free port.
    - `fields` are the project's own labels, each with the values to offer.
    - `author` is the name under which labels and decisions are recorded.
    - `collect` is the recording script for the Collect page to drive, as a file or a command line.
    - `plan` is a CSV file of conditions and trials for that page, and `pipeline` is the file that
      judges its takes.
    - `text_encoding` is that of the plan, if it is not Unicode or Windows-1252.
    """
    with needing("ui", "the review page"):
        from hflow.catalog.layout import create_workspace
        from hflow.store import Store, locate
        from hflow.ui.collect.station import Setup
        from hflow.ui.server import Server
        from hflow.ui.server_state import ServerState

    if collect is None and (plan or pipeline):
        raise UsageError("a plan or a pipeline is for the Collect page. Add --collect SCRIPT.")
    if text_encoding and not plan:
        raise UsageError("--text-encoding is that of the file given with --plan")
    if setup := None if collect is None else Setup(collect, plan, pipeline, text_encoding):
        create_workspace(Store(locate(workspace)))
    return Server(ServerState(workspace, fields or {}, author), port, setup)


def attach(recorder: "Recorder") -> "CollectPage":
    """Let the Collect page start and stop the takes of a `recorder`.

    Call it in a script that `hflow ui --collect` started. Use the result in a `with` block, and
    keep logging while it `is_open`. It needs no extra.
    """
    from hflow.ui.collect.page import CollectPage

    return CollectPage(recorder)
