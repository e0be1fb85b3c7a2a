"""Queries over one snapshot. A view is set up only when a query mentions it.

DuckDB does not leave out joins whose columns go unused, so `episodes` is written anew for each
query, with just the columns that the query names. Where the workspace has a derived table, those
come from there, and only what has changed since comes from the log.
"""

import hashlib
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import duckdb

from hflow.catalog.database import (
    catalog_query,
    kept_rows,
    private_connection,
    shared_connection,
    users_query,
)
from hflow.catalog.definition import Definition
from hflow.catalog.derived import is_large
from hflow.catalog.derived_rows import DerivedRows
from hflow.catalog.gates import are_repeatable
from hflow.catalog.log import Snapshot
from hflow.catalog.messages.definitions import MENTION, SPANS, MessageViews, created_by
from hflow.catalog.records import Row
from hflow.catalog.sql import View, literal, literals, unpatterned
from hflow.catalog.syntax import OWN_TABLES, columns_named, is_one_select
from hflow.catalog.tables import BULKY_TABLES, TABLES
from hflow.catalog.views import MACROS, Views
from hflow.errors import QueryError
from hflow.progress import OnProgress
from hflow.store import Store

if TYPE_CHECKING:
    import pyarrow as pa

WORD = re.compile(r"(?:stored\.)?\w+")
LOOKS_AT_DUCKDB = re.compile(
    r"^(?!\W*(select|with|from)\b)|\b(information_schema|(duckdb|pg|pragma|sqlite)_\w+|show"
    r"|describe|query|query_table|memory)\b"
)
"""In a query that may need views which it does not name, or see what else is in its DuckDB."""
MOST_SPELLED_OUT = 32
KEPT = {"stored.judgements", *(f"stored.{table}" for table in TABLES if table not in BULKY_TABLES)}
MOST_ROWS_KEPT = 20_000
"""Planning a query on a catalog this small costs more than running it. So the rows of the `KEPT`
views stay in memory, for all the readers of the process."""


class Reader:
    """For one thread at a time."""

    def __init__(
        self,
        store: Store,
        snapshot: Snapshot,
        pipeline: Definition | None,
        only: Collection[str] | None = None,
        *,
        is_whole: bool = True,
    ) -> None:
        """`only` hides all other episodes. A snapshot that is not whole lacks some files."""
        self.store, self.snapshot, self.pipeline = store, snapshot.copy(), pipeline
        self._only = None if only is None else frozenset(only)
        self._last_about: Reader | None = None
        self._is_private = self._is_confined = False
        self._is_small = sum(file.rows for file in snapshot.files.values()) <= MOST_ROWS_KEPT
        self.unread_episodes: set[str] | None = None
        """Those that SQL on messages leaves out. By default, all that are revoked by now."""
        self._given: dict[str, pa.Table] = {}
        self._use(shared_connection())
        self._derived: DerivedRows | None = None
        if only is None and is_whole and is_large(snapshot):
            read_log = partial(read_episodes, store, pipeline)
            self._derived = DerivedRows(store, self.snapshot, pipeline, read_log)
        condition = None if only is None else self.among("episode_id", only)
        self._views = Views(store, self.snapshot, pipeline, store.cached, condition, self._derived)

    def only(self, episodes: Collection[str]) -> "Reader":
        """The views of these episodes alone, on just the files that may hold them."""
        episodes = episodes if self._only is None else self._only.intersection(episodes)
        snapshot = self._derived.snapshot_of(episodes) if self._derived else self.snapshot
        return Reader(self.store, snapshot, self.pipeline, episodes)

    def about(self, episodes: Collection[str] | None) -> "Reader":
        """The quickest reader for a question about these episodes. It may hide the others."""
        if episodes is None or self._derived is None:
            return self
        last = self._last_about
        if not (last and last._only is not None and last._only.issuperset(episodes)):
            last = self._last_about = self.only(episodes)
        return last

    def since(self, commit: int) -> "Reader":
        """On just the files that may hold rows of this commit or a later one."""
        files = {key: file for key, file in self.snapshot.files.items() if file.commit >= commit}
        snapshot = replace(self.snapshot, files=files)
        return Reader(self.store, snapshot, self.pipeline, self._only, is_whole=False)

    def has_lost_files(self) -> bool:
        """Whether the derived table that it reads has been deleted since."""
        return bool(self._derived and self._derived.is_deleted())

    def fetch(self, query: str, *parameters: object) -> list[Row]:
        """The rows of a query of our own."""
        return list(self.stream(query, *parameters))

    def stream(self, query: str, *parameters: object) -> Iterator[Row]:
        with catalog_query():
            self._create_views_for(query)
            cursor = self._connection.cursor().execute(f"USE {self._database}; {query}", parameters)
            names = [column[0] for column in cursor.description]
            while rows := cursor.fetchmany(10_000):
                yield from (dict(zip(names, row, strict=True)) for row in rows)

    def select(
        self,
        query: str,
        on_progress: OnProgress | None = None,
        on_warning: Callable[[str], None] = lambda warning: None,
    ) -> duckdb.DuckDBPyRelation:
        """A user's query. It stays valid until this reader is given another."""
        if is_one_select(query):
            with catalog_query():
                self._create_views_for(query)
        else:
            self._create_all_views()
        messages = self._messages_for(query, on_progress)
        for warning in messages.warnings:
            on_warning(warning)
        with users_query(messages.hints):
            try:
                relation = self._run(query, messages)
            except (duckdb.BinderException, duckdb.CatalogException):
                if not is_one_select(query):  # a part of it may have run
                    raise
                self._create_all_views()  # so that the error can suggest the right name
                relation = self._run(query, messages)
        if relation is None:
            raise QueryError("the SQL gives no rows; end it with a SELECT")
        return relation

    def episode_columns(self) -> list[str]:
        """Those of the view `episodes`."""
        return self._views.columns.shown

    def episode_rows(self, names: Sequence[str]) -> duckdb.DuckDBPyRelation:
        """`episode_id` and these `EpisodeColumns`."""
        with catalog_query():
            view = self._views.rows_of(names)
            self._set_up(view, None)
            return self._connection.sql(view.sql)

    def join(
        self, rows: duckdb.DuckDBPyRelation, other: "pa.Table", how: Literal["inner", "semi"]
    ) -> duckdb.DuckDBPyRelation:
        """Join rows of this reader with a table, using the table's first column. Read it once.

        DuckDB keeps in memory the side that it takes to be smaller. It is not told the size of a
        stream, so that is always the table, and never the catalog.
        """
        stream = self._connection.from_arrow(other.to_reader())
        return rows.join(stream, other.column_names[0], how)

    def confine(self, folders: Collection[Path], memory_bytes: int) -> None:
        """For good: no file outside the folders, no extension, and no change of settings."""
        if self._is_confined:
            return
        self._move_to_private_instance()
        self._is_confined = True
        inside = [spell(f"{folder}/") for folder in folders for spell in (str, unpatterned)]
        self._connection.execute(f"""
            SET allowed_directories = [{", ".join(map(literal, inside))}];
            SET memory_limit = '{memory_bytes}B';
            SET temp_directory = '';
            SET autoload_known_extensions = false;
            SET enable_external_access = false;
            SET lock_configuration = true""")

    def settle_statuses(self) -> None:
        """Judge the gates now and keep the outcome, for a caller with several queries to ask."""
        if self._derived and self._derived.held(["status"]):
            return
        with catalog_query():
            self._create(["stored.judgements"], None)
            self._connection.execute("""
                CREATE TABLE IF NOT EXISTS stored.settled AS FROM stored.judgements;
                CREATE OR REPLACE VIEW stored.judgements AS FROM stored.settled""")

    def has_rows_in(self, table: str) -> bool:
        """The log tells, so a question about an empty table need not be asked."""
        return any(file.table == table for file in self.snapshot.files.values())

    def among(self, column: str, values: Iterable[str] | None) -> str:
        """A condition that holds for any number of values, or for all if there is no list."""
        if values is None:
            return "true"
        if len(values := list(values)) <= MOST_SPELLED_OUT:
            return f"{column} IN {literals(values)}" if values else "false"
        import pyarrow as pa

        # Kept rows go by their SQL, so that must tell the values.
        name = f"stored.scope_{hashlib.sha256(repr(values).encode()).hexdigest()[:32]}"
        self._give({name: pa.table({"value": pa.array(values, pa.utf8())})})
        return f"{column} IN (FROM {name})"

    def _give(self, tables: Mapping[str, "pa.Table"]) -> None:
        """Create those that are new."""
        for name in tables.keys() - self._given.keys():
            self._given[name] = tables[name]
            self._connection.from_arrow(tables[name]).create(name)

    def _messages_for(self, query: str, on_progress: OnProgress | None) -> MessageViews:
        if not MENTION.search(query):
            return MessageViews()
        from hflow.catalog.catalog import revoked_now
        from hflow.catalog.messages.uses import uses_in
        from hflow.catalog.messages.views import message_views

        with catalog_query():
            self._connection.execute(SPANS)
            self._create(["stored.episodes"], None)
            ask = self._connection.sql
            if not (found := uses_in(query, ask)).uses:
                return MessageViews([SPANS])
            if (unread := self.unread_episodes) is None:
                unread = revoked_now(self.store, None)
            return message_views(query, found, self.store, ask, self.fetch, unread, on_progress)

    def _run(self, query: str, messages: MessageViews) -> duckdb.DuckDBPyRelation | None:
        """What the query creates takes the place of anything of ours by that name."""
        if messages.statements:
            self._connection.execute(";".join(messages.statements))
        tables, macros = (set(), set()) if is_one_select(query) else created_by(query)
        for name in tables.intersection(self._views):
            self._connection.execute(f"DROP VIEW IF EXISTS {name}")
            self._created.discard(name)
        for name in macros & OWN_TABLES:
            self._connection.execute(f"DROP MACRO TABLE IF EXISTS {name}")
        return self._connection.sql(query)

    def _use(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection, self._created = connection, set[str]()
        setting_up = f"CREATE SCHEMA stored; {MACROS} SELECT current_database()"
        ((self._database,),) = connection.execute(setting_up).fetchall()
        for name, values in self._given.items():
            connection.from_arrow(values).create(name)

    def _move_to_private_instance(self) -> None:
        if not self._is_private:
            self._is_private = True
            self._use(private_connection())

    def _create_views_for(self, query: str) -> None:
        mentioned = [word for word in WORD.findall(query.lower()) if word in self._views]
        if LOOKS_AT_DUCKDB.search(re.sub(r"'[^']*'", "", query.lower())):
            self._create_all_views()
        elif "episodes" in mentioned:
            self._created.discard("episodes")
            self._create(mentioned, columns_named(query))
        else:
            self._create(mentioned, None)

    def _create_all_views(self) -> None:
        self._move_to_private_instance()
        self._created.discard("episodes")
        with catalog_query():
            self._create(list(self._views), None)

    def _create(self, names: Iterable[str], columns: set[str] | None) -> None:
        """Binding a view now would do that work twice, but DuckDB needs it to list the columns."""
        option = "" if self._is_private else "WITH (defer_binding)"
        for name in (name for name in names if name not in self._created):
            definition = partial(self._definition, name, columns)
            if self._keeps(name):
                sql = kept_rows(self._connection, self._views.key_of(name), definition)
            else:
                sql = definition()
            self._connection.execute(f"CREATE OR REPLACE VIEW {name} {option} AS {sql}")
            self._created.add(name)

    def _keeps(self, name: str) -> bool:
        lasts = name != "stored.judgements" or are_repeatable(self.pipeline)
        return name in KEPT and self._is_small and not self._is_private and lasts

    def _definition(self, name: str, columns: set[str] | None) -> str:
        """With the views that it reads set up."""
        view = self._views.view(name, columns)
        self._set_up(view, columns)
        return view.sql

    def _set_up(self, view: View, columns: set[str] | None) -> None:
        self._create(view.reads, columns)
        self._give(self._derived.changed_rows if self._derived else {})


def read_episodes(
    store: Store,
    pipeline: Definition | None,
    snapshot: Snapshot,
    episodes: Collection[str],
    names: Sequence[str],
) -> "pa.Table":
    """`episode_id` and some `EpisodeColumns` of these episodes, from the log alone."""
    with catalog_query():
        return Reader(store, snapshot, pipeline, episodes).episode_rows(names).to_arrow_table()


def as_plain_sql(store: Store, snapshot: Snapshot) -> str:
    """Statements that give any DuckDB the views, reading the files where they are."""
    views = Views(store, snapshot, snapshot.pipeline, lambda key: store / key)
    statements = (
        f"CREATE OR REPLACE VIEW {name} AS {definition};" for name, definition in views.in_order()
    )
    head = f"-- The catalog as of commit {snapshot.commit}\nCREATE SCHEMA IF NOT EXISTS stored;"
    return "\n".join([head, MACROS, *statements]) + "\n"
