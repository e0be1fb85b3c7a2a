"""The process that puts finished takes through the pipeline, behind all else on the machine."""

import os
import signal
import sys
from pathlib import Path

from hflow.errors import HflowError
from hflow.ui.collect.processes import Link, LinkMessage

NICENESS = 10


def main(location: str, pipeline: str | None = None) -> None:
    os.nice(NICENESS)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # which keeps finished work
    link = Link.to_server()
    link.send("judged", **_judge(location, pipeline, []))
    for order in link.messages():
        link.send("judged", **_judge(location, pipeline, order["paths"]))


def _judge(location: str, pipeline: str | None, paths: list[str]) -> LinkMessage:
    """With no paths, it only loads the pipeline, so that trouble shows before the first take."""
    from hflow.catalog import queries
    from hflow.catalog.catalog import Catalog
    from hflow.store import Store, locate
    from hflow.workspace import Workspace

    workspace = Workspace(location)
    try:
        if not (present := {locate(path).uri: path for path in paths if Path(path).is_file()}):
            workspace.plan([], pipeline)
            return {"catalogued": [], "trouble": None}
        report = workspace.run(present, pipeline, workers=1)
        sightings = queries.sightings_at(Catalog(Store(locate(location))).reader(), present)
    except (HflowError, OSError) as error:
        return {"catalogued": [], "trouble": str(error)}
    failures = [f"step {failure.step} failed: {failure.error}" for failure in report.failures]
    return {
        "catalogued": [present[each.uri] for each in sightings],
        "trouble": next(iter([*failures, *report.errors, *report.deferred.values()]), None),
    }


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(1)
