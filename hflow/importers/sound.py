"""A video file's sound. AAC and Opus are copied, and anything else becomes 16-bit samples."""

from collections.abc import Callable, Iterator
from fractions import Fraction

import av
from av.container import InputContainer

from hflow.container import Channel, Schema
from hflow.errors import DecodeError
from hflow.importers.recording import Message, Recording
from hflow.importers.source import Source
from hflow.importers.tracks import open_video, to_ns
from hflow.messages import foxglove

COMPRESSED = Schema("foxglove.CompressedAudio", "protobuf", foxglove.COMPRESSED_AUDIO_SCHEMA)
RAW = Schema("foxglove.RawAudio", "protobuf", foxglove.RAW_AUDIO_SCHEMA)
AAC_LC, ADTS_HEADER_BYTES = 2, 7

Wrap = Callable[[int, bytes], bytes]


def add_sound(out: Recording, topic: str, source: Source, track: int, shift_ns: int) -> None:
    try:
        with open_video(source, source.name) as container:
            stream = container.streams.audio[track]
            if stream.codec_context is None:
                raise DecodeError("its codec is unknown")
            if wrap := _wrapper(stream.codec_context):
                messages = _copied(container, stream, shift_ns, wrap)
            else:
                messages = _decoded(container, stream, shift_ns)
            channel = Channel(topic, "protobuf", COMPRESSED if wrap else RAW)
            out.messages(channel, messages, compressed=not wrap)
    except DecodeError as error:
        out.warn(f"some or all of the sound {topic} is left out: {error}")


def _wrapper(codec: av.AudioCodecContext) -> Wrap | None:
    """What makes a message of a packet, for the codecs that Foxglove's schema allows."""
    name = codec.codec.canonical_name
    if name == "opus" and codec.channels <= 2:
        return lambda time, data: foxglove.compressed_audio(time, data, "opus")
    settings = int.from_bytes((codec.extradata or b"")[:2])
    kind, rate, channels = settings >> 11, settings >> 7 & 15, settings >> 3 & 15
    if name != "aac" or kind != AAC_LC or rate > 12 or not 0 < channels < 8 or settings & 7:
        return None
    fixed = 0xFFF1 << 40 | kind - 1 << 38 | rate << 34 | channels << 30 | 0x7FF << 2

    def as_adts(time: int, data: bytes) -> bytes:
        header = fixed | ADTS_HEADER_BYTES + len(data) << 13
        frame = header.to_bytes(ADTS_HEADER_BYTES) + data
        return foxglove.compressed_audio(time, frame, "mp4a.40.2")

    return as_adts


def _copied(
    container: InputContainer, stream: av.AudioStream, shift_ns: int, wrap: Wrap
) -> Iterator[Message]:
    for packet in container.demux(stream):
        if packet.size and packet.pts is not None and not packet.is_discard:
            time = _time_ns(packet.pts, packet.time_base, shift_ns)
            yield time, wrap(time, bytes(packet))


def _decoded(container: InputContainer, stream: av.AudioStream, shift_ns: int) -> Iterator[Message]:
    resampler = av.AudioResampler("s16")
    for decoded in container.decode(stream):
        for frame in resampler.resample(decoded):
            time = _time_ns(frame.pts or 0, frame.time_base, shift_ns)
            samples, channels = frame.to_ndarray().tobytes(), frame.layout.nb_channels
            yield time, foxglove.raw_audio(time, samples, frame.sample_rate, channels)


def _time_ns(ticks: int, time_base: Fraction | None, shift_ns: int) -> int:
    return max(to_ns(ticks, time_base) + shift_ns, 0)
