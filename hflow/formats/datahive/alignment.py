"""An episode on DataHive's two clocks: a row for each state, and videos at their own rate.

A video has no timestamps there. Frame k counts as taken k / fps after the first row, so the rows
start where the cameras do.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from hflow.align import Features
from hflow.align.columns import Floats, SampleTimes
from hflow.align.layout import streams_of_row
from hflow.align.spans import EpisodeStreams
from hflow.align.streams import (
    ACTION,
    NONE,
    STATE,
    Source,
    Streams,
    camera_sizes,
)
from hflow.align.timing import Picks, StreamClock, rate_of
from hflow.curate.rows import Row
from hflow.episode import Episode
from hflow.episode.series import Times
from hflow.errors import DecodeError
from hflow.formats.datahive.reading import ESTIMATED, JOINT_ARRAYS, OBSERVATIONS
from hflow.formats.datahive.rules import (
    PROFILE_FIELD,
    Profile,
    action_columns,
    action_widths,
    joints_of,
)
from hflow.importers import writer
from hflow.units import SECOND

LEAST_RATE_HZ, LONGEST_WAIT_PERIODS = 99, 3
SHORTEST_S, LONGEST_S = 1, 600
SMALLEST_SIDE_PX, LARGEST_SIDE_PX = 180, 1280
VIDEO_SLACK_NS = SECOND // 2
"""By which a video may be longer or shorter than the rows."""
PAIRED_WITHIN_NS = SECOND // 20

STATES, ACTIONS = "observations/robot_states", "actions"
UNNAMED = re.compile(r"(.*[.\[])?\d+\]?")

VectorColumns = tuple[str, list[str]]
"""A vector's name, and some of its columns."""


class TrialRows:
    def __init__(
        self,
        episode: Episode,
        row: Row,
        streams: Streams,
        profile: Profile,
        features: Features,
    ) -> None:
        """Only where there are no `problems` is the rest complete."""
        self.episode = episode
        self._is_one_table = row.clip is None and row.metadata.get("imported_from") == "datahive"
        self.problems: list[str] = []
        self.remarks: list[str] = []
        self.times_ns: Times = np.zeros(1, np.int64)
        self.arrays: dict[str, Floats] = {}
        """By path in the file."""
        self.estimated = {f"{STATES}/{n}" for n in episode.metadata.get(ESTIMATED, "").split()}
        self.frames: dict[str, Picks] = {}
        self.worst_error_ns = 0
        tracks = EpisodeStreams(episode, streams)
        self.cameras, self._vectors = tracks.cameras, tracks.vectors
        try:
            names = {vector: list(columns) for vector, columns in self._vectors.items()}
            layout = state_arrays(profile, names) | action_arrays(profile, names.get(ACTION, []))
            require_cameras(profile, self.cameras)
            self._align(layout, features)
        except DecodeError as error:
            self.problems.append(str(error))
        else:
            self.problems += self._breaches()
            if absent := [c["name"] for c in profile["cameras"] if c["name"] not in self.cameras]:
                self.remarks.append(f"there is no video of {', '.join(absent)}")

    @property
    def duration_s(self) -> float:
        return int(self.times_ns[-1] - self.times_ns[0]) / SECOND

    @property
    def size(self) -> tuple[int, int]:
        """Of the first camera's video, whose odd sides are padded."""
        return self._sizes()[0]

    def _align(self, layout: dict[str, VectorColumns], features: Features) -> None:
        tracks = {
            p: [self._vectors[v][c].track for c in columns] for p, (v, columns) in layout.items()
        }
        numbers = list(dict.fromkeys(track for each in tracks.values() for track in each))
        lead, camera = numbers[0], next(iter(self.cameras.values()))
        self.fps = round(rate_of(camera.times_ns), 3)
        rate_hz = features._fps or rate_of(lead.times_ns)
        if not (self.fps and rate_of(lead.times_ns)):
            raise DecodeError(f"it is shorter than {SHORTEST_S} s")
        clocks = {track: StreamClock(track.times_ns, rate_hz) for track in numbers}
        clocks |= {track: StreamClock(track.times_ns, self.fps) for track in self.cameras.values()}
        self.times_ns, own = self._rows(lead, clocks, features)
        picks = {}
        for track in numbers:
            if own is not None and self._goes_with(track, lead):
                errors_ns = np.abs(track.times_ns[own] - self.times_ns)
                picks[track] = Picks(own, errors_ns, np.zeros(len(own), bool))
            else:
                picks[track] = clocks[track].pick(self.times_ns)
        self._pick_frames(clocks)
        for path, (vector, columns) in layout.items():
            chosen = (self._vectors[vector][column] for column in columns)
            self.arrays[path] = np.column_stack(
                [c.values[picks[c.track].positions] for c in chosen]
            )
            if any(picks[track].repeated for track in tracks[path]):
                self.estimated.add(path)
                mark = ", and is marked as estimated" * path.startswith(STATES)
                self.remarks.append(f"{path} repeats samples{mark}")
        commands = next(each[0] for path, each in tracks.items() if path.startswith(ACTIONS))
        self.command_times_ns = commands.times_ns[picks[commands].positions]
        everything = (*picks.values(), *self.frames.values())
        self.worst_error_ns = max(int(each.errors_ns.max()) for each in everything)

    def _rows(
        self, lead: SampleTimes, clocks: dict[SampleTimes, StreamClock], features: Features
    ) -> tuple[Times, NDArray[np.intp] | None]:
        """Their times, and the state's positions if they are its own samples."""
        times = lead.times_ns
        cameras = self.cameras.values()
        others = {t: c for t, c in clocks.items() if t in cameras or not self._goes_with(t, lead)}
        start_ns = max(int(track.times_ns[0]) for track in others) - clocks[lead].reach_ns
        ends = {track: int(track.times_ns[-1]) + clock.reach_ns for track, clock in others.items()}
        for track in cameras:
            if times[-1] - track.times_ns[-1] <= VIDEO_SLACK_NS:
                del ends[track]
        end_ns = min([int(times[-1]), *ends.values()])
        own = np.flatnonzero((times >= start_ns) & (times <= end_ns))
        if len(own) < 2:
            raise DecodeError("its state, action and cameras do not overlap in time")
        if times[-1] - times[0] - np.ptp(times[own]) > VIDEO_SLACK_NS:
            self.remarks.append("over 0.5 s of state is left out, which other streams do not cover")
        waits = np.diff(times[own])
        has_holes = waits.max() > LONGEST_WAIT_PERIODS * np.median(waits)
        silent = {lead.topic} if has_holes else set()
        for track, clock in clocks.items():
            if any(since < end_ns and until > start_ns for since, until in clock.gaps()):
                silent.add(track.topic)
        for topic in sorted(silent):
            if features._gaps == "hold":
                self.remarks.append(f"{topic} has a gap, which repeats of its last sample fill")
            else:
                self.problems.append(f"{topic} has a gap; --gaps hold repeats its last sample")
        if not (features._fps or has_holes):
            return times[own], own
        period_ns = SECOND / clocks[lead].fps
        count = round(np.ptp(times[own]) / period_ns) + 1
        if count * period_ns > (LONGEST_S + 1) * SECOND:
            raise DecodeError(f"it lasts over {LONGEST_S} s")
        return times[own[0]] + np.rint(np.arange(count) * period_ns).astype(np.int64), None

    def _goes_with(self, track: SampleTimes, lead: SampleTimes) -> bool:
        """Sample for sample, as DataHive's own arrays do whatever their stamps say."""
        return len(track.times_ns) == len(lead.times_ns) and bool(
            self._is_one_table or np.abs(track.times_ns - lead.times_ns).max() <= PAIRED_WITHIN_NS
        )

    def _pick_frames(self, clocks: dict[SampleTimes, StreamClock]) -> None:
        """Each camera keeps its frames, so far as DataHive lets lengths differ."""
        period_ns, first_ns = SECOND / self.fps, int(self.times_ns[0])
        counts = {
            name: max(round((int(track.times_ns[-1]) - first_ns) / period_ns) + 1, 1)
            for name, track in self.cameras.items()
        }
        duration_ns = self.duration_s * SECOND
        most = min(min(counts.values()) + 1, int((duration_ns + VIDEO_SLACK_NS) / period_ns))
        for name, track in self.cameras.items():
            offsets_ns = np.rint(np.arange(max(min(counts[name], most), 1)) * period_ns)
            self.frames[name] = clocks[track].pick(first_ns + offsets_ns.astype(np.int64))

    def _sizes(self) -> list[tuple[int, int]]:
        sizes = (camera_sizes(self.episode)[track.topic] for track in self.cameras.values())
        return [(width + width % 2, height + height % 2) for width, height in sizes]

    def _breaches(self) -> Iterator[str]:
        if not SHORTEST_S <= self.duration_s <= LONGEST_S:
            yield f"it must last from {SHORTEST_S} to {LONGEST_S} s"
        elif not 0 < (wait_ns := np.median(np.diff(self.times_ns))) <= SECOND / LEAST_RATE_HZ:
            yield (
                f"its state comes at {SECOND / wait_ns if wait_ns else 0:.0f} Hz, and 100 Hz is "
                "needed; --fps 100 repeats samples, and marks them as estimated"
            )
        for path, values in self.arrays.items():
            if not np.isfinite(values).all():
                yield f"{path} has a number that is not finite"
            elif path.endswith("_binary") and not np.isin(values, (0, 1)).all():
                yield f"{path} has a number that is neither 0 nor 1"
        sides = [side for size in self._sizes() for side in size]
        if (
            len(set(self._sizes())) > 1
            or min(sides) < SMALLEST_SIDE_PX
            or max(sides) > LARGEST_SIDE_PX
        ):
            found = ", ".join(f"{width}x{height}" for width, height in dict.fromkeys(self._sizes()))
            yield (
                f"its video is {found}, and one size with sides of {SMALLEST_SIDE_PX} to "
                f"{LARGEST_SIDE_PX} px is needed; resize it in a transform, or choose with --camera"
            )


@contextmanager
def open_rows(row: Row, profile: Profile, features: Features) -> Iterator[TrialRows]:
    streams = streams_for(row, profile, features)
    with row.open(topics=streams.topics) as episode:
        yield TrialRows(episode, row, streams, profile, features)


def streams_for(row: Row, profile: Profile, features: Features) -> Streams:
    """As for other formats, with the joints' speeds and efforts and DataHive's other states."""
    with row.open() as episode:
        topics = episode.topics
    found: dict[str, tuple[Source, ...]] = {}
    if PROFILE_FIELD in row.metadata:
        for topic in topics.keys() - {writer.STATE}:
            name = topic.removeprefix(f"{OBSERVATIONS}/")
            if name != topic and topics[topic].schema.endswith("Series"):
                found[name] = (Source(topic, "value"),)
        if features._vectors[STATE] is None and writer.STATE not in topics:
            features = features.replace(state=NONE)
    streams = streams_of_row(row, features)
    state = streams.vectors.get(STATE, ())
    if state and all(topics[source.topic].schema.endswith("/JointState") for source in state):
        for name, field in list(JOINT_ARRAYS.items())[1:]:
            found.setdefault(name, tuple(Source(source.topic, field) for source in state))
    imported = {f"{writer.CAMERAS}/{c['name']}": c["name"] for c in profile["cameras"]}
    cameras = {imported.get(topic, name): topic for name, topic in streams.cameras.items()}
    return Streams(cameras, dict(sorted(found.items())) | streams.vectors)


def state_arrays(profile: Profile, vectors: dict[str, list[str]]) -> dict[str, VectorColumns]:
    """By path in the file. Raises DecodeError if the state is not the profile's."""
    arrays = {name: (name, columns) for name, columns in vectors.items() if columns}
    arrays.pop(ACTION, None)
    if state := arrays.pop(STATE, None):
        columns, joints = state[1], joints_of(profile) or state[1]
        arm = _chosen(columns, joints, "the state")
        if rest := [column for column in columns if column not in arm]:
            arrays.setdefault("ee_state", (STATE, rest))
        for name in JOINT_ARRAYS.keys() & arrays.keys():
            if set(arm) <= set(vectors[name]):
                arrays[name] = name, arm
        arrays = {"joint_position": (STATE, arm), **arrays}
    if not arrays:
        raise DecodeError("it has no state; name one with --state")
    return {f"{STATES}/{name}": columns for name, columns in arrays.items()}


def action_arrays(profile: Profile, columns: list[str]) -> dict[str, VectorColumns]:
    """Joints are matched by name. The other actions take the columns that are left, in order."""
    widths = action_widths(profile, len(columns))
    if not columns:
        raise DecodeError("it has no action; name one with --action")
    if sum(widths.values()) != len(columns):
        wanted = " + ".join(f"{width} for {action}" for action, width in widths.items())
        raise DecodeError(f"the action has {len(columns)} numbers, and the profile has {wanted}")
    chosen, left = {}, columns
    is_unnamed = all(map(UNNAMED.fullmatch, columns))
    for action, width in () if is_unnamed else widths.items():
        joints = profile["action_joint_names"][:width]
        if set(names := action_columns(profile, action, width)) <= set(left):
            chosen[action] = names
        elif action.startswith("joint_"):
            chosen[action] = _chosen(left, joints, "the action")
        left = [column for column in left if column not in chosen.get(action, ())]
    for action in (action for action in widths if action not in chosen):
        chosen[action], left = left[: widths[action]], left[widths[action] :]
    return {f"{ACTIONS}/{action}": (ACTION, chosen[action]) for action in widths}


def require_cameras(profile: Profile, cameras: Collection[str]) -> None:
    known = [camera["name"] for camera in profile["cameras"]]
    if not cameras:
        raise DecodeError("it has no camera")
    for name in (name for name in cameras if name not in known):
        raise DecodeError(
            f"the profile has no camera {name!r}; choose among {', '.join(known)} "
            "with --camera NAME=TOPIC"
        )


def _chosen(columns: list[str], joints: list[str], what: str) -> list[str]:
    if set(joints) <= set(columns):
        return joints
    if len(columns) >= len(joints) and all(map(UNNAMED.fullmatch, columns)):
        return columns[: len(joints)]
    lacking = next(joint for joint in joints if joint not in columns)
    raise DecodeError(f"{what} lacks the profile's joint {lacking!r}; it has {', '.join(columns)}")
