"""An episode's log on the page's timeline, with the levels and words of the view `logs`."""

from collections.abc import Iterator
from functools import partial
from heapq import nsmallest

from hflow.catalog.records import Row
from hflow.episode.stream import Stream
from hflow.errors import DecodeError
from hflow.message_tables.logs import log_rows, require_log_text
from hflow.messages import short_name
from hflow.ui.playback import Playback, open_topics

MOST_LINES, LONGEST_MESSAGE = 1000, 500


def log_lines(playback: Playback) -> Row:
    """Where there are too many, the most severe are kept. `total` counts unreadable ones too."""
    lines: list[Row] = []
    total, problems = 0, []
    most_severe = partial(nsmallest, MOST_LINES, key=lambda line: -(line["severity"] or 0))
    with open_topics(playback.file, playback.log_topics) as episode:
        for topic in playback.log_topics:
            total += episode.topics[topic].count
            try:
                for found in _batches(episode._stream(topic), playback):
                    lines = most_severe([*lines, *found])
            except DecodeError as error:
                problems.append(f"{topic} cannot be read: {error}")
    lines.sort(key=lambda line: line["at_s"])
    return {"lines": lines, "total": total, "problems": problems}


def _batches(stream: Stream, playback: Playback) -> Iterator[list[Row]]:
    for number, channel in zip(stream.channel_ids, stream.channels, strict=True):
        decoder, schema = stream.decoder(number), short_name(channel.schema.name)
        require_log_text(decoder, schema)
        for batch in stream.file.read(stream.file.rows_of([number])):
            positions, table = log_rows(decoder, schema, list(batch.payloads))
            seconds = playback.timeline.seconds(batch.heads["log_time"][positions]).tolist()
            rows = table.select(["level", "severity", "name", "message"]).to_pylist()
            yield [
                row | {"at_s": at_s, "message": (row["message"] or "")[:LONGEST_MESSAGE]}
                for row, at_s in zip(rows, seconds, strict=True)
            ]
