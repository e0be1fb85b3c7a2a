"""Images that stand alone: raw, JPEG, PNG and their kin. The bytes decide, not the label."""

from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from hflow.errors import DecodeError
from hflow.video import depth, jpeg, png, raw
from hflow.video.image_codec import ImageCodec
from hflow.video.pixels import exact_array
from hflow.video.records import Dropped, Packet, Picture, Pixels

CODECS = {
    jpeg.MAGIC: "mjpeg",
    png.MAGIC: "png",
    b"RIFF": "webp",
    b"BM": "bmp",
    b"II*\0": "tiff",
    b"MM\0*": "tiff",
}
LABELS = ("jpeg", "jpg", "png", "webp", "bmp", "tif")


def codec_of(data: bytes) -> str | None:
    return next((name for magic, name in CODECS.items() if data.startswith(magic)), None)


def is_known_raw(packet: Packet) -> bool:
    return bool(packet.raw) and (raw.is_picture(packet.format) or raw.is_exact(packet.format))


def is_compressed_depth(packet: Packet) -> bool:
    return "compresseddepth" in packet.format or packet.data.startswith(
        png.MAGIC, depth.HEADER.size
    )


def is_still(packet: Packet) -> bool:
    return is_known_raw(packet) or bool(codec_of(packet.data)) or is_compressed_depth(packet)


def holds_exact_data(packet: Packet) -> bool:
    """Whether the image has more than 8 bits a sample, or is not a picture at all."""
    if is_known_raw(packet):
        return raw.is_exact(packet.format)
    if is_compressed_depth(packet):
        return True
    if packet.data.startswith(png.MAGIC):
        return png.has_16_bits(packet.data)
    return isinstance(StillDecoder().decode(packet), np.ndarray)


def verified_size(packet: Packet) -> tuple[int, int]:
    """Width and height, or DecodeError for a damaged image. A PNG is not decoded for this."""
    start = packet.data.find(png.MAGIC, 0, depth.HEADER.size + len(png.MAGIC))
    if start >= 0 and not packet.raw:
        return png.verified_size(packet.data[start:])
    pixels = StillDecoder().decode(packet)
    if isinstance(pixels, np.ndarray):
        return pixels.shape[1], pixels.shape[0]
    return pixels.width, pixels.height


class StillDecoder:
    def __init__(self) -> None:
        self._codecs: dict[str, ImageCodec | jpeg.JpegDecoder] = {"mjpeg": jpeg.JpegDecoder()}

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
        if packet.raw and is_known_raw(packet):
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
        split = 0 if packet.data.startswith(png.MAGIC) else depth.HEADER.size
        header, body = packet.data[:split], packet.data[split:]
        if "rvl" in packet.format:
            return depth.restore(depth.decode_rvl(body), header, packet.format)
        if not body.startswith(png.MAGIC):
            raise DecodeError("the depth image has no PNG after its header")
        return depth.restore(exact_array(self._decompress(body)), header, packet.format)

    def _decompress(self, data: bytes) -> av.VideoFrame:
        if not (name := codec_of(data)):
            raise DecodeError(
                f"the image starts with {data[:4].hex(' ')}, which is no known format"
            )
        if name == "png":
            png.verified_size(data)
        if name not in self._codecs:
            self._codecs[name] = ImageCodec(name)
        return self._codecs[name].decode(data)
