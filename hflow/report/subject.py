"""What a report is about, and the one way by which the catalog's text gets into it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import pyarrow as pa

from hflow.catalog.catalog import Catalog
from hflow.catalog.columns import columns_by_name
from hflow.catalog.database import catalog_query
from hflow.catalog.gates import bound_gates
from hflow.catalog.meanings import gate_meanings
from hflow.curate.manifest import Manifest
from hflow.curate.manifest_store import origins_of
from hflow.store import Store


class NameReplacer(Protocol):
    """Takes people's names out of text."""

    def text(self, text: str) -> str: ...

    def topic(self, topic: str) -> str: ...

    def sql(self, sql: str) -> str: ...

    def table(self, table: pa.Table) -> pa.Table: ...


class CatalogPart:
    """Some episodes, or all, as of one commit. A merged manifest has several parts."""

    def __init__(self, catalog: Catalog, episode_ids: Iterable[str] | None = None) -> None:
        self.commit, self.pipeline = catalog.snapshot.commit, catalog.snapshot.pipeline
        self.columns = columns_by_name(catalog.snapshot, self.pipeline)
        self.gates = bound_gates(catalog.snapshot, self.pipeline)
        self.meanings = gate_meanings(catalog.snapshot, self.pipeline)
        self._reader = catalog.reader()
        self._reader.settle_statuses()
        self._scope = self._reader.among("episode_id", episode_ids)

    def select(self, query: str) -> pa.Table:
        """The rows that are about its own episodes."""
        with catalog_query():
            own = self._reader.select(f"SELECT * FROM ({query}) WHERE {self._scope}")
            return own.to_arrow_table()


@dataclass(frozen=True)
class Subject:
    catalog: Catalog
    manifest: Manifest | None = None
    disguise: NameReplacer | None = None
    """Given for a report that goes to outsiders."""

    @property
    def store(self) -> Store:
        return self.catalog.store

    @property
    def is_internal(self) -> bool:
        """Only then may it show sources, queries and steps' messages, which hold paths."""
        return self.disguise is None

    @cached_property
    def parts(self) -> list[CatalogPart]:
        if self.manifest is None:
            return [CatalogPart(self.catalog)]
        origins = origins_of(self.store, self.manifest)
        return [CatalogPart(Catalog(self.store, origin.commit), ids) for origin, ids in origins]

    def gather(self, rows_of: Callable[[CatalogPart], pa.Table]) -> pa.Table:
        """Every part's rows as they may be shown, with the part's number."""
        tables = map(rows_of, self.parts)
        joined = pa.concat_tables(
            (t.append_column("part", pa.repeat(n, len(t))) for n, t in enumerate(tables)),
            promote_options="permissive",
        )
        shown = self.disguise.table(joined) if self.disguise else joined
        return shown.rename_columns(joined.column_names)

    def text(self, text: str) -> str:
        return self.disguise.text(text) if self.disguise else text

    def topic(self, topic: str) -> str:
        return self.disguise.topic(topic) if self.disguise else topic

    def sql(self, sql: str) -> str:
        return self.disguise.sql(sql) if self.disguise else sql
