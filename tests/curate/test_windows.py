import pickle
from pathlib import Path

import numpy as np
import pytest
from support import CAMERA, JOINTS, column, record

import hflow
from hflow.errors import UsageError
from hflow.store import Blob, DiskLocation

ALL = "SELECT episode_id FROM episodes"
WRIST = "/camera/wrist/compressed"


@pytest.fixture(scope="module")
def row(tmp_path_factory):
    """Of an episode with many chunks in each group."""
    folder = tmp_path_factory.mktemp("long")
    options = {"cameras": ("front", "wrist"), "size": (160, 120), "fps": 10, "joint_hz": 200}
    source = record(folder / "long.mcap", duration_s=20, **options)
    pipeline = hflow.Pipeline("long", defaults=False, encoding=hflow.Encoding(crf=1))
    workspace = hflow.Workspace(folder / "workspace")
    workspace.run(source, pipeline, workers=0)
    return workspace.curate("long", ALL).rows()[0]


class CountingBlob(Blob):
    def __init__(self, blob, reads):
        self.uri, self.size, self.close = blob.uri, blob.size, blob.close
        self._blob, self._reads = blob, reads

    def read(self, offset, length):
        self._reads.append(length)
        return self._blob.read(offset, length)


def assert_same_frames(found, expected):
    found, expected = list(found), list(expected)
    assert found and [f.time_ns for f in found] == [f.time_ns for f in expected]
    assert all(np.array_equal(a.array, b.array) for a, b in zip(found, expected, strict=True))


def test_every_window_reads_as_the_whole_episode_does(row):
    with hflow.Episode.open(row.uri) as whole:
        joints = whole.series(JOINTS, "position")
        for start_s in [0, *np.arange(0.35, 19.5, 1.7)]:
            start_ns, end_ns = (row.start_ns + round(s * 1e9) for s in (start_s, start_s + 0.5))
            edges = [start_ns, end_ns - 1]
            with row.open(start_s, start_s + 0.5) as window:
                assert_same_frames(window.frames(WRIST), whole.frames(WRIST, start_ns, end_ns))
                assert_same_frames(window.frames_at(CAMERA, edges), whole.frames_at(CAMERA, edges))
                series = window.series(JOINTS, "position")
            inside = (start_ns <= joints.times_ns) & (joints.times_ns < end_ns)
            np.testing.assert_array_equal(series.values, joints.values[inside])
            aligned = (each.at(edges, "linear").values for each in (series, joints))
            np.testing.assert_array_equal(*aligned)


def test_a_window_costs_a_read_for_each_group(row, monkeypatch):
    reads, plain_open = [], DiskLocation.open
    monkeypatch.setattr(DiskLocation, "open", lambda self: CountingBlob(plain_open(self), reads))
    row.open(0, 1).close()
    reads.clear()
    with row.open(12.5, 13.5) as window:
        assert [len(list(window.frames(camera))) for camera in window.cameras] == [10, 10]
        assert len(window.series(JOINTS, "position")) == pytest.approx(200, abs=2)
    assert len(reads) == 2 and sum(reads) < Path(row.uri).stat().st_size / 4
    reads.clear()
    with row.open(3, 4, topics=[JOINTS]) as window:
        assert list(window.topics) == [JOINTS] and len(window.series(JOINTS))
    assert len(reads) == 1


def test_a_window_that_is_not_there_is_refused(row):
    for bounds in (-1, 1), (2, 1), (30, 31):
        with pytest.raises(UsageError, match="there is no window"):
            row.open(*bounds)
    with pytest.raises(UsageError, match="Did you mean '/joint_states'"):
        row.open(topics=["/joint_state"])


def test_a_clip_shows_nothing_of_the_fault_beside_it(corpus):
    frozen = column(corpus, "episode_id")["frozen"]
    corpus.label(frozen, {"task": "corrected"})
    sql = f"{ALL} WHERE episode_id = '{frozen}'"
    manifest = corpus.curate("clips", sql, include="quarantined", clips_s=1)
    first, second = pickle.loads(pickle.dumps(manifest)).rows()
    assert pickle.loads(pickle.dumps(manifest.rows()))[-1] == second
    with first.open(1, 60) as window:
        assert window.metadata["task"] == "corrected"
        assert first.end_ns - 10**8 < window.end_ns < first.end_ns
        beyond = [first.end_ns + 10**8]
        assert not window.series(JOINTS, "position").at(beyond).present.any()
        assert list(window.frames_at(CAMERA, beyond)) == [None]
    with second.open() as window, hflow.Episode.open(second.uri) as whole:
        assert_same_frames(window.frames(CAMERA), whole.frames(CAMERA, second.start_ns))


def test_a_manifest_in_a_bucket(bucket, pipeline, tmp_path):
    workspace = hflow.Workspace(bucket)
    workspace.run(record(tmp_path / "a.mcap"), pipeline, workers=0)
    (row,) = workspace.curate("set", ALL).rows()
    assert row.uri.startswith(bucket) and workspace.rebuild("set").succeeded
    with row.open(1.5, 2) as window, hflow.Episode.open(row.uri) as whole:
        span = row.start_ns + 15 * 10**8, row.start_ns + 2 * 10**9
        assert_same_frames(window.frames(CAMERA), whole.frames(CAMERA, *span))
