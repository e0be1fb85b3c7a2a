"""LeRobot v3.0, with a frame table and a video of each camera for every episode."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hflow.exporters.aligned.dataset import Dataset
from hflow.exporters.job import Job
from hflow.exporters.lerobot import meta
from hflow.exporters.lerobot.episode import row_of, write_frames, write_videos
from hflow.exporters.lerobot.statistics import Summary
from hflow.units import plural

EPISODES_AT_ONCE = 1000
LONGEST_EXACT_S = 1024
"""Past this, two float32 times may differ by more than LeRobot's default tolerance."""


def write(job: Job) -> None:
    dataset = Dataset(job)
    features = meta.features_of(dataset)
    tasks: dict[str, int] = {}
    pooled: dict[str, Summary] = {}

    def rows() -> Iterator[dict[str, Any]]:
        for draft in dataset.each(lambda entry: write_videos(job.folder, dataset, entry)):
            summaries = write_frames(job.folder, draft, tasks)
            yield row_of(draft, summaries, dataset.fps)
            for key, summary in summaries.items():
                summary.thin(dataset.frames, seed=draft.index)
                if pooled.setdefault(key, summary) is not summary:
                    pooled[key].add(summary)

    _write_episodes(job.folder / meta.EPISODES_PATH, rows(), dataset.facts.schema)
    stats = {key: each.stated(features[key]["dtype"] == "video") for key, each in pooled.items()}
    meta.write_json(job.folder / "meta/stats.json", stats)
    meta.write_tasks(job.folder, list(tasks))
    meta.write_info(job.folder, dataset, len(tasks))
    if dataset.cameras:
        _report_on_video(job, dataset)
    dataset.close()


def _write_episodes(path: Path, rows: Iterator[dict[str, Any]], facts: pa.Schema) -> None:
    first = next(rows)
    schema = pa.unify_schemas([pa.Table.from_pylist([first]).schema, facts])
    rows = itertools.chain([first], rows)
    path.parent.mkdir(parents=True)
    with path.open("wb") as file, pq.ParquetWriter(file, schema) as writer:
        while batch := list(itertools.islice(rows, EPISODES_AT_ONCE)):
            writer.write_table(pa.Table.from_pylist(batch, schema))


def _report_on_video(job: Job, dataset: Dataset) -> None:
    encoded = dataset.account.encoded
    copied = dataset.frames * len(dataset.cameras) - encoded
    job.report.notes.append(f"Video: {plural(copied, 'frame')} copied, {encoded:,} encoded again")
    if dataset.longest / dataset.fps > LONGEST_EXACT_S:
        job.report.warnings.append(
            f"an episode lasts over {LONGEST_EXACT_S:,} s, where LeRobot's float32 times are "
            "coarse. Open the dataset with tolerance_s=0.005"
        )
