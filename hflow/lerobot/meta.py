"""The `meta` folder that describes one split of a manifest to LeRobot. It holds no data."""

import json
import shutil
import uuid
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hflow.align.episode import HELD
from hflow.align.facts import facts_of, in_order_of_splits
from hflow.curate.balancing import WEIGHT
from hflow.dataset import Dataset
from hflow.dataset.index import EPISODES, ROWS
from hflow.formats.lerobot import INFO, V3, language
from hflow.formats.lerobot.info import feature, features_of, totals_of, write_json
from hflow.formats.lerobot.v3_files import EPISODES_PATH, write_words
from hflow.redaction import Redaction
from hflow.workspace import Workspace

STORAGE_FORMAT = "hflow"
LINK = "meta/hflow.json"


@dataclass(frozen=True)
class Link:
    """What the folder describes. The manifest has its version, so that it cannot change."""

    workspace: str
    manifest: str
    split: str | None
    features: dict[str, Any]
    redaction: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(**json.loads((folder / LINK).read_bytes()))

    def dataset(self, **options: Any) -> Dataset:
        manifest = Workspace(self.workspace).manifest(self.manifest)
        return manifest.dataset(
            self.split, features=self.features, redaction=Redaction(**self.redaction), **options
        )


def folder_for(dataset: Dataset) -> Path:
    """Beside the dataset's index. Processes that make it at the same time make the same."""
    manifest, features = dataset._manifest, dataset.features.to_dict()
    link = Link(
        manifest._store.root.uri,
        manifest.reference,
        dataset._split,
        features,
        asdict(dataset.redaction),
    )
    folder = dataset._index.folder / f"lerobot-{uuid.uuid5(uuid.NAMESPACE_URL, repr(link)).hex}"
    if not folder.exists():
        draft = folder.with_name(uuid.uuid4().hex)
        try:
            _write(dataset, draft)
            write_json(draft / LINK, asdict(link))
            draft.rename(folder)
        except OSError:
            if not folder.exists():
                raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return folder


def _write(dataset: Dataset, folder: Path) -> None:
    head, facts = dataset._index.head, _facts_of(dataset)
    episodes = _episodes_of(dataset, facts)
    path = folder / EPISODES_PATH.format(chunk_index=0, file_index=0)
    path.parent.mkdir(parents=True)
    pq.write_table(episodes, path)
    write_words(folder, "task", head.tasks)
    others = {HELD: feature("bool")} if head.marks_held else {}
    if head.is_weighted:
        others[WEIGHT] = feature("float32")
    if head.subtasks is not None:
        others |= dict.fromkeys((language.PERSISTENT, language.EVENTS), language.FEATURE)
    splits = {dataset._split or "train": range(len(episodes))}
    info = {
        "codebase_version": f"v{V3}",
        "storage_format": STORAGE_FORMAT,
        **totals_of(facts, splits, len(dataset), len(head.tasks), dataset.fps),
        "features": features_of(head.vectors, head.cameras, head.depth, dataset.fps, others),
    }
    write_json(folder / INFO, info)
    stated = {k: {n: v.tolist() for n, v in own.items()} for k, own in dataset.statistics.items()}
    write_json(folder / "meta/stats.json", stated)


def _facts_of(dataset: Dataset) -> pa.Table:
    """The metadata of each of its episodes."""
    manifest, own = dataset._manifest, dataset._episodes
    rows = dataset._index[EPISODES]["row"][own.start : own.stop]
    facts = facts_of(in_order_of_splits(manifest.table()), manifest).take(rows)
    return facts.rename_columns({"episode_id": "source_episode_id"})


def _episodes_of(dataset: Dataset, facts: pa.Table) -> pa.Table:
    index, own = dataset._index, dataset._episodes
    firsts, lengths = (index[EPISODES][name][own.start : own.stop] for name in ("first", "length"))
    numbers = np.split(index[ROWS]["task"][firsts[0] : dataset._rows.stop], firsts[1:] - firsts[0])
    columns = {
        "episode_index": np.arange(len(own)),
        "tasks": [[index.head.tasks[n] for n in dict.fromkeys(each.tolist())] for each in numbers],
        "length": lengths,
        "dataset_from_index": firsts - firsts[0],
        "dataset_to_index": firsts - firsts[0] + lengths,
    }
    return pa.table(dict(zip(facts.column_names, facts.columns, strict=True)) | columns)
