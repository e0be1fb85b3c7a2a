"""A camera's video on its way into a canonical file. It waits on disk, to be merged by time."""

import itertools
import os
import pickle
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO

from hflow.container import Channel
from hflow.episode.camera import HEIGHT, LONGEST_GOP, VIDEO_SCHEMA, WIDTH, Camera
from hflow.episode.ledger import Ledger, Sighting
from hflow.episode.segments import Segment, packets_of
from hflow.episode.stream import FROM, ROTATION, UNTIL
from hflow.episode.transcode import Transcoder
from hflow.video.encoder import AccessUnit
from hflow.video.records import CORRUPT_FRAME, Dropped
from hflow.video.settings import Encoding
from hflow.video.signals import Signals, joined

UNITS_PER_PLACE = 64

Place = tuple[int, int]
"""An offset and a length."""


class Spool:
    """A scratch file of access units, which any thread may add to."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._lock = file, threading.Lock()

    def put(self, units: Iterator[AccessUnit]) -> Iterator[tuple[Place, list[bool]]]:
        """Where each few of the units went, and which of them are keyframes."""
        while some := list(itertools.islice(units, UNITS_PER_PLACE)):
            data = pickle.dumps(some)
            with self._lock:
                offset = self._file.tell()
                self._file.write(data)
                self._file.flush()
            yield (offset, len(data)), [unit.keyframe for unit in some]

    def get(self, places: Iterable[Place]) -> Iterator[AccessUnit]:
        for offset, length in places:
            yield from pickle.loads(os.pread(self._file.fileno(), length, offset))


@dataclass(frozen=True)
class Piece:
    """What a segment became."""

    camera: Camera
    spooled: list[tuple[Place, list[bool]]]
    outcomes: list[Sighting | Dropped]
    signals: Signals
    size: tuple[int, int] | None
    is_rewrapped: bool


def transcode(stretch: Sequence[Segment], encoding: Encoding, spool: Spool) -> list[Piece]:
    transcoders = {each: Transcoder(each.camera, encoding, each.lead_in) for each in stretch}
    spooled: dict[Segment, list[tuple[Place, list[bool]]]] = {each: [] for each in stretch}
    for segment, packets in packets_of(stretch):
        spooled[segment] += spool.put(transcoders[segment].feed(packets))
    for segment, transcoder in transcoders.items():
        spooled[segment] += spool.put(transcoder.flush())
    return [
        Piece(each.camera, spooled[each], t.outcomes, t.meter.signals(), t.size, t.rewraps)
        for each, t in transcoders.items()
    ]


class VideoSink:
    """Joins a camera's pieces, which must come in order."""

    def __init__(self, camera: Camera, ledger: Ledger, spool: Spool) -> None:
        self.camera, self.ledger, self._spool = camera, ledger, spool
        self._places: list[Place] = []
        self._signals: list[Signals] = []
        self._size: tuple[int, int] | None = None
        self._run = self._longest_run = 0

    def add(self, piece: Piece) -> None:
        self.ledger.treatment = "rewrapped" if piece.is_rewrapped else "encoded"
        self.ledger.enter(piece.outcomes)
        self._signals.append(piece.signals)
        self._size = self._size or piece.size
        for place, keyframes in piece.spooled:
            self._places.append(place)
            self.ledger.messages_out += len(keyframes)
            for keyframe in keyframes:
                self._run = 1 if keyframe else self._run + 1
                self._longest_run = max(self._longest_run, self._run)

    def finish(self) -> None:
        if not self.ledger.has_seen_a_frame and not self.ledger.damage:
            self.ledger.report(CORRUPT_FRAME, "the video has no keyframe, so none of it decodes")

    def signals(self) -> Signals:
        return joined(self._signals)

    def channel(self) -> Channel:
        width, height = self._size or (0, 0)
        layout = {WIDTH: width, HEIGHT: height, LONGEST_GOP: self._longest_run}
        stated = self.camera.stream.channels[0].metadata
        metadata = {
            **{k: v for k, v in stated.items() if k not in (FROM, UNTIL, ROTATION)},
            **{k: str(v) for k, v in layout.items()},
        }
        return Channel(self.ledger.topic, "protobuf", VIDEO_SCHEMA, metadata)

    def units(self) -> Iterator[AccessUnit]:
        return self._spool.get(self._places)
