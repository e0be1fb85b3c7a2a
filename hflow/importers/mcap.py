"""MCAP itself, which only `hflow import` takes: to join a split bag, or to cut a long recording."""

from collections.abc import Iterable, Mapping
from contextlib import closing

import numpy as np

from hflow.container import Batch, McapFile
from hflow.episode.metadata import EPISODE_RECORD, IMPORT_RECORD, fields_of_records
from hflow.errors import DecodeError
from hflow.importers.interface import Options, Part, Warn
from hflow.importers.recording import Recording
from hflow.importers.source import Source
from hflow.importers.splits import bag_part, lost_pieces
from hflow.importers.stamp import open_mcap


def recognises(source: Source) -> bool:
    return True


def episodes(source: Source, warn: Warn) -> Iterable[Part]:
    return [bag_part(source)]


def convert(source: Source, part: Part, out: Recording, options: Options) -> None:
    out.damage += lost_pieces(part)
    for name in part.files:
        with source.on_disk(name) as path, closing(open_mcap(path)) as file:
            if file.damage and not len(file.rows) and len(part.files) == 1:
                raise DecodeError(file.damage[0].detail)
            copy_records(file, out)
            ids = {number: out.channel(channel) for number, channel in file.channels.items()}
            copy_messages(file.read(file.rows), ids, out)
            out.damage += file.damage


def copy_records(file: McapFile, out: Recording) -> None:
    """The file's metadata and attachments."""
    records = [record for record in file.metadata if record.name != IMPORT_RECORD]
    out.metadata |= fields_of_records(records)
    for record in records:
        if record.name != EPISODE_RECORD:
            out.writer.add_metadata(record)
    for attachment in file.attachments:
        out.writer.add_attachment(attachment)


def copy_messages(batches: Iterable[Batch], new_ids: Mapping[int, int], out: Recording) -> None:
    table = np.zeros(1 << 16, np.uint16)
    table[list(new_ids)] = list(new_ids.values())
    for batch in batches:
        batch.heads["channel"] = table[batch.heads["channel"]]
        out.writer.add_messages("copied", batch)
