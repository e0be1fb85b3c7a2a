"""What can be asked of a channel's payloads, answered one message at a time.

An encoding supplies `decode`. One of ours may answer the batch questions faster, but never
differently.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hflow.errors import DecodeError
from hflow.messages.columns import ColumnBlock, Columns, assemble
from hflow.messages.fields import stamp_of
from hflow.messages.paths import FieldPath, field_path, select
from hflow.messages.shapes import Shape, Struct

if TYPE_CHECKING:
    import pyarrow

_REFUSED = object()


class MessageDecoder(ABC):
    """Turns one payload into a dict. Series, tables, stamps and cameras all follow from that.

    Register a subclass in the entry-point group `hflow.decoders`, under the name that MCAP
    channels give as their message encoding:

        [project.entry-points."hflow.decoders"]
        msgpack = "acme_hflow:MsgpackDecoder"

        class MsgpackDecoder(hflow.MessageDecoder):
            def decode(self, payload):
                return msgpack.unpackb(payload)

    A message's stamp is its `header.stamp`, `timestamp` or `stamp`, as `{"sec": …, "nsec": …}`.
    A topic is a camera if its schema has the name of a ROS or Foxglove image, such as
    `foxglove.CompressedImage`, and its messages have that type's fields. Any other topic becomes
    one through `Episode.as_camera`.
    """

    def __init__(self, schema_name: str, schema_encoding: str, schema_data: bytes) -> None:  # noqa: B027
        """Override this to read the channel's `schema_name`, `schema_encoding` and `schema_data`.

        They are empty if it has no schema. One decoder serves every channel with that schema, from
        any thread. If this raises, those channels are kept as they are and counted as undecodable,
        with the error as the reason.
        """

    @abstractmethod
    def decode(self, payload: bytes) -> Any:
        """Decode a `payload` as a dict of numbers, text, bytes, None, lists, arrays and dicts.

        Raise any exception for a damaged payload. That message is then counted as undecodable.
        """


class Decoder(MessageDecoder):
    """Reads the payloads of one schema. Get one from `decoder_for`."""

    _shape: Shape
    """What the schema says of the messages. Each encoding sets it."""

    @abstractmethod
    def decode(self, payload: bytes) -> Any:
        """The message as `Fields`, or any value for JSON. Raises only `DecodeError`."""

    def malformed(self, payloads: Sequence[bytes]) -> list[int]:
        """The positions of the payloads that `decode` would refuse."""
        return [row for row, payload in enumerate(payloads) if self._try(payload) is _REFUSED]

    def stamps(self, payloads: Sequence[bytes]) -> NDArray[np.int64]:
        """Each capture stamp in ns; 0 where there is none or the payload is malformed."""
        return np.array([stamp_of(self._try(payload)) for payload in payloads], np.int64)

    def columns(self, payloads: Sequence[bytes], field: str) -> Columns:
        """The numbers under a dotted path such as `poses[0].position`, one row per payload.

        A struct gives its numeric leaves, leaving out byte arrays, and `""` gives those of the
        whole message but for its header and stamp. Joints are matched by name in each message.
        A malformed payload is an absent row. Raises `NotFoundError` if the schema has no numbers
        at that path.
        """
        path = self._path(field)
        blocks = sorted(self._blocks(payloads, path), key=lambda block: int(block.rows[0]))
        return assemble(blocks, len(payloads), path.expected)

    @property
    def fields(self) -> dict[str, Shape] | None:
        """The top-level fields, or None where only the messages can tell."""
        return self._shape.fields if isinstance(self._shape, Struct) else None

    def table(
        self, payloads: Sequence[bytes], fields: Collection[str] | None = None
    ) -> "pyarrow.Table":
        """One column per top-level field and one row per payload, all null if it is malformed.

        `fields` chooses among those of the schema. Without a schema, all are given.
        """
        if fields is None or self.fields is None:
            return self._table(payloads, self._shape)
        chosen = {name: shape for name, shape in self.fields.items() if name in fields}
        return self._table(payloads, Struct(chosen))

    def _table(self, payloads: Sequence[bytes], shape: Shape) -> "pyarrow.Table":
        from hflow.messages.tables import to_table

        messages = (self._try(payload) for payload in payloads)
        return to_table(shape, [None if each is _REFUSED else each for each in messages])

    @cached_property
    def _path(self) -> Callable[[str], FieldPath]:
        return lru_cache(maxsize=64)(lambda field: field_path(field, self._shape))

    def _skim(self, payload: bytes) -> Any:
        """As `decode`, but free to leave byte arrays as views of the payload."""
        return self.decode(payload)

    def _try(self, payload: bytes) -> Any:
        try:
            return self._skim(payload)
        except DecodeError:
            return _REFUSED

    def _blocks(self, payloads: Sequence[bytes], path: FieldPath) -> list[ColumnBlock]:
        return self._blocks_one_by_one(enumerate(payloads), path)

    def _blocks_one_by_one(
        self, payloads: Iterable[tuple[int, bytes]], path: FieldPath
    ) -> list[ColumnBlock]:
        alike: dict[tuple[str, ...], dict[int, list[Any]]] = defaultdict(dict)
        for row, payload in payloads:
            cells = select(self._try(payload), path)
            alike[tuple(cells)][row] = list(cells.values())
        return [_block(names, rows) for names, rows in alike.items()]


def _block(names: tuple[str, ...], rows: dict[int, list[Any]]) -> ColumnBlock:
    values = np.array(list(rows.values()), np.float64)
    present = np.array([[cell is not None for cell in row] for row in rows.values()], np.bool_)
    return ColumnBlock(np.array(list(rows), np.intp), Columns(names, values, present))
