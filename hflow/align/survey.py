"""Whether all of a manifest's rows fit its layout, and what that layout leaves out or distorts."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from hflow.align.columns import Floats, VectorColumn
from hflow.align.episode import HELD
from hflow.align.layout import ROBOT, Layout, MisfitError, embodiment_of, robot_of
from hflow.align.spans import AlignedSpan, StreamGap
from hflow.align.streams import ACTION, STATE, depth_topics, grippers_left_out
from hflow.curate.rows import Row, topics_of
from hflow.episode.derived import DERIVED
from hflow.episode.roles import words_of
from hflow.episode.series import Times
from hflow.errors import HflowError
from hflow.units import SECOND, format_duration, listed, plural, some

MOST_REASONS = 10
GAP_REMEDY = (
    "At a gap, --gaps split starts a new episode and --gaps hold repeats the last sample. "
    "`hflow curate --clips` takes only the clean stretches."
)
SERIES_REMEDY = (
    "A derived series needs several values a second. Fill it in where the step makes it, as with "
    "numpy.interp, or let --gaps hold repeat each value."
)
MISFIT_REMEDY = (
    "Choose streams that all episodes share with --camera, --state and --action, map robots and "
    "sizes onto one layout with --features, or leave these episodes out of the manifest."
)
STEP_WORDS = frozenset({"delta", "deltas", "increment", "increments", "displacement"})
RESAMPLED_SHARE = 0.1
FEWEST_SAMPLES, MOST_SAMPLES, LEAST_CORRELATION = 8, 10_000, 0.6


@dataclass(frozen=True)
class Finding:
    """Of one row."""

    lengths: list[int] = field(default_factory=list)
    """Of the episodes that it gives."""
    topics: dict[str, bool] = field(default_factory=dict)
    """Those that are not chosen, each with whether it is video."""
    steps: frozenset[str] = frozenset()
    """The resampled topics that seem to hold steps from one sample to the next."""
    problem: str = ""
    detail: str = ""
    remedy: str = MISFIT_REMEDY


class Survey:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._rows = layout, 0
        self._refused: dict[str, list[Finding]] = defaultdict(list)
        self._others: dict[str, bool] = {}
        self._steps: dict[str, int] = defaultdict(int)

    def look_at(self, row: Row) -> Finding:
        """It may run on any thread."""
        try:
            with self._layout.open(row) as tracks:
                return self.judge(row, *tracks.align(self._layout.fps, self._layout.features._gaps))
        except MisfitError as error:
            return Finding(problem=str(error), detail=row.episode_id)

    def judge(self, row: Row, spans: list[AlignedSpan], gaps: list[StreamGap]) -> Finding:
        if gaps and self._layout.features._gaps == "refuse":
            start_ns, end_ns, topic = gaps[0]
            lasts, at_s = format_duration((end_ns - start_ns) / SECOND), start_ns - row.start_ns
            detail = f"{row.episode_id} ({lasts}, from {at_s / SECOND:.1f} s)"
            remedy = SERIES_REMEDY if topic.startswith(DERIVED) else GAP_REMEDY
            return Finding(problem=f"{topic} has a gap", detail=detail, remedy=remedy)
        if not spans:
            return Finding(problem="the streams never run together", detail=row.episode_id)
        chosen = self._layout.streams_of(row).topics
        others = {
            topic: is_video for topic, is_video in topics_of(row).items() if topic not in chosen
        }
        return Finding(list(map(len, spans)), others, _resampled_steps(max(spans, key=len)))

    def add(self, finding: Finding) -> list[int]:
        """Gives its lengths."""
        self._rows += 1
        self._others |= finding.topics
        for topic in finding.steps:
            self._steps[topic] += 1
        if finding.problem:
            self._refused[finding.problem].append(finding)
        return finding.lengths

    def require_all_fit(self, consequence: str) -> None:
        if groups := sorted(self._refused.values(), key=len, reverse=True):
            reasons = [f"{own[0].problem}: {some([f.detail for f in own], 1)}" for own in groups]
            remedies = dict.fromkeys(first.remedy for first, *_ in self._refused.values())
            head = f"{consequence}, because of {plural(sum(map(len, groups)), 'episode')}:"
            raise HflowError("\n".join([head, *listed(reasons, MOST_REASONS), *remedies]))

    def notes(self) -> list[str]:
        first, chosen = self._layout.models[0], self._layout.streams.topics
        others = sorted(topics_of(first).keys() - chosen)
        notes = [f"Not chosen: {some(others)}"] * bool(others)
        with first.open(0, 1e-9) as episode:
            depth = [topic for topic in depth_topics(episode) if topic not in chosen]
        return notes + [f"--depth {topic} adds that camera's depth" for topic in depth[:1]]

    def warnings(self) -> list[str]:
        layout, warnings = self._layout, []
        if f"/{HELD}" in self._others:
            warnings.append(
                f"an earlier export held samples over gaps, and its marks in /{HELD} are left out. "
                f"--extra was_held=/{HELD}:value keeps them"
            )
        if None in layout.robots and (unused := layout.features._robots.keys() - layout.robots):
            row = layout.models[[*layout.robots].index(None)]
            warnings.append(
                f"the features describe {some(sorted(unused))}, which is no episode's {ROBOT}. "
                f"That of {row.episode_id} is {embodiment_of(row)!r}, so it gets only what all "
                "robots share"
            )
        own = [layout.features._for(robot) for robot in layout.robots]
        cameras = sorted(filter(self._others.get, self._others))
        if cameras and all(each._cameras is None for each in own):
            warnings.append(f"cameras that the first episode lacks are left out: {some(cameras)}")
        for role in (r for r in (STATE, ACTION) if r not in layout.columns):
            if own[0]._vectors[role] is None:
                warnings.append(f"no {role} was found. Name it with --{role}, or say --{role} none")
        warnings += [
            f"{topic} seems to hold steps from one sample to the next, which at {layout.fps:g} Hz "
            "no longer add up to the motion. In the features, `as: sum` adds them up for each "
            "row, and `as: absolute` says that they are positions or speeds. For a topic with "
            "both, as with a gripper, list it twice and choose `joints`"
            for topic, count in self._steps.items()
            if 2 * count >= self._rows
        ]
        return warnings + [each for row in layout.models for each in self._grippers_of(row)]

    def _grippers_of(self, row: Row) -> list[str]:
        streams, features = self._layout.streams_of(row), self._layout.features
        with row.open() as episode:
            return [
                f"the {role} has no gripper, and {some(topics)} is left out. To add it, give "
                + " ".join(f"--{role} {each}" for each in (*streams.vectors[role], topics[0]))
                for role, topics in grippers_left_out(
                    episode, features._for(robot_of(row, features)), streams
                )
            ]


def _resampled_steps(span: AlignedSpan) -> frozenset[str]:
    """By their names, or as actions that follow the state's changes more than its positions."""
    found, vectors = set(), span._tracks.vectors
    for vector, sources in span._tracks.streams.vectors.items():
        for source in (each for each in sources if each.how.form is None):
            own = {name: each for name, each in vectors[vector].items() if each.how is source.how}
            picks = [span._all_picks[column.track] for column in own.values()]
            if not any(p.dropped + p.repeated > RESAMPLED_SHARE * len(span) for p in picks):
                continue
            if STEP_WORDS & words_of(" ".join([str(source), *own])):
                found.add(source.topic)
            elif vector == ACTION and vectors.get(STATE):
                times_ns = next(iter(own.values())).track.times_ns[:MOST_SAMPLES]
                action, state = (_at(c.values(), times_ns) for c in (own, vectors[STATE]))
                if len(times_ns) >= FEWEST_SAMPLES and _follows_changes(action, state):
                    found.add(source.topic)
    return frozenset(found)


def _at(columns: Iterable[VectorColumn], times_ns: Times) -> Floats:
    first_ns = times_ns[0]
    return np.column_stack(
        [np.interp(times_ns - first_ns, c.track.times_ns - first_ns, c.values) for c in columns]
    )


def _follows_changes(action: Floats, state: Floats) -> bool:
    def likeness(others: Floats) -> Floats:
        """Of each column of the action, to the most alike of some other columns."""
        own, theirs = ((each - each.mean(0)) / each.std(0) for each in (action[:-1], others))
        best: Floats = np.nan_to_num(np.abs(own.T @ theirs) / len(own), posinf=0).max(1)
        return best

    with np.errstate(all="ignore"):
        to_levels, to_changes = likeness(state[:-1]), likeness(np.diff(state, axis=0))
    are_changes = (to_changes > to_levels) & (to_changes > LEAST_CORRELATION)
    are_levels = (to_levels >= to_changes) & (to_levels > LEAST_CORRELATION)
    return bool(are_changes.sum() > are_levels.sum())
