"""What is logged is what is read back."""

import dataclasses
import io
import itertools
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from mcap.reader import make_reader
from mcap_protobuf.decoder import DecoderFactory as Protobuf
from mcap_ros2.decoder import DecoderFactory as Ros2
from PIL import Image
from record.rig import CAMERA, ORANGE, STATES, counts, picture
from support import program

import hflow
from hflow.errors import UsageError


def image_file(array, kind):
    Image.fromarray(array).save(file := io.BytesIO(), kind, quality=95)
    return file.getvalue()


def frames_of(take, topic=CAMERA):
    with hflow.Episode.open(take.path) as episode:
        return [frame.array for frame in episode.frames(topic)]


FORMS = {
    "rgb": (False, lambda rgb: rgb),
    "bgr": (True, lambda rgb: rgb[..., ::-1].copy()),
    "a view of bgr as rgb": (False, lambda rgb: rgb[..., ::-1].copy()[..., ::-1]),
    "a view of rgb as bgr": (True, lambda rgb: rgb[..., ::-1]),
    "bgra": (True, lambda rgb: np.dstack([rgb[..., ::-1], rgb[..., 0]])),
    "channels first in memory": (
        False,
        lambda rgb: rgb.transpose(2, 0, 1).copy().transpose(1, 2, 0),
    ),
    "pillow": (False, Image.fromarray),
    "jpeg": (True, lambda rgb: image_file(rgb, "JPEG")),
    "png as an array": (False, lambda rgb: np.frombuffer(image_file(rgb, "PNG"), np.uint8)),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_picture_keeps_its_colours_in_any_form(recorder, form):
    bgr, convert = FORMS[form]
    camera = recorder.camera(CAMERA, rate_hz=30, bgr=bgr)
    recorder.start("pick")
    for number in range(3):
        camera.log(convert(picture(number)))
    frames = frames_of(recorder.stop())
    assert len(frames) == 3
    assert np.abs(frames[-1][24:].mean(axis=(0, 1)) - ORANGE).max() < 4


def test_grey_pictures_and_odd_sizes_come_back_as_they_were(recorder, workspace, pipeline):
    camera = recorder.camera(CAMERA, rate_hz=30)
    recorder.start("pick")
    for number in range(70):
        camera.log(picture(number, (33, 17))[..., 1])
    take = recorder.stop()
    workspace.run(recorder.folder, pipeline, workers=0)
    (canonical,) = workspace.sql("SELECT uri FROM episodes").fetchall()[0]
    for path in take.path, canonical:
        with hflow.Episode.open(path) as episode:
            (frame,) = episode.frames_at(CAMERA, [episode.log_times(CAMERA)[58]])
        assert frame.array.shape == (17, 33, 3)
        assert abs(frame.array[8:].mean() - ORANGE[1]) < 3


@pytest.mark.parametrize("dtype", ["<u2", ">u2", "f4", "png"])
def test_depth_is_exact(recorder, dtype):
    depth = np.random.default_rng(0).integers(0, 4000, (24, 32)).astype(dtype.replace("png", "u2"))
    camera = recorder.camera("/depth", rate_hz=30)
    recorder.start("pick")
    camera.log(image_file(depth, "PNG") if dtype == "png" else depth)
    (frame,) = frames_of(recorder.stop(), "/depth")
    assert np.array_equal(frame, depth)
    assert Image.open(io.BytesIO(recorder.preview("/depth"))).size == (32, 24)


def test_a_caller_may_reuse_its_buffers(recorder):
    camera, joints = recorder.camera(CAMERA, rate_hz=30), recorder.joints(STATES, ["a"], rate_hz=30)
    values = recorder.values("/gain")
    frame, position = np.zeros((48, 64, 3), np.uint8), np.zeros(1)
    recorder.start("pick")
    for level in range(0, 200, 20):
        frame[:] = position[:] = level
        camera.log(frame), joints.log(position), values.log(position)
    take = recorder.stop()
    levels = list(range(0, 200, 20))
    assert [each.mean() for each in frames_of(take)] == pytest.approx(levels, abs=3)
    with hflow.Episode.open(take.path) as episode:
        assert episode.series(STATES, "position")["a"].tolist() == levels
        assert episode.series("/gain", "value").values[:, 0].tolist() == levels


def test_joints_go_by_order_or_by_name_with_their_own_stamps(recorder):
    joints = recorder.joints(STATES, ["pan", "lift"], rate_hz=100)
    recorder.start("pick")
    joints.log([0.1, np.nan], effort=(3, 4), stamp_ns=0)
    joints.log({"lift": 2, "pan": 1 / 3, "other": 9}, stamp_ns=np.int64(10**18))
    with hflow.Episode.open(recorder.stop().path) as episode:
        position = episode.series(STATES, "position")
        assert position.names == ("pan", "lift")
        np.testing.assert_array_equal(position.values, [[0.1, np.nan], [1 / 3, 2]])
        assert episode.series(STATES, "effort").values[0].tolist() == [3, 4]
        assert episode.stamps(STATES).tolist() == [0, 10**18]


def test_values_of_any_shape_are_strict_json(recorder):
    @dataclasses.dataclass
    class Contact:
        force: np.ndarray
        touching: np.bool_

    values = recorder.values("/anything")
    recorder.start("pick")
    for value in (np.float32(0.5), "NaN ✓", {"gap": float("inf")}, Contact(np.eye(2), np.True_)):
        values.log(value)
    with hflow.Episode.open(recorder.stop().path) as episode:
        assert [payload.decode() for payload in episode.payloads("/anything")] == [
            '{"value":0.5}',
            '{"value":"NaN ✓"}',
            '{"gap":null}',
            '{"force":[[1.0,0.0],[0.0,1.0]],"touching":true}',
        ]


def test_only_what_is_logged_during_a_take_is_in_it(recorder):
    camera, values = recorder.camera(CAMERA, rate_hz=30), recorder.values("/step")
    recorder.camera("/unplugged", rate_hz=30)
    takes = []
    for length in (2, 15):
        camera.log(picture(0)), values.log(-1)
        recorder.start("pick")
        for number in range(length):
            camera.log(picture(number)), values.log(number)
        recorder.values(f"/late/{length}").log("declared during the take")
        takes.append(recorder.stop())
    assert counts(takes[0]) == {CAMERA: 2, "/step": 2, "/unplugged": 0, "/late/2": 1}
    assert counts(takes[1]).items() >= {CAMERA: 15, "/step": 15, "/late/2": 0}.items()


def test_many_threads_log_to_one_stream_while_takes_come_and_go(recorder):
    values, camera = recorder.values("/step"), recorder.camera(CAMERA, rate_hz=None)
    frame, takes = picture(0), []

    def log(thread):
        for number in itertools.takewhile(lambda _: len(takes) < 4, itertools.count()):
            values.log({"thread": thread, "number": number}), camera.log(frame)
            time.sleep(0.002)

    with ThreadPoolExecutor(3) as pool:
        loggers = [pool.submit(log, thread) for thread in range(3)]
        for _ in range(4):
            recorder.start("pick")
            values.log({"thread": -1, "number": 0}), camera.log(frame), time.sleep(0.05)
            takes.append(recorder.stop())
    assert [each.result() for each in loggers] == [None] * 3
    for take in takes:
        with hflow.Episode.open(take.path, salvage=True) as episode:
            steps = episode.series("/step")
            assert len(list(episode.frames(CAMERA))) == episode.topics[CAMERA].count > 0
            assert not episode.damage
        assert (np.diff(steps.times_ns) > 0).all()
        for thread in range(3):
            assert (np.diff(steps["number"][steps["thread"] == thread]) == 1).all()


def test_a_wall_clock_that_is_set_moves_the_next_take_and_not_this_one(recorder, monkeypatch):
    values, real, day_ns = recorder.values("/step"), time.time_ns, 86_400 * 10**9
    recorder.start("pick")
    values.log(1)
    monkeypatch.setattr(time, "time_ns", lambda: real() - day_ns)
    values.log(2)
    first = recorder.stop()
    recorder.start("pick")
    values.log(3)
    with hflow.Episode.open(first.path) as one, hflow.Episode.open(recorder.stop().path) as two:
        assert one.series("/step")["value"].tolist() == [1, 2]
        assert abs(one.start_ns - real()) < day_ns / 24
        assert abs(two.start_ns - real() + day_ns) < day_ns / 24


def test_stock_tools_read_the_file(recorder, tmp_path):
    camera, joints = recorder.camera(CAMERA, rate_hz=30), recorder.joints(STATES, ["a"], rate_hz=30)
    recorder.start("pick", instruction="Pick it up")
    for number in range(20):
        camera.log(picture(number)), joints.log([number])
    with recorder.stop(success=True).path.open("rb") as file:
        reader = make_reader(file, validate_crcs=True, decoder_factories=[Protobuf(), Ros2()])
        video = [each.decoded_message.data for each in reader.iter_decoded_messages([CAMERA])]
        states = [each.decoded_message for each in reader.iter_decoded_messages([STATES])]
        at_start, at_stop = (record.metadata for record in reader.iter_metadata())
    assert [list(state.position) for state in states] == [[number] for number in range(20)]
    assert (at_start["instruction"], at_stop["success"]) == ("Pick it up", "true")
    decode = [program("ffmpeg"), "-v", "warning", "-f", "h264", "-i", "-", "-f", "rawvideo", "-"]
    done = subprocess.run(decode, input=b"".join(video), capture_output=True, check=True)
    assert (len(done.stdout), done.stderr) == (20 * 64 * 48 * 3 // 2, b"")


MISTAKES = {
    "This is float32[4, 4, 3]": lambda r: r.camera("/c", rate_hz=1).log(np.zeros((4, 4, 3), "f4")),
    "This is uint8[3, 8, 8]": lambda r: r.camera("/c", rate_hz=1).log(np.zeros((3, 8, 8), "u1")),
    "This is NoneType": lambda r: r.camera("/c", rate_hz=1).log(None),
    "a number for each of a, b": lambda r: r.joints("/j", ["a", "b"], rate_hz=1).log([1]),
    "not {'b': 1}": lambda r: r.joints("/j", ["a"], rate_hz=1).log({"b": 1}),
    "whole nanoseconds": lambda r: r.joints("/j", ["a"], rate_hz=1).log([1], stamp_ns=1.5),
    "a distinct name": lambda r: r.joints("/j", ["a", "a"], rate_hz=1),
    "names is 'elbow'": lambda r: r.joints("/j", "elbow", rate_hz=1),
    "rate_hz is 0": lambda r: r.values("/v", rate_hz=0),
    "is no topic": lambda r: r.values(""),
    "JSON has no set": lambda r: r.values("/v").log({1}),
    "declared already": lambda r: (r.values("/v"), r.camera("/v", rate_hz=1)),
    "no camera '/v'": lambda r: (r.values("/v"), r.preview("/v")),
    "metadata cannot be stored": lambda r: r.start("pick", rig=object()),
    "Call start() first": lambda r: r.stop(),
    "Call stop() first": lambda r: (r.start("pick"), r.start("pick")),
    "is closed": lambda r: (r.close(), r.start("pick")),
    "a local path": lambda r: hflow.Recorder("s3://bucket/recordings"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_explained_at_once(recorder, message):
    with pytest.raises(UsageError) as raised:
        MISTAKES[message](recorder)
    assert message in str(raised.value)
