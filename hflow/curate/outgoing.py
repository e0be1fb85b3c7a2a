"""What of a manifest leaves the workspace. The stored manifest itself never changes.

Exporters, datasets and reports read an `Outgoing` as they would any manifest. So none of them can
come upon an episode that was left out, or upon the stored file of one that was redacted.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from hflow.catalog.sql import literals
from hflow.curate.manifest import ROWS, HashedFile, Manifest, checksum
from hflow.curate.rows import SERIES


@dataclass(frozen=True, repr=False)
class Outgoing(Manifest):
    _rows: pa.Table
    _copies: Mapping[str, HashedFile]
    """The file of each redacted episode, by the hash of its canonical file."""
    _dropped_topics: frozenset[str] = frozenset()
    """Evidence on these stays behind too, as a measurement of GPS may be the very place."""

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        if isinstance(manifest, cls):
            return manifest
        own = {each.name: getattr(manifest, each.name) for each in fields(manifest)}
        return cls(**own, _rows=manifest._read(ROWS), _copies={})

    def without(self, episode_ids: Collection[str]) -> Self:
        unwanted = pc.is_in(self._rows["episode_id"], pa.array(episode_ids, pa.utf8()))
        return self.with_rows(self._rows.filter(pc.invert(unwanted)), sorted(episode_ids))

    def with_rows(self, rows: pa.Table, change: object) -> Self:
        """`change` stands for the difference, in the key of whatever is cached of the rows."""
        splits = {
            name: _size(own)
            for name in self.splits
            if len(own := rows.filter(pc.field("split") == name))
        }
        key = checksum(f"{self.checksums[ROWS]} {change!r}".encode())
        return replace(
            self,
            **_size(rows),
            clips=pc.count(rows["clip"]).as_py(),
            splits=splits,
            checksums=self.checksums | {ROWS: key},
            _rows=rows,
        )

    def with_copies(self, copies: Mapping[str, HashedFile], dropped: Collection[str]) -> Self:
        """`dropped` are the topics that the copies and the rows' series no longer have."""
        narrowed = self.with_rows(self._rows, sorted(each.sha256 for each in copies.values()))
        topics = self._dropped_topics.union(dropped)
        return replace(narrowed, _copies={**self._copies, **copies}, _dropped_topics=topics)

    @property
    def _topic_stays(self) -> str:
        """A SQL condition on rows of evidence that have the column `topic`."""
        if not self._dropped_topics:
            return "true"
        return f"(topic ISNULL OR topic NOT IN {literals(sorted(self._dropped_topics))})"

    def table(self, split: str | None = None) -> pa.Table:
        rows = super().table(split)
        if not self._copies:
            return rows
        uris = [self._file(sha256).location.uri for sha256 in rows["sha256"].to_pylist()]
        rows = rows.set_column(1, "uri", pa.array(uris, pa.utf8()))
        if SERIES not in rows.column_names:
            return rows
        root = self._store.root.uri
        series = [  # a copy does not lie in the workspace, so its own place does not lead to them
            own if uri.endswith(key) else own and [(topic, f"{root}/{each}") for topic, each in own]
            for uri, key, own in zip(
                uris, rows["path"].to_pylist(), rows[SERIES].to_pylist(), strict=True
            )
        ]
        at = rows.column_names.index(SERIES)
        return rows.set_column(at, SERIES, pa.array(series, rows[SERIES].type))

    @cached_property
    def _redacted_episodes(self) -> set[str]:
        is_redacted = pc.is_in(self._rows["sha256"], pa.array(self._copies, pa.utf8()))
        return set(self._rows["episode_id"].filter(is_redacted).to_pylist())

    def _file(self, sha256: str) -> HashedFile:
        return self._copies.get(sha256) or super()._file(sha256)

    def _read(self, file: str) -> pa.Table:
        return self._rows if file == ROWS else super()._read(file)


def _size(rows: pa.Table) -> dict[str, Any]:
    hours = (pc.sum(rows["duration_s"]).as_py() or 0) / 3600
    return {"episodes": pc.count_distinct(rows["episode_id"]).as_py(), "hours": hours}
