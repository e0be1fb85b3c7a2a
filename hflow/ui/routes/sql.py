"""The SQL box, and downloads of what it finds."""

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from hflow.ui.answers import as_json
from hflow.ui.desk import TheDesk

router = APIRouter(prefix="/api/sql")


class Query(BaseModel):
    sql: str = Field(max_length=1_000_000)


@router.post("")
def table(desk: TheDesk, query: Query) -> Response:
    return as_json(desk.sandbox.run("table", query.sql))


@router.post("/csv")
def csv(desk: TheDesk, query: Query) -> Response:
    """With a byte order mark, without which Excel does not take it for UTF-8."""
    text = desk.sandbox.run("csv", query.sql)
    return Response(text.encode("utf-8-sig"), media_type="text/csv")


@router.get("/views")
def views(desk: TheDesk) -> Response:
    query = """
        SELECT table_name AS view, list(column_name ORDER BY ordinal_position) AS columns
        FROM information_schema.columns WHERE table_schema = 'main'
        GROUP BY view ORDER BY view <> 'episodes', view"""
    return as_json(desk.catalog().reader().fetch(query))
