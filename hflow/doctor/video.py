"""Hold one camera against the rules for canonical H.264."""

from collections.abc import Iterator

import av
from av.video.reformatter import ColorRange

from hflow.episode.camera import VIDEO_SCHEMA, Camera
from hflow.episode.stream import Stream
from hflow.errors import DecodeError
from hflow.video import h264, nal
from hflow.video.records import Dropped, Packet

UNSPECIFIED_MATRIX = 2


def faults_of_video(stream: Stream) -> list[str]:
    """Each rule that is broken, with the first message to break it."""
    kinds = {(channel.schema.name, channel.message_encoding) for channel in stream.channels}
    if kinds != {(VIDEO_SCHEMA.name, "protobuf")}:
        return [f"this camera is {stream.schema}, not protobuf {VIDEO_SCHEMA.name}"]
    first_broken: dict[str, int] = {}
    examiner = _Examiner()
    for number, packet in enumerate(Camera(stream).packets(stream.all_rows), 1):
        for fault in examiner.faults_of(packet):
            first_broken.setdefault(fault, number)
    return [f"{fault}, first at message {number:,}" for fault, number in first_broken.items()]


class _Examiner:
    """Takes a camera's messages in the order of their log times."""

    def __init__(self) -> None:
        self._syntax = h264.H264()
        self._decoder = av.CodecContext.create("h264", "r")
        self._decoder.thread_count = 1
        self._has_started = False

    def faults_of(self, packet: Packet | Dropped) -> Iterator[str]:
        if isinstance(packet, Dropped):
            yield "a message does not decode"
        elif packet.format != "h264":
            yield f"the format is {packet.format!r}, not 'h264'"
        else:
            try:
                yield from self._faults_of_unit(packet.data)
                yield from self._faults_of_picture(packet.data)
            except (DecodeError, av.FFmpegError):
                yield "a picture does not decode"

    def _faults_of_unit(self, data: bytes) -> Iterator[str]:
        kinds = [unit[0] & 31 for unit in nal.split(data)]
        if not data.startswith(nal.START_CODE) or kinds[:1] != [h264.DELIMITER]:
            yield "an access unit does not start with an Annex B delimiter"
        if h264.IDR in kinds and not {h264.SPS, h264.PPS} <= set(kinds):
            yield "a keyframe lacks its SPS or PPS"
        self._has_started |= h264.IDR in kinds
        if not self._has_started:
            yield "the video does not start with a keyframe"
        coded = self._syntax.read(data)
        if coded.continues or not coded.data:
            yield "a message is not one whole picture"
        elif coded.follows_loss:
            yield "a picture follows one that is missing"
        elif self._has_started and not self._syntax.can_be_rewrapped:
            yield "the video is not 8-bit 4:2:0 of one size, with no B-frames or open keyframes"

    def _faults_of_picture(self, data: bytes) -> Iterator[str]:
        for frame in self._decoder.decode(av.Packet(data)):
            if frame.is_corrupt:
                yield "a picture does not decode"
            if frame.color_range == ColorRange.UNSPECIFIED:
                yield "the colour range is not tagged"
            if frame.colorspace == UNSPECIFIED_MATRIX:
                yield "the colour matrix is not tagged"
