"""The files of one split."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hflow.importers.rlds import tfrecord
from hflow.importers.rlds.shards import USUAL_TEMPLATE, shard_name

SHARD_BYTES = 256 << 20


@dataclass
class Shards:
    """Records, joined into shards. Those are named once it is known how many there are."""

    lengths: dict[Path, int] = field(default_factory=dict)
    payload_bytes: int = 0

    def add(self, record: Path) -> None:
        self.payload_bytes += record.stat().st_size - tfrecord.FRAMING_BYTES
        last = next(reversed(self.lengths), None)
        if last is None or last.stat().st_size + record.stat().st_size > SHARD_BYTES:
            self.lengths[record] = 1
            return
        with record.open("rb") as source, last.open("ab") as target:
            shutil.copyfileobj(source, target)
        record.unlink()
        self.lengths[last] += 1

    def finish(self, dataset: str, split: str) -> dict[str, Any]:
        for at, path in enumerate(self.lengths):
            name = shard_name(USUAL_TEMPLATE, dataset, split, at, len(self.lengths))
            path.rename(path.with_name(name))
        return {
            "name": split,
            "shardLengths": [str(count) for count in self.lengths.values()],
            "numBytes": str(self.payload_bytes),
            "filepathTemplate": USUAL_TEMPLATE,
        }
