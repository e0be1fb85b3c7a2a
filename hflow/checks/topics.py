"""Which topics should run all through an episode, and whether they do."""

import fnmatch
from collections.abc import Mapping
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hflow.episode import Episode, Topic
from hflow.episode.clock import typical_period_ns
from hflow.errors import DecodeError, UsageError
from hflow.steps import Evidence, step
from hflow.units import DAY, SECOND

Times = NDArray[np.int64]

SENSOR_SCHEMAS = (
    *("Image", "CompressedVideo", "FFMPEGPacket", "JointState", "JointStates"),
    *("Imu", "Odometry", "LaserScan", "PointCloud", "PointCloud2"),
)
EVENT_SCHEMAS = ("/Log", "Event", "DiagnosticArray")
FEWEST_BEATS = 8
GAP_PERIODS = 2.5
RATE_TOLERANCE = 0.02


class Cadence:
    """The rhythm of a topic's messages on one clock."""

    def __init__(self, times_ns: Times) -> None:
        self.times_ns = times_ns
        self.waits_ns = np.diff(times_ns)
        self.period_ns = typical_period_ns(times_ns)
        self._beats_ns = self.waits_ns[self.waits_ns > self.period_ns / 2]
        self.beat_ns = float(np.median(self._beats_ns)) if len(self._beats_ns) else 0.0
        """The usual silence: one period, or more where messages come in bursts."""

    @classmethod
    def of_capture(cls, episode: Episode, topic: str) -> Self:
        """By capture stamps where they keep better time than the log, which shows delivery."""
        logged = cls(episode.log_times(topic))
        stamps = stamps_or_zeros(episode, topic)
        if not logged.period_ns or not stamps.all():
            return logged
        captured = cls(np.sort(stamps))
        same_pace = 0.8 < captured.period_ns / logged.period_ns < 1.25
        return captured if same_pace and captured.waits_ns.std() < logged.waits_ns.std() else logged

    @property
    def rate_hz(self) -> float:
        """The mean rate. A silence of a day is a clock that was set, and does not count."""
        waits_ns = self.waits_ns[self.waits_ns < DAY]
        return len(waits_ns) * SECOND / int(waits_ns.sum()) if waits_ns.any() else 0.0

    @property
    def is_regular(self) -> bool:
        on_beat = np.abs(self._beats_ns - self.beat_ns) < self.beat_ns / 4
        return bool(len(on_beat) >= FEWEST_BEATS and on_beat.mean() >= 0.6)

    @property
    def is_gap(self) -> NDArray[np.bool_]:
        """For each wait."""
        return self.waits_ns > GAP_PERIODS * self.beat_ns


def stamps_or_zeros(episode: Episode, topic: str) -> Times:
    try:
        return episode.stamps(topic)
    except DecodeError:
        return np.zeros(episode.topics[topic].count, np.int64)


def is_sensor(topic: Topic) -> bool:
    return topic.schema.endswith(SENSOR_SCHEMAS)


def periodic_topics(episode: Episode) -> dict[str, Cadence]:
    """Sensors, however badly they keep time, and any other topic with a steady beat."""
    found = {}
    for name, topic in episode.topics.items():
        if topic.count <= (0 if is_sensor(topic) else FEWEST_BEATS) or _is_events(topic):
            continue
        cadence = Cadence(episode.log_times(name))
        if cadence.is_regular or (is_sensor(topic) and not topic.latched):
            found[name] = cadence
    return found


@step(
    "check",
    version=1,
    measures=["silent_topics", "late_start_s", "early_end_s", "missing_topics", "slow_topics"],
)
def topic_coverage(
    episode: Episode, *, required: Mapping[str, float | None] | None = None
) -> Evidence:
    """Find silent channels, and streams that start late or end early.

    `required` gives topics or patterns that must have messages, each with its least rate in Hz.
    """
    evidence = Evidence()
    silent = [name for name, t in episode.topics.items() if not t.count and not _is_events(t)]
    _count_topics(evidence, episode, "silent_topic", dict.fromkeys(silent, "has no messages"))
    _measure_ends(evidence, episode)
    if required:
        _check_required(evidence, episode, required)
    return evidence


def _measure_ends(evidence: Evidence, episode: Episode) -> None:
    """Against the other streams, since a latched message or a log line can be far older."""
    streams = {}
    for topic, cadence in periodic_topics(episode).items():
        times = cadence.times_ns.clip(episode.start_ns, episode.end_ns)
        streams[topic] = int(times[0]), int(times[-1]), cadence.beat_ns
    start_ns = min((first for first, _, _ in streams.values()), default=0)
    end_ns = max((last for _, last, _ in streams.values()), default=0)
    for topic, (first_ns, last_ns, beat_ns) in streams.items():
        for name, since_ns, until_ns in (
            ("late_start", start_ns, first_ns),
            ("early_end", last_ns, end_ns),
        ):
            absent_s = max(until_ns - since_ns - beat_ns, 0) / SECOND
            evidence.measure(topic, **{f"{name}_s": absent_s})
            if until_ns - since_ns > max(GAP_PERIODS * beat_ns, SECOND / 10):
                evidence.add_interval(name, since_ns, until_ns, topic=topic)


def _check_required(
    evidence: Evidence, episode: Episode, required: Mapping[str, float | None]
) -> None:
    if not isinstance(required, Mapping):
        raise UsageError('required takes a least rate or None for each topic: {"/imu": 100}')
    heard = [name for name, topic in episode.topics.items() if topic.count]
    missing, slow = {}, {}
    for pattern, least_hz in required.items():
        topics = [name for name in heard if name == pattern or fnmatch.fnmatchcase(name, pattern)]
        if not topics:
            missing[pattern] = "is required"
        for topic in topics:
            rate_hz = Cadence(episode.log_times(topic)).rate_hz
            if least_hz and rate_hz < least_hz * (1 - RATE_TOLERANCE):
                slow[topic] = f"runs at {rate_hz:.4g} Hz, and needs {least_hz:g}"
    _count_topics(evidence, episode, "missing_topic", missing)
    _count_topics(evidence, episode, "slow_topic", slow)


def _count_topics(evidence: Evidence, episode: Episode, name: str, why: dict[str, str]) -> None:
    """Count the topics, and name each in an interval that covers the episode."""
    evidence.measure(None, **{f"{name}s": len(why)})
    for topic, detail in why.items():
        evidence.add_interval(name, episode.start_ns, episode.end_ns, topic=topic, detail=detail)


def _is_events(topic: Topic) -> bool:
    return topic.schema.endswith(EVENT_SCHEMAS)
