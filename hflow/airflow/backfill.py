"""The parameters of a run, by which it does something other than catch up with its sources."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from airflow.sdk import Param

from hflow.airflow.dag_file import anchored
from hflow.catalog.catalog import Catalog
from hflow.catalog.layout import require_workspace
from hflow.curate.query import Query
from hflow.errors import QueryError, UsageError
from hflow.run.request import Request
from hflow.run.scheduled import Dispatch
from hflow.store import Store


def parameters(steps: list[str]) -> dict[str, Param]:
    return {
        "sources": Param(
            None,
            type=["null", "array"],
            items={"type": "string"},
            description="Files, folders and URIs, in place of the DAG's sources.",
        ),
        "sql": Param(
            None,
            type=["null", "string"],
            format="multiline",
            description="A query that gives an episode_id column, in place of the DAG's sources.",
        ),
        "as_of": Param(
            None,
            type=["null", "integer"],
            minimum=0,
            description="The catalog commit on which to run that query. Default: the latest.",
        ),
        "steps": Param(
            None,
            type=["null", "array"],
            items={"type": "string", "enum": steps},
            examples=steps,
            description="Only these steps, and what they need.",
        ),
        "force": Param(False, type="boolean", description="Run steps although they have results."),
        "refresh": Param(
            False, type="boolean", description="Redo what an earlier release made differently."
        ),
    }


@dataclass(frozen=True)
class Backfill:
    sources: list[str] | None
    sql: str | None
    as_of: int | None
    steps: list[str] | None
    force: bool
    refresh: bool

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        return cls(**{name: values[name] for name in cls.__annotations__})

    def with_steps(self, usual: Request) -> Request:
        return replace(usual, steps=self.steps or (), force=self.force, refresh=self.refresh)

    def applied_to(self, usual: Request, store: Store, folder: Path) -> Request:
        request = self.with_steps(usual)
        if self.sources and self.sql:
            raise UsageError("give sources or sql, not both. A query can look at source_uri.")
        if self.sql:
            return replace(request, sources=None, episodes=self._selected(self.sql, store))
        if self.sources:
            return replace(request, sources=[anchored(each, folder) for each in self.sources])
        return request

    def continued(self, dispatched: Dispatch) -> dict[str, Any]:
        """For the next run. The catalog knows what was forced already, so that will be done."""
        as_of = dispatched.as_of if self.sql and self.as_of is None else self.as_of
        steps = self.steps and sorted({*self.steps, *dispatched.steps})
        return asdict(replace(self, as_of=as_of, steps=steps, force=False))

    def _selected(self, sql: str, store: Store) -> list[str]:
        require_workspace(store)
        rows = Query(sql).run(Catalog(store, self.as_of).reader())
        if "episode_id" not in rows.column_names:
            raise QueryError("sql must give episode_id, as in SELECT episode_id FROM episodes")
        return [str(each) for each in rows["episode_id"].unique().drop_null().to_pylist()]
