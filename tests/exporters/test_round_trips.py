"""What goes into each format comes out of it."""

import json
from fractions import Fraction

import av
import h5py
import numpy as np
import pytest
from exporters.numbered import (
    COMMANDS,
    FRONT,
    JOINTS,
    NAMES,
    Numbered,
    assert_as_recorded,
    imported,
    ingested,
    numbers_in,
)
from exporters.readers import FORMATS, export
from recordings.builder import ROS_VIDEO
from recordings.encoders import video
from support import files_in

import hflow
from hflow.formats.rlds import writing

pytestmark = pytest.mark.slow

VIDEO = "videos/observation.images.front"
KINDS = [*((to, None) for to in FORMATS), ("rlds", "png"), ("hdf5", "jpeg")]


def assert_sound(episodes):
    seeds = [int(episode.state[0, 2]) for episode in episodes]
    assert sorted(seeds) == [0, 1, 2]
    for seed, episode in zip(seeds, episodes, strict=True):
        assert episode.tasks == [f"task {seed}"] * (24 + seed)
        assert episode.facts["success"] == (seed != 1)
        assert episode.cameras.keys() == {"front", "wrist"}
        for pictures in episode.cameras.values():
            assert numbers_in(pictures) == list(range(24 + seed))
            assert_as_recorded(pictures, episode.state, episode.action, seed)


@pytest.mark.parametrize(("to", "images"), KINDS)
def test_numbers_colours_and_pairing_survive_an_export_and_an_import(sound, tmp_path, to, images):
    report, episodes = export(sound, tmp_path / "first", to, "split", images=images)
    assert_sound(episodes)
    assert all((e.split == "test") == (e.tasks[0] == "task 1") for e in episodes)
    assert (report.episodes, report.frames, report.worst_alignment_ms) == (3, 75, 0)
    assert ["ignores splits" in each for each in report.warnings] == [True] * (to == "lerobot")

    again = imported(tmp_path / "again", tmp_path / "first")
    assert_sound(export(again, tmp_path / "second", "lerobot")[1])


@pytest.mark.parametrize("to", FORMATS)
@pytest.mark.formats
def test_the_bytes_do_not_depend_on_the_workers(sound, tmp_path, to):
    def exported(workers):
        sound.export("split", folder := tmp_path / str(workers), to=to, workers=workers)
        return {path.relative_to(folder): data for path, data in files_in(folder).items()}

    assert exported(1) == exported(3)


def test_video_that_fits_is_rewrapped(sound, out):
    report, episodes = export(sound, out, "lerobot", cameras=FRONT)
    (row,) = (r for r in sound.manifest("all").rows() if r.metadata["task"] == episodes[0].tasks[0])
    with row.open() as stored, av.open(min(out.rglob("*.mp4"))) as file:
        slices = [message.value["data"][-40:] for message in stored.messages(FRONT)]
        assert [bytes(packet)[-40:] for packet in file.demux()][: len(slices)] == slices
    assert "Video: 75 frames copied, 0 encoded again" in report.notes


def test_lerobot_has_names_indexes_and_pooled_statistics(sound, out):
    _, episodes = export(sound, out, "lerobot")
    info, stats = (json.loads((out / f"meta/{n}.json").read_text()) for n in ("info", "stats"))
    assert info["features"]["observation.state"]["names"] == NAMES
    assert (info["fps"], info["robot_type"], info["splits"]) == (10, "arm-7", {"train": "0:3"})
    assert np.concatenate([each.columns["index"] for each in episodes]).tolist() == list(range(75))
    state = np.concatenate([each.state for each in episodes])
    expected = {"mean": state.mean(0), "std": state.std(0), "q99": np.quantile(state, 0.99, 0)}
    for name, values in {**expected, "min": state.min(0), "count": [75]}.items():
        np.testing.assert_allclose(stats["observation.state"][name], values)
    pixels = np.concatenate([each.cameras["front"] for each in episodes]) / 255
    mean = pixels.mean((0, 1, 2)).reshape(3, 1, 1)
    np.testing.assert_allclose(stats["observation.images.front"]["mean"], mean, atol=0.06)


def places_of(episodes, key):
    return [episode.facts[f"{key}/file_index"] for episode in episodes]


def test_lerobot_files_hold_many_episodes_and_roll_over(sound, tmp_path, monkeypatch):
    def exported(name, **options):
        _, episodes = export(sound, tmp_path / name, "lerobot", options=options)
        assert_sound(episodes)
        return [places_of(episodes, key) for key in ("data", VIDEO, "meta/episodes")]

    assert exported("usual") == [[0, 0, 0]] * 3
    (path,) = (tmp_path / "usual" / VIDEO).rglob("*.mp4")
    with av.open(path) as file:  # as in LeRobot's own videos at 10 fps, or they cannot be merged
        assert (file.streams.video[0].time_base, file.duration) == (Fraction(1, 10240), 7_500_000)

    monkeypatch.setattr("hflow.formats.lerobot.v3_files.EPISODES_AT_ONCE", 2)
    sizes = {"video_files_size_in_mb": path.stat().st_size * 0.8 / 2**20}
    assert exported("small", data_files_size_in_mb=0.001, **sizes) == [[0, 1, 2], *[[0, 0, 1]] * 2]

    monkeypatch.setattr("hflow.formats.lerobot.rolling_files.LONGEST_EXACT_S", 6)
    assert exported("short") == [[0, 0, 0], [0, 0, 1], [0, 0, 0]]


@pytest.mark.formats
def test_videos_of_different_encoders_do_not_share_a_file(tmp_path, out):
    coded = [packet.data for packet in video("libx264", "colormatrix=bt709:keyint=10", matrix=709)]
    recordings = [
        Numbered(n).with_frames(coded, ROS_VIDEO, FRONT, format="h264")
        if n % 2
        else Numbered(n).camera()
        for n in range(5)
    ]
    workspace = ingested(tmp_path, *(each.joints().joints(COMMANDS) for each in recordings))
    workspace.curate("turns", "SELECT episode_id, task AS split FROM episodes")
    _, episodes = export(workspace, out, "lerobot", "turns")
    assert places_of(episodes, VIDEO) == [0, 1, 0, 1, 2]
    for seed, episode in enumerate(episodes):
        assert_as_recorded(episode.cameras["front"], episode.state, episode.action, seed)


def test_rlds_can_be_shuffled_and_can_call_its_validation_split_val(sound, tmp_path):
    sql = "SELECT episode_id, if(success, 'train', 'validation') AS split FROM episodes"
    sound.curate("validated", sql)
    for name, options in {"validation": {}, "val": {"validation_split": "val"}}.items():
        folder = tmp_path / name
        report, episodes = export(
            sound, folder, "rlds", "validated", options=options, cameras="none"
        )
        assert [episode.split for episode in episodes] == ["train", "train", name]
        assert f"Split {name}: 1 episode" in report.notes
        assert ("validation_split=val" in str(report)) == (name != "val")
        assert "disableShuffling" not in (folder / "dataset_info.json").read_text()


def test_rlds_marks_the_ends_and_rewards_a_success(sound, out, monkeypatch):
    monkeypatch.setattr(writing, "SHARD_BYTES", 1)
    _, episodes = export(sound, out, "rlds")
    assert len(list(out.glob("set_all-train.tfrecord-0000?-of-00003"))) == 3
    for episode in episodes:
        marks = {key: np.flatnonzero(values).tolist() for key, values in episode.columns.items()}
        last = [len(episode.tasks) - 1]
        assert (marks["is_first"], marks["is_last"]) == ([0], last)
        assert marks["reward"] == marks["is_terminal"] == last * episode.facts["success"]


def test_an_episode_too_large_for_rlds_is_refused(sound, out, monkeypatch):
    monkeypatch.setattr(writing, "LARGEST_BYTES", 1000)
    with pytest.raises(hflow.HflowError, match=r"too much for RLDS.*Lower --fps"):
        sound.export("all", out, to="rlds")
    assert not out.exists()


def test_hdf5_has_the_recorded_velocity_and_true_jpeg_lengths(sound, out):
    _, (episode, *_) = export(sound, out, "hdf5", images="jpeg")
    np.testing.assert_array_equal(episode.columns["observations/qvel"], 2 * episode.state)
    rows = episode.columns["observations/images/wrist"]
    assert episode.columns["compress_len"][1].tolist() == [
        len(bytes(r).rstrip(b"\0")) for r in rows
    ]


def test_hdf5_says_when_it_estimates_the_velocity(tmp_path, out):
    workspace = ingested(tmp_path, Numbered().camera().joints(velocity=False))
    report = workspace.export("all", out, to="hdf5", action="none")
    assert "qvel is the slope of qpos" in report.warnings[0]
    with h5py.File(out / "episode_0.hdf5") as root:
        assert root["observations/qvel"].attrs["estimated"]
        np.testing.assert_allclose(root["observations/qvel"][:, 0], 10)


def test_colours_are_right_at_an_odd_size_and_in_another_matrix(tmp_path):
    coded = [packet.data for packet in video("libx264", "colormatrix=bt709", matrix=709)]
    recording = Numbered().camera(size=(97, 65)).joints().joints(COMMANDS)
    workspace = ingested(tmp_path, recording.with_frames(coded, ROS_VIDEO, "/hd", format="h264"))
    for to, images in KINDS:
        _, (episode,) = export(workspace, tmp_path / f"{to}-{images}", to, images=images)
        assert episode.cameras["front"][0].shape == (
            (66, 98, 3) if to == "lerobot" else (65, 97, 3)
        )
        for pictures in episode.cameras.values():
            assert_as_recorded(pictures, episode.state, episode.action, 0)


@pytest.mark.parametrize("to", FORMATS)
def test_the_columns_that_a_query_names_go_along(sound, out, to):
    sql = """
        SELECT *, 'Fold, "neatly" 折' AS "Long Task", if(success, 7, NULL) AS score, [1] AS listed
        FROM episodes"""
    sound.curate("columns", sql.replace("*", "* REPLACE (upper(task) AS task)"))
    _, episodes = export(
        sound, out, to, "columns", cameras="none", extras=f"x.speed={JOINTS}:velocity"
    )
    for episode in episodes:
        assert episode.tasks[0].startswith("TASK")
        assert episode.facts["long_task"] == 'Fold, "neatly" 折'
        assert not episode.facts.keys() & {"listed", "source_uri", "uri"}
        speed = episode.columns["x.speed" if to == "lerobot" else "x/speed"]
        np.testing.assert_array_equal(speed, 2 * episode.state)
    again = imported(out.with_name("again"), out)
    scores = again.sql("SELECT score::DOUBLE FROM episodes ORDER BY task").fetchall()
    assert scores == [(7,), (None,), (7,)]
