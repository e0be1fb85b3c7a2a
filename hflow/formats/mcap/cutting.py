"""A clip or a span as a canonical file of its own, which holds nothing from outside it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from hflow.curate.rows import Row
from hflow.episode import Episode
from hflow.episode.canonical import write_canonical
from hflow.episode.stream import WHOLE, Span
from hflow.episode.window import open_window
from hflow.errors import WorkspaceError
from hflow.store import DiskLocation
from hflow.video.settings import SECOND_GENERATION


@contextmanager
def cut_file(scratch: Path, stored: Path, whole: Episode, row: Row) -> Iterator[Path]:
    """Latched messages move to its start, as in a trim.

    Cameras come from a window, so that only the video from the keyframe before it is decoded.
    """
    span = Span(row.start_ns, row.end_ns)
    streams = {topic: stream.within(span) for topic, stream in whole._topics.streams.items()}
    with (
        open_window(DiskLocation(str(stored)), span, WHOLE, whole.cameras) as window,
        TemporaryDirectory(dir=scratch) as folder,  # the workspace may be read-only
    ):
        path = Path(folder, "clip.mcap")
        clip = whole._with_streams(streams | dict(window._topics.streams))
        ledgers = write_canonical(clip, path, SECOND_GENERATION, {}).ledgers
        for each in (each for each in ledgers if each.treatment in ("encoded", "rewrapped")):
            if each.messages_out != clip.topics[each.topic].count:
                raise WorkspaceError(
                    f"{row.uri}: {each.topic} does not decode. Run `hflow doctor`."
                )
        yield path
