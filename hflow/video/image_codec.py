"""FFmpeg's decoders of whole images."""

import av

from hflow.errors import DecodeError
from hflow.video.records import require_size, strict_decoder


class ImageCodec:
    """Keeps its decoder from one image to the next, since setting one up is costly."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._decoder: av.VideoCodecContext | None = None

    def decode(self, data: bytes) -> av.VideoFrame:
        decoder, self._decoder = self._decoder or strict_decoder(self._name), None
        packet = av.Packet(data)
        packet.is_keyframe = True  # or the PNG decoder adds the previous picture to this one
        try:
            (frame,) = decoder.decode(packet)
        except (av.FFmpegError, ValueError) as error:
            raise DecodeError("the image's data is broken or cut short") from error
        require_size(frame.width, frame.height)
        self._decoder = decoder  # one that failed is not used again
        return frame
