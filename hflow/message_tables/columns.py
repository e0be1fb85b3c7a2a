"""The columns of `messages()`: a message's fields, and those that are worked out from them."""

from collections.abc import Callable, Iterable
from functools import cache, partial

import numpy as np
import pyarrow as pa

from hflow.errors import NotFoundError, QueryError
from hflow.message_tables.cache import Wanted
from hflow.messages import Columns, Decoder

KEYS = ("episode_id", "log_time_ns")
MOST_NAMES = 1_000


class MessageColumns:
    """Makes those that are wanted, and notes the rest."""

    def __init__(self, wanted: Wanted) -> None:
        self._wanted = wanted
        self.fields: dict[str, None] = {}
        self.skipped: set[str] = set()

    def of(self, decoder: Decoder, payloads: list[bytes]) -> dict[str, pa.Array]:
        whole = None if decoder.fields is not None else decoder.table(payloads)
        names = _column_names(whole.column_names if whole is not None else decoder.fields or ())
        self.fields |= dict.fromkeys(names.values())
        chosen = [
            field
            for field, name in names.items()
            if self._is_chosen(name, self._wanted.every_field)
        ]
        table = decoder.table(payloads, chosen) if whole is None and chosen else whole
        columns = {names[field]: table[field] for field in chosen}  # type: ignore[index]
        taken = set(map(str.lower, names.values()))
        return columns | {
            name: make()
            for name, make in _worked_out(decoder, payloads, names).items()
            if name.lower() not in taken and self._is_chosen(name, False)
        }

    def _is_chosen(self, name: str, in_any_case: bool) -> bool:
        if in_any_case or name.lower() in self._wanted.names:
            return True
        self.skipped.add(name)
        return False


def _column_names(fields: Iterable[str]) -> dict[str, str]:
    """SQL ignores case. A field whose name is taken gets `field_` first."""
    names, taken = {}, {*KEYS, ""}
    for field in fields:
        name = field
        while name.lower() in taken:
            name = f"field_{name}"
        names[field] = name
        taken.add(name.lower())
    return names


def _worked_out(
    decoder: Decoder, payloads: list[bytes], names: dict[str, str]
) -> dict[str, Callable[[], pa.Array]]:
    @cache
    def numbers(field: str) -> Columns:
        try:
            return decoder.columns(payloads, field)
        except NotFoundError:  # in another episode, the field may well hold numbers
            return Columns((), np.empty((len(payloads), 0)), np.empty((len(payloads), 0), bool))

    def stamps() -> pa.Array:
        found = decoder.stamps(payloads)
        return pa.array(found, mask=found == 0)

    def by_name(field: str) -> pa.Array:
        found = numbers(field)
        if len(found.names) > MOST_NAMES:
            raise QueryError(
                f"{field} holds {len(found.names):,} numbers, and {field}_by_name takes at most "
                f"{MOST_NAMES:,}. Use {field} itself."
            )
        arrays = [pa.array(values, from_pandas=True) for values in found.values.T]  # NaN is NULL
        return (
            pa.StructArray.from_arrays(arrays, found.names) if arrays else pa.nulls(len(payloads))
        )

    def peak(field: str) -> pa.Array:
        sizes = np.abs(numbers(field).values)
        return pa.array(np.fmax.reduce(sizes, axis=1, initial=np.nan), from_pandas=True)

    makers: dict[str, Callable[[], pa.Array]] = {"stamp_ns": stamps}
    for field, name in names.items():
        makers |= {f"{name}_by_name": partial(by_name, field), f"{name}_peak": partial(peak, field)}
    return makers
