"""Which episodes a LeRobot dataset holds, and where each one's rows and frames are.

Public datasets have been merged, cut down and renamed by hand. So the frame tables decide which
episodes there are. What only the whole dataset can show, such as two episodes that claim the same
frames, goes with each episode as its `doubts`, which quarantine it.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hflow.container.records import groups
from hflow.episode.metadata import as_fields
from hflow.errors import DecodeError
from hflow.formats.lerobot import INFO, groot
from hflow.formats.lerobot.meta import (
    DatasetInfo,
    JsonObject,
    Vocabulary,
    open_table,
    rows_in,
    tasks_in,
)
from hflow.importers.interface import Part, Source, Warn
from hflow.units import plural, some

TABLE = re.compile(r"/(?!\.)[^/]*\.parquet$")
NUMBERED_TABLE = re.compile(r"/episode_(\d+)\.parquet$")
BOOKKEEPING = re.compile(r"(data|meta|videos)/.*|tasks|length|dataset_(from|to)_index")

Listed = Mapping[int, JsonObject]
"""The rows of meta/episodes."""
Doubt = tuple[int, str]
"""An episode's number, and why its rows and frames may not belong together."""


@dataclass(frozen=True)
class _TableSlice:
    """One episode's share of a frame table."""

    table: str
    episode: int
    episode_index: int
    """What its rows call the episode, which is not its number if the files were renumbered."""
    start: int
    end: int
    in_all: int
    tasks: tuple[int, ...]
    """In the order in which its rows come to them."""
    columns: tuple[str, ...]

    @property
    def count(self) -> int:
        return self.end - self.start

    @property
    def number_in_name(self) -> int | None:
        match = NUMBERED_TABLE.search(self.table)
        return int(match[1]) if match and self.count == self.in_all else None


@dataclass
class _Window:
    """An episode's share of a video file."""

    episode: int
    start_s: float
    end_s: float
    needed_s: float | None
    """What its rows take at the dataset's rate."""


@dataclass
class _Dataset:
    source: Source
    info: DatasetInfo
    listed: Listed
    doubts: dict[int, list[str]] = field(default_factory=lambda: defaultdict(list))

    def video_file(self, key: str, rows: _TableSlice) -> str:
        """Short of being told, a video is numbered like its frame table."""
        *_, chunk, file = 0, 0, *_numbers_in(rows.table)
        chunk, file = self.stated_file(f"videos/{key}", rows.episode) or (chunk, file)
        name = self.info.video_file(key, rows.episode, chunk, file)
        if not self.info.is_v3 and not self.source.has(name):  # some sets misnumber their chunks
            mended = re.sub(r"chunk-\d+", f"chunk-{chunk:03d}", name)
            return mended if self.source.has(mended) else name
        return name

    def stated_file(self, prefix: str, episode: int) -> tuple[int, int] | None:
        row = self.listed.get(episode, {})
        chunk, file = row.get(f"{prefix}/chunk_index"), row.get(f"{prefix}/file_index")
        return (chunk, file) if type(chunk) is int and type(file) is int else None

    def stated_span(self, key: str, episode: int) -> list[Any]:
        row = self.listed.get(episode, {})
        span = [row.get(f"videos/{key}/{end}_timestamp") for end in ("from", "to")]
        return span if all(isinstance(end, int | float) and 0 <= end < 1e9 for end in span) else []

    def doubt(self, found: Iterator[Doubt]) -> None:
        for episode, why in found:
            if why not in self.doubts[episode]:
                self.doubts[episode].append(why)


def episodes(source: Source, warn: Warn) -> Iterator[Part]:
    info = DatasetInfo.read(source)
    tasks = tasks_in(source, info, warn)
    indexes = _tables(source, "meta/episodes") if info.is_v3 else ["meta/episodes.jsonl"]
    index_of, listed = dict[int, str](), dict[int, JsonObject]()
    for name in indexes:
        own = rows_in(source, name, "episode_index", warn)
        index_of |= dict.fromkeys(own, name)
        listed |= own
    dataset, slices = _Dataset(source, info, listed), list[_TableSlice]()
    for table in _tables(source, "data"):
        try:
            slices += _slices(source, table)
        except DecodeError as error:
            warn(str(error))
    found = _one_for_each(dataset, _renumbered(dataset, slices), warn)
    dataset.doubt(_unlisted(dataset, found.keys()))
    videos = {key: _videos(dataset, key, found) for key in info.video_keys}
    conflicts = {n: other for n in found if (other := _other_task(found[n], listed, tasks))}
    modality = groot.modality_in(source, warn)
    for number, rows in found.items():
        context = [INFO, info.tasks_file, *([index_of[number]] if number in listed else indexes)]
        vocabularies = filter(None, (Vocabulary.of(column, info) for column in rows.columns))
        context += [file for each in vocabularies for file in each.files]
        context += [groot.FILE] * source.has(groot.FILE)
        task = tasks.get(rows.tasks[0]) or listed.get(number, {}).get("tasks")
        described = {"task": task, "conflicting_task": conflicts.get(number), groot.FIELD: modality}
        own_videos = {key: each[number] for key, each in videos.items()}
        yield _part(dataset, rows, own_videos, described, tuple(dict.fromkeys(context)))
    if absent := sorted(listed.keys() - found.keys()):
        warn(f"the frames of {plural(len(absent), 'episode')} are missing: {some(absent, 10)}")
    if conflicts:
        warn(
            f"meta/episodes gives {plural(len(conflicts), 'episode')} another task than the rows' "
            f"task_index does: {some(sorted(conflicts), 10)}. The rows' is taken, as LeRobot takes "
            "it, and the other is in the field conflicting_task. Correct it with `hflow label`."
        )


def _tables(source: Source, folder: str) -> list[str]:
    return [name for name in source.files(folder) if TABLE.search(name)]


def _numbers_in(name: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", name.rpartition(".")[0])))


def _slices(source: Source, name: str) -> Iterator[_TableSlice]:
    with open_table(source, name) as file:
        table = file.read(["episode_index", "task_index"], use_threads=False)
        if "episode_index" not in table.column_names:
            raise DecodeError(f"{name} has no column episode_index")
        numbers = {c: table[c].cast("int64").fill_null(-1).to_numpy() for c in table.column_names}
        columns = tuple(file.schema_arrow.names)
    tasks = numbers.get("task_index", np.full(len(table), -1))
    for episode, at in groups(numbers["episode_index"]):
        if episode >= 0:
            start, end, own = int(at[0]), int(at[-1]) + 1, tuple(dict.fromkeys(tasks[at].tolist()))
            yield _TableSlice(name, episode, episode, start, end, len(table), own, columns)


def _renumbered(dataset: _Dataset, slices: list[_TableSlice]) -> list[_TableSlice]:
    """Where tables' names and rows disagree on their episodes, the videos show which to go by."""
    renamed = [
        replace(s, episode=s.episode if (n := s.number_in_name) is None else n) for s in slices
    ]
    if dataset.info.is_v3 or renamed == slices:
        return slices
    by_rows, by_names = _count_of_videos(dataset, slices), _count_of_videos(dataset, renamed)
    is_repeated = len({each.episode for each in slices}) < len({each.episode for each in renamed})
    chosen = renamed if by_names > by_rows or is_repeated else slices
    # With as many videos under the other numbers, nothing says which are whose.
    if by_rows and (by_rows >= by_names if chosen is renamed else by_rows == by_names):
        dataset.doubt(
            (each.episode, f"{each.table} holds the rows of episode {each.episode_index}")
            for each in chosen
            if each.number_in_name not in (None, each.episode_index)
        )
    return chosen


def _count_of_videos(dataset: _Dataset, slices: Sequence[_TableSlice]) -> int:
    files = {dataset.video_file(key, rows) for key in dataset.info.video_keys for rows in slices}
    return sum(map(dataset.source.has, files))


def _one_for_each(
    dataset: _Dataset, slices: Sequence[_TableSlice], warn: Warn
) -> dict[int, _TableSlice]:
    """Of the tables that hold an episode, the one that the dataset means."""
    candidates = defaultdict(list)
    for rows in slices:
        candidates[rows.episode].append(rows)
    found = {}
    for number, own in candidates.items():
        stated = dataset.stated_file("data", number)
        meant = [
            rows
            for rows in own
            if rows.number_in_name == number or _numbers_in(rows.table)[-2:] == stated
        ]
        found[number] = chosen = (meant or own)[0]
        for other in (rows for rows in own if rows is not chosen):
            warn(f"{other.table} holds episode {number} again, and is passed over for it")
            length = dataset.listed.get(number, {}).get("length")
            if len(meant) != 1 or length not in (None, chosen.count):
                dataset.doubts[number].append(f"it has rows in {chosen.table} and {other.table}")
    return found


def _unlisted(dataset: _Dataset, found: Collection[int]) -> Iterator[Doubt]:
    """Rows that meta/episodes does not know were left over, or else one side was renumbered."""
    unlisted, absent = set(found) - dataset.listed.keys(), dataset.listed.keys() - set(found)
    if not (unlisted and dataset.listed and dataset.info.video_keys and dataset.info.is_v3):
        return
    for number in unlisted:
        yield number, "meta/episodes does not list it, so its rows may be left over"
    if absent:
        why = (
            f"the tables and meta/episodes are numbered differently: episode {min(unlisted)} is "
            f"only in the first, and episode {min(absent)} only in the second"
        )
        yield from ((number, why) for number in found if number >= min(unlisted | absent))


def _videos(
    dataset: _Dataset, key: str, found: Mapping[int, _TableSlice]
) -> dict[int, JsonObject | None]:
    """Each episode's file of a camera, and its span in it. None where that is not known."""
    files = {number: dataset.video_file(key, rows) for number, rows in found.items()}
    for number in dataset.listed.keys() - files.keys():
        if stated := dataset.stated_file(f"videos/{key}", number):
            files[number] = dataset.info.video_file(key, number, *stated)
    dataset.doubt(_renamed_videos(dataset, key, files))
    videos: dict[int, JsonObject | None] = {
        number: {"file": files[number]} if rows.count == rows.in_all else None
        for number, rows in found.items()
    }
    windows = defaultdict(list)
    for number, file in files.items():
        if span := dataset.stated_span(key, number):
            length = dataset.listed[number].get("length")
            needed_s = length / dataset.info.fps if type(length) is int else None
            windows[file].append(_Window(number, span[0], span[1], needed_s))
    half_s = 0.5 / dataset.info.fps
    for file, own in windows.items():
        own.sort(key=lambda window: window.start_s)
        _end_overruns(own, half_s)
        dataset.doubt(_overlaps(file, own, half_s))
        whole = {
            "file": file,
            "last_end_s": max(window.end_s for window in own),
            "telling_surplus_s": _telling_surplus_s(own, half_s),
        }
        videos |= {each.episode: whole | {"span_s": [each.start_s, each.end_s]} for each in own}
    return videos


def _renamed_videos(dataset: _Dataset, key: str, files: Mapping[int, str]) -> Iterator[Doubt]:
    """One file that is missing and another that nothing names: those between may have moved up."""
    missing = [name for name in files.values() if not dataset.source.has(name)]
    folder, slash, _ = dataset.info.video_file(key, 0, 0, 0).partition("/")
    if not (missing and slash and dataset.source.names(folder)):
        return
    fitting = filter(dataset.info.video_pattern(key).fullmatch, dataset.source.files(folder))
    stray = sorted(set(fitting) - set(files.values()))
    if not dataset.info.is_v3 and files.keys() <= dataset.listed.keys():  # only a table is lost
        stray = [name for name in stray if dataset.listed.keys().isdisjoint(_numbers_in(name)[-1:])]
    if stray:
        why = f"{min(missing)} is missing and no rows go with {stray[0]}, as after a renaming"
        first = min(*missing, *stray)
        yield from ((number, why) for number, name in files.items() if name >= first)


def _end_overruns(windows: Sequence[_Window], half_s: float) -> None:
    """A window whose rows fill it just up to the next one ends there, whatever is stated."""
    for window, following in itertools.pairwise(windows):
        room_s = following.start_s - window.start_s
        is_filled = window.needed_s and abs(room_s - window.needed_s) < half_s
        if is_filled and window.end_s > following.start_s + half_s:
            window.end_s = following.start_s


def _overlaps(file: str, windows: Sequence[_Window], half_s: float) -> Iterator[Doubt]:
    furthest = windows[0]
    for window in windows[1:]:
        if window.start_s < furthest.end_s - half_s:
            why = (
                f"episodes {furthest.episode} and {window.episode} claim the same frames of {file}"
            )
            yield from ((furthest.episode, why), (window.episode, why))
        furthest = max(furthest, window, key=lambda each: each.end_s)


def _telling_surplus_s(windows: Sequence[_Window], half_s: float) -> float:
    """Less video than this after the last window is too little to be an episode that was removed.

    Zero if there are gaps between the windows, which shows that they were not merely added up.
    """
    ends = [0, *(window.end_s for window in windows)]
    if any(window.start_s > end + half_s for window, end in zip(windows, ends, strict=False)):
        return 0
    return min(window.end_s - window.start_s for window in windows) / 2


def _other_task(rows: _TableSlice, listed: Listed, tasks: Mapping[int, str]) -> list[str]:
    """The tasks that meta/episodes gives it, if its rows have one that is not among them."""
    stated = listed.get(rows.episode, {}).get("tasks")
    stated = [t for t in (stated if isinstance(stated, list) else [stated]) if isinstance(t, str)]
    own = {tasks[number].strip() for number in rows.tasks if number in tasks}
    return stated if any(stated) and own and own.isdisjoint(map(str.strip, stated)) else []


def _part(
    dataset: _Dataset,
    rows: _TableSlice,
    videos: Mapping[str, JsonObject | None],
    described: JsonObject,
    context: tuple[str, ...],
) -> Part:
    info, listed = dataset.info, dataset.listed.get(rows.episode, {})
    files = (rows.table, *dict.fromkeys(video["file"] for video in videos.values() if video))
    described = described | {
        "embodiment": info.values.get("robot_type"),
        "episode_index": rows.episode,
        "source_split": info.split_of(rows.episode),
        **{key: value for key, value in listed.items() if not BOOKKEEPING.fullmatch(key)},
    }
    spans = (dataset.stated_span(key, rows.episode) for key in videos)
    return Part(
        name=f"episode_{rows.episode:06d}",
        files=files,
        context=context,
        metadata=as_fields(described),
        details={
            "episode": rows.episode_index,
            "rows": [rows.start, rows.end],
            "length": listed.get("length"),
            "videos": videos,
            "doubts": dataset.doubts[rows.episode],
        },
        size_bytes=round(rows.count / rows.in_all * sum(map(dataset.source.size, files))),
        place="".join(f" {end:.4f}" for span in spans for end in span),
    )
