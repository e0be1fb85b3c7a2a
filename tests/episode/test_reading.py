import base64
import io
import json
import re

import av
import numpy as np
import pytest
from mcap.reader import make_reader
from mcap.writer import Writer
from mcap_ros2.decoder import DecoderFactory
from support import CAMERA, JOINTS, record

import hflow
from hflow import testing
from hflow.errors import DamageWarning, EpisodeError


@pytest.fixture(scope="module")
def files(originals, tmp_path_factory):
    source = originals / "a.mcap"
    bare = hflow.Pipeline("bare", defaults=False)
    return {
        "source": source,
        "canonical": hflow.test(source, bare, out=tmp_path_factory.mktemp("o")).uri,
    }


@pytest.fixture(params=["source", "canonical"])
def episode(request, files):
    with hflow.Episode.open(files[request.param]) as opened:
        yield opened


@pytest.fixture(scope="module")
def stock_joints(files):
    with files["source"].open("rb") as file:
        reader = make_reader(file, decoder_factories=[DecoderFactory()])
        return [(m.log_time, value) for _, _, m, value in reader.iter_decoded_messages([JOINTS])]


def test_it_describes_itself(episode):
    assert list(episode.topics) == [CAMERA, "/joint_commands", JOINTS]
    assert episode.topics[JOINTS].schema == "sensor_msgs/JointState"
    assert episode.topics[JOINTS].count == 150
    assert episode.cameras == (CAMERA,)
    assert episode.metadata["task"] == "fold"
    assert episode.duration_s == pytest.approx(3, abs=0.05)
    assert JOINTS in repr(episode) and "50 Hz" in repr(episode) and "task=fold" in repr(episode)


def test_messages_series_and_tables_equal_the_stock_decoder(episode, stock_joints):
    times = [time for time, _ in stock_joints]
    positions = [list(value.position) for _, value in stock_joints]
    series, table = episode.series(JOINTS, "position"), episode.table(JOINTS)
    assert series.times_ns.tolist() == episode.log_times(JOINTS).tolist() == times
    assert series.names == tuple(stock_joints[0][1].name)
    assert series.values.tolist() == table["position"].to_pylist() == positions
    assert series["elbow"].tolist() == [row[2] for row in positions]
    assert table["log_time_ns"].to_pylist() == times
    assert [
        list(m.value.position) for m in episode.messages(JOINTS, times[3], times[5])
    ] == positions[3:5]
    stamp = stock_joints[7][1].header.stamp
    assert episode.stamps(JOINTS)[7] == stamp.sec * 10**9 + stamp.nanosec


def test_a_window_of_frames_equals_that_part_of_the_whole(episode):
    frames = list(episode.frames(CAMERA))
    assert [frame.time_ns for frame in frames] == episode.log_times(CAMERA).tolist()
    assert frames[0].array.shape == (72, 96, 3) and frames[0].array.dtype == np.uint8
    window = list(episode.frames(CAMERA, frames[20].time_ns, frames[33].time_ns))
    assert len(window) == 13
    assert all(np.array_equal(a.array, b.array) for a, b in zip(window, frames[20:33], strict=True))


def test_frames_are_picked_by_time_and_a_gap_stays_a_gap(episode):
    frames = list(episode.frames(CAMERA))
    late = 40_000_000  # nearer to the next frame, at 15 Hz
    times = [frames[0].time_ns - 10**9, frames[2].time_ns + late, frames[40].time_ns, 2**62]
    for method, second in (("nearest", 3), ("previous", 2)):
        before, one, other, after = episode.frames_at(CAMERA, times, method)
        assert before is None and after is None
        assert np.array_equal(one.array, frames[second].array)
        assert np.array_equal(other.array, frames[40].array)
    assert list(episode.frames_at(CAMERA, times[1:2], tolerance_s=0.01)) == [None]


def test_mp4_has_every_frame_at_its_time(episode, tmp_path):
    times = episode.log_times(CAMERA)
    for made in (
        io.BytesIO(episode.mp4(CAMERA)),
        episode.mp4(CAMERA, tmp_path / "a:b.mp4").open("rb"),
    ):
        with made, av.open(made) as video:
            shown = [frame.time for frame in video.decode(video=0)]
        assert shown == pytest.approx((times - times[0]) / 1e9, abs=1e-4)


def test_mp4_of_a_canonical_file_is_not_encoded_again(files):
    with hflow.Episode.open(files["canonical"]) as episode:
        units = [message.value.data for message in episode.messages(CAMERA)]
        data = episode.mp4(CAMERA)
    assert all(unit.rsplit(b"\0\0\1", 1)[1] in data for unit in units)


def test_a_notebook_plays_an_mp4_that_starts_with_its_index_and_states_its_colours(files):
    with hflow.Episode.open(files["canonical"]) as episode:
        player = episode.rename({CAMERA: "<b>"}).play()
        with pytest.raises(hflow.HflowError, match="no camera to play"):
            episode.drop(*episode.cameras).play()
    page = player._repr_html_()
    assert "&lt;b&gt;" in page and "<b>" not in page
    data = base64.b64decode(re.search("video/mp4;base64,([^']*)", page)[1])
    assert data.index(b"moov") < data.index(b"mdat")
    with av.open(io.BytesIO(data)) as video:
        frame = next(video.decode(video=0))
    assert (frame.color_range, frame.colorspace) == (1, 5)  # limited, and the matrix of JPEG


def test_the_notebook_view_shows_pictures_and_keeps_text_as_text(tmp_path):
    with hflow.Episode.open(record(tmp_path / "x.mcap", metadata={"task": "<script>"})) as episode:
        page = episode._repr_html_()
    assert "data:image/jpeg;base64," in page
    assert "&lt;script&gt;" in page and "<script>" not in page


def test_json_channels_attachments_and_metadata_records(tmp_path):
    with (tmp_path / "j.mcap").open("wb") as file:
        writer = Writer(file)
        writer.start()
        first, second = (writer.register_channel("/pose", "json", 0) for _ in range(2))
        for time, channel in ((3, first), (1, second), (2, first)):
            writer.add_message(channel, time, json.dumps({"at": {"x": time}}).encode(), time)
        writer.add_attachment(0, 0, "arm.urdf", "text/xml", b"<robot/>")
        writer.add_metadata("Robot Info", {"Serial Number": "r7", "task": "other"})
        writer.add_metadata("episode/v1", {"task": "fold", "success": "Yes"})
        writer.finish()
    with hflow.Episode.open(tmp_path / "j.mcap") as episode:
        assert episode.series("/pose", "at")["x"].tolist() == [1, 2, 3]
        assert episode.table("/pose")["at"].to_pylist() == [{"x": 1}, {"x": 2}, {"x": 3}]
        assert [(a.name, a.read()) for a in episode.attachments] == [("arm.urdf", b"<robot/>")]
        assert episode.metadata == {
            "task": "fold",
            "success": "true",
            "serial_number": "r7",
            "robot_info_task": "other",
        }


def test_a_wrong_name_says_what_there_is(episode):
    with pytest.raises(KeyError, match="Did you mean '/joint_states'"):
        episode.series("/joint_state", "position")
    with pytest.raises(KeyError, match="velocity"):
        episode.series(JOINTS, "speed")
    with pytest.raises(KeyError, match="shoulder_pan"):
        episode.series(JOINTS, "position")["knee"]
    with pytest.raises(hflow.HflowError, match="as_camera"):
        episode.frames(JOINTS)


def test_damage_is_never_passed_over_in_silence(originals, tmp_path):
    with pytest.warns(DamageWarning, match="without a footer"):
        hflow.Episode.open(originals / "cut.mcap").close()
    flipped = record(tmp_path / "flipped.mcap", faults=[testing.BadCrc()])
    with hflow.Episode.open(flipped) as episode, pytest.raises(EpisodeError, match="salvage=True"):
        episode.series(JOINTS, "position")
    with hflow.Episode.open(flipped, salvage=True) as episode:
        assert [damage.code for damage in episode.damage] == ["bad_crc"]
        assert 0 < len(episode.series(JOINTS, "position")) < 150


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "No such file"), (b"", "no bytes"), (b"#ROSBAG V2.0\n", "ROS 1")]
)
def test_what_cannot_be_opened_is_named_with_its_cause(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "x.mcap").write_bytes(content)
    with pytest.raises(EpisodeError, match=rf"x\.mcap: .*{cause}"):
        hflow.Episode.open(tmp_path / "x.mcap")
