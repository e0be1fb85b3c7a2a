"""What a user can choose about the encoder."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self

from hflow.errors import PipelineError

FAST = (
    "mbtree=1:rc-lookahead=8",  # `superfast` turns it off, which nearly doubles robot footage
    "aq-mode=2:aq-strength=0.7",  # without any, dim footage loses detail and busy footage grows
    "psy=0:deblock=2,2",  # closeness to the source, more than looks
    "subme=1:partitions=i8x8",  # with whole-pixel motion alone, a camera's JPEGs grow by an eighth
    "chroma-me=0:weightp=0",  # these cost more time than they save bytes
)
CHUNKS = "state_chunks"
Presets = Mapping[str, tuple[str, float, str]]
"""By name: x264's preset, the CRF, and further parameters."""
PRESETS: Presets = {
    "fast": ("superfast", 22.9, ":".join(FAST)),
    "small": ("faster", 23.2, "rc-lookahead=30:psy=0"),
}


@dataclass(frozen=True)
class Encoding:
    """How cameras are encoded as H.264.

    The `preset` "small" takes longer than "fast" and gives smaller files. `crf` replaces the
    preset's quality setting, where a lower value gives better pictures and larger files.
    `keyframe_interval_s` is the time between the frames from which decoding can start.
    """

    preset: Literal["fast", "small"] = "fast"
    crf: float | None = None
    keyframe_interval_s: float = 1.0

    def __post_init__(self) -> None:
        if self.preset not in PRESETS:
            raise PipelineError(f"preset {self.preset!r} is unknown; use {' or '.join(PRESETS)}")
        if self.crf is not None and not 1 <= self.crf <= 51:
            raise PipelineError(f"crf is {self.crf}; it must be from 1 to 51")
        if not self.keyframe_interval_s > 0:
            raise PipelineError("keyframe_interval_s must be more than zero")


SECOND_GENERATION = Encoding(crf=18)
"""For video that has been encoded before, so that little more is lost."""


@dataclass(frozen=True)
class PinnedEncoding(Encoding):
    """The settings that some file was made with, whatever its preset has become since."""

    x264: tuple[str, str] = ("", "")
    """x264's preset and further parameters."""
    has_fixed_chunks: bool = False
    """As in release 0.1.0, whose chunks of state did not grow where they compressed well."""

    @classmethod
    def of(cls, settings: Mapping[str, str]) -> Self:
        """From what `spelled_out` gave."""
        crf, interval_s = float(settings["crf"]), float(settings["keyframe_interval_s"])
        x264 = settings["preset"], settings["x264-params"]
        return cls("fast", crf, interval_s, x264, CHUNKS not in settings)


def x264_options(encoding: Encoding, presets: Presets = PRESETS) -> dict[str, str]:
    preset, crf, parameters = presets[encoding.preset]
    if isinstance(encoding, PinnedEncoding):
        preset, parameters = encoding.x264
    return {"preset": preset, "crf": f"{encoding.crf or crf:g}", "x264-params": parameters}


def spelled_out(encoding: Encoding, presets: Presets = PRESETS) -> dict[str, str]:
    """Everything that decides a canonical file's bytes, given its messages."""
    interval = {"keyframe_interval_s": f"{encoding.keyframe_interval_s:g}"}
    chunks = {CHUNKS: "growing"} if has_growing_chunks(encoding) else {}
    return x264_options(encoding, presets) | interval | chunks


def has_growing_chunks(encoding: Encoding) -> bool:
    return not (isinstance(encoding, PinnedEncoding) and encoding.has_fixed_chunks)
