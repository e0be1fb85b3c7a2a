"""Read one topic of one canonical file into Parquet files, with flat memory."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from hflow.container.topic import TopicReader
from hflow.errors import DecodeError, EpisodeError
from hflow.message_tables.cache import Layout, Source, Wanted
from hflow.message_tables.columns import MessageColumns
from hflow.message_tables.logs import ROWS_OF, require_log_text
from hflow.messages import Decoder, decoder_for, short_name
from hflow.store.scratch import Scratch

ROW_GROUP_BYTES = 16 << 20
REMEDY = (
    "Restore it from a copy, or leave its episode out by a condition. "
    "`hflow doctor` says whether more is lost."
)


@contextmanager
def written(
    view: str, source: Source, wanted: Wanted, scratch: Scratch
) -> Iterator[tuple[Layout, list[Path]]]:
    """The files are removed afterwards, unless they have been moved."""
    with ExitStack() as stack:
        tables, parts = _Tables(view, source, wanted), _Parts(scratch, stack)
        for table in tables:
            parts.add(table)
        parts.close()
        layout = Layout(
            parts=[{field.name: str(field.type) for field in schema} for schema in parts.paths],
            fields=list(tables.columns.fields),
            skipped=sorted(tables.columns.skipped),
            with_nan=sorted(parts.with_nan),
            refusal=tables.refusal,
        )
        yield layout, list(parts.paths.values())


class _Tables:
    """A source's rows, a batch at a time. There is always a table, so that there are columns."""

    def __init__(self, view: str, source: Source, wanted: Wanted) -> None:
        self._view, self._source = view, source
        self.columns = MessageColumns(wanted)
        self.refusal: str | None = None

    def __iter__(self) -> Iterator[pa.Table]:
        file = self._source.file
        try:
            with closing(file.open()) as blob:
                yield from self._read(TopicReader(blob, self._source.topic))
        except FileNotFoundError as error:
            raise EpisodeError(file.uri, "unreadable", "it is missing", REMEDY) from error
        except (DecodeError, EpisodeError) as error:
            cause = f"it is damaged: {error.__cause__ or error}"
            raise EpisodeError(file.uri, "bad_crc", cause, REMEDY) from error

    def _read(self, reader: TopicReader) -> Iterator[pa.Table]:
        if self._source.is_video or not reader.channels:
            yield self._with_keys(reader.log_times(), {})
            return
        decoders = {number: self._decoder(reader, number) for number in reader.channels}
        schemas = {number: short_name(each.schema.name) for number, each in reader.channels.items()}
        if not self._source.messages:
            for number, decoder in decoders.items():
                yield self._table(decoder, schemas[number], np.empty(0, np.int64), [])
        for batch in reader.batches():
            for number, positions in batch.by_channel():
                own = batch if len(positions) == len(batch) else batch.take(positions)
                times_ns = own.heads["log_time"]
                yield self._table(decoders[number], schemas[number], times_ns, own.payloads)

    def _decoder(self, reader: TopicReader, number: int) -> Decoder | None:
        encoding, schema = reader.channels[number].message_encoding, reader.channels[number].schema
        try:
            decoder = decoder_for(encoding, schema.name, schema.encoding, schema.data)
            # CDR is read by position, so a stub gives wrong values even for the fields that it has.
            if self._view == "logs" or encoding == "cdr":
                require_log_text(decoder, short_name(schema.name))
        except DecodeError as error:
            self.refusal = str(error)
            return None
        return decoder

    def _table(
        self,
        decoder: Decoder | None,
        schema: str,
        times_ns: NDArray[np.int64],
        payloads: list[bytes],
    ) -> pa.Table:
        if self._view not in ROWS_OF:
            return self._with_keys(times_ns, self.columns.of(decoder, payloads) if decoder else {})
        positions, rows = ROWS_OF[self._view](decoder, schema, payloads)
        topics = pa.repeat(self._source.topic, len(rows))
        columns = dict(zip(rows.column_names, rows.columns, strict=True))
        return self._with_keys(times_ns[positions], {"topic": topics, **columns})

    def _with_keys(self, times_ns: NDArray[np.int64], columns: dict[str, pa.Array]) -> pa.Table:
        episode_ids = pa.repeat(self._source.episode_id, len(times_ns))
        times = np.ascontiguousarray(times_ns)
        return pa.table({"episode_id": episode_ids, "log_time_ns": times, **columns})


class _Parts:
    """A file for each schema among the tables that it is given."""

    def __init__(self, scratch: Scratch, stack: ExitStack) -> None:
        self._scratch, self._stack = scratch, stack
        self._writers: dict[pa.Schema, pq.ParquetWriter] = {}
        self._held: dict[pa.Schema, list[pa.Table]] = defaultdict(list)
        self._held_bytes = 0
        self.paths: dict[pa.Schema, Path] = {}
        self.with_nan: set[str] = set()

    def add(self, table: pa.Table) -> None:
        self.with_nan.update(
            name
            for name, column in zip(table.column_names, table.columns, strict=True)
            if any(map(_has_nan, column.chunks))
        )
        self._held[table.schema].append(table)
        self._held_bytes += table.nbytes
        if self._held_bytes > ROW_GROUP_BYTES:
            self._flush()

    def close(self) -> None:
        self._flush()
        for writer in self._writers.values():
            writer.close()

    def _flush(self) -> None:
        for schema, tables in self._held.items():
            if schema not in self._writers:
                path = self.paths[schema] = self._stack.enter_context(self._scratch.file())
                writer = pq.ParquetWriter(
                    path, schema, dictionary_pagesize_limit=32 << 10, store_schema=False
                )
                self._writers[schema] = self._stack.enter_context(writer)
            self._writers[schema].write_table(pa.concat_tables(tables))
        self._held.clear()
        self._held_bytes = 0


def _has_nan(array: pa.Array) -> bool:
    if pa.types.is_floating(array.type):
        return bool(pc.any(pc.is_nan(array)).as_py())
    if pa.types.is_struct(array.type):
        return any(map(_has_nan, array.flatten()))
    return pa.types.is_nested(array.type) and _has_nan(array.values)
