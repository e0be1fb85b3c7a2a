"""An open MCAP file: its contents, and its messages in any order with flat memory."""

import threading
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np

from hflow import limits
from hflow.container.blocks import Contents, heads_at
from hflow.container.records import (
    MESSAGE_HEAD,
    RECORD_HEAD_BYTES,
    ROW,
    Batch,
    Damage,
    MessageRows,
    groups,
)
from hflow.container.rosbag2 import ZSTD_MAGIC, inflate_file, inflate_message
from hflow.container.scan import scan
from hflow.container.summary import read_summary
from hflow.errors import DecodeError, EpisodeError, LimitError
from hflow.store import Blob, FileBlob

BATCH_BYTES = 4 << 20
BATCH_MESSAGES = 5_000


class McapFile:
    def __init__(
        self, blob: Blob, contents: Contents | None = None, *, check_all: bool = False
    ) -> None:
        """Trust a sound summary, unless `check_all` asks for every byte to be checked now.

        Given some `contents`, the file seems to hold no more than those.
        """
        self._blob = blob
        contents = contents or (None if check_all else read_summary(blob)) or scan(blob)
        self._by_channel = _by_channel(contents.rows)
        self._contents = replace(contents, rows=np.empty(0, ROW))  # they are held only once
        self._last_blocks: dict[int, tuple[int, bytes]] = {}
        """For each thread that reads."""
        self.uri = blob.uri
        self.channels = self._contents.channels
        self.metadata = self._contents.metadata
        self.attachments = self._contents.attachments
        self.damage = self._contents.damage
        self.message_count = len(contents.rows)
        self._cdr = [n for n, channel in self.channels.items() if channel.message_encoding == "cdr"]

    @classmethod
    def open(cls, path: Path, *, check_all: bool = False) -> "McapFile":
        """Open a file, which may be compressed as a whole, as rosbag2 does it."""
        file: IO[bytes] = path.open("rb")
        damage = None
        if file.read(len(ZSTD_MAGIC)) == ZSTD_MAGIC:
            with file:
                file.seek(0)
                file, damage = inflate_file(file)
        opened = cls(FileBlob(str(path), file), check_all=check_all)
        if damage:
            opened.damage[:] = [damage, *(d for d in opened.damage if d.code != "empty_file")]
        return opened

    def close(self) -> None:
        self._blob.close()

    @property
    def rows(self) -> MessageRows:
        """Every message, in file order. They are sorted anew each time."""
        return self.rows_of(self._by_channel)

    def rows_of(self, channel_ids: Collection[int]) -> MessageRows:
        """The messages of some channels, in file order. They must not be changed."""
        parts = [self._by_channel[number] for number in channel_ids if number in self._by_channel]
        if len(parts) == 1:
            return parts[0]
        rows = np.concatenate([np.empty(0, ROW), *parts])
        places = rows["block"].astype(np.uint64) << np.uint64(32) | rows["offset"]
        return rows[np.argsort(places, kind="stable")]

    def read(self, rows: MessageRows) -> Iterator[Batch]:
        """The messages at `rows`, in that order, a few megabytes at a time."""
        if not len(rows):
            return
        # A row weighs its share of its block, which bounds the payloads that a batch copies.
        sizes = np.array([min(block.size, limits.CHUNK_BYTES) for block in self._contents.blocks])
        shares = sizes / np.maximum(np.bincount(rows["block"], minlength=len(sizes)), 1)
        budget = max(BATCH_BYTES, int(sizes[rows["block"]].max()))
        start = 0
        while start < len(rows):
            weights = np.cumsum(shares[rows["block"][start : start + BATCH_MESSAGES]])
            end = start + max(int(np.searchsorted(weights, budget)), 1)
            yield self._gather(rows[start:end])
            start = end

    def places_of(self, rows: MessageRows) -> list[int]:
        """Where in the file each message's record starts, if its chunk is not compressed."""
        starts = np.array([block.offset for block in self._contents.blocks], np.int64)
        return list((starts[rows["block"]] + rows["offset"].astype(np.int64)).tolist())

    def find(self, part: bytes, place: int) -> int:
        """Where in the file some bytes of a message lie, given the place of its record."""
        length = int.from_bytes(self._blob.read(place + 1, RECORD_HEAD_BYTES - 1), "little")
        return place + self._blob.read(place, RECORD_HEAD_BYTES + length).index(part)

    def _gather(self, rows: MessageRows) -> Batch:
        heads = np.empty(len(rows), MESSAGE_HEAD)
        payloads = np.empty(len(rows), object)
        for number, positions in groups(rows["block"]):
            try:
                heads[positions], found = self._messages(number, rows[positions])
            except DecodeError as error:
                offset = self._contents.blocks[number].offset
                raise EpisodeError(
                    self.uri,
                    "bad_crc",
                    f"the chunk near byte {offset:,} is damaged: {error}",
                    "Copy the file again, or read around the damage with salvage=True.",
                ) from error
            payloads[positions] = np.fromiter(found, object, len(found))
        return Batch(heads, payloads.tolist())

    def _messages(self, block: int, rows: MessageRows) -> tuple[np.ndarray, list[bytes]]:
        last, records = self._last_blocks.get(threading.get_ident(), (-1, b""))
        if last != block:
            records = self._contents.blocks[block].load(self._blob)
            self._last_blocks[threading.get_ident()] = block, records
        heads = heads_at(records, rows["offset"])
        if any((heads[name] != rows[name]).any() for name in ("channel", "log_time")):
            raise DecodeError("its index disagrees with it")
        offsets = rows["offset"].astype(np.uint64)
        starts, ends = (
            offsets + MESSAGE_HEAD.itemsize,
            offsets + RECORD_HEAD_BYTES + heads["length"],
        )
        payloads = [records[a:b] for a, b in zip(starts.tolist(), ends.tolist(), strict=True)]
        # No CDR payload starts as a zstd frame does, so these were compressed one by one.
        first_bytes = np.frombuffer(records, np.uint8).take(starts.astype(np.intp), mode="clip")
        for at in np.flatnonzero(first_bytes == ZSTD_MAGIC[0]).tolist():
            if payloads[at].startswith(ZSTD_MAGIC) and heads["channel"][at] in self._cdr:
                payloads[at] = self._inflated(payloads[at], int(heads["channel"][at]))
        return heads, payloads

    def _inflated(self, payload: bytes, channel_id: int) -> bytes:
        """A message that does not decompress stays as it is, and is damage."""
        try:
            return inflate_message(payload)
        except DecodeError as error:
            code = "over_limit" if isinstance(error, LimitError) else "corrupt_message"
            topic = self.channels[channel_id].topic
            if not any((known.code, known.topic) == (code, topic) for known in self.damage):
                self.damage.append(Damage(code, f"a message is zstd, but {error}", topic))
            return payload


def _by_channel(rows: MessageRows) -> dict[int, MessageRows]:
    channels = rows["channel"]
    if len(rows) and (channels == channels[0]).all():
        return {int(channels[0]): rows}
    counts, ordered = np.bincount(channels), rows[np.argsort(channels, kind="stable")]
    numbers = np.flatnonzero(counts)
    return dict(zip(numbers.tolist(), np.split(ordered, np.cumsum(counts[numbers])), strict=False))
