"""The SQL box, and downloads of what it finds."""

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from hflow.catalog.messages.definitions import COLUMNS
from hflow.ui.responses import as_json
from hflow.ui.server_state import State

router = APIRouter(prefix="/api/sql")


class SqlBody(BaseModel):
    sql: str = Field(max_length=1_000_000)


@router.post("")
def table(state: State, query: SqlBody) -> Response:
    return as_json(state.sandbox.run("table", query.sql))


@router.post("/csv")
def csv(state: State, query: SqlBody) -> Response:
    """The file's `text`, and the query's `warnings`."""
    return as_json(state.sandbox.run("csv", query.sql))


@router.get("/views")
def views(state: State) -> Response:
    query = """
        SELECT table_name AS view, list(column_name ORDER BY ordinal_position) AS columns
        FROM information_schema.columns WHERE table_schema = 'main'
        GROUP BY view ORDER BY view <> 'episodes', view"""
    inside = [{"view": view, "columns": list(columns)} for view, columns in COLUMNS.items()]
    return as_json(state.catalog().reader().fetch(query) + inside)
