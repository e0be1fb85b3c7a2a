"""Which of an export's files hold one row of its manifest, and no other.

A file is a row's if its path has the episode's id, or the number that its format gave the row.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import pyarrow as pa

from hflow.align.facts import in_order_of_splits
from hflow.catalog.deliveries import Place

LISTING = "hflow_episodes.jsonl"
ID_DIGITS = 12
"""The fewest that a format puts in a file's name."""
BY_ID, CLIP = re.compile(rf"(?<![0-9a-f])[0-9a-f]{{{ID_DIGITS}}}"), re.compile(r"[-c](\d+)")
BY_NUMBER = re.compile(r"(?:(.+)/)?episode_(\d+)[./].+")
"""The last file or folder of such a name, since a user may call a camera or a split so too."""


def places_of(rows: pa.Table) -> list[Place]:
    return list(zip(rows["episode_id"].to_pylist(), rows["clip"].to_pylist(), strict=True))


def numbers_by_episode(rows: pa.Table) -> dict[str, list[int]]:
    """Where each episode's rows are in the table, so that its file is opened once for them all."""
    numbers = defaultdict(list)
    for number, episode_id in enumerate(rows["episode_id"].to_pylist()):
        numbers[episode_id].append(number)
    return numbers


def files_by_row(
    format: str, rows: pa.Table, folder: Path, hashes: Mapping[str, str]
) -> dict[Place, dict[str, str]]:
    """Each row's files with their hashes. A file of a whole episode counts for all its clips."""
    find = _by_number if format in ("hdf5", "lerobot", "rosbag2") else _by_id
    files = defaultdict[Place, dict[str, str]](dict)
    for place, path in find(format, rows, folder, hashes):
        files[place][path] = hashes[path]
    return files


def listed_episodes(file: Path) -> Iterator[tuple[str, Place]]:
    """The split and the row of each episode of an aligned export, in order."""
    with file.open("rb") as lines:
        for line in map(json.loads, lines):
            yield line["split"], (line["source_episode_id"], line["clip"])


def _by_id(
    format: str, rows: pa.Table, folder: Path, paths: Iterable[str]
) -> Iterator[tuple[Place, str]]:
    by_start = defaultdict[str, list[Place]](list)
    for place in places_of(rows):
        by_start[place[0][:ID_DIGITS]].append(place)
    for path in paths:
        for match in BY_ID.finditer(path):
            for episode_id, clip in by_start.get(match[0], ()):
                digits = (
                    len(episode_id) if path.startswith(episode_id, match.start()) else ID_DIGITS
                )
                number = CLIP.match(path, match.start() + digits)
                if clip is None or number is None or clip == int(number[1]):
                    yield (episode_id, clip), path


def _by_number(
    format: str, rows: pa.Table, folder: Path, paths: Iterable[str]
) -> Iterator[tuple[Place, str]]:
    """HDF5 counts within each split's folder, and the others through all of them."""
    if format == "rosbag2":
        listed = [("", place) for place in places_of(in_order_of_splits(rows))]
    else:
        listed = list(listed_episodes(folder / LISTING))
    counts, in_split = Counter[str](), {}
    for split, place in listed:
        in_split[split, counts[split]] = place
        counts[split] += 1
    for path in paths:
        if match := BY_NUMBER.fullmatch(path):
            split, number = match[1], int(match[2])
            yield in_split[split, number] if split and format == "hdf5" else listed[number][1], path
