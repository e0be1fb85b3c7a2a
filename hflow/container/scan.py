"""Learn a file's contents by reading all of it, checking whatever can be checked.

Nothing here raises for a bad file. What is sound is kept, and each loss becomes a `Damage`.
"""

import zlib
from contextlib import suppress
from dataclasses import replace

import numpy as np
from mcap.opcode import Opcode

from hflow import limits
from hflow.container import parse, resync
from hflow.container.blocks import Block, ChunkHead, Walk, heads_at, walk
from hflow.container.contents import Contents
from hflow.container.parse import FOOTER_BYTES, RECORD_HEAD, Cursor, Definitions, Statistics
from hflow.container.records import MAGIC, RECORD_HEAD_BYTES, ROW, Damage, Rows
from hflow.container.summary import definitions_in, summary_records
from hflow.errors import DecodeError, LimitError
from hflow.store import Blob

LOOSE_BLOCK_BYTES = 1 << 20
LOOSE = (Opcode.SCHEMA, Opcode.CHANNEL, Opcode.MESSAGE)
OTHER_FORMATS = {b"#ROSBAG": "a ROS 1 bag", b"SQLite format": "a rosbag2 database"}


def scan(blob: Blob) -> Contents:
    if blob.size == 0:
        return Contents(damage=[Damage("empty_file", "the file has no bytes")])
    scanner = _Scanner(blob)
    start = blob.read(0, 16)
    if not start.startswith(MAGIC[: blob.size]):
        scanner.report("not_mcap", _why_not_mcap(start))
        if not start.startswith(MAGIC[:5]) and not scanner.has_footer:
            return scanner.contents
    return scanner.run()


def _why_not_mcap(start: bytes) -> str:
    if start.startswith(MAGIC.replace(b"\r", b"")):
        return "its line endings were converted, as by a text-mode transfer or git's autocrlf"
    for magic, name in OTHER_FORMATS.items():
        if start.startswith(magic):
            return f"it is {name}, not an MCAP file"
    return f"it starts with {start[:8].hex(' ')}, not with the MCAP magic"


class _Scanner:
    def __init__(self, blob: Blob) -> None:
        self.blob = blob
        self.end = resync.end_of_data(blob)
        self.has_footer = self.end > 2 * len(MAGIC) and self._magic_at(self.end - len(MAGIC))
        self.contents = Contents()
        self.definitions = Definitions()
        self.doubtful = Definitions()
        """From chunks that failed their checks: a last resort for naming sound messages."""
        self.rows: list[Rows] = []
        self.chunk_rows = np.empty(0, ROW)
        self.statistics: Statistics | None = None
        self.chunked = False
        self.sound_until = len(MAGIC)
        """No chunk can start before this, even if a later length turns out to be wrong."""

    def run(self) -> Contents:
        at: int | None = len(MAGIC)
        while at is not None and at < self.end:
            start = at
            try:
                at = self._record(start)
            except DecodeError as error:
                at = self._resynchronise(start, error)
        if not self.has_footer and not self._reported("truncated"):
            self._report_truncation(self.end)
        return self._finish()

    def report(self, code: str, detail: str, span: tuple[int, int] | None = None) -> None:
        self.contents.damage.append(Damage(code, detail, None, *(span or (None, None))))

    def _record(self, at: int) -> int | None:
        """Take the record at `at`. Returns where the next one starts, or None after the last."""
        head = self.blob.read(at, RECORD_HEAD_BYTES)
        if len(head) < RECORD_HEAD_BYTES:
            raise DecodeError("a record's header is cut short")
        opcode, length = RECORD_HEAD.unpack(head)
        end: int = at + RECORD_HEAD_BYTES + length
        if opcode == Opcode.CHUNK or resync.is_sound_chunk(self.blob, at):
            return self._chunk(at, opcode, end)
        if opcode == 0 or end > self.blob.size or self.end < end < self.blob.size:
            raise DecodeError("a record's header is broken")
        limits.require("a record's size in bytes", length, limits.RECORD_BYTES)
        if opcode in LOOSE:
            return self._loose_records(at, end)
        if opcode == Opcode.FOOTER:
            self._footer(at, end)
            return None
        self._other_record(at, opcode, length)
        self.sound_until = at + 1
        return end

    def _other_record(self, at: int, opcode: int, length: int) -> None:
        def body() -> bytes:
            return self.blob.read(at + RECORD_HEAD_BYTES, length)

        if opcode == Opcode.MESSAGE_INDEX:
            self._check_index(at, Cursor(body()))
        elif opcode == Opcode.METADATA:
            self.contents.metadata.append(parse.metadata_record(body()))
        elif opcode == Opcode.ATTACHMENT:
            self._attachment(at, Cursor(body()))
        elif opcode == Opcode.STATISTICS:
            self.statistics = Statistics.parse(body())
        elif opcode == Opcode.DATA_END:
            self._check_crc("the data section", 0, at, Cursor(body()).uint(4))

    def _chunk(self, at: int, opcode: int, end: int) -> int:
        self.chunked, self.chunk_rows = True, np.empty(0, ROW)
        head = ChunkHead.read(self.blob, at)
        block, data_end = head.block, head.block.offset + head.block.length
        try:
            records = block.load(self.blob)
            found = walk(records, in_chunk=True)
            if found.end != len(records) or (data_end > self.end and not block.crc):
                raise DecodeError("a record inside it is broken")
            if not block.length and end != data_end:
                raise DecodeError("its header was never completed")
        except DecodeError as error:
            return self._damaged_chunk(at, head, end, error)
        self.chunk_rows = self._keep(block, records, found)
        self.sound_until = data_end
        if opcode != Opcode.CHUNK or not (end == data_end or self._record_follows(data_end, end)):
            self.report("bad_crc", f"the header of the chunk at byte {at:,} is broken")
            return data_end
        return end

    def _record_follows(self, data_end: int, end: int) -> bool:
        """Whether a chunk is longer than its data because a later format added fields."""
        opcodes = self.blob.read(data_end, 1) + self.blob.read(end, 1) if end > data_end else b""
        return [0 < opcode <= Opcode.DATA_END for opcode in opcodes] == [False, True]

    def _damaged_chunk(self, at: int, head: ChunkHead, end: int, error: DecodeError) -> int:
        block = head.block
        is_last = not self.has_footer and (end >= self.end or not block.length)
        if is_last and resync.next_chunk(self.blob, at + 1, self.end) is None:
            length = min(self.end - block.offset, limits.CHUNK_BYTES)
            self._salvage(replace(block, length=length, size=limits.CHUNK_BYTES), trusted=True)
            self._report_truncation(at, head.end_ns)
            return self.end
        if end != block.offset + block.length or end > self.end:
            raise DecodeError("a chunk's header is broken") from error
        span = head.start_ns, head.end_ns + 1
        self.report(_code(error), f"the chunk at byte {at:,} is lost: {error}", span)
        if not isinstance(error, LimitError):
            # Without a CRC, the records before a break are as good as any others in the file.
            self._salvage(block, trusted=not block.crc and not block.compression)
        self.sound_until = at + 1
        return end

    def _salvage(self, block: Block, *, trusted: bool) -> None:
        block = replace(block, partial=True)
        records = block.load(self.blob)
        found = walk(records, in_chunk=True)
        with suppress(DecodeError):
            if trusted:
                self._keep(replace(block, size=found.end), records, found)
            else:
                for definition in found.definitions:
                    self.doubtful.add(*definition)

    def _loose_records(self, at: int, first_end: int) -> int:
        length = max(first_end - at, min(LOOSE_BLOCK_BYTES, self.end - at))
        records = self.blob.read(at, length)
        found = walk(records, in_chunk=False)
        if not found.end:
            raise DecodeError("a message record is too short")
        self._keep(Block(at, found.end, found.end), records, found)
        self.sound_until = at + (found.messages[-1] if found.messages else 0) + 1
        return at + found.end

    def _keep(self, block: Block, records: bytes, found: Walk) -> Rows:
        for definition in found.definitions:
            self._define(*definition)
        rows = np.empty(len(found.messages), ROW)
        if found.messages:
            rows["offset"], rows["block"] = found.messages, len(self.contents.blocks)
            heads = heads_at(records, rows["offset"])
            rows["log_time"], rows["channel"] = heads["log_time"], heads["channel"]
            self.contents.blocks.append(block)
            self.rows.append(rows)
        return rows

    def _define(self, opcode: int, body: bytes) -> None:
        try:
            if not self.definitions.add(opcode, body):
                self._suspect("a schema or channel is defined twice, differently")
        except DecodeError as error:
            self.report("bad_crc", f"a schema or channel is lost: {error}")

    def _attachment(self, at: int, cursor: Cursor) -> None:
        attachment = parse.attachment_head(cursor, self.blob, at)
        cursor.at += attachment.size_bytes
        covered = memoryview(cursor.data)[: cursor.at]
        if cursor.uint(4) in (0, zlib.crc32(covered)):
            self.contents.attachments.append(attachment)
        else:
            self.report("bad_crc", f"attachment {attachment.name!r} is lost: its CRC is wrong")

    def _check_index(self, at: int, cursor: Cursor) -> None:
        channel, entries = parse.message_index(cursor)
        times = self.chunk_rows["log_time"][self.chunk_rows["channel"] == channel]
        if not np.array_equal(np.sort(times), np.sort(entries["log_time"])):
            self._suspect(f"the index at byte {at:,} disagrees with its chunk")

    def _check_crc(self, section: str, start: int, end: int, stated: int) -> None:
        if stated and not self.contents.damage:
            crc = 0
            for piece in self.blob.pieces(start, end):
                crc = zlib.crc32(piece, crc)
            if crc != stated:
                self.report("bad_crc", f"the CRC of {section} does not match")

    def _footer(self, at: int, end: int) -> None:
        if end != at + FOOTER_BYTES or not self._magic_at(end):
            raise DecodeError("the footer is broken")
        footer = Cursor(self.blob.read(at, FOOTER_BYTES), RECORD_HEAD_BYTES)
        start, offsets_start, crc = footer.uint(8), footer.uint(8), footer.uint(4)
        self._check_crc("the summary", start or offsets_start or at, end - 4, crc)
        if extra := self.end - end - len(MAGIC):
            self.report("bad_crc", f"{extra:,} bytes after the footer were not read")
        self.has_footer = True

    def _resynchronise(self, at: int, error: DecodeError) -> int | None:
        chunk = resync.next_chunk(self.blob, self.sound_until, self.end)
        if chunk == at:
            chunk = resync.next_chunk(self.blob, at + 1, self.end)
        resume = chunk
        if chunk is None and (self.has_footer or not self.chunked):
            start = at + 1 if self.chunked else self.sound_until
            resume = resync.next_loose_record(self.blob, start, self.end, self.definitions.declared)
        if resume is None and not self.has_footer and not isinstance(error, LimitError):
            self._report_truncation(at)
            return None
        until = resume or self.end
        lost = f"bytes {at if at < until else self.sound_until - 1:,} to {until:,}"
        span = None
        if chunk is not None and self.rows:
            span = self._last_time() + 1, ChunkHead.read(self.blob, chunk).start_ns
        self.report(_code(error), f"{lost} are lost: {error}", span)
        self.sound_until = until + 1
        return resume

    def _report_truncation(self, at: int, until_ns: int = 0) -> None:
        detail = f"the file ends at byte {self.end:,} without a footer"
        if self.blob.size - self.end > RECORD_HEAD_BYTES:
            detail = f"the file holds only zeros from byte {self.end:,} on"
        if at < self.end:
            detail += f", inside the record at byte {at:,}"
        last = self._last_time() + 1 if self.rows else None
        self.report("truncated", detail, (last, max(last, until_ns + 1)) if last else None)

    def _finish(self) -> Contents:
        contents = self.contents
        if contents.damage:
            with suppress(DecodeError):
                self.definitions.fill_from(definitions_in(summary_records(self.blob)))
            self.definitions.fill_from(self.doubtful)
        if self.definitions.missing_schemas():
            self._suspect("a channel names a schema that the file does not define")
        contents.channels = self.definitions.channels()
        rows = np.concatenate([contents.rows, *self.rows])
        known = np.isin(rows["channel"], list(contents.channels))
        contents.rows = rows if known.all() else rows[known]
        if orphans := len(rows) - len(contents.rows):
            self.report("bad_crc", f"{orphans:,} messages are lost: no channel is defined for them")
        if stated := self.statistics:
            for what, found, wanted in (
                ("messages", len(rows), stated.messages),
                ("attachments", len(contents.attachments), stated.attachments),
                ("metadata records", len(contents.metadata), stated.metadata_records),
            ):
                if found < wanted:
                    self._suspect(f"it holds {found:,} {what}, but its summary counts {wanted:,}")
        return contents

    def _suspect(self, detail: str) -> None:
        """Report a contradiction, unless damage that is already known explains it."""
        if not self.contents.damage:
            self.report("bad_crc", detail)

    def _reported(self, code: str) -> bool:
        return any(damage.code == code for damage in self.contents.damage)

    def _last_time(self) -> int:
        return int(self.rows[-1]["log_time"].max())

    def _magic_at(self, offset: int) -> bool:
        return self.blob.read(offset, len(MAGIC)) == MAGIC


def _code(error: DecodeError) -> str:
    return "over_limit" if isinstance(error, LimitError) else "bad_crc"
