"""Pages of long lists, and the queue: the part of a list that N and P can go through."""

from typing import Annotated, NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from hflow.catalog.records import Row

QUEUE_REACH = 500
"""How far the queue goes on each side of a page. The browser asks for more when it gets there."""

PageNumber = Annotated[int, Field(ge=1, le=10**9)]
Position = Annotated[int, Field(ge=0, le=10**9)]


class Page(NamedTuple):
    page: int
    pages: int
    offset: int
    total: int

    @classmethod
    def of(cls, total: int, size: int, wanted: int) -> Self:
        """The last, if there are fewer than `wanted`."""
        pages = max(-(-total // size), 1)
        page = min(wanted, pages)
        return cls(page, pages, (page - 1) * size, total)


def queue_around(first: int, count: int) -> range:
    return range(max(first - QUEUE_REACH, 0), first + count + QUEUE_REACH)


def queue_of(rows: pa.Table, page: Page, size: int, around: int | None) -> Row:
    """The queue for a page of the rows, or else the part of it that is `around` a position.

    Rows that have the same `episode_id`, and `at_ns` if there is one, are one entry.
    """
    keys = [name for name in ("episode_id", "at_ns") if name in rows.column_names]
    numbered = rows.select(keys).append_column("row", pa.array(range(len(rows)), pa.int64()))
    entries = numbered.group_by(keys).aggregate([("row", "min")]).sort_by("row_min")
    if around is None:
        around = pc.sum(pc.less(entries["row_min"], page.offset)).as_py() or 0
    part = queue_around(around, size)
    near = entries.select(keys)[part.start : part.stop].to_pylist()
    return {"entries": near, "offset": part.start, "total": len(entries)}
