"""All that alignment did to a manifest's rows, as notes and warnings."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from hflow.align.episode import HELD, AlignedEpisode
from hflow.align.layout import Layout
from hflow.align.parts import ABSOLUTE
from hflow.align.spans import StreamGap
from hflow.align.streams import Source
from hflow.units import MILLISECOND, SECOND, format_duration, plural

RULE = "each row takes every stream's nearest sample by log time"
NOTABLE_LOSS_S = 0.5


@dataclass(frozen=True)
class EpisodeAlignment:
    """Of one episode of the export."""

    episode_index: int
    split: str
    source_episode_id: str
    clip: int | None
    first_ns: int
    last_ns: int
    frames: int
    has_task: bool
    overrides_tasks: bool
    ending_cut: bool
    non_finite: int
    alignment_ms: dict[str, float]
    """The worst, by topic."""
    repeated: dict[str, int]
    passed_over: dict[str, int]
    encoded: int
    """Frames of all its cameras that could not be copied."""

    @classmethod
    def of(cls, entry: AlignedEpisode) -> Self:
        errors_ms, repeated = dict[str, float](), Counter[str]()
        tracks, all_picks = entry.span._tracks, entry.span._all_picks
        for track, picks in all_picks.items():
            worst_ms = int(picks.errors_ns.max()) / MILLISECOND
            errors_ms[track.topic] = max(errors_ms.get(track.topic, 0), worst_ms)
            repeated |= Counter({track.topic: picks.repeated * track.can_repeat})
        cameras = [*tracks.cameras.values(), *tracks.depth.values()]
        return cls(
            episode_index=entry.index,
            split=entry.split,
            source_episode_id=entry.row.episode_id,
            clip=entry.row.clip,
            first_ns=int(entry.span.times_ns[0]),
            last_ns=int(entry.span.times_ns[-1]),
            frames=len(entry),
            has_task=any(entry.tasks),
            overrides_tasks=entry.overrides_tasks,
            ending_cut=entry.ending_cut,
            non_finite=sum(int((~np.isfinite(v)).sum()) for v in entry.vectors.values()),
            alignment_ms=errors_ms,
            repeated=dict(repeated),
            passed_over=dict(+Counter({t.topic: all_picks[t].dropped for t in cameras})),
            encoded=sum(video.encoded for video in entry.cameras.values()),
        )


class RowAlignment(NamedTuple):
    """Of one row of the manifest."""

    episodes: list[EpisodeAlignment]
    gaps: list[StreamGap]
    lost: int


class AlignmentLog:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._worst = (-1.0, "", "")
        self._repeated, self._passed_over = Counter[str](), Counter[str]()
        self._totals = Counter[str]()
        self._gaps_ns: list[int] = []
        self._greatest_loss = (0.0, "")

    def add(self, row: RowAlignment) -> None:
        episode_id = row.episodes[0].source_episode_id
        self._gaps_ns += [gap.end_ns - gap.start_ns for gap in row.gaps]
        self._totals["lost"] += row.lost
        self._greatest_loss = max(self._greatest_loss, (row.lost / self._layout.fps, episode_id))
        for line in row.episodes:
            errors = ((ms, topic, episode_id) for topic, ms in line.alignment_ms.items())
            self._worst = max(self._worst, *errors)
            self._repeated.update(line.repeated)
            self._passed_over.update(line.passed_over)
            self._totals.update(
                untasked=not line.has_task,
                overrides_tasks=line.overrides_tasks,
                ending_cut=line.ending_cut,
                non_finite=line.non_finite,
                encoded=line.encoded,
            )

    @property
    def encoded(self) -> int:
        return self._totals["encoded"]

    @property
    def worst_ms(self) -> float:
        return self._worst[0]

    @property
    def rule(self) -> str:
        robots = self._layout.robots.values()
        sources = (s for streams in robots for own in streams.vectors.values() for s in own)
        if any(source.how.method != "nearest" for source in sources):
            return f"{RULE}, unless its features name another method"
        return f"{RULE}, and nothing is interpolated"

    def notes(self) -> list[str]:
        layout, (worst_ms, topic, episode_id) = self._layout, self._worst
        notes = []
        for name, (width, height) in layout.sizes.items():
            notes.append(f"Camera {name}: {layout.streams.cameras[name]}, {width}x{height}")
        for name, (width, height) in layout.depth_sizes.items():
            notes.append(
                f"Depth {name}: {layout.streams.depth[name].topic}, {width}x{height}, in mm"
            )
        for name, sources in layout.streams.vectors.items():
            count = plural(len(layout.columns[name]), "number")
            notes.append(f"Vector {name}: {' + '.join(map(_described, sources))}, {count}")
        if len(layout.robots) > 1:
            notes.append(f"Those are the first robot's topics, of {len(layout.robots)} robots")
        notes.append(f"Aligned to {layout.fps:g} Hz: {self.rule}")
        where = f" ({topic} in {episode_id})" if worst_ms else ""
        notes.append(f"Worst alignment error: {worst_ms:.1f} ms{where}")
        notes += [f"Passed over: {plural(n, 'frame')} of {t}" for t, n in self._passed_over.items()]
        if lost := self._totals["lost"]:
            notes.append(f"Left out: {plural(lost, 'frame')} that other streams do not cover")
        return notes

    def warnings(self, list_of_episodes: str | None = None) -> list[str]:
        warnings = [
            f"{topic} has no new sample for {plural(count, 'frame')}, so the last one repeats"
            for topic, count in self._repeated.items()
        ]
        if self._gaps_ns:
            longest = format_duration(max(self._gaps_ns) / SECOND)
            gaps = f"{plural(len(self._gaps_ns), 'gap')} of up to {longest}"
            if self._layout.features._gaps == "hold":
                warnings.append(f"samples are held over {gaps}; `{HELD}` marks those frames")
            else:
                warnings.append(f"episodes are split at {gaps}")
        if (loss := self._greatest_loss)[0] > NOTABLE_LOSS_S:
            seconds = format_duration(loss[0])
            warnings.append(f"episode {loss[1]} loses {seconds}, where not all streams run")
        if count := self._totals["non_finite"]:
            warnings.append(f"NaN or infinity is in the export {plural(count, 'time')}")
        if count := self._totals["ending_cut"]:
            marks = f"; `ending_cut` in {list_of_episodes} marks them" if list_of_episodes else ""
            warnings.append(
                f"the recording's final done flag, success or reward is cut away in "
                f"{plural(count, 'episode')}{marks}"
            )
        if count := self._totals["overrides_tasks"]:
            warnings.append(
                f"in {plural(count, 'episode')} the field `task` is none of those that the source "
                "gave the frames, and takes their place; `hflow label` corrects it"
            )
        if count := self._totals["untasked"]:
            warnings.append(
                f"the task is empty in {plural(count, 'episode')}; `hflow label` sets it"
            )
        return warnings


def _described(source: Source) -> str:
    how = source.how
    ways = [how.method] * (how.method != "nearest") + [f"{how.form}"] * (
        how.form not in (None, ABSOLUTE)
    )
    return f"{source} ({', '.join(ways)})" if ways else str(source)
