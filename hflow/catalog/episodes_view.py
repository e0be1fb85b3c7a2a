"""The `episodes` view: a row for each episode, with its status, metadata and measurements."""

import itertools
import re
from collections.abc import Callable, Collection, Sequence

from hflow.catalog.columns import Column
from hflow.catalog.definition import RESERVED_COLUMNS, STANDARD_FIELDS
from hflow.catalog.sql import View, identifier, literal, literals

RANKED = {"labelled": "stored.labelled", "outside": "stored.episodes", "own": "stored.last_ingests"}
"""Where metadata comes from, the first that has a field winning."""
TRIMMED_TASK = (
    "if(outside.metadata['task'] = own.metadata['task_before_trim'], "
    "own.metadata['task_after_trim'], NULL)"
)
"""It takes the place of a task from outside that a trim has cut away. See `episode.tasks`."""
ALL_FIELDS = f"""if(
    labelled.metadata ISNULL AND cardinality(outside.metadata) = 0 AND own.metadata NOTNULL,
    own.metadata,
    map_concat(
        own.metadata, outside.metadata,
        if({TRIMMED_TASK} NOTNULL, MAP {{'task': {TRIMMED_TASK}}}, NULL), labelled.metadata
    )
)"""
"""DuckDB is slow to merge maps, so they are merged only where there are several."""
RECORDED_AT = "make_timestamp(if(own.start_ns >= 946684800e9, own.start_ns // 1000, NULL))"
"""A log time before 2000 counts from a start-up or a file's zero, and tells no date."""
OF_THE_FILE = {
    "#path": "file.object",
    "#size_bytes": "file.size_bytes",
    "#duration_s": "file.duration_s",
    "#start_ns": "file.start_ns",
}
"""Columns that `episodes` does not show, about the current canonical file."""
FILE_TIMES = """"#duration_s" AS duration_s, "#start_ns" AS start_ns,
    "#start_ns" + round("#duration_s" * 1e9)::BIGINT + 1 AS end_ns"""

RowsOf = Callable[[Sequence[str]], View]
"""Gives a query for `episode_id` and some other `EpisodeColumns`, with a row for each episode."""


class EpisodeColumns:
    """What is known of each episode under one pipeline, and how it follows from the log."""

    def __init__(
        self, active_keys: str, fields: Collection[str], measurements: dict[str, Column]
    ) -> None:
        self._active_keys, self._fields = active_keys, field_columns(fields, measurements)
        self._measured = {c.name: c for n, c in measurements.items() if n not in RESERVED_COLUMNS}
        self._values = {
            "source_uri": "outside.source_uri",
            "sha256": "file.sha256",
            "status": "judged.status",
            "reasons": "judged.reasons",
            "duration_s": "own.duration_s",
            **{name: _field(name, field) for name, field in self._fields.items()},
            **{n: f"step_{c.step.key}.{identifier(n)}" for n, c in self._measured.items()},
            "source_format": "outside.source_format",
            "source_part": "outside.source_part",
            "recorded_at": RECORDED_AT,
            "tags": "coalesce(tagged.tags, [])",
            "metadata": ALL_FIELDS,
            **OF_THE_FILE,
        }
        self.names = list(self._values)
        first, *others = (name for name in self.names if name not in OF_THE_FILE)
        self.shown = ["episode_id", first, "uri", *others]
        """The columns of `episodes`."""

    def from_log(self, names: Sequence[str]) -> View:
        """It joins no more than these columns need."""
        picked = "".join(
            f", metadata[{literal(self._fields[name])}] AS {identifier(f'#{name}')}"
            for name in names
            if name in self._fields
        )
        tagged = f"""
            SELECT episode_id, list_sort(list_distinct(flatten(list(tags)))) AS tags
            FROM stored.live_results WHERE len(tags) > 0 AND step_key IN {self._active_keys}
            GROUP BY episode_id"""
        parts = {
            **{name: View(f"SELECT *{picked} FROM {of}", (of,)) for name, of in RANKED.items()},
            "file": View("FROM stored.current_ingests", ("stored.current_ingests",)),
            "judged": View("FROM stored.judgements", ("stored.judgements",)),
            "tagged": View(tagged, ("stored.live_results",)),
        }
        measured = (column for name, column in self._measured.items() if name in names)
        for key, own in itertools.groupby(measured, lambda column: column.step.key):
            parts[f"step_{key}"] = _measured_by(key, list(own))
        selected = "".join(f", {self._values[name]} AS {identifier(name)}" for name in names)
        aliases = set(re.findall(r"(\w+)\.", selected))
        first = "judged" if "judged" in aliases else "outside"  # either has every episode
        base, joined = parts.pop(first), {n: part for n, part in parts.items() if n in aliases}
        joins = "".join(
            f"\nLEFT JOIN ({part.sql}) AS {name} USING (episode_id)"
            for name, part in joined.items()
        )
        reads = tuple(name for part in (base, *joined.values()) for name in part.reads)
        return View(f"SELECT episode_id{selected} FROM ({base.sql}) AS {first}{joins}", reads)


def episodes_view(
    root: str, columns: EpisodeColumns, rows_of: RowsOf, wanted: set[str] | None
) -> View:
    """With `wanted`, it has only the columns of those lower-case names."""
    shown = [name for name in columns.shown[1:] if not wanted or name.lower() in wanted]
    rows = rows_of(["#path" if name == "uri" else name for name in shown])
    values = (f'{root} || "#path" AS uri' if n == "uri" else identifier(n) for n in shown)
    return View(f"SELECT {', '.join(['episode_id', *values])} FROM ({rows.sql})", rows.reads)


def files_view(rows_of: RowsOf) -> View:
    """The current canonical files."""
    rows = rows_of(["sha256", *OF_THE_FILE])
    sql = f"""
        SELECT episode_id, "#path" AS path, sha256, "#size_bytes" AS size_bytes,
            {FILE_TIMES}
        FROM ({rows.sql}) WHERE "#path" NOTNULL"""
    return View(sql, rows.reads)


def field_columns(fields: Collection[str], measurements: Collection[str]) -> dict[str, str]:
    """Metadata fields by the name of their column. One whose name is taken gets `meta_` first."""
    columns: dict[str, str] = {}
    taken = {*RESERVED_COLUMNS, *measurements}
    for field in dict.fromkeys([*STANDARD_FIELDS, *sorted(fields)]):
        name = field
        while name in taken or name in columns or (name != field and name in fields):
            name = f"meta_{name}"
        columns[name] = field
    return columns


def _field(name: str, field: str) -> str:
    """Fields are text, except `success`."""
    ranked = [f"{alias}.{identifier(f'#{name}')}" for alias in RANKED]
    ranked[1:1] = [TRIMMED_TASK] * (field == "task")
    value = f"coalesce({', '.join(ranked)})"
    return f"TRY_CAST({value} AS BOOLEAN)" if field == "success" else value


def _measured_by(step_key: str, columns: list[Column]) -> View:
    sql = f"""
        SELECT episode_id, {", ".join(f"{c.worst} AS {identifier(c.name)}" for c in columns)}
        FROM stored.live_measurements
        WHERE step_key = {literal(step_key)} AND name IN {literals(c.name for c in columns)}
        GROUP BY episode_id"""
    return View(sql, ("stored.live_measurements",))
