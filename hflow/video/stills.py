"""Images that stand alone: raw, JPEG, PNG and their kin. The bytes decide, not the label."""

import struct
import zlib
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from hflow.errors import DecodeError
from hflow.video import depth, jpeg, raw
from hflow.video.pixels import exact_array
from hflow.video.records import Dropped, Packet, Picture, Pixels, require_size, strict_decoder

PNG_MAGIC = b"\x89PNG\r\n\x1a\n"
CODECS = {
    jpeg.MAGIC: "mjpeg",
    PNG_MAGIC: "png",
    b"RIFF": "webp",
    b"BM": "bmp",
    b"II*\0": "tiff",
    b"MM\0*": "tiff",
}
LABELS = ("jpeg", "jpg", "png", "webp", "bmp", "tif")


def codec_of(data: bytes) -> str | None:
    return next((name for magic, name in CODECS.items() if data.startswith(magic)), None)


def is_compressed_depth(packet: Packet) -> bool:
    return "compresseddepth" in packet.format or packet.data.startswith(
        PNG_MAGIC, depth.HEADER.size
    )


def holds_exact_data(packet: Packet) -> bool:
    """Whether the image has more than 8 bits a sample, or is not a picture at all."""
    if packet.raw and not codec_of(packet.data):
        return raw.is_exact(packet.format)
    if is_compressed_depth(packet):
        return True
    if packet.data.startswith(PNG_MAGIC):
        return packet.data[24:25] == b"\x10"
    return isinstance(StillDecoder().decode(packet), np.ndarray)


def verify_exact_data(packet: Packet) -> None:
    """Raise DecodeError for a damaged depth image. A PNG's CRCs tell without decoding it."""
    start = packet.data.find(PNG_MAGIC, 0, depth.HEADER.size + len(PNG_MAGIC))
    if start < 0 or packet.raw:
        StillDecoder().decode(packet)
    else:
        _verify_png(packet.data[start:])


class StillDecoder:
    def __init__(self) -> None:
        self._decoders: dict[str, av.VideoCodecContext] = {}

    def feed(self, packet: Packet | Dropped) -> list[Picture | Dropped]:
        if isinstance(packet, Dropped):
            return [packet]
        try:
            return [Picture(packet.envelope, self.decode(packet))]
        except DecodeError as error:
            return [Dropped.because(error, packet.envelope)]

    def flush(self) -> list[Picture | Dropped]:
        return []

    def decode(self, packet: Packet) -> Pixels:
        if not packet.data:
            raise DecodeError("the message has no image data")
        if packet.raw and (raw.is_picture(packet.format) or raw.is_exact(packet.format)):
            return raw.decode(packet.data, packet.format, packet.raw)
        if is_compressed_depth(packet):
            return self._compressed_depth(packet)
        frame = self._decompress(packet.data)
        if frame.format.components[0].bits > 8:
            return exact_array(frame)
        if (bayer := raw.BAYER.match(packet.format)) and frame.format.name == "gray":
            return raw.demosaic(frame.to_ndarray().astype(np.uint8, copy=False), bayer.group())
        return frame

    def _compressed_depth(self, packet: Packet) -> NDArray[Any]:
        split = 0 if packet.data.startswith(PNG_MAGIC) else depth.HEADER.size
        header, body = packet.data[:split], packet.data[split:]
        if "rvl" in packet.format:
            return depth.restore(depth.decode_rvl(body), header, packet.format)
        return depth.restore(exact_array(self._decompress(body)), header, packet.format)

    def _decompress(self, data: bytes) -> av.VideoFrame:
        if not (codec := codec_of(data)):
            raise DecodeError(
                f"the image starts with {data[:4].hex(' ')}, which is no known format"
            )
        key = codec
        if codec == "mjpeg":
            data, has_tables = jpeg.checked(data)
            # A decoder keeps the last tables it saw; a frame with none needs the standard ones.
            key += str(has_tables)
        elif codec == "png":
            _verify_png(data)
        decoder = self._decoders.pop(key, None) or strict_decoder(codec)
        packet = av.Packet(data)
        packet.is_keyframe = True  # or the PNG decoder adds the previous picture to this one
        try:
            (frame,) = decoder.decode(packet)
        except (av.FFmpegError, ValueError) as error:
            raise DecodeError("the image's data is broken or cut short") from error
        require_size(frame.width, frame.height)
        self._decoders[key] = decoder  # one that failed is not used again
        return frame


def _verify_png(data: bytes) -> None:
    view, at = memoryview(data), len(PNG_MAGIC)
    while at + 12 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, at)
        end = at + 8 + length
        if zlib.crc32(view[at + 4 : end]).to_bytes(4) != data[end : end + 4]:
            break
        if kind == b"IHDR" and length >= 8:
            require_size(*struct.unpack_from(">II", data, at + 8))
        if kind == b"IEND":
            return
        at = end + 4
    raise DecodeError("the PNG is cut short or fails its CRC")
