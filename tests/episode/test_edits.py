import numpy as np
import pytest
from mcap.writer import Writer
from support import CAMERA, JOINTS

import hflow


@pytest.fixture
def source(originals):
    with hflow.Episode.open(originals / "a.mcap") as episode:
        yield episode


@pytest.fixture
def ingested(originals, tmp_path):
    """Applies edits as transforms. Gives the canonical episode and the account of its topics."""
    opened = []

    def ingest(*edits, path=originals / "a.mcap"):
        pipeline = hflow.Pipeline("edits", defaults=False)
        for number, edit in enumerate(edits):
            pipeline.transform(version=1, name=f"edit_{number}")(edit)
        found = hflow.test(path, pipeline, out=tmp_path / str(len(opened)))
        assert found.status == "ok", found.failures
        opened.append(hflow.Episode.open(found.uri))
        return opened[-1], {topic["topic"]: topic for topic in found.topics}

    yield ingest
    for episode in opened:
        episode.close()


def pictures(episode, topic=CAMERA):
    return np.array([frame.array for frame in episode.frames(topic)], float)


def test_an_edit_leaves_its_episode_as_it_was(source):
    source.trim(start_s=1).drop(JOINTS).resize(32).set_metadata(task="other")
    assert source.topics[JOINTS].count == 150
    assert next(source.frames(CAMERA)).array.shape == (72, 96, 3)
    assert source.metadata["task"] == "fold"


def test_trim_keeps_a_half_open_span_and_accounts_for_the_rest(source, ingested):
    trimmed, topics = ingested(lambda episode: episode.trim(0.5, -1.0))
    start, end = source.start_ns + 500_000_000, source.end_ns - 10**9
    for topic in (CAMERA, JOINTS):
        times = source.log_times(topic)
        kept = times[(times >= start) & (times < end)]
        assert trimmed.log_times(topic).tolist() == kept.tolist()
        assert topics[topic]["dropped"] == {"trimmed": len(times) - len(kept)}
    assert np.abs(pictures(trimmed) - pictures(source.trim(0.5, -1.0))).mean() < 4


def test_trimming_canonical_video_between_keyframes_loses_no_frame(ingested):
    canonical, _ = ingested()
    trimmed, topics = ingested(lambda episode: episode.trim(start_s=0.5), path=canonical.uri)
    assert topics[CAMERA]["treatment"] == "encoded"
    assert np.abs(pictures(trimmed) - pictures(canonical.trim(start_s=0.5))).mean() < 3


def test_trim_carries_over_what_was_said_once(tmp_path, ingested):
    with (tmp_path / "latched.mcap").open("wb") as file:
        writer = Writer(file)
        writer.start()
        for topic, times in {"/tf_static": [0, 1], "/info": [0], "/x": range(30)}.items():
            channel = writer.register_channel(topic, "json", 0)
            for tenth in times:
                writer.add_message(channel, 10**9 + tenth * 10**8, b"{}", 0)
        writer.finish()
    trimmed, _ = ingested(lambda episode: episode.trim(start_s=1), path=tmp_path / "latched.mcap")
    assert trimmed.log_times("/tf_static").tolist() == [2 * 10**9] * 2
    assert trimmed.log_times("/info").tolist() == [2 * 10**9]
    assert trimmed.topics["/x"].count == 20


def test_drop_keep_and_rename(source, ingested):
    assert list(source.keep("/joint_*", "/absent").topics) == ["/joint_commands", JOINTS]
    edited, topics = ingested(lambda e: e.drop("*commands", "/absent").rename({CAMERA: "/front"}))
    assert list(edited.topics) == ["/front", JOINTS]
    assert topics["/front"]["source_topic"] == CAMERA
    assert topics["/joint_commands"]["dropped"] == {"removed": 150}


@pytest.mark.parametrize("box", [(10, 20, 40, 30), (11, 21, 41, 31)])
def test_crop_keeps_the_named_pixels(source, ingested, box):
    left, top, width, height = box
    cropped, _ = ingested(lambda episode: episode.crop(*box))
    whole, found = pictures(source), pictures(cropped)
    assert found.shape == (len(whole), height, width, 3)
    errors = {
        (x, y): np.abs(found - whole[:, y : y + height, x : x + width]).mean()
        for x in (left - 1, left, left + 1)
        for y in (top - 1, top, top + 1)
    }
    assert min(errors, key=errors.get) == (left, top)
    assert errors[left, top] < 7


def test_resize_keeps_shape_and_colours(source, ingested):
    small, _ = ingested(lambda episode: episode.resize(width=48))
    expected = pictures(source).reshape(-1, 36, 2, 48, 2, 3).mean((2, 4))
    assert np.abs(pictures(small) - expected).mean() < 6
    assert np.abs(pictures(small).mean((0, 1, 2)) - expected.mean((0, 1, 2))).max() < 2


def test_many_transforms_share_one_decode_and_one_encode(ingested):
    seen = []

    def mask(frame):
        seen.append(frame.time_ns)
        frame.array[:16] = 0
        return frame.array

    edits = [lambda e: e.crop(0, 0, 64, 64), lambda e: e.map_frames(mask), lambda e: e.trim(1)]
    apart, _ = ingested(*edits)
    assert seen == apart.log_times(CAMERA).tolist()
    assert pictures(apart)[:, :14].max() < 12 < pictures(apart)[:, 18:].mean()
    together, _ = ingested(lambda e: e.crop(0, 0, 64, 64).map_frames(mask).trim(1))
    assert list(apart.payloads(CAMERA)) == list(together.payloads(CAMERA))


def test_signals_still_know_which_frames_were_predicted_after_an_edit(ingested):
    canonical, _ = ingested()
    predicted = canonical.signals(CAMERA).predicted
    assert predicted.sum() == 42
    assert canonical.crop(1, 1, 33, 33).signals(CAMERA).predicted.tolist() == predicted.tolist()


def test_a_derived_series_is_stored_and_follows_later_edits(source, ingested):
    def with_speed(episode):
        state = episode.series(JOINTS, "velocity")
        columns = {"elbow": np.abs(state["elbow"]), "é": np.full(len(state), np.nan)}
        return episode.add_series("/speed", state.times_ns, columns)

    stored, topics = ingested(with_speed, lambda episode: episode.trim(start_s=1))
    speed = stored.series("/speed", "value")
    expected = source.trim(start_s=1).series(JOINTS, "velocity")
    assert speed.times_ns.tolist() == expected.times_ns.tolist()
    assert speed["elbow"].tolist() == np.abs(expected["elbow"]).tolist()
    assert speed.present.all() and np.isnan(speed["é"]).all()
    assert topics["/speed"]["treatment"] == "derived"


def test_set_metadata(ingested):
    edited, _ = ingested(lambda e: e.set_metadata(site="lab", success=False, operator=None))
    assert edited.metadata["site"] == "lab" and edited.metadata["success"] == "false"
    assert edited.metadata["task"] == "fold" and "operator" not in edited.metadata


@pytest.mark.parametrize(
    ("edit", "remedy"),
    [
        (lambda e: e.trim(2, 1), "must come after"),
        (lambda e: e.drop(["/a", "/b"]), "one by one"),
        (lambda e: e.rename({JOINTS: CAMERA}), "drop one"),
        (lambda e: e.resize(), "a width, a height or both"),
        (lambda e: e.resize(32, camera=JOINTS), "holds no images"),
        (lambda e: next(e.crop(90, 0, 20, 20).frames(CAMERA)), "outside a picture of 96x72"),
        (lambda e: next(e.map_frames(lambda f: None).frames(CAMERA)), "must return a uint8 array"),
        (lambda e: e.add_series("/x", [1, 2], {"a": [1]}), "one for each time"),
        (lambda e: e.add_series(JOINTS, [1], {"a": [1]}), "already exists"),
    ],
)
def test_a_wrong_edit_says_how_to_mend_it(source, edit, remedy):
    with pytest.raises(hflow.HflowError, match=remedy):
        edit(source)
