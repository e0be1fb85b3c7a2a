"""Tables and videos that hold many episodes each, and roll over to the next file when full."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import IO, Generic, TypeVar

import av
import pyarrow as pa
import pyarrow.parquet as pq

from hflow.video.mp4 import TICKS_PER_SECOND

FILES_PER_CHUNK = 1000
LONGEST_EXACT_S = 1024
"""Past this, two float32 times may differ by more than LeRobot's default tolerance."""
LEAST_TIMESCALE, LARGEST_DENOMINATOR = 10_000, 1001
MOST_OPEN_VIDEOS = 8

Place = dict[str, int]
"""A file's `chunk_index` and `file_index`."""


class _OpenFile(ABC):
    def __init__(self, template: str, folder: Path, number: int) -> None:
        chunk, file = divmod(number, FILES_PER_CHUNK)
        self.number, self.place = number, {"chunk_index": chunk, "file_index": file}
        self.path = folder / template.format(**self.place)
        self.path.parent.mkdir(parents=True, exist_ok=True)

    @abstractmethod
    def close(self) -> None: ...


File = TypeVar("File", bound=_OpenFile)


class _RollingFiles(Generic[File]):
    def __init__(self, folder: Path, template: str, size_mb: float) -> None:
        """`template` is a path with the two fields of a `Place`. `close` ends the last files."""
        self._folder, self._template, self._most_bytes = folder, template, size_mb * 2**20
        self._open: dict[Hashable, File] = {}
        self._count = 0

    def close(self) -> None:
        with ExitStack() as each:
            while self._open:
                each.callback(self._open.popitem()[1].close)

    def _next(self) -> tuple[str, Path, int]:
        self._count += 1
        return self._template, self._folder, self._count - 1


def table_writer(file: IO[bytes], schema: pa.Schema) -> pq.ParquetWriter:
    """A page's size is checked after each batch, and a value may be a whole picture."""
    has_pictures = any(pa.types.is_struct(column.type) for column in schema)
    batch = 16 if has_pictures else None
    return pq.ParquetWriter(file, schema, use_dictionary=False, write_batch_size=batch)


class _Table(_OpenFile):
    def __init__(self, template: str, folder: Path, number: int, schema: pa.Schema) -> None:
        super().__init__(template, folder, number)
        self.file = self.path.open("wb")
        self.writer = table_writer(self.file, schema)

    def close(self) -> None:
        with self.file:
            self.writer.close()


class RollingTables(_RollingFiles[_Table]):
    def room_for(self, rows: pa.Table) -> Place:
        """Where `append` will put these rows."""
        if self._open and self._open[None].file.tell() + rows.nbytes > self._most_bytes:
            self.close()
        if not self._open:
            self._open[None] = _Table(*self._next(), rows.schema)
        return self._open[None].place

    def append(self, rows: pa.Table) -> None:
        """As one row group, after `room_for`."""
        self._open[None].writer.write_table(rows, row_group_size=len(rows))


class _Video(_OpenFile):
    def __init__(
        self, template: str, folder: Path, number: int, like: av.VideoStream, fps: float
    ) -> None:
        super().__init__(template, folder, number)
        self.frames = self.size_bytes = 0
        self._time_base = Fraction(1, timescale_of(fps))
        self._period = self._time_base.denominator / fps
        self._container = av.open(f"file:{self.path}", "w", "mp4", {"movflags": "faststart"})
        self._stream = self._container.add_stream_from_template(like, opaque=True)
        self._stream.time_base = self._time_base

    def append(self, source: av.VideoStream) -> None:
        """Each frame is decoded a period before it is shown, as in the H.264 that LeRobot records.

        Its merge only joins the packets, so it fails on videos that differ in this.
        """
        lead = round(self._period)
        assert isinstance(source.container, av.container.InputContainer)
        for packet in filter(lambda packet: packet.size, source.container.demux(source)):
            start, end = (round(k * self._period) for k in (self.frames, self.frames + 1))
            packet.stream, packet.time_base = self._stream, self._time_base
            packet.pts, packet.dts, packet.duration = start, start - lead, end - start
            self.frames, self.size_bytes = self.frames + 1, self.size_bytes + packet.size
            self._container.mux(packet)

    def close(self) -> None:
        self._container.close()


class RollingVideos(_RollingFiles[_Video]):
    """Of one camera. An MP4 has one set of H.264 headers, so a file is open for each set."""

    def append(self, clip: Path, fps: float, *, is_last: bool) -> tuple[Place, int]:
        """Copy an episode's MP4. Gives its place, and the number of frames before it there.

        The last episode goes in the last file, since LeRobot records more into the one after it.
        """
        with av.open(f"file:{clip}") as container:
            source = container.streams.video[0]
            headers = source.codec_context.extradata
            if (video := self._open.get(headers)) and (
                video.size_bytes + clip.stat().st_size > self._most_bytes
                or (video.frames + source.frames) / fps > LONGEST_EXACT_S
                or (is_last and video.number < self._count - 1)
            ):
                self._open.pop(headers).close()
            if headers not in self._open:
                if len(self._open) == MOST_OPEN_VIDEOS:
                    self._open.pop(next(iter(self._open))).close()
                self._open[headers] = _Video(*self._next(), source, fps)
            video = self._open[headers]
            before = video.frames
            video.append(source)
        return video.place, before


def timescale_of(fps: float) -> int:
    """The ticks in a second that FFmpeg gives LeRobot's own videos, which merge with no others."""
    rate = Fraction(fps).limit_denominator(LARGEST_DENOMINATOR)
    if not math.isclose(rate, fps):
        return TICKS_PER_SECOND
    timescale = rate.numerator
    while timescale < LEAST_TIMESCALE:
        timescale *= 2
    return timescale
