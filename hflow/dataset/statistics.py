"""The statistics that training normalises with, pooled over episodes in bounded memory."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

QUANTILES = (1, 10, 50, 90, 99)
SAMPLE_ROWS = 100_000
"""A dataset's quantiles are exact up to this many frames, and beyond it those of a sample."""
GLIMPSE_SIDE_PX = 48

Floats = NDArray[np.float64]


@dataclass
class FeatureStatistics:
    """Of each column of a feature. What is not finite counts as its column's mean."""

    frames: int
    least: Floats
    most: Floats
    mean: Floats
    variance: Floats
    samples: list[Floats]

    @classmethod
    def of(cls, rows: NDArray[Any], frames: int) -> Self:
        """`rows` stand for so many frames: they are those frames' numbers, or some pixels."""
        values = rows.astype(np.float64).reshape(len(rows), -1)
        if not (is_finite := np.isfinite(values)).all():
            means = values.sum(0, where=is_finite) / np.maximum(is_finite.sum(0), 1)
            values = np.where(is_finite, values, means)
        return cls(frames, values.min(0), values.max(0), values.mean(0), values.var(0), [values])

    def thin(self, frames_in_all: int, seed: int) -> None:
        """Keep only this episode's share of the dataset's sample."""
        (values,), share = self.samples, -(-SAMPLE_ROWS * self.frames // frames_in_all)
        if len(values) > share:
            self.samples = [np.random.default_rng(seed).choice(values, share, replace=False)]

    def add(self, other: Self) -> None:
        self.frames += other.frames
        share, shift = other.frames / self.frames, other.mean - self.mean
        self.least, self.most = (
            np.minimum(self.least, other.least),
            np.maximum(self.most, other.most),
        )
        self.mean = self.mean + share * shift
        self.variance = (1 - share) * (self.variance + share * shift**2) + share * other.variance
        self.samples += other.samples

    def stated(self, is_camera: bool) -> dict[str, Any]:
        quantiles = np.percentile(np.concatenate(self.samples), QUANTILES, axis=0)
        values = {"min": self.least, "max": self.most, "mean": self.mean}
        values["std"] = np.sqrt(self.variance)
        values |= {f"q{q:02d}": each for q, each in zip(QUANTILES, quantiles, strict=True)}
        shape = (-1, 1, 1) if is_camera else (-1,)
        return {**{n: v.reshape(shape).tolist() for n, v in values.items()}, "count": [self.frames]}


def some_pixels(picture: NDArray[Any]) -> Floats:
    """A row for each: red, green and blue from 0 to 1, or depth as it is."""
    stride = max(min(picture.shape[:2]) // GLIMPSE_SIDE_PX, 1)
    pixels = picture[::stride, ::stride].astype(np.float64)
    return pixels.reshape(-1, 3) / 255 if picture.ndim == 3 else pixels.reshape(-1, 1)
