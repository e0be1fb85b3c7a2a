"""Run the pipeline on recordings as they are finished, in folders that a recorder writes to."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from hflow.catalog import queries
from hflow.catalog.catalog import Catalog
from hflow.errors import UsageError
from hflow.processes import available_cores
from hflow.run.engine import Execution, run
from hflow.run.folder_poller import FolderPoller
from hflow.run.planner import plan_run
from hflow.run.report import RunReport
from hflow.run.request import Request, open_for
from hflow.run.sources.discovery import find_recordings
from hflow.store import DiskLocation, Location, Store

PAUSE_ON_DISK_S, PAUSE_IN_A_BUCKET_S = 0.5, 10.0
PAUSE_PER_LOOK = 20
"""So looking takes a twentieth of a core at most, however many files there are."""
BATCH_PER_WORKER = 4


def watch(store: Store, request: Request, execution: Execution) -> Iterator[RunReport]:
    """A wrong call raises at once, before the first report is asked for."""
    if not request.sources:
        raise UsageError("say which folder to watch")
    for source in (source for source in request.sources if source.is_file()):
        raise UsageError(f"{source} is a file. Give the folder that the recorder writes to.")
    find_recordings(request.sources)
    catalog, loaded = open_for(store, request)
    plan_run(catalog, loaded.definition, replace(request, sources=[]), execution.on_progress)
    return _reports(store, request, execution)


def _reports(store: Store, request: Request, execution: Execution) -> Iterator[RunReport]:
    folders, options = request.sources or [], request.source_options
    poller, backlog = FolderPoller(folders, options.settle_s), _Backlog(store, execution)
    request = replace(request, source_options=replace(options, known_finished=True))
    is_on_disk = all(isinstance(folder, DiskLocation) for folder in folders)
    least_s, looked_s = PAUSE_ON_DISK_S if is_on_disk else PAUSE_IN_A_BUCKET_S, 0.0
    while True:
        start_s = time.thread_time()
        backlog.update(poller)
        looked_s, earlier_s = time.thread_time() - start_s, looked_s
        if not (batch := backlog.next_batch()):
            time.sleep(max(least_s, PAUSE_PER_LOOK * min(looked_s, earlier_s)))
            continue
        try:
            report = run(store, replace(request, sources=batch), execution)
        except UsageError:
            if all(map(_is_there, batch)):
                raise
            backlog.put_back(batch)
        else:
            yield report


class _Backlog:
    """The newest go first, a few at a time, so that a fresh take need not wait for old ones."""

    def __init__(self, store: Store, execution: Execution) -> None:
        self._size = BATCH_PER_WORKER * (execution.workers or available_cores())
        self._modified_ns: dict[Location, int] = {}
        self._catalogued = queries.source_uris(Catalog(store).reader())
        """As of the start. Most need no work, so they all go in one batch, after the others."""

    def update(self, poller: FolderPoller) -> None:
        self.put_back(poller.finished())
        for recording in poller.unfinished():
            self._modified_ns.pop(recording, None)

    def put_back(self, recordings: list[Location]) -> None:
        for recording in recordings:
            self._modified_ns[recording] = 0
            with suppress(OSError):
                self._modified_ns[recording] = recording.stat().modified_ns

    def next_batch(self) -> list[Location]:
        waiting = sorted(self._modified_ns, key=self._modified_ns.__getitem__, reverse=True)
        batch = [each for each in waiting if each.uri not in self._catalogued][: self._size]
        for recording in (batch := batch or waiting):
            del self._modified_ns[recording]
            self._catalogued.discard(recording.uri)
        return list(filter(_is_there, batch))


def _is_there(recording: Location) -> bool:
    try:
        return recording.is_file() or recording.is_folder()
    except OSError:
        return False
