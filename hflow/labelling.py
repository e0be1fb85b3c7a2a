"""People's labels, from what they type or a spreadsheet saves to what the catalog keeps."""

import re
from collections.abc import Collection, Mapping

from hflow.catalog.catalog import Catalog
from hflow.catalog.columns import columns_by_name
from hflow.catalog.definition import DISCARDED, RESERVED_COLUMNS
from hflow.catalog.episodes_view import field_columns
from hflow.catalog.lookup import Fits, find_episodes, only_episode
from hflow.episode.metadata import as_fields, field_name
from hflow.errors import UsageError
from hflow.spreadsheet import read_table
from hflow.store import Location
from hflow.text import TRUTHS
from hflow.units import listed

Labels = dict[str, str | None]

KEY_COLUMNS = ("episode_id", "episode", "source_uri", "recording", "file", "filename", "file_name")
NUMBER_IN_DISGUISE = re.compile(r"\d[.,]\d+e\+\d+", re.IGNORECASE)
MOST_PROBLEMS = 10


def as_labels(fields: Mapping[str, object], catalog: Catalog) -> Labels:
    """An empty value withdraws a label."""
    return _LabelColumns(catalog).labels(fields)


def read_labels(
    file: Location, catalog: Catalog, encoding: str | None = None
) -> tuple[dict[str, Labels], list[str]]:
    """A spreadsheet's labels by episode, and the columns that were passed over.

    An empty cell says nothing. Columns that the catalog works out itself are passed over, so that
    the output of `hflow sql --format csv` can be edited and read back.
    """
    lines, columns = read_table(file, KEY_COLUMNS, encoding=encoding), _LabelColumns(catalog)
    headings = dict.fromkeys(name for line in lines for name in line.cells)
    key = next((name for name in KEY_COLUMNS if name in headings), KEY_COLUMNS[0])
    passed_over = [name for name in headings if name != key and name in columns.computed]
    fits = find_episodes(catalog.reader(), {line.cells.get(key, "") for line in lines})
    labels: dict[str, Labels] = {}
    problems = []
    for line in lines:
        try:
            episode_id = episode_of(line.cells.get(key), key, fits)
            given = columns.labels(_without(line.cells, {key, *passed_over}))
            for name, value in given.items():
                if (earlier := labels.setdefault(episode_id, {}).setdefault(name, value)) != value:
                    raise UsageError(f"{name} is {value!r}, but {earlier!r} further up. Keep one.")
        except UsageError as error:
            problems.append(f"line {line.number}: {error}")
    if problems:
        head = f"{file}: nothing was recorded. Mend these, and give the file again:"
        raise UsageError("\n".join([head, *listed(problems, MOST_PROBLEMS)]))
    return labels, passed_over


class _LabelColumns:
    """What the columns of `episodes` stand for."""

    def __init__(self, catalog: Catalog) -> None:
        pipeline = catalog.snapshot.pipeline
        measured = columns_by_name(catalog.snapshot, pipeline)
        added = pipeline.added.measurements if pipeline else ()
        self._yielding = {n for n, c in measured.items() if f"{c.step.name}.{c.name}" in added}
        """A release added these, so a program may have used their names for labels before."""
        self.computed = {*RESERVED_COLUMNS, *measured}
        self._fields = field_columns(catalog.snapshot.fields, measured)

    def labels(self, given: Mapping[str, object]) -> Labels:
        labels: Labels = {}
        for heading, value in given.items():
            name = field_name(heading)
            if not name or name in self.computed - self._yielding:
                raise UsageError(
                    f"{heading!r} cannot be labelled: hflow works it out. Use another name, or "
                    "change a status with `hflow release` and `hflow reject`."
                )
            name = self._fields.get(name, name)
            texts = as_fields({name: value})
            labels |= texts if texts else dict.fromkeys([name])
        for name in ("success", DISCARDED):
            if word := labels.get(name):
                if word.lower() not in TRUTHS:
                    raise UsageError(f"{name} is {word!r}; write yes or no")
                labels[name] = TRUTHS[word.lower()]
        return labels


def episode_of(name: str | None, key: str, fits: Mapping[str, Fits]) -> str:
    """The id of the episode that a cell of the column `key` names."""
    if not name:
        raise UsageError(f"its {key} is empty")
    if NUMBER_IN_DISGUISE.fullmatch(name) and not fits[name].episodes:
        raise UsageError(f"the spreadsheet made the number {name} of an id. Format ids as text.")
    return only_episode(name, fits[name])


def _without(cells: dict[str, str], names: Collection[str]) -> dict[str, str]:
    return {name: cell for name, cell in cells.items() if name not in names}
