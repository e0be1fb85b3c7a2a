"""One episode from a video for each camera, and perhaps an MCAP file of the rest."""

import pytest
from exporters.numbered import JOINTS, Numbered, imported, numbers_in
from importers.makers import steady, write_video
from recordings.builder import MILLISECOND, START
from support import cli

import hflow
from hflow.errors import UsageError

pytestmark = pytest.mark.slow

PATTERN = "{episode}/{camera}.mp4"
LEFT, RIGHT = "/observation/images/left", "/observation/images/right"


def joined(tmp_path, pattern=PATTERN):
    report = hflow.import_episodes(tmp_path / "in", tmp_path / "episodes", join=pattern)
    return report, imported(tmp_path / "workspace", tmp_path / "episodes")


def recorded(tmp_path, recording, name="100.mcap"):
    (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / "in" / name).write_bytes(recording.to_bytes())


@pytest.mark.parametrize(
    "pattern", [PATTERN, "{camera}/take_{episode}.mp4", "{episode}-{camera}.mp4"]
)
def test_videos_that_fit_become_the_cameras_of_their_episodes(tmp_path, pattern):
    for first, episode in enumerate(("one", "two")):
        for offset, camera in enumerate(("left", "right")):
            path = tmp_path / "in" / pattern.format(episode=episode, camera=camera)
            write_video(path, steady(8), first=20 * first + 10 * offset)
    (tmp_path / "in/two.json").write_text('{"task": "wipe"}')
    report, workspace = joined(tmp_path, pattern)
    assert len(report.episodes) == 2 and not report.warnings
    with workspace.episode("two") as episode:
        assert episode.metadata["task"] == "wipe" and episode.cameras == (LEFT, RIGHT)
        assert numbers_in(frame.array for frame in episode.frames(RIGHT)) == [*range(30, 38)]
        assert [*episode.log_times(LEFT)] == [*episode.log_times(RIGHT)]
    assert (
        hflow.import_episodes(tmp_path / "in", tmp_path / "episodes", join=pattern).episodes
        == report.episodes
    )


@pytest.mark.parametrize("name", ["100.mcap", "100/joints.mcap"])
def test_videos_start_with_their_recording_and_say_so(tmp_path, name):
    recorded(tmp_path, Numbered().joints(), name)
    write_video(tmp_path / "in/100/left.mp4", steady(24))
    assert "--join" in cli("run", tmp_path / "in", "-w", tmp_path / "plain", "-j0").stdout
    report, workspace = joined(tmp_path)
    assert "nothing states when its videos started" in str(report)
    with workspace.manifest("all").rows()[0].open() as episode:
        rows = hflow.Features().align(episode)
        assert numbers_in(rows.frames("left")) == [*rows["state"][:, 0]] == [*range(24)]
        assert episode.metadata["camera_clocks"] == f"{LEFT}: starts with the other files"
        assert episode.metadata["task"] == "task 0"


def test_frames_take_the_times_of_a_topic_with_a_message_for_each(tmp_path):
    times_ms = [300 + 70 * number + number % 3 for number in range(12)]
    others_ms = range(0, 2400, 200)
    recording = Numbered().joints().joints("/left/info", times_ms).joints("/slow", others_ms)
    recorded(tmp_path, recording)
    write_video(tmp_path / "in/100/left.mp4", steady(12))
    report, workspace = joined(tmp_path)
    with workspace.episode("100") as episode:
        assert [*(episode.log_times(LEFT) - START) // MILLISECOND] == times_ms
        assert "each message of /left/info" in episode.metadata["camera_clocks"]
        assert episode.topics[JOINTS].count == 120 and not report.warnings


def test_a_video_with_the_recordings_clock_keeps_it(tmp_path):
    recorded(tmp_path, Numbered().joints())
    write_video(tmp_path / "in/100/left.mkv", [START // MILLISECOND + 700 + t for t in steady(9)])
    _, workspace = joined(tmp_path, "{episode}/{camera}")
    with workspace.episode("100") as episode:
        assert episode.log_times(LEFT)[0] == START + 700 * MILLISECOND


def test_files_of_different_lengths_are_quarantined(tmp_path):
    write_video(tmp_path / "in/100/left.mp4", steady(20))
    write_video(tmp_path / "in/100/right.mp4", steady(12))
    write_video(tmp_path / "in/101/left.mp4", steady(5))
    write_video(tmp_path / "in/stray.avi", steady(5), "mjpeg")
    report, workspace = joined(tmp_path)
    assert workspace.show("100").reasons == ["unpaired_frames"]
    assert "no video of right" in str(report) and "stray.avi" in str(report)


def test_a_pattern_that_cannot_work_is_refused(tmp_path):
    write_video(tmp_path / "in/left.mp4", steady(3))
    for pattern, cause in ("{camera}.mp4", "needs {episode}"), ("{episode}_{camera}", "fits none"):
        with pytest.raises(UsageError, match=cause):
            hflow.import_episodes(tmp_path / "in", tmp_path / "episodes", join=pattern)


def test_videos_never_get_the_recording_of_another_day(tmp_path):
    recorded(tmp_path, Numbered().joints(), "monday/100.mcap")
    for first, day in enumerate(("monday", "tuesday")):
        write_video(tmp_path / "in" / day / "100/left.mp4", steady(24), first=first)
    report, workspace = joined(tmp_path)
    assert "tuesday/100: it has no MCAP file" in str(report) and len(report.episodes) == 2
    assert workspace.sql(f"SELECT count(*) FROM topics WHERE topic = '{JOINTS}'").fetchall() == [
        (1,)
    ]


def test_a_video_whose_own_clock_puts_it_elsewhere_is_quarantined(tmp_path):
    recorded(tmp_path, Numbered().joints())
    write_video(tmp_path / "in/100/left.mkv", [START // MILLISECOND + 9000 + t for t in steady(24)])
    _, workspace = joined(tmp_path, "{episode}/{camera}")
    assert workspace.show("100").reasons == ["unpaired_frames"]


def test_a_name_that_fits_in_two_ways_is_warned_of(tmp_path):
    for episode in "12":
        write_video(tmp_path / f"in/take_{episode}_left.mp4", steady(3))
    report = hflow.import_episodes(tmp_path / "in", tmp_path / "a", join="{episode}_{camera}")
    assert "camera 1_left of episode take" in str(report)
    report = hflow.import_episodes(tmp_path / "in", tmp_path / "b", join="take_{episode}_{camera}")
    assert len(report.episodes) == 2 and not report.warnings
