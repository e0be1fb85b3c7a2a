"""How many faults planted in real footage the camera checks find, and how often they cry wolf.

python benchmarks/accuracy/cameras.py FOOTAGE_FOLDER [JPEG_FOLDER ...]
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import duckdb
import numpy as np
from footage import (
    H264,
    JPEG,
    TOPIC,
    Camera,
    Coding,
    Excerpt,
    Picture,
    clips_beside,
    clips_from_command_line,
    excerpts,
    h264,
    luma_of,
    print_table,
    recorded,
    tally,
)
from PIL import Image, ImageDraw, ImageFilter

from hflow import Evidence
from hflow.checks.cameras import (
    DEFAULT_GATES,
    camera_blockage,
    camera_exposure,
    camera_focus,
    camera_freezes,
    camera_rate,
    camera_shake,
)
from hflow.units import SECOND

EXCERPT_S = 4
CODINGS = (JPEG, H264)
BLACK, WHITE, NEUTRAL = 16, 235, 128
JITTER_S = 0.003
PLANTED_WIDTH = 320
"""Altered footage is scaled down to this, to keep the run short. Sound footage keeps its size."""
WITNESS_WIDTH = 160
MOVED_SHARE, MOVED_LEVELS = 0.01, 16
"""Something moved if so many pixels changed by so much between a freeze's start and its end."""
CHECKS = camera_exposure, camera_freezes, camera_focus, camera_rate, camera_shake, camera_blockage

Edit = Callable[[Picture], Picture]
Outcomes = Iterator[tuple[str, bool]]
rng = np.random.default_rng(0)


@dataclass(frozen=True)
class Fault:
    name: str
    interval: str
    """The name of the interval that must report it."""
    start_s: float
    length_s: float
    edit: Edit | None = None
    """What happens to each picture. Without one, the first is repeated."""
    gate: str | None = None
    """The default gate that it must fail as well."""


@dataclass(frozen=True)
class Trial:
    """Faults that share one recording, since coding is what takes the time."""

    faults: Sequence[Fault]
    burnt_in_clock: bool = False


def with_luma(picture: Picture, luma: np.ndarray) -> Picture:
    return np.vstack([luma.round().clip(0, 255).astype(np.uint8), picture[len(luma) :]])


def with_noise(picture: Picture) -> Picture:
    """As from a quiet sensor: half a level."""
    luma = luma_of(picture)
    return with_luma(picture, luma + 0.5 * rng.standard_normal(luma.shape, np.float32))


def covered(level: float, noise: float) -> Edit:
    """A lens cap. Levels are of 255, as the checks count them."""

    def edit(picture: Picture) -> Picture:
        levels = level + noise * rng.standard_normal(luma_of(picture).shape, np.float32)
        return with_luma(np.full_like(picture, NEUTRAL), BLACK + levels * (WHITE - BLACK) / 255)

    return edit


def amplified(gain: float) -> Edit:
    def edit(picture: Picture) -> Picture:
        luma = BLACK + (luma_of(picture).astype(np.float32) - BLACK) * gain
        return with_luma(picture, luma.clip(max=WHITE))

    return edit


def defocused(sigma_px: float) -> Edit:
    """A Gaussian blur, given for a picture 640 pixels wide."""

    def edit(picture: Picture) -> Picture:
        luma = Image.fromarray(luma_of(picture))
        blur = ImageFilter.GaussianBlur(sigma_px * luma.width / 640)
        return with_luma(picture, np.asarray(luma.filter(blur)))

    return edit


def shaken(amplitude: float, rate_hz: float, fps: int) -> Edit:
    """A diagonal vibration, whose amplitude is a share of the picture's width."""
    frames = itertools.count()

    def edit(picture: Picture) -> Picture:
        luma = Image.fromarray(luma_of(picture))
        shift = amplitude * luma.width * np.sin(math.tau * rate_hz * next(frames) / fps)
        margin = math.ceil(amplitude * luma.width) + 1
        padded = Image.fromarray(np.pad(np.asarray(luma), margin, "edge"))
        matrix = 1, 0, margin + 0.8 * shift, 0, 1, margin + 0.6 * shift
        moved = padded.transform(
            luma.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR
        )
        return with_luma(picture, np.asarray(moved))

    return edit


def obstructed(share: float) -> Edit:
    """Something too near to be in focus, unevenly lit, over a share of the picture's width."""
    level, (down, across) = rng.uniform(60, 180), rng.uniform(-30, 30, 2)

    def edit(picture: Picture) -> Picture:
        luma = luma_of(picture)
        y, x = np.ix_(*(np.linspace(0, 1, side) for side in luma.shape))
        thing = level + down * y + across * x - 40 * ((x - 0.5) ** 2 + (y - 0.5) ** 2)
        opacity = ((share - x) * 10 + 0.5).clip(0, 1) if share < 1 else 1
        return with_noise(with_luma(picture, opacity * thing + (1 - opacity) * luma))

    return edit


def with_clock(picture: Picture, time_s: float) -> Picture:
    image = Image.fromarray(picture.copy())
    size = image.width // 32
    text = f"09:00:{time_s:06.3f}"
    ImageDraw.Draw(image).text((size, size), text, WHITE, font_size=size)
    return np.asarray(image)


def frozen(length_s: float, name: str = "Frozen") -> Fault:
    gate = "frozen_video" if length_s >= 1 else None
    return Fault(f"{name} for {length_s:g} s", "frozen", 0.5, length_s, gate=gate)


def black(length_s: float, level: float, noise: float) -> Fault:
    name = f"Black for {length_s:g} s (level {level}, noise {noise})"
    gate = "black_video" if length_s >= 1 else None
    return Fault(name, "black", 2.0, length_s, covered(level, noise), gate)


def overexposed(gain: float) -> Fault:
    return Fault(f"Over-exposed {gain:g} times", "overexposed", 3.1, 0.25, amplified(gain))


def blurred(sigma_px: float) -> Fault:
    return Fault(f"Blurred by {sigma_px:g} px", "blurred", 3.5, 0.25, defocused(sigma_px))


TRIALS = (
    Trial([frozen(0.3), black(0.1, 0, 0), overexposed(1.5), blurred(3)]),
    Trial([frozen(0.5), black(1, 16, 2), overexposed(2), blurred(4)]),
    Trial([frozen(1), black(1, 8, 6), overexposed(4), blurred(8)]),
    Trial([frozen(1, "Frozen under a running clock"), black(1, 0, 0)], burnt_in_clock=True),
)
SHAKES = (0.005, 0.01, 0.02)
"""Amplitudes, as a share of the picture's width."""
BLOCKAGES = (0.5, 0.75, 1)
DROPS = (1, 2, 5)
"""Frames in a row. Dropping two leaves a gap of three periods."""


def lens_trials(fps: int) -> Iterator[Trial]:
    """Each shakes at a rate of its own, from 4 to 10 Hz, but under half of the frame rate."""
    for amplitude, share in zip(SHAKES, BLOCKAGES, strict=True):
        shake = shaken(amplitude, min(rng.uniform(4, 10), 0.4 * fps), fps)
        yield Trial(
            [
                Fault(f"Shaken for 1 s by {amplitude:.1%} of the width", "shaky", 0.5, 1, shake),
                Fault(f"Blocked for 1 s over {share:.0%}", "blocked", 2.5, 1, obstructed(share)),
            ]
        )


def anything_moves(excerpt: Excerpt, fault: Fault) -> bool:
    first, last = (
        luma_of(excerpt.pictures[round(time_s * excerpt.fps)]).astype(int)
        for time_s in (fault.start_s, fault.start_s + fault.length_s)
    )
    return bool(np.mean(np.abs(last - first) > MOVED_LEVELS) >= MOVED_SHARE)


def small(excerpt: Excerpt) -> Excerpt:
    return excerpt.scaled(min(excerpt.width, PLANTED_WIDTH))


def planted(excerpt: Excerpt, trial: Trial) -> Excerpt:
    pictures = list(excerpt.pictures)
    for fault in trial.faults:
        first = round(fault.start_s * excerpt.fps)
        for frame in range(first, first + max(round(fault.length_s * excerpt.fps), 1)):
            pictures[frame] = fault.edit(pictures[frame]) if fault.edit else pictures[first]
    if trial.burnt_in_clock:
        pictures = list(map(with_clock, pictures, excerpt.times_s))
    return replace(excerpt, pictures=pictures)


class Findings:
    """What the camera checks say of an excerpt, recorded with jitter on its log times."""

    def __init__(self, excerpt: Excerpt, coding: Coding, others: Sequence[Camera] = ()) -> None:
        late_s = rng.exponential(JITTER_S, len(excerpt.times_s))
        times_s = np.maximum.accumulate(excerpt.times_s + late_s)
        with recorded(replace(excerpt, times_s=times_s), coding, others) as episode:
            found: list[Evidence] = [check(episode) for check in CHECKS]
        self.values = {name: each[name].get(TOPIC) for each in found for name in each.names}
        self.intervals = [i for each in found for i in each.intervals if i.topic == TOPIC]

    def fails(self, gate: str) -> bool:
        row = ", ".join(f"${name}::DOUBLE AS {name}" for name in self.values)
        query = f"SELECT {DEFAULT_GATES[gate]} FROM (SELECT {row})"
        return duckdb.execute(query, self.values).fetchall() == [(False,)]

    def reports(self, fault: Fault) -> bool:
        middle_ns = (fault.start_s + fault.length_s / 2) * SECOND
        spans = [(i.start_ns, i.end_ns) for i in self.intervals if i.name == fault.interval]
        marked = any(start <= middle_ns < end for start, end in spans)
        return marked and (fault.gate is None or self.fails(fault.gate))

    def alarms(self) -> dict[str, bool]:
        marked = {interval.name for interval in self.intervals}
        names = "black", "frozen", "overexposed", "blurred", "dropped_frames", "shaky", "blocked"
        return {
            "Quarantined": any(map(self.fails, DEFAULT_GATES)),
            **{f"Any `{name}` interval": name in marked for name in names},
        }


def detections(excerpt: Excerpt, coding: Coding, others: list[Camera]) -> Outcomes:
    excerpt = small(excerpt)
    for trial in (*TRIALS, *lens_trials(excerpt.fps)):
        freezes = any(fault.interval == "frozen" for fault in trial.faults)
        findings = Findings(planted(excerpt, trial), coding, others if freezes else ())
        for fault in trial.faults:
            yield fault.name, findings.reports(fault)
            if fault.gate == "frozen_video" and anything_moves(excerpt, fault):
                yield f"{fault.name}, where anything moves", findings.reports(fault)
    thumbnails = [np.ascontiguousarray(picture[:24, :16]) for picture in excerpt.pictures]
    for count in DROPS:
        first = rng.integers(1, len(thumbnails) - count)
        kept = ~np.isin(np.arange(len(thumbnails)), first + np.arange(count))
        findings = Findings(replace(excerpt, pictures=thumbnails).take(kept), coding)
        name = f"Gap of {count + 1} periods, counted exactly"
        yield name, findings.values["dropped_frames"] == count


def false_alarms(excerpt: Excerpt, coding: Coding, others: list[Camera]) -> Outcomes:
    yield from Findings(excerpt, coding, others).alarms().items()
    excerpt = small(excerpt)
    harder = {
        "at an eighth of the light": list(map(amplified(1 / 8), excerpt.pictures)),
        "with nothing moving": [with_noise(excerpt.pictures[0]) for _ in excerpt.pictures],
    }
    for name, pictures in harder.items():
        findings = Findings(replace(excerpt, pictures=pictures), coding, others)
        yield f"Quarantined {name}", findings.alarms()["Quarantined"]
    slower = replace(excerpt.take(slice(None, None, 3)), fps=max(excerpt.fps // 3, 1))
    findings = Findings(slower, coding, others)
    yield "Quarantined at a third of the frame rate", findings.alarms()["Quarantined"]
    if coding is H264:
        yield "Quarantined at CRF 35", Findings(excerpt, h264(35), others).alarms()["Quarantined"]


def report(
    title: str, clips: list[Path], judge: Callable[[Excerpt, Coding, list[Camera]], Outcomes]
) -> None:
    outcomes: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for clip in clips:
        together = (excerpts(each, EXCERPT_S) for each in (clip, *clips_beside(clip)))
        for excerpt, *beside in zip(*together, strict=True):
            others = [Camera.of(other.scaled(WITNESS_WIDTH), H264) for other in beside]
            for coding in CODINGS:
                for name, outcome in judge(excerpt, coding, others):
                    outcomes[name][coding.name].append(outcome)
    rows = [[name, *(tally(outcomes[name][c.name]) for c in CODINGS)] for name in sorted(outcomes)]
    print_table([title, *(coding.name for coding in CODINGS)], rows)


if __name__ == "__main__":
    clips = clips_from_command_line(__doc__)
    report("Planted fault", clips, detections)
    report("Sound footage", clips, false_alarms)
