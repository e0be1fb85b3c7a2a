"""Run on some sources, and look at what became of them."""

from contextlib import contextmanager
from pathlib import Path

from recordings.scene import TOLERANCE, colour_error, number_in
from support import rows

import hflow


def bare():
    return hflow.Pipeline("test", defaults=False)


class Ingested:
    """Episodes go by their path under `source`, with #PART where a source holds several."""

    def __init__(self, source, folder, **options):
        self.source, self.workspace = source, hflow.Workspace(folder)
        self.report = self.workspace.run(source, bare(), workers=0, **options)
        self.rows = {}
        for row in rows(self.workspace, "FROM episodes"):
            path = row["source_uri"].removeprefix(str(source)).lstrip("/")
            self.rows["#".join(filter(None, (path, row["source_part"])))] = row

    @contextmanager
    def open(self, name):
        with self.workspace.episode(self.rows[name]["episode_id"]) as episode:
            yield episode

    def warns(self, *words):
        return any(all(word in warning for word in words) for warning in self.report.warnings)


def shown(episode, topic):
    """The number in each frame, all of which have their colours right."""
    frames = [frame.array for frame in episode.frames(topic)]
    assert max(map(colour_error, frames)) < TOLERANCE
    return list(map(number_in, frames))


def files_by_name(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}
