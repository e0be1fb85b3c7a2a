"""The thread that writes one take's file, and keeps what is on the disk close behind the robot."""

import os
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress

import numpy as np

from hflow.container import Batch, Channel, McapWriter, MetadataRecord
from hflow.container.records import MESSAGE_HEAD
from hflow.episode import cdr
from hflow.episode.camera import VIDEO_SCHEMA
from hflow.episode.metadata import EPISODE_RECORD, as_fields
from hflow.errors import StoreError
from hflow.record.flag import Flag
from hflow.record.health import Pulse
from hflow.record.take import Take, cannot_write
from hflow.record.track import Track
from hflow.store.disk import sync
from hflow.units import SECOND

WRITE_EVERY_S, SYNC_EVERY_NS = 0.05, SECOND // 2
ENTRIES_AT_ONCE = 128
"""Few enough that building a batch holds the GIL for a fraction of a millisecond."""
GROUPS = {VIDEO_SCHEMA: "video", cdr.IMAGE: "bulk"}


class TakeWriter:
    def __init__(self, take: Take, metadata: Mapping[str, object]) -> None:
        """Returns once the metadata is on the disk. Raises OSError or StoreError."""
        self.take = take
        self.failure: StoreError | None = None
        self._tracks: list[Track] = []
        self._channel_ids: dict[Track, int] = {}
        self._closing: Mapping[str, object] = {}
        self._stopped, self._done = threading.Event(), threading.Event()
        with ExitStack() as opened:
            opened.callback(Flag(take.path.parent).remove)
            self._file = opened.enter_context(take.path.open("xb"))
            self._mcap = McapWriter(self._file)
            self._mcap.add_metadata(MetadataRecord(EPISODE_RECORD, as_fields(metadata)))
            self._sync()
            take.describe(**metadata)
            self._opened = opened.pop_all()
        self._started_ns = time.monotonic_ns()
        self._epoch_ns = time.time_ns() - self._started_ns
        threading.Thread(target=self._run, name="hflow writer", daemon=True).start()

    @property
    def elapsed_s(self) -> float:
        return (time.monotonic_ns() - self._started_ns) / SECOND

    def add_track(self, pulse: Pulse, channel: Channel) -> Track:
        self._tracks.append(Track(pulse, channel, self._epoch_ns))
        return self._tracks[-1]

    def stop(self, metadata: Mapping[str, object]) -> None:
        """The thread finishes the take by itself, so that Ctrl-C cannot leave it half done."""
        self.take.duration_s, self._closing = self.elapsed_s, metadata
        self._stopped.set()

    def wait(self) -> None:
        self._done.wait()

    def _run(self) -> None:
        try:
            self._write()
        except Exception as error:
            self.failure = cannot_write(self.take.path, error)
        try:
            self._drop_the_rest()
            self._describe()
        except StoreError as error:
            self.failure = self.failure or error
        finally:
            with suppress(OSError):  # a file that failed fails again as it is closed
                self._opened.close()
            with suppress(OSError):
                sync(self.take.path.parent)
            self._done.set()

    def _write(self) -> None:
        synced_ns = time.monotonic_ns()
        while not self._stopped.wait(WRITE_EVERY_S):
            self._write_waiting()
            if time.monotonic_ns() - synced_ns >= SYNC_EVERY_NS:
                synced_ns = time.monotonic_ns()
                self._sync()
        for track in self._tracks:
            track.ended.wait()
        self._write_waiting()
        for track in self._tracks:
            self._channel_id(track)  # so that ingest sees which streams were silent
        # A discard can be taken back, and what is in the file cannot.
        if outcome := as_fields({**self._closing, "discarded": None}):
            self._mcap.add_metadata(MetadataRecord(EPISODE_RECORD, outcome))
        self._mcap.finish()
        self._sync()

    def _write_waiting(self) -> None:
        for track in self._tracks:
            for _ in range(0, len(track.waiting), ENTRIES_AT_ONCE):
                entries, number = track.take_waiting(ENTRIES_AT_ONCE), self._channel_id(track)
                heads = [(0, 0, number, e.sequence, e.time_ns, e.time_ns) for e in entries]
                batch = Batch(np.array(heads, MESSAGE_HEAD), [entry.payload for entry in entries])
                group = GROUPS.get(track.channel.schema, "state")
                self._mcap.add_messages(group, batch, compressed=group != "video")

    def _channel_id(self, track: Track) -> int:
        if track not in self._channel_ids:
            self._channel_ids[track] = self._mcap.add_channel(track.channel)
        return self._channel_ids[track]

    def _sync(self) -> None:
        self._mcap.flush()
        self._file.flush()
        os.fsync(self._file)

    def _drop_the_rest(self) -> None:
        """After a failure, count what is still logged until the take is stopped."""
        while self.failure:
            is_over = self._stopped.is_set() and all(t.ended.is_set() for t in self._tracks)
            for track in self._tracks:
                track.drop("the file cannot be written", len(track.take_waiting(2**31)))
            if is_over:
                return
            time.sleep(WRITE_EVERY_S)

    def _describe(self) -> None:
        take = self.take
        for track in self._tracks:
            for alert in list(track.events.values()):
                take._warn_of(alert)
        take.dropped = {t.pulse.topic: t.dropped for t in self._tracks if t.dropped}
        alerts = [" ".join(filter(None, (each["code"], each["topic"]))) for each in take.alerts]
        account = {
            "recorder_drops": sum(take.dropped.values()),
            "recorder_alerts": ", ".join(alerts) or None,
        }
        take.describe(**{**self._closing, **account})
