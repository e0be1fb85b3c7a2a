"""How an episode shows itself at a prompt and in a notebook."""

import base64
from collections.abc import Sequence
from html import escape
from pathlib import PurePath

from hflow.episode.clock import typical_period_ns
from hflow.episode.reading import ReadableEpisode
from hflow.errors import UsageError
from hflow.units import SECOND, format_duration, plural
from hflow.video.thumbnails import to_jpeg

MOST_TOPICS = 40
THUMBNAIL_WIDTH = 240
MOST_INLINE_BYTES = 100_000_000
"""A notebook holds its outputs in the page, and stalls on more."""


class Player:
    """Holds its videos, so it still shows after the episode is closed."""

    def __init__(self, episode: ReadableEpisode, cameras: Sequence[str]) -> None:
        if not cameras:
            raise UsageError(f"{episode.uri} has no camera to play")
        self._videos = {camera: episode.mp4(camera) for camera in cameras}
        if (size := sum(map(len, self._videos.values()))) > MOST_INLINE_BYTES:
            raise UsageError(
                f"{episode.uri}: {size / 1e6:,.0f} MB of video is too much for a notebook. "
                "Play one camera, or a part, as in episode.trim(end_s=60).play()."
            )

    def __repr__(self) -> str:
        return f"<Player of {', '.join(self._videos)}, which shows in a notebook>"

    def _repr_html_(self) -> str:
        return "".join(
            _captioned(
                "<video controls muted playsinline style='width:420px;max-width:100%' "
                f"src='data:video/mp4;base64,{base64.b64encode(video).decode()}'></video>",
                camera,
            )
            for camera, video in self._videos.items()
        )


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
    return _captioned(f"<img src='data:image/jpeg;base64,{data}'>", camera)


def _captioned(markup: str, caption: str) -> str:
    return (
        f"<figure style='display:inline-block;margin:4px'>{markup}"
        f"<figcaption>{escape(caption)}</figcaption></figure>"
    )
