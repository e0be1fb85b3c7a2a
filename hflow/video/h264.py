"""H.264's syntax: headers, keyframes and lost packets, and the rewrapping of a stream that fits.

Decoders conceal a lost packet in silence. A gap in the slices' `frame_num` shows it.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

import av
from av.bitstream import BitStreamFilterContext

from hflow.errors import DecodeError
from hflow.video import nal
from hflow.video.nal import Bits
from hflow.video.records import require_size
from hflow.video.syntax import Coded

SLICE, IDR, SEI, SPS, PPS, DELIMITER = 1, 5, 6, 7, 8, 9
B_SLICE = 1
RECOVERY_POINT = 6
ANY_PICTURE_DELIMITER = b"\x09\xf0"
X264_SETTINGS = re.compile(rb"\x06\x05\xff*.{17}x264 - core[ -~]*\0\x80", re.DOTALL)
"""An SEI unit that holds nothing else."""
PROFILES_WITH_CHROMA = (44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244)


@dataclass(frozen=True)
class Sequence:
    """What matters here of a sequence parameter set."""

    frame_num_bits: int
    allows_gaps: bool
    is_plain: bool
    """Progressive, 8-bit 4:2:0, and not lossless, which is huge and which few players show."""
    geometry: tuple[int, ...]


class H264:
    decoder = "h264"
    hides_frames = False
    carries_depth = False

    def __init__(self) -> None:
        self._headers: dict[tuple[int, int], bytes] = {}
        self._fresh_headers: list[bytes] = []
        self._sequences: dict[int, Sequence] = {}
        self._sequence_of_pps: dict[int, int] = {}
        self._reference: int | None = None
        self._latest_slice = (-1, 0)
        """Its `frame_num` and its first block."""
        self._recovery_point = False
        """Announced for the next picture, perhaps in a message of its own."""
        self._after_open_keyframe = False
        self._geometries: set[tuple[int, ...]] = set()
        self._is_plain = True

    @property
    def can_be_rewrapped(self) -> bool:
        """Whether all read so far is of one size, plain, with no B-frames and only true IDRs."""
        return self._is_plain and len(self._geometries) == 1

    def read(self, data: bytes) -> Coded:
        units = _configuration(data) if data[:1] == b"\1" else nal.split(data)
        body = []
        for unit in units:
            if unit[0] & 31 in (SPS, PPS):
                self._remember(unit)
            elif unit[0] & 31 != DELIMITER:
                body.append(unit)
        self._recovery_point |= any(unit[:2] == bytes([SEI, RECOVERY_POINT]) for unit in body)
        slices = [unit for unit in body if unit[0] & 31 in (SLICE, IDR)]
        if not slices:
            return Coded()
        if sum(len(unit) > 1 and unit[1] >> 7 for unit in slices) > 1:
            raise DecodeError("the message holds more than one picture")
        return self._picture(slices[0], body)

    def _picture(self, first: bytes, body: list[bytes]) -> Coded:
        bits = Bits(first[1:24])
        first_block, slice_type, pps = bits.golomb(), bits.golomb() % 5, bits.golomb()
        sequence = self._sequences.get(self._sequence_of_pps.get(pps, -1))
        if sequence is None:
            return Coded(nal.join(body), continues=first_block > 0)
        number, is_idr = bits.read(sequence.frame_num_bits), first[0] & 31 == IDR
        latest, self._latest_slice = self._latest_slice, (number, first_block)
        if first_block:
            belongs = number == latest[0] and first_block > latest[1]
            return Coded(nal.join(body), continues=belongs, follows_loss=not belongs)
        keyframe, self._recovery_point = is_idr or self._recovery_point, False
        leading = self._after_open_keyframe and slice_type == B_SLICE
        self._after_open_keyframe = leading or (keyframe and not is_idr)
        self._geometries.add(sequence.geometry)
        self._is_plain &= sequence.is_plain and slice_type != B_SLICE and keyframe == is_idr
        lost = self._count(number, sequence, is_idr, first[0] >> 5 > 0)
        headers = [unit for _, unit in sorted(self._headers.items())]
        units = [ANY_PICTURE_DELIMITER, *(headers if keyframe else self._fresh_headers), *body]
        self._fresh_headers = []
        return Coded(
            nal.join(units), keyframe, follows_loss=lost, leading=leading, is_open=not is_idr
        )

    def _count(self, number: int, sequence: Sequence, is_idr: bool, is_reference: bool) -> bool:
        """Follow `frame_num`. Says whether a reference picture before this one is missing."""
        previous, self._reference = self._reference, number if is_reference else number - 1
        if is_idr or previous is None:
            return False
        step = (number - previous) % (1 << sequence.frame_num_bits)
        # The second field of an interlaced frame has the number of the first.
        return step != 1 and not sequence.allows_gaps and (step > 1 or sequence.is_plain)

    def _remember(self, unit: bytes) -> None:
        kind = unit[0] & 31
        if kind == SPS:
            number, sequence = _parse_sps(unit)
            self._sequences[number] = sequence
        else:
            bits = Bits(unit[1:16])
            number = bits.golomb()
            self._sequence_of_pps[number] = bits.golomb()
        if self._headers.get((kind, number)) != unit:
            self._fresh_headers.append(unit)
        self._headers[kind, number] = unit


def is_keyframe(unit: bytes) -> bool:
    """For a canonical access unit, where only a keyframe has an SPS after its delimiter."""
    second = unit.find(nal.START_CODE[1:], 4, 16)
    return second >= 0 and len(unit) > second + 3 and unit[second + 3] & 31 == SPS


def headers_of(keyframe: bytes) -> list[bytes]:
    """Its SPS and PPS."""
    return [unit for unit in nal.split(keyframe) if unit[0] & 31 in (SPS, PPS)]


def without_user_data(access_unit: bytes) -> bytes:
    """Only what its picture needs. Cameras keep GPS, thumbnails and the like in other units."""
    units = nal.split(access_unit)
    kinds = SLICE, IDR, SPS, PPS, DELIMITER
    needed = [unit for unit in units if unit[0] & 31 in kinds or X264_SETTINGS.fullmatch(unit)]
    return access_unit if len(needed) == len(units) else nal.join(needed)


def with_colours_tagged(keyframe: bytes, full_range: bool, matrix: int) -> bytes:
    """The access unit with its range and matrix stated in its SPS. No picture data changes."""
    return nal.join(
        [
            _tagged(unit, full_range, matrix) if unit[0] & 31 == SPS else unit
            for unit in nal.split(keyframe)
        ]
    )


@lru_cache(maxsize=16)
def _tagged(sps: bytes, full_range: bool, matrix: int) -> bytes:
    settings = f"h264_metadata=video_full_range_flag={full_range:d}:matrix_coefficients={matrix}"
    try:
        (packet,) = BitStreamFilterContext(settings, "h264").filter(av.Packet(nal.join([sps])))
    except av.FFmpegError:
        return sps  # the filter is stricter than decoders are about a vendor's quirks
    return nal.split(bytes(packet))[0]


def _configuration(record: bytes) -> list[bytes]:
    """The headers in MP4's avcC record, which some publishers send as a message of its own."""
    sequences, at = nal.listed(record, 6, int.from_bytes(record[5:6]) & 31)
    return sequences + nal.listed(record, at + 1, int.from_bytes(record[at : at + 1]))[0]


@lru_cache(maxsize=16)
def _parse_sps(unit: bytes) -> tuple[int, Sequence]:
    bits = Bits(unit[1:1024])
    profile, _, number = bits.read(8), bits.read(16), bits.golomb()
    is_plain = _skip_chroma_fields(bits) if profile in PROFILES_WITH_CHROMA else True
    frame_num_bits = bits.golomb() + 4
    order_type = bits.golomb()
    if order_type == 0:
        bits.golomb()
    elif order_type == 1:
        bits.read(1), bits.golomb(), bits.golomb()
        for _ in range(bits.golomb()):
            bits.golomb()
    bits.golomb()  # the number of reference frames
    allows_gaps, width, height = bits.read(1), bits.golomb() + 1, bits.golomb() + 1
    require_size(16 * width, 16 * height)
    progressive = bits.read(1)
    bits.read(1 if progressive else 2)
    crop = [bits.golomb() for _ in range(4 * bits.read(1))]
    is_plain &= bool(progressive)
    return number, Sequence(frame_num_bits, bool(allows_gaps), is_plain, (width, height, *crop))


def _skip_chroma_fields(bits: Bits) -> bool:
    """Says whether they describe 8-bit 4:2:0 that is not lossless."""
    chroma = bits.golomb()
    bits.read(1 if chroma == 3 else 0)
    depths = bits.golomb(), bits.golomb()
    is_lossless = bits.read(1)
    for index in range((12 if chroma == 3 else 8) * bits.read(1)):
        scale = 8
        for _ in range((16 if index < 6 else 64) * bits.read(1)):
            if not (scale := (scale + bits.signed_golomb()) % 256):
                break
    return chroma == 1 and depths == (0, 0) and not is_lossless
