"""How many faults planted in real footage the camera checks find, and how often they cry wolf.

python benchmarks/accuracy/cameras.py FOOTAGE_FOLDER
"""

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
    Coding,
    Excerpt,
    Picture,
    clips_from_command_line,
    excerpts,
    luma_of,
    print_table,
    recorded,
    tally,
)
from PIL import Image, ImageDraw, ImageFilter

from hflow import Evidence
from hflow.checks.cameras import (
    DEFAULT_GATES,
    camera_exposure,
    camera_focus,
    camera_freezes,
    camera_rate,
)
from hflow.units import SECOND

EXCERPT_S = 4
CODINGS = (JPEG, H264)
BLACK, WHITE, NEUTRAL = 16, 235, 128
JITTER_S = 0.003
PLANTED_WIDTH = 320
"""Altered footage is scaled down to this, to keep the run short. Sound footage keeps its size."""

Edit = Callable[[Picture], Picture]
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
DROPS = (1, 2, 5)
"""Frames in a row. Dropping two leaves a gap of three periods."""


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

    def __init__(self, excerpt: Excerpt, coding: Coding) -> None:
        late_s = rng.exponential(JITTER_S, len(excerpt.times_s))
        times_s = np.maximum.accumulate(excerpt.times_s + late_s)
        with recorded(replace(excerpt, times_s=times_s), coding) as episode:
            checks = camera_exposure, camera_freezes, camera_focus, camera_rate
            found: list[Evidence] = [check(episode) for check in checks]
        self.values = {name: each[name][TOPIC] for each in found for name in each.names}
        self.intervals = [interval for each in found for interval in each.intervals]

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
        names = "black", "frozen", "overexposed", "blurred", "dropped_frames"
        return {
            "Quarantined": any(map(self.fails, DEFAULT_GATES)),
            **{f"Any `{name}` interval": name in marked for name in names},
        }


def detections(excerpt: Excerpt, coding: Coding) -> Iterator[tuple[str, bool]]:
    excerpt = small(excerpt)
    for trial in TRIALS:
        findings = Findings(planted(excerpt, trial), coding)
        for fault in trial.faults:
            yield fault.name, findings.reports(fault)
    thumbnails = [np.ascontiguousarray(picture[:24, :16]) for picture in excerpt.pictures]
    for count in DROPS:
        first = rng.integers(1, len(thumbnails) - count)
        kept = ~np.isin(np.arange(len(thumbnails)), first + np.arange(count))
        findings = Findings(replace(excerpt, pictures=thumbnails).take(kept), coding)
        name = f"Gap of {count + 1} periods, counted exactly"
        yield name, findings.values["dropped_frames"] == count


def false_alarms(excerpt: Excerpt, coding: Coding) -> Iterator[tuple[str, bool]]:
    yield from Findings(excerpt, coding).alarms().items()
    excerpt = small(excerpt)
    harder = {
        "at an eighth of the light": list(map(amplified(1 / 8), excerpt.pictures)),
        "with nothing moving": [with_noise(excerpt.pictures[0]) for _ in excerpt.pictures],
    }
    for name, pictures in harder.items():
        findings = Findings(replace(excerpt, pictures=pictures), coding)
        yield f"Quarantined {name}", findings.alarms()["Quarantined"]


def report(
    title: str, clips: list[Path], judge: Callable[[Excerpt, Coding], Iterator[tuple[str, bool]]]
) -> None:
    outcomes: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for clip in clips:
        for excerpt in excerpts(clip, EXCERPT_S):
            for coding in CODINGS:
                for name, outcome in judge(excerpt, coding):
                    outcomes[name][coding.name].append(outcome)
    rows = [[name, *map(tally, outcomes[name].values())] for name in sorted(outcomes)]
    print_table([title, *(coding.name for coding in CODINGS)], rows)


if __name__ == "__main__":
    clips = clips_from_command_line(__doc__)
    report("Planted fault", clips, detections)
    report("Sound footage", clips, false_alarms)
