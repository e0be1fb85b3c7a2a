"""`Episode`: one recording, open for reading and for lazy edits.

Only the topics that are asked for are read. An edit returns a new episode at once.
"""

import copy
import itertools
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hflow.container import Attachment, Damage, McapFile, MetadataRecord
from hflow.episode import decoding, display, edits, frames
from hflow.episode.camera import Camera
from hflow.episode.columns import ColumnStore
from hflow.episode.images import ImageFields
from hflow.episode.metadata import IMPORT_RECORD, as_fields, field_name, fields_of_records
from hflow.episode.picture_edits import MapFrames
from hflow.episode.series import Method, Series, as_times
from hflow.episode.stream import WHOLE, Stream, streams_of
from hflow.episode.topics import TopicSet
from hflow.episode.transcode import access_units
from hflow.episode.values import Frame, Message, Topic
from hflow.errors import DamageWarning, EpisodeError
from hflow.store import locate
from hflow.units import SECOND
from hflow.video.mp4 import write_mp4
from hflow.video.signals import Columns, Signals

if TYPE_CHECKING:
    import pyarrow as pa

    from hflow.spatial.clouds import PointCloud
    from hflow.spatial.scans import LaserScan
    from hflow.spatial.tf import TfTree

MetadataView = Callable[[Mapping[str, str]], Mapping[str, str]]
REMEDIES = {
    "empty_file": "The recorder wrote nothing, or the copy failed.",
    "not_mcap": "Convert it to MCAP, or copy it again in binary mode.",
}


class Episode:
    """One recording, which is either a source or a canonical file.

    A step is given one. Elsewhere, use `Episode.open` or `Workspace.episode`, and do not pass a
    `file` yourself. Times are integer nanoseconds of log time. Edits such as `trim` and `crop`
    return a new episode and change no file. See docs/steps.md.
    """

    def __init__(self, file: McapFile) -> None:
        self._file, self._is_lent = file, False
        self._metadata: Mapping[str, str] = fields_of_records(self.metadata_records)
        self._metadata_view: MetadataView | None = None
        self._topics = TopicSet(file.uri, streams_of(file))

    @classmethod
    def open(cls, path: str | os.PathLike[str], *, salvage: bool = False) -> Self:
        """Open the MCAP file at `path`, on disk or in a bucket, for use in a `with` block.

        A file with a sound index is read as needed, and a damaged chunk raises when it is met.
        With `salvage`, or with no index, all of it is checked now and what is sound is served.
        """
        location = locate(path)
        try:
            with location.on_disk() as local:  # an open file outlives its download's name
                file = McapFile.open(local, check_all=salvage)
            file.uri = location.uri
        except OSError as error:
            remedy = "Give the path of one readable MCAP file."
            raise EpisodeError(
                os.fspath(path), "unreadable", error.strerror or "", remedy
            ) from error
        if file.damage:
            first = file.damage[0]
            if first.code in REMEDIES and not file.message_count:
                file.close()
                raise EpisodeError(file.uri, first.code, first.detail, REMEDIES[first.code])
            if not salvage:
                warnings.warn(f"{file.uri}: {first.detail}", DamageWarning, stacklevel=2)
        return cls(file)

    @property
    def uri(self) -> str:
        """The path or URI of the episode's file."""
        return self._file.uri

    @property
    def metadata(self) -> Mapping[str, str]:
        """Task, operator and the like. Every value is text; `success` is "true" or "false"."""
        return self._metadata_view(self._metadata) if self._metadata_view else self._metadata

    @property
    def metadata_records(self) -> tuple[MetadataRecord, ...]:
        """The file's metadata records as they were written."""
        return tuple(record for record in self._file.metadata if record.name != IMPORT_RECORD)

    @property
    def attachments(self) -> tuple[Attachment, ...]:
        """The files that are attached to the recording, such as a calibration."""
        return tuple(self._file.attachments)

    @property
    def damage(self) -> tuple[Damage, ...]:
        """What could not be read when the file was opened."""
        return tuple(self._file.damage)

    @property
    def topics(self) -> Mapping[str, Topic]:
        """A description of each topic, by its name."""
        return self._topics.descriptions

    @property
    def cameras(self) -> tuple[str, ...]:
        """The topics that hold colour or grey pictures. Depth is not among them."""
        return self._topics.video_topics

    @property
    def start_ns(self) -> int:
        """The log time of the first message."""
        return self._topics.extent_ns[0]

    @property
    def end_ns(self) -> int:
        """The log time of the last message."""
        return self._topics.extent_ns[1]

    @property
    def duration_s(self) -> float:
        """The length of the episode."""
        return self._topics.extent_ns[2] / SECOND

    def log_times(self, topic: str) -> NDArray[np.int64]:
        """When each message of `topic` was logged, in ascending order. This reads no message."""
        return self._stream(topic).log_times

    def stamps(self, topic: str) -> NDArray[np.int64]:
        """The capture time of each message of `topic`, in order of log time. Zero means none."""
        return decoding.stamps_of(topic, self._stream(topic))

    def messages(
        self, topic: str, start_ns: int | None = None, end_ns: int | None = None
    ) -> Iterator[Message]:
        """Iterate over the decoded messages of `topic`, from `start_ns` up to `end_ns`."""
        return decoding.messages_of(topic, self._stream(topic), WHOLE.within(start_ns, end_ns))

    def payloads(self, topic: str) -> Iterator[bytes]:
        """Iterate over the undecoded bytes of each message of `topic`, in order of log time."""
        batches = self._stream(topic).batches()
        return itertools.chain.from_iterable(batch.payloads for batch in batches)

    def series(self, topic: str, field: str = "") -> Series:
        """Read the numbers in the messages of `topic` as a series.

        `field` is a dotted path such as "pose.position". Without it, all the numbers are read.
        """
        return decoding.series_of(topic, self._stream(topic), field)

    def table(self, topic: str) -> "pa.Table":
        """Read `topic` as an Arrow table, with `log_time_ns` and a column for each field."""
        return decoding.table_of(topic, self._stream(topic))

    def frames(
        self, topic: str, start_ns: int | None = None, end_ns: int | None = None
    ) -> Iterator[Frame]:
        """Iterate over the frames of a camera or depth `topic`, from `start_ns` up to `end_ns`.

        A corrupt frame is skipped with a warning.
        """
        if not self._stream(topic).all_rows.size:
            return iter(())
        camera = self._camera(topic)
        return frames.frames_within(camera, camera.stream.span.within(start_ns, end_ns))

    def frames_at(
        self,
        topic: str,
        times_ns: ArrayLike,
        method: Method = "nearest",
        tolerance_s: float | None = None,
    ) -> Iterator[Frame | None]:
        """Iterate over a frame of `topic` for each of the `times_ns`, which must ascend.

        `method` is "nearest" or "previous". A time that has no frame within `tolerance_s` gives
        None.
        """
        return frames.frames_at(self._camera(topic), as_times(times_ns), method, tolerance_s)

    def signals(self, topic: str) -> Signals:
        """The brightness, sharpness and other signals of each frame of the camera `topic`.

        Those that ingest stored are used. If there are none, the video is decoded now.
        """
        return self._topics.signals(topic)

    def tf(self, *topics: str, clock: Literal["stamp", "log"] = "stamp") -> "TfTree":
        """Read the coordinate frames of /tf, /tf_static and their like, or of just these `topics`.

            episode.tf().lookup("base_link", "camera", episode.stamps(camera)).matrix

        Topics may be patterns such as "/robot1/*". Lookups go by the messages' own stamps, or
        with `clock="log"` by the times at which they were logged.
        """
        from hflow.episode.spatial import tf_tree

        return tf_tree(self, topics, clock)

    def point_clouds(
        self, topic: str, start_ns: int | None = None, end_ns: int | None = None
    ) -> Iterator["PointCloud"]:
        """Iterate over the point clouds of `topic`, from `start_ns` up to `end_ns`.

        A damaged cloud raises an error when it is reached.
        """
        from hflow.episode.spatial import point_clouds

        return point_clouds(topic, self._stream(topic), WHOLE.within(start_ns, end_ns))

    def laser_scans(
        self, topic: str, start_ns: int | None = None, end_ns: int | None = None
    ) -> Iterator["LaserScan"]:
        """Iterate over the laser scans of `topic`, from `start_ns` up to `end_ns`.

        A damaged scan raises an error when it is reached.
        """
        from hflow.episode.spatial import laser_scans

        return laser_scans(topic, self._stream(topic), WHOLE.within(start_ns, end_ns))

    def gps(self, topic: str) -> Series:
        """Read a GPS `topic` as a series, with NaN where there was no fix.

        Its columns are `latitude_deg`, `longitude_deg`, `altitude_m`, the variances and `status`.
        """
        from hflow.episode.spatial import gps_series

        return gps_series(topic, self._stream(topic))

    @overload
    def mp4(self, topic: str) -> bytes: ...

    @overload
    def mp4(self, topic: str, path: str | os.PathLike[str]) -> Path: ...

    def mp4(self, topic: str, path: str | os.PathLike[str] | None = None) -> bytes | Path:
        """Write the camera `topic` as MP4 to `path`, or return the bytes if there is no path.

        H.264 that needs no change is copied, and not encoded again.
        """
        if path is None:  # putting the index first takes a file with a name
            with tempfile.TemporaryDirectory(prefix="hflow-") as scratch:
                return self.mp4(topic, Path(scratch, "camera.mp4")).read_bytes()
        camera = self._topics.video_camera(topic)
        write_mp4(access_units(camera), camera.period_ns, Path(path))
        return Path(path)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the episode, with its edits, to `path` as a new canonical MCAP file.

        A window of a manifest's row writes only its own span.
        """
        from hflow.episode.canonical import save

        return save(self, Path(path))

    def play(self, *cameras: str) -> display.Player:
        """Show some `cameras`, or all of them, as videos in a notebook cell's output."""
        return display.Player(self.uri, {each: self.mp4(each) for each in cameras or self.cameras})

    def trim(
        self, start_s: float | None = None, end_s: float | None = None, *, keep_ending: bool = False
    ) -> Self:
        """Keep from `start_s` up to `end_s`, in seconds from the start, or the end if negative.

        A latched topic's last word on each joint, frame or the like moves to the new start instead
        of being lost, and so does the message of a topic that has only one. If the task
        changes on the topic /task, the episode gets the one that it now starts with.

        A final done flag, success or reward that is cut away is named in the field `ending_cut`.
        With `keep_ending` it moves to the new end instead.
        """
        streams, fields = edits.trim(self._topics, self._metadata, start_s, end_s, keep_ending)
        trimmed = self._with_streams(streams)
        return trimmed.set_metadata(**fields) if fields else trimmed

    def drop(self, *topics: str) -> Self:
        """Return the episode without these `topics`.

        They may be patterns such as "/debug/*", and need not exist.
        """
        return self._with_streams(edits.drop(self._topics, topics))

    def keep(self, *topics: str) -> Self:
        """Return the episode with only these `topics`, which may be patterns and need not exist."""
        return self._with_streams(edits.keep(self._topics, topics))

    def rename(self, names: Mapping[str, str]) -> Self:
        """Return the episode with topics renamed.

        `names` maps old names to new ones. An old name that does not exist is ignored.
        """
        return self._with_streams(edits.rename(self._topics, names))

    def resize(
        self, width: int | None = None, height: int | None = None, *, camera: str | None = None
    ) -> Self:
        """Return the episode with one `camera`, or all of them, scaled to `width` and `height`.

        If only one side is given, the other follows from the aspect ratio.
        """
        return self._with_streams(edits.resize(self._topics, width, height, camera))

    def crop(
        self, left: int, top: int, width: int, height: int, *, camera: str | None = None
    ) -> Self:
        """Return the episode with one `camera`, or all of them, cut down to a rectangle.

        `left`, `top`, `width` and `height` are in pixels.
        """
        return self._with_streams(edits.crop(self._topics, left, top, width, height, camera))

    def map_frames(
        self, function: Callable[[Frame], NDArray[Any]], *, camera: str | None = None
    ) -> Self:
        """Return the episode with each frame replaced by the RGB array that `function` returns.

        This applies to one `camera` or to all of them. The function may edit the array in place.
        """
        return self._with_streams(edits.edit_pictures(self._topics, MapFrames(function), camera))

    def add_series(self, topic: str, times_ns: ArrayLike, columns: Mapping[str, ArrayLike]) -> Self:
        """Return the episode with a new `topic` of numbers.

        `columns` maps each name to a number for each of the `times_ns`. They read back as
        `series(topic, "value")`.
        """
        return self._with_streams(edits.add_series(self._topics, topic, times_ns, columns))

    def lossless(self, *topics: str) -> Self:
        """Return the episode with these image `topics` kept exact, and not encoded as video.

        Use it for pictures such as segmentation masks.
        """
        return self._with_streams(edits.lossless(self._topics, topics))

    def as_camera(
        self,
        topic: str,
        *,
        data: str = "data",
        format: str = "",
        width: int | str | None = None,
        height: int | str | None = None,
    ) -> Self:
        """Treat a `topic` of custom messages as a camera whose image is in the field `data`.

        JPEG, PNG, H.264 and H.265 are recognised. Other video needs its `format`, and raw pixels
        need that ("bgr8", say) with a `width` and `height`, as numbers or as names of fields.
        """
        fields = ImageFields(data, "", format, width, height)
        mapped = self._with_streams(edits.as_camera(self._topics, topic, fields))
        if mapped.topics[topic].count:
            mapped._camera(topic)
        return mapped

    def set_metadata(self, **fields: object) -> Self:
        """Return the episode with these metadata `fields` set. None removes a field."""
        edited, named = copy.copy(self), set(map(field_name, fields))
        kept = {name: value for name, value in self._metadata.items() if name not in named}
        edited._metadata = kept | as_fields(fields)
        return edited

    def close(self) -> None:
        """Close the file, which edited copies share. This does nothing to a step's episode."""
        if not self._is_lent:
            self._file.close()

    def __enter__(self) -> Self:
        """Use the episode in a `with` block, which closes it."""
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return display.as_text(self._topics, self.metadata, self.damage)

    def _repr_html_(self) -> str:
        return display.as_html(self._topics, self.metadata, self.damage)

    def _catalogued(self, metadata: Mapping[str, str], signals: Mapping[str, Columns]) -> Self:
        """The episode with what a catalog knows of it beyond its file."""
        known = copy.copy(self)
        known._metadata, known._topics = metadata, TopicSet(self.uri, self._topics.streams, signals)
        return known

    def _with_metadata_view(self, view: MetadataView | None) -> Self:
        """A copy whose `metadata` is read through `view`. Edits still work on its own fields."""
        viewed = copy.copy(self)
        viewed._metadata_view = view
        return viewed

    def _with_derived(self, streams: Mapping[str, Stream]) -> Self:
        """The episode with series that steps have stored."""
        extended = copy.copy(self)
        extended._topics = self._topics.with_added(streams) if streams else self._topics
        return extended

    def _lent(self) -> Self:
        """A copy for a step, which cannot close the file."""
        lent = copy.copy(self)
        lent._is_lent = True
        return lent

    def _stream(self, topic: str) -> Stream:
        return self._topics.stream(topic)

    def _camera(self, topic: str) -> Camera:
        return self._topics.camera(topic)

    def _with_streams(self, streams: Mapping[str, Stream]) -> Self:
        edited = copy.copy(self)
        edited._topics = TopicSet(self.uri, streams)
        return edited


def columns_of(episode: Episode, topic: str, field: str) -> ColumnStore:
    """The numbers of `episode.series(topic, field)`, without holding them all in memory."""
    return episode._topics.columns(topic, field)
