"""The review page: a local server, and the page's own files in `static/`.

A page is a module in `routes/` and one in `static/pages/`, each named in its folder's index.
"""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from hflow.extras import needing

if TYPE_CHECKING:
    from hflow.ui.server import Server

__all__ = ["serve"]


def serve(
    workspace: str | os.PathLike[str],
    *,
    port: int | None = None,
    fields: Mapping[str, Sequence[str]] | None = None,
    author: str | None = None,
) -> "Server":
    """Serve the review page on loopback, from a thread. Open `url`; a `with` block stops it.

    `fields` are the project's own labels, each with the values to offer. `port` 0 is any free one.
    """
    with needing("ui", "the review page"):
        from hflow.ui.desk import Desk
        from hflow.ui.server import Server

    return Server(Desk(workspace, fields or {}, author), port)
