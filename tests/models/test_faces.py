"""Tracking, as an export shows it. White squares stand for faces, so no model is run here."""

import dataclasses

import av
import numpy as np
import pyarrow.parquet as pq
import pytest
from support import rows

import hflow
from hflow import models
from hflow.models.face_tracking.finder import Face

pytestmark = pytest.mark.slow

FPS, WIDTH, HEIGHT, SIDE = 30, 320, 120, 16
SURE, FAINT, UNSEEN = (255, 255, 255), (255, 255, 0), (255, 0, 0)
"""The colours of a square. Only squares are bright red."""


class SquareFinder:
    """Like a real detector, it misses what is cut off by the picture's edge."""

    def find(self, picture, smallest_px):
        found = []
        for top in (0, HEIGHT // 2):
            half = picture[top : top + HEIGHT // 2]
            y, x = np.nonzero(half[..., 1] > 200)
            if len(x) and np.ptp(x) >= SIDE - 2:
                corners = np.array([[x.min(), top + y.min()], [x.max(), top + y.max()]], float)
                found.append(Face(corners, 0.9 if half[y, x, 2].mean() > 128 else 0.55))
        return found


def write_clip(path, frames):
    """Each frame is a list of squares, each with its left, its top and its colour."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", FPS, {"crf": "5"}, width=WIDTH, height=HEIGHT)
        for squares in frames:
            picture = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
            for left, top, colour in squares:
                picture[top : top + SIDE, max(left, 0) : max(left + SIDE, 0)] = colour
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(stream.encode())
    return path


def search(workspace, source, **settings):
    step = models.faces("absent", **settings)
    pipeline = hflow.Pipeline("test", defaults=False)
    pipeline.add(dataclasses.replace(step, setup={"finder": SquareFinder}))
    assert workspace.run(source, pipeline, workers=0).succeeded


def deliver(workspace, folder):
    workspace.curate("all", "SELECT episode_id FROM episodes")
    workspace.export("all", folder / "out", to="mcap", redaction=hflow.Redaction(cover=["face"]))
    (path,) = (folder / "out").rglob("*.mcap")
    with hflow.Episode.open(path) as episode:
        return np.array([frame.array for frame in episode.frames(episode.cameras[0])])


@pytest.fixture
def delivered(workspace, tmp_path):
    def pictures(frames, **settings):
        search(workspace, write_clip(tmp_path / "clip.mp4", frames), **settings)
        found = deliver(workspace, tmp_path)
        assert len(found) == len(frames)
        return found

    return pictures


def leaks(pictures):
    return np.flatnonzero((pictures[..., 0] > 200).any(axis=(1, 2))).tolist()


def covered(pictures):
    return np.flatnonzero((np.abs(pictures - 128.0) < 20).all(axis=3).any(axis=(1, 2))).tolist()


def stored_boxes(workspace):
    (artifact,) = rows(workspace, "FROM artifacts")
    return pq.read_table(artifact["uri"]).to_pylist()


def still(*colours):
    return [[(100, 20, colour)] if colour else [] for colour in colours]


def test_a_face_is_covered_as_it_enters_crosses_and_leaves(delivered):
    pictures = delivered([[(12 * number - 80, 20, SURE)] for number in range(40)])
    assert leaks(pictures) == []
    assert pictures[:, 70:].max() < 20
    assert pictures[2, :, 200:].max() < 20


def test_two_faces_keep_their_tracks(delivered, workspace):
    frames = [[(100 + 4 * n, 20, SURE), (220 - 4 * n, 80, SURE)] for n in range(30)]
    assert leaks(delivered(frames)) == []
    assert {(box["track"], box["top_px"] < 50) for box in stored_boxes(workspace)} == {
        (0, True),
        (1, False),
    }


@pytest.mark.parametrize(("bridge_s", "is_bridged"), [(2, True), (1, False)])
def test_a_face_that_is_missed_for_a_while_stays_covered(delivered, bridge_s, is_bridged):
    pictures = delivered(still(*[SURE] * 6, *[UNSEEN] * 48, *[SURE] * 6), bridge_s=bridge_s)
    assert (leaks(pictures) == []) == is_bridged


def test_a_box_is_held_around_a_sighting_and_the_share_is_not(delivered, workspace):
    pictures = delivered(still(*[None] * 30, *[SURE] * 15, *[None] * 45), hold_s=0.25)
    assert covered(pictures) == list(range(22, 50))
    (row,), (interval,) = rows(workspace, "FROM episodes"), rows(workspace, "FROM intervals")
    assert row["face_share"] == pytest.approx(1 / 6, abs=0.02)
    assert interval["name"] == "face"
    assert interval["start_ns"] - workspace.show("clip").start_ns == pytest.approx(1e9, abs=4e7)


def test_a_box_reaches_the_samples_around_it_however_short_the_hold(delivered):
    frames = still(*[None] * 5, *[SURE] * 50, *[None] * 15)
    assert leaks(delivered(frames, every_s=1, hold_s=0.01)) == []


@pytest.mark.parametrize("number", [0, 43])
def test_a_face_in_only_the_first_or_last_frame_is_covered(delivered, number):
    frames = still(*[SURE if each == number else None for each in range(44)])
    assert leaks(delivered(frames, every_s=1)) == []


def test_faint_sightings_continue_a_track_and_begin_none(delivered):
    frames = [[(40, 20, SURE if n == 30 else FAINT), (250, 80, FAINT)] for n in range(60)]
    pictures = delivered(frames, hold_s=0.1)
    assert leaks(pictures[:, :60]) == []
    assert len(leaks(pictures[:, 60:])) == len(frames)


def test_a_camera_without_faces_is_delivered_as_it_is(delivered, workspace):
    assert covered(delivered(still(*[None] * 10))) == []
    assert rows(workspace, "SELECT face_share FROM episodes") == [{"face_share": 0}]


def test_a_camera_that_was_left_out_is_not_delivered(workspace, tmp_path):
    search(workspace, write_clip(tmp_path / "clip.mp4", still(SURE, SURE)), cameras="/other")
    with pytest.raises(hflow.HflowError, match="face"):
        deliver(workspace, tmp_path)


def lose_frames(monkeypatch, is_lost):
    frames_at = hflow.Episode.frames_at

    def damaged(*arguments):
        return (None if is_lost(n) else frame for n, frame in enumerate(frames_at(*arguments)))

    monkeypatch.setattr(hflow.Episode, "frames_at", damaged)


@pytest.mark.parametrize(
    ("samples", "frames"), [({0}, range(10)), ({2, 3}, range(10, 40)), ({5}, range(40, 50))]
)
def test_all_is_covered_around_a_sample_that_cannot_be_decoded(
    delivered, workspace, monkeypatch, samples, frames
):
    lose_frames(monkeypatch, samples.__contains__)
    pictures = delivered(still(*[None] * 50), every_s=0.333)
    assert covered(pictures) == list(frames)
    assert pictures[frames].min() > 100
    assert rows(workspace, "SELECT name FROM intervals") == [{"name": "face_unsearched"}]
    assert rows(workspace, "FROM episodes")[0]["face_unsearched_share"] > 0


def test_a_camera_that_cannot_be_decoded_is_not_delivered(delivered, monkeypatch):
    lose_frames(monkeypatch, lambda _: True)
    with pytest.raises(hflow.HflowError, match="face"):
        delivered(still(SURE, SURE))


@pytest.mark.parametrize(
    "mistake",
    [{"hold_s": -1}, {"confidence": 50}, {"smallest_px": 0.1}, {"margin": -0.5}, {"margin": "1"}],
)
def test_mistaken_settings_are_refused_at_once(mistake):
    with pytest.raises(hflow.HflowError, match=f"{next(iter(mistake))} must be"):
        models.faces("absent", **mistake)
