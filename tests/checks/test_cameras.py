import base64
import io
import json

import av
import duckdb
import numpy as np
import pytest
from mcap.writer import Writer
from PIL import Image
from support import CAMERA, ROOT, record

from hflow import Episode, testing
from hflow.checks import contact_sheet, fingerprint
from hflow.checks.cameras import (
    DEFAULT_GATES,
    camera_blockage,
    camera_exposure,
    camera_focus,
    camera_freezes,
    camera_rate,
    camera_shake,
)
from hflow.checks.findings import runs
from hflow.units import DAY, MILLISECOND, SECOND

CHECKS = camera_exposure, camera_freezes, camera_focus, camera_rate, camera_shake, camera_blockage
FOOTAGE = ROOT.parent / "shared/data/footage"
WRIST = "/camera/wrist/compressed"
PERIOD_NS = SECOND // 30


class Findings:
    """What all the camera checks say of one camera."""

    def __init__(self, path, topic=CAMERA):
        with Episode.open(path) as episode:
            self._start_ns = episode.start_ns
            found = [check(episode) for check in CHECKS]
        self.values = {name: each[name].get(topic) for each in found for name in each.names}
        self._intervals = [i for each in found for i in each.intervals if i.topic == topic]

    def __getitem__(self, name):
        return self.values[name]

    def spans(self, name):
        return [
            (round((i.start_ns - self._start_ns) / 1e9, 1), round((i.end_ns - i.start_ns) / 1e9, 1))
            for i in self._intervals
            if i.name == name
        ]

    @property
    def failed_gates(self):
        row = ", ".join(f"${name}::DOUBLE AS {name}" for name in self.values)
        query = f"SELECT {', '.join(DEFAULT_GATES.values())} FROM (SELECT {row})"
        verdicts = duckdb.execute(query, self.values).fetchall()[0]
        return [gate for gate, holds in zip(DEFAULT_GATES, verdicts, strict=True) if holds is False]


@pytest.fixture
def simulate(tmp_path):
    def simulate(*faults, topic=CAMERA, **options):
        return Findings(record(tmp_path / "a.mcap", faults=faults, joint_hz=0, **options), topic)

    return simulate


@pytest.fixture
def film(tmp_path):
    """Records a camera from coded frames, and beside it any other camera and a joint."""

    def film(coded, times_ns=None, wrist=None, joint=()):
        times_ns = PERIOD_NS * np.arange(len(coded[1])) if times_ns is None else times_ns
        with (tmp_path / "film.mcap").open("wb") as file:
            writer = Writer(file)
            writer.start()
            schema = writer.register_schema("foxglove.CompressedImage", "jsonschema", b"{}")
            streams = [(CAMERA, schema, images(*coded))]
            if wrist:
                streams.append((WRIST, schema, images(*wrist)))
            if len(joint):
                schema = writer.register_schema("sensor_msgs/msg/JointState", "jsonschema", b"{}")
                states = [{"name": ["elbow"], "position": [float(angle)]} for angle in joint]
                streams.append(("/joint_states", schema, states))
            for topic, schema, messages in streams:
                channel = writer.register_channel(topic, "json", schema)
                for time_ns, message in zip(map(int, times_ns), messages, strict=True):
                    writer.add_message(channel, time_ns, json.dumps(message).encode(), time_ns)
            writer.finish()
        return tmp_path / "film.mcap"

    return film


def images(label, packets):
    return [{"format": label, "data": base64.b64encode(packet).decode()} for packet in packets]


def jpeg(pictures):
    files = [io.BytesIO() for _ in pictures]
    for picture, file in zip(pictures, files, strict=True):
        Image.fromarray(picture).save(file, "jpeg", quality=85)
    return "jpeg", [file.getvalue() for file in files]


def h264(pictures):
    encoder = av.CodecContext.create("libx264", "w")
    encoder.height, encoder.width = pictures[0].shape
    encoder.pix_fmt, encoder.framerate, encoder.thread_count = "yuv420p", 30, 1
    encoder.options = {"preset": "veryfast", "x264-params": "keyint=30:bframes=0:scenecut=0"}
    packets = []
    for number, picture in enumerate(pictures):
        planes = np.vstack([picture, np.full_like(picture[::2], 128)])
        frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
        frame.pts = number
        packets += encoder.encode(frame)
    return "h264", [bytes(packet) for packet in packets + encoder.encode(None)]


def noisy(pictures, sigma=1.0):
    noise = np.random.default_rng(0).normal(0, sigma, np.shape(pictures))
    return (pictures + noise).round().clip(0, 255).astype(np.uint8)


def pan(positions):
    """A view of a tiled wall, from each of some positions in pixels."""
    wall = np.random.default_rng(1).integers(40, 200, (6, 40)).repeat(16, 0).repeat(16, 1)
    return np.array([wall[:, x : x + 128] for x in positions], float)


def test_runs_are_half_open():
    starts, ends = runs(np.array([1, 1, 0, 0, 1, 0, 1], bool))
    assert (starts.tolist(), ends.tolist()) == ([0, 4, 6], [2, 5, 7])
    assert [len(edges) for edges in runs(np.zeros(0, bool))] == [0, 0]


@pytest.mark.parametrize("topic", [CAMERA, WRIST])
def test_a_sound_camera_raises_no_alarm(simulate, topic):
    found = simulate(cameras=("front", "wrist"), size=(320, 240), duration_s=2, topic=topic)
    assert found.failed_gates == []
    for name in ("black_share", "overexposed_share", "blurred_share", "dropped_frames"):
        assert found[name] == 0
    assert found["frozen_span_s"] == found["repeated_frame_share"] == 0
    assert found["shaky_share"] == found["blocked_share"] == 0
    assert found["frame_rate_hz"] == pytest.approx(15, rel=0.01)


@pytest.mark.parametrize("fps", [4, 7.5, 10, 15, 24, 29.97, 60])
def test_a_fault_of_one_second_fails_its_own_gate_at_any_rate(simulate, fps):
    assert simulate(testing.Black(1.01, 1), fps=fps).failed_gates == ["black_video"]
    assert simulate(testing.Frozen(1.01, 1), fps=fps).failed_gates == ["frozen_video"]


def test_short_faults_are_marked_and_pass(simulate):
    faults = testing.Black(0.2, 0.4), testing.Frozen(1, 0.6), testing.OverExposed(1.8, 0.4)
    found = simulate(*faults, testing.Blurred(2.4, 0.4), size=(320, 240))
    assert found.spans("black") == [(0.2, 0.4)]
    assert found.spans("frozen") == [(1.0, 0.6)]
    assert found.spans("overexposed") == [(1.8, 0.4)]
    assert found.spans("blurred") == [(2.4, 0.4)]
    assert found.failed_gates == []


def test_a_short_episode_that_is_all_black_fails(simulate):
    assert simulate(testing.Black(0, 0.4), duration_s=0.4).failed_gates == ["black_video"]


@pytest.mark.parametrize(("level", "sigma"), [(0, 0), (16, 0), (16, 3), (10, 8)])
def test_a_lens_cap_is_black_and_not_frozen(film, level, sigma):
    pictures = noisy(np.full((40, 96, 128), level), sigma)
    pictures[:, 2:8, 4:40] = 255  # a burnt-in label
    assert Findings(film(jpeg(pictures))).failed_gates == ["black_video"]


def test_a_bright_thing_that_crosses_a_dark_picture_is_no_overlay(film):
    pictures = np.full((40, 96, 128), 10, np.uint8)
    for number, picture in enumerate(pictures):
        picture[30:42, 3 * number : 3 * number + 12] = 200
    assert Findings(film(jpeg(pictures)))["black_share"] == 0


def test_a_dim_scene_is_not_black(film):
    assert Findings(film(jpeg(noisy(pan(range(40)) / 8))))["black_share"] == 0


def test_a_gap_after_a_black_frame_is_not_black(film):
    pictures = noisy(pan(range(40)))
    pictures[19] = 0
    times_ns = PERIOD_NS * np.arange(40) + 5 * SECOND * (np.arange(40) >= 20)
    assert Findings(film(jpeg(pictures), times_ns)).failed_gates == []


def test_every_black_frame_is_marked(film):
    pictures = noisy(pan(range(100)))
    pictures[::2] = 0
    assert len(Findings(film(jpeg(pictures))).spans("black")) == 50


@pytest.mark.parametrize("coding", [jpeg, h264])
def test_a_still_scene_is_not_frozen(film, coding):
    positions = [*range(20), *[20] * 100, *range(20, 40)]
    assert Findings(film(coding(noisy(pan(positions)))))["frozen_span_s"] == 0


def test_a_still_scene_that_video_coding_repeats_exactly_is_only_motionless(film):
    texture = noisy(pan([0]), 10)
    found = Findings(film(h264(noisy(texture[[0] * 100], 0.5))))
    assert found["repeated_frame_share"] > 0.8
    assert found["motionless_span_s"] > 3
    assert found["frozen_span_s"] == 0


def test_a_light_that_comes_on_does_not_end_a_freeze(film):
    scene = pan([*range(10), *[10] * 80])
    scene[:60] *= 0.6
    assert Findings(film(h264(noisy(scene))))["frozen_span_s"] == 0


def test_a_freeze_amid_slow_change_is_found(film):
    pictures = noisy(pan([0] * 90) + np.arange(90)[:, None, None] / 5, 0.5)
    pictures[20:50] = pictures[20]
    assert Findings(film(jpeg(pictures))).spans("frozen") == [(0.7, 1.0)]


def test_a_freeze_before_a_video_encoder_shows_by_its_jump(film):
    pictures = noisy(pan(range(90)))
    pictures[20:53] = pictures[20]
    found = Findings(film(h264(pictures)))
    assert found.spans("frozen") == [(0.7, 1.1)]
    assert found.failed_gates == ["frozen_video"]


def test_video_that_never_thaws_shows_by_its_keyframes(film):
    pictures = noisy(pan([0]))[[0] * 150]
    assert Findings(film(h264(pictures))).failed_gates == ["frozen_video"]


def test_a_freeze_under_a_running_clock_shows_by_its_jump(film):
    pictures = noisy(pan(range(90)))
    pictures[20:50] = pictures[20]
    assert Findings(film(jpeg(with_clock(pictures)))).spans("frozen") == [(0.7, 1.0)]


def with_clock(pictures):
    pictures[:, :8, :8] = np.random.default_rng(2).choice([0, 255], (len(pictures), 8, 8))
    return pictures


def witness(kind, positions):
    if kind == "joint":
        return {"joint": np.array(positions) / 100}
    return {"wrist": jpeg(noisy(pan(positions)))}


@pytest.mark.parametrize("kind", ["camera", "joint"])
def test_a_jump_amid_stillness_is_a_freeze_only_if_a_witness_moved(film, kind):
    coded = jpeg(with_clock(pan([0] * 40 + [6] * 15).astype(np.uint8)))
    moving, resting = witness(kind, range(55)), witness(kind, [0] * 55)
    assert Findings(film(coded, **moving)).failed_gates == ["frozen_video"]
    assert Findings(film(coded, **resting)).failed_gates == []


@pytest.mark.parametrize("kind", ["camera", "joint"])
def test_a_freeze_that_never_ends_shows_by_a_witness_that_goes_on(film, kind):
    positions = [*range(40), *[39] * 35]
    coded = jpeg(with_clock(noisy(pan(range(0, 120, 3)))[positions]))
    assert Findings(film(coded, **witness(kind, range(75)))).spans("frozen") == [(1.3, 1.2)]
    assert Findings(film(coded, **witness(kind, positions))).failed_gates == []


@pytest.mark.parametrize(
    "positions",
    [
        [0] * 85,
        [*range(0, 80, 2), *[78] * 35, *range(80, 100, 2)],
        [*[0] * 40, *range(10), *[9] * 35],
    ],
    ids=["throughout", "for a while", "before and after its turn"],
)
def test_a_camera_may_rest_while_another_arm_works(film, positions):
    coded = h264(noisy(pan(positions), 0.3))
    assert Findings(film(coded, **witness("joint", range(85)))).failed_gates == []


def test_a_lamp_is_no_jump_though_the_robot_moves(film):
    scene = pan([0] * 55)
    scene[40:, :48, :64] += 40
    coded = jpeg(with_clock(scene.astype(np.uint8)))
    assert Findings(film(coded, **witness("joint", range(55)))).failed_gates == []


def test_a_joint_that_breaks_free_is_no_jump_at_a_low_rate(film):
    coded = h264(pan([0] * 15 + [3, 4, 5, 6]).astype(np.uint8))
    assert Findings(film(coded, 3 * PERIOD_NS * np.arange(19))).failed_gates == []


def test_a_hiccup_after_a_long_rest_is_not_a_long_freeze(film):
    pictures = noisy(pan([0] * 53 + [*range(8, 16)]), 3)
    pictures[50:53] = pictures[50]
    assert Findings(film(jpeg(pictures))).failed_gates == []


def test_shake_and_a_blocked_lens_are_marked_and_pass(simulate):
    found = simulate(testing.Shaken(0.5, 1), testing.Blocked(2, 0.8))
    ((start_s, length_s),) = found.spans("shaky")
    assert (start_s, start_s + length_s) == pytest.approx((0.5, 1.5), abs=0.45)
    assert found.spans("blocked") == [(2.0, 0.8)]
    assert found.failed_gates == []


def test_pans_repeated_frames_and_flicker_are_not_shake(film):
    pictures = pan([*range(20), *range(20, 0, -1), *np.arange(20) // 2 * 2])
    pictures[::2] *= 0.8
    assert Findings(film(jpeg(noisy(pictures))))["shaky_share"] == 0


def test_a_lens_that_is_partly_or_always_covered_is_blocked(film):
    pictures = pan(range(45))
    pictures[15:30, :, :100] = 90
    assert Findings(film(jpeg(noisy(pictures)))).spans("blocked") == [(0.5, 0.5)]
    assert Findings(film(jpeg(noisy(np.full((15, 96, 128), 90)))))["blocked_share"] == 1


def test_a_plain_backdrop_and_a_lens_cap_are_not_blocked(film):
    pictures = np.full((30, 96, 128), 200.0)
    pictures[:, 30:50, 30:50] = 50
    pictures[15:] = 5
    assert Findings(film(jpeg(noisy(pictures))))["blocked_share"] == 0


def test_sharpness_ignores_contrast_and_noise(film):
    scene = pan(range(5))
    crisp = Findings(film(jpeg(noisy(scene))))["sharpness"]
    assert Findings(film(jpeg(noisy(scene / 3, 3))))["sharpness"] == pytest.approx(crisp, rel=0.1)


def test_a_camera_that_is_never_in_focus_is_blurred_throughout(simulate):
    found = simulate(testing.Blurred(0, 1), duration_s=1, size=(320, 240))
    assert found["blurred_share"] == 1


def test_dropped_frames_are_counted_and_marked(simulate):
    found = simulate(testing.Gap(1, 0.1, CAMERA), testing.Gap(2, 0.3, CAMERA), fps=10)
    assert found["dropped_frames"] == 4
    assert found.spans("dropped_frames") == [(1.0, 0.1), (2.0, 0.3)]
    assert found["frame_rate_ratio"] == pytest.approx(26 / 30, rel=0.01)


@pytest.mark.parametrize(
    ("gap", "stalls", "gates"),
    [
        (testing.Gap(1, 3, CAMERA), [(1.0, 3.0)], ["stalled_video"]),
        (testing.Gap(1, 2.4, CAMERA), [(1.0, 2.4)], ["stalled_video"]),
        (testing.Gap(1, 1.4, CAMERA), [(1.0, 1.4)], []),
        (testing.Gap(0, 3, CAMERA), [], []),
        (testing.Gap(1, 2.4), [], []),
    ],
    ids=["for good", "for long", "briefly", "a late start", "a pause of all streams"],
)
def test_a_camera_stalls_only_while_the_rest_goes_on(tmp_path, gap, stalls, gates):
    found = Findings(record(tmp_path / "a.mcap", faults=[gap], duration_s=4, fps=10))
    assert (found.spans("stalled"), found.failed_gates) == (stalls, gates)


TICKS = np.arange(90)
LOG_TIMES = {
    "a stall that catches up": np.where((TICKS >= 40) & (TICKS < 48), 48, TICKS) * PERIOD_NS,
    "a coarse simulated clock": TICKS // 3 * 100 * MILLISECOND,
    "jitter": ((TICKS + np.random.default_rng(3).random(90) * 0.6) * PERIOD_NS).astype(int),
    "a clock that is set": TICKS * PERIOD_NS + (TICKS >= 40) * 20_000 * DAY,
}


@pytest.mark.parametrize("times_ns", LOG_TIMES.values(), ids=LOG_TIMES)
def test_uneven_log_times_are_not_drops(film, times_ns):
    pictures = noisy(pan(range(90)))
    pictures[30:60] = 0
    found = Findings(film(jpeg(pictures), times_ns))
    assert found["dropped_frames"] == 0
    assert found["frame_rate_hz"] == pytest.approx(30, rel=0.03)
    assert found["black_span_s"] == pytest.approx(1, abs=0.06)


def test_rates_are_held_to_the_nominal_and_lengths_to_the_longest(tmp_path):
    fault = testing.Gap(2, 1, WRIST)
    path = record(tmp_path / "a.mcap", cameras=("front", "wrist"), faults=[fault])
    with Episode.open(path) as episode:
        for_all = camera_rate(episode, nominal_hz=30)
        by_topic = camera_rate(episode, nominal_hz={WRIST: 60})
    assert for_all["frame_rate_ratio"] == pytest.approx({CAMERA: 0.5, WRIST: 0.5}, abs=0.01)
    assert by_topic["frame_rate_ratio"] == pytest.approx({CAMERA: 1, WRIST: 0.25}, abs=0.01)
    assert for_all["camera_shortfall_s"] == pytest.approx({CAMERA: 0, WRIST: 1}, abs=0.01)


def test_nothing_is_measurable_without_a_camera(tmp_path):
    with Episode.open(record(tmp_path / "a.mcap", cameras=())) as episode:
        assert {check(episode).why_not for check in CHECKS} == {"the episode has no camera"}


ODD_TIMES = [[0], [5, 5], [0, PERIOD_NS], [7] * 40, [0, 20_000 * DAY], [0, 1, 2], [0, 0, 0, SECOND]]


@pytest.mark.parametrize("shape", [(2, 2), (1, 700), (700, 3), (33, 47)])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_odd_cameras_get_every_measurement_or_a_reason(film, shape):
    for times_ns in ODD_TIMES:
        path = film(jpeg(noisy(np.full((len(times_ns), *shape), 100), 30)), times_ns)
        with Episode.open(path) as episode:
            for cut in (episode, episode.trim(start_s=1e5)):
                for step in (*CHECKS, fingerprint, contact_sheet):
                    assert set(step(cut).names) in (set(step.measures), set())
        assert Findings(path).failed_gates == []


@pytest.mark.usefixtures("public_data")
@pytest.mark.parametrize("coding", [jpeg, h264])
@pytest.mark.parametrize("clip", sorted(FOOTAGE.glob("*.mp4")), ids=lambda clip: clip.stem)
@pytest.mark.slow
def test_real_footage_passes_the_default_gates(film, clip, coding):
    """The first seconds, in which arms rest. The accuracy benchmark takes the remainder."""
    with av.open(str(clip)) as container:
        period_ns = round(SECOND / container.streams.video[0].average_rate)
        frames = zip(range(120), container.decode(video=0), strict=False)
        lumas = [frame.to_ndarray(format="gray") for _, frame in frames]
    pictures = [np.ascontiguousarray(luma[: len(luma) // 4 * 4 : 2, ::2]) for luma in lumas]
    assert Findings(film(coding(pictures), period_ns * np.arange(len(pictures)))).failed_gates == []
