"""How an episode shows itself at a prompt and in a notebook."""

import base64
from html import escape
from pathlib import PurePath

from hflow.episode.clock import typical_period_ns
from hflow.episode.reading import ReadableEpisode
from hflow.units import SECOND, format_duration, plural
from hflow.video.thumbnails import to_jpeg

MOST_TOPICS = 40
THUMBNAIL_WIDTH = 240


def as_text(episode: ReadableEpisode) -> str:
    rows = _topic_rows(episode)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [f"<Episode {_headline(episode)}>"]
    lines += ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if fields := ", ".join(f"{name}={value:.40}" for name, value in episode.metadata.items()):
        lines.append(f"  {fields}")
    return "\n".join(lines + [f"  {d.code}: {d.detail}" for d in episode.damage])


def as_html(episode: ReadableEpisode) -> str:
    def table(rows: list[tuple[str, ...]]) -> str:
        cells = ("".join(f"<td style='text-align:left'>{escape(c)}</td>" for c in r) for r in rows)
        return f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"

    facts: list[tuple[str, ...]] = list(episode.metadata.items())
    facts += [(damage.code, damage.detail) for damage in episode.damage]
    figures = "".join(_figure(episode, camera) for camera in episode.cameras)
    return (
        f"<div><b>Episode {escape(_headline(episode))}</b><div>{figures}</div>"
        f"{table(_topic_rows(episode))}{table(facts)}</div>"
    )


def _headline(episode: ReadableEpisode) -> str:
    topics = plural(len(episode.topics), "topic")
    return f"{PurePath(episode.uri).name}: {format_duration(episode.duration_s)}, {topics}"


def _topic_rows(episode: ReadableEpisode) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for topic in list(episode.topics.values())[:MOST_TOPICS]:
        period_ns = typical_period_ns(episode.log_times(topic.name))
        rate = f"{SECOND / period_ns:.4g} Hz" if period_ns else ""
        rows.append(
            (topic.name, topic.schema or topic.encoding, plural(topic.count, "message"), rate)
        )
    if hidden := len(episode.topics) - len(rows):
        rows.append((f"and {hidden:,} more", "", "", ""))
    return rows


def _figure(episode: ReadableEpisode, camera: str) -> str:
    frame = next(episode.frames(camera), None)
    if frame is None:
        return ""
    data = base64.b64encode(to_jpeg(frame.array, THUMBNAIL_WIDTH)).decode()
    return (
        f"<figure style='display:inline-block;margin:4px'><img src='data:image/jpeg;base64,{data}'>"
        f"<figcaption>{escape(camera)}</figcaption></figure>"
    )
