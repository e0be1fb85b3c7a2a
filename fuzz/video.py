"""Fuzz the parsers and decoders of `hflow.video`.

    pip install atheris
    python fuzz/video.py /tmp/corpus -max_total_time=300

An input is a byte that picks the format, three for a raw image's width, height and step, and
packets parted by `SEPARATOR`. Nothing may be raised, each packet must come back exactly once, and
every picture must convert.
"""

import sys
from pathlib import Path

import atheris
import av

with atheris.instrument_imports(include=["hflow.video"]):
    from hflow import limits
    from hflow.video import h264, raw
    from hflow.video.pixels import Converter, padded_to_even
    from hflow.video.records import Envelope, Packet, Picture, RawLayout
    from hflow.video.signals import SignalMeter
    from hflow.video.stills import StillDecoder
    from hflow.video.streams import StreamDecoder, syntax_named

sys.path.append(str(Path(__file__).parents[1] / "tests"))
limits.PICTURE_PIXELS = 1 << 18

SEPARATOR = b"<packet>"
VIDEOS = {"h264": "libx264", "h265": "libx265", "vp9": "libvpx-vp9", "av1": "libsvtav1"}
DEPTHS = ("32fc1; compresseddepth png", "16uc1; compresseddepth rvl")
RAWS = (*raw.PACKED, *raw.PLANAR, "bayer_rggb8", "16uc1", "bgra16", "32fc1")
LABELS = (*VIDEOS, "jpeg", "bayer_rggb8; png", *DEPTHS, *RAWS)


def check(data: bytes) -> None:
    if len(data) < 4:
        return
    label = LABELS[data[0] % len(LABELS)]
    layout = RawLayout(*data[1:4], big_endian=data[0] > 127) if label in RAWS else None
    syntax = syntax_named(label)
    decoder = StreamDecoder(syntax()) if syntax else StillDecoder()
    packets = [
        Packet(Envelope(number, number, number, number, ""), payload, label, layout)
        for number, payload in enumerate(data[4:].split(SEPARATOR))
    ]
    found = [each for packet in packets for each in decoder.feed(packet)] + decoder.flush()
    assert sorted(each.envelope.sequence for each in found) == list(range(len(packets)))
    for each in found:
        if isinstance(each, Picture) and isinstance(frame := each.pixels, av.VideoFrame):
            Converter().to_rgb(frame)
            SignalMeter().add(
                0, padded_to_even(Converter().to_yuv420(frame, 33, 17)), predicted=False
            )
            padded_to_even(Converter().to_yuv420(frame, frame.width, frame.height))
            if label == "h264" and h264.is_keyframe(each.coded):
                h264.with_colours_tagged(each.coded, full_range=False, matrix=1)


def seeds() -> list[tuple[str, list[bytes]]]:
    from recordings.encoders import jpeg, still, video
    from recordings.scene import depth_map, picture

    size, depth = (16, 16), still(depth_map(0, (4, 4)), "PNG")
    forms = ({}, {"progressive": True}, {"optimize": True}, {"restart_marker_blocks": 1})
    videos = [(label, video(encoder, size=(64, 64))) for label, encoder in VIDEOS.items()]
    videos.append(("h264", video("libx264", "bframes=2:open-gop=1:slices=2", size=(32, 32))))
    return [
        *((label, [packet.data for packet in packets[6:11]]) for label, packets in videos),
        *(("jpeg", [jpeg(0, size, **form), jpeg(1, size, **form)]) for form in forms),
        *(("jpeg", [still(picture(0, size), name)]) for name in ("PNG", "BMP", "TIFF", "WEBP")),
        ("bayer_rggb8; png", [still(picture(0, (3, 3)), "PNG", "L"), depth]),
        (DEPTHS[0], [bytes(12) + depth]),
        (DEPTHS[1], [bytes(12) + b"\2\0\0\0\1\0\0\0\0\0\x22\2"]),
        *((label, [bytes(length) for length in (9, 17, 18, 27, 36, 72)]) for label in RAWS),
    ]


def main() -> None:
    corpus = Path(sys.argv[1])
    if not corpus.is_file():
        corpus.mkdir(parents=True, exist_ok=True)
        for index, (label, packets) in enumerate(seeds()):
            head = bytes([LABELS.index(label), 3, 3, 0])
            (corpus / f"seed-{index}").write_bytes(head + SEPARATOR.join(packets))
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
