"""Which episodes a dataset holds. The frame tables decide, so a bad row in `meta` costs little."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hflow.container.records import groups
from hflow.episode.metadata import as_fields
from hflow.errors import DecodeError
from hflow.importers.interface import Part, Warn
from hflow.importers.lerobot.meta import INFO, Info, Row, open_table, rows_in, tasks_in
from hflow.importers.source import Source
from hflow.units import plural, some

BOOKKEEPING = re.compile(r"(data|meta|videos)/.*|tasks|length|dataset_(from|to)_index")


@dataclass(frozen=True)
class _Rows:
    """One episode's share of a frame table."""

    table: str
    episode: int
    start: int
    end: int
    in_all: int
    first_task: int


def recognises(source: Source) -> bool:
    return True


def episodes(source: Source, warn: Warn) -> Iterator[Part]:
    info = Info.read(source)
    tasks = tasks_in(source, info, warn)
    indexes = _tables(source, "meta/episodes") if info.is_v3 else ["meta/episodes.jsonl"]
    listed = {
        episode: (name, row)
        for name in indexes
        for episode, row in rows_in(source, name, "episode_index", warn).items()
    }
    found = set()
    for table in _tables(source, "data"):
        try:
            for rows in _shares(source, table):
                if rows.episode in found:
                    warn(f"{table} holds episode {rows.episode} again, and is passed over for it")
                    continue
                found.add(rows.episode)
                index, row = listed.get(rows.episode, (None, {}))
                context = (INFO, info.tasks_file, *([index] if index else indexes))
                yield _part(source, info, rows, row, tasks, context)
        except DecodeError as error:
            warn(str(error))
    if absent := sorted(listed.keys() - found):
        warn(f"the frames of {plural(len(absent), 'episode')} are missing: {some(absent, 10)}")


def _tables(source: Source, folder: str) -> list[str]:
    top, found = source.at(folder), []
    for listing in top.walk():
        within = folder + listing.folder.uri.removeprefix(top.uri)
        for name, stat in listing.files.items():
            if name.endswith(".parquet") and not name.startswith("."):
                found.append(f"{within}/{name}")
                source.stats[found[-1]] = stat or source.stat(found[-1])
    return sorted(found)


def _shares(source: Source, name: str) -> Iterator[_Rows]:
    with open_table(source, name) as file:
        table = file.read(["episode_index", "task_index"], use_threads=False)
        if "episode_index" not in table.column_names:
            raise DecodeError(f"{name} has no column episode_index")
        numbers = {c: table[c].cast("int64").fill_null(-1).to_numpy() for c in table.column_names}
    tasks = numbers.get("task_index", np.full(len(table), -1))
    for episode, at in groups(numbers["episode_index"]):
        if episode >= 0:
            yield _Rows(name, episode, int(at[0]), int(at[-1]) + 1, len(table), int(tasks[at[0]]))


def _part(
    source: Source,
    info: Info,
    rows: _Rows,
    listed: Row,
    tasks: dict[int, str],
    context: tuple[str, ...],
) -> Part:
    videos = {key: _video(source, info, key, rows, listed) for key in info.video_keys}
    files = (rows.table, *dict.fromkeys(video["file"] for video in videos.values() if video))
    described = {
        "task": tasks.get(rows.first_task) or listed.get("tasks"),
        "embodiment": info.values.get("robot_type"),
        "episode_index": rows.episode,
        "source_split": info.split_of(rows.episode),
        **{key: value for key, value in listed.items() if not BOOKKEEPING.fullmatch(key)},
    }
    share = (rows.end - rows.start) / rows.in_all
    return Part(
        name=f"episode_{rows.episode:06d}",
        files=files,
        context=context,
        metadata=as_fields(described),
        details={
            "episode": rows.episode,
            "rows": [rows.start, rows.end],
            "length": listed.get("length"),
            "videos": videos,
        },
        size_bytes=round(share * sum(map(source.size, files))),
        place="".join(f" {end:.4f}" for v in videos.values() if v for end in v.get("span_s", ())),
    )


def _video(source: Source, info: Info, key: str, rows: _Rows, listed: Row) -> Row | None:
    """A camera's file, and the episode's span in it. None if that is not known."""

    def stated(field: str) -> Any:
        return listed.get(f"videos/{key}/{field}")

    # Short of being told, a video is numbered like its frame table.
    *_, chunk, file = 0, 0, *map(int, re.findall(r"\d+", rows.table))
    if type(stated("chunk_index")) is type(stated("file_index")) is int:
        chunk, file = stated("chunk_index"), stated("file_index")
    name = info.video_file(key, rows.episode, chunk, file)
    if not info.is_v3 and not source.has(name):  # some sets misstate how chunks are numbered
        mended = re.sub(r"chunk-\d+", f"chunk-{chunk:03d}", name)
        name = mended if source.has(mended) else name
    span = [stated("from_timestamp"), stated("to_timestamp")]
    if all(isinstance(end, int | float) and 0 <= end < 1e9 for end in span):
        return {"file": name, "span_s": span}
    return {"file": name} if rows.end - rows.start == rows.in_all else None
