"""Lookups between coordinate frames give what tf2 would, or say why they cannot."""

import math
from importlib.resources import files

import flatbuffers
import foxglove_schemas_flatbuffer as fb
import numpy as np
import pytest
from episode.rover import Reference, as_cdr, as_json, at, link, opened, tf, write, write_rover, yaw
from foxglove_schemas_flatbuffer import FrameTransform, Quaternion, Time, Vector3
from foxglove_schemas_protobuf.FrameTransform_pb2 import FrameTransform as ProtoTransform
from foxglove_schemas_protobuf.FrameTransforms_pb2 import FrameTransforms as ProtoTransforms
from mcap_protobuf.schema import build_file_descriptor_set
from numpy.testing import assert_allclose

import hflow
from hflow.errors import DamageWarning


def along_x(*stops, parent="odom", child="base", topic="/tf"):
    """A message for each pair of seconds and metres."""
    return [(topic, tf(link(parent, child, at(seconds), (x, 0, 0)))) for seconds, x in stops]


def x_of(tree, *seconds, target="odom", source="base", **options):
    return tree.lookup(target, source, [at(s) for s in seconds], **options).translation[:, 0]


def test_the_result_takes_points_from_the_source_into_the_target(tmp_path):
    mounted = link("base", "camera", xyz=(1, 2, 0), xyzw=yaw(math.pi / 2))
    tree = opened(tmp_path, ("/tf_static", tf(mounted))).tf()
    pose = tree.lookup("base", "camera")
    assert_allclose(pose.translation, [1, 2, 0])
    assert_allclose(pose.rotation, yaw(math.pi / 2))
    assert_allclose(pose.apply([[1, 0, 0]]), [[1, 3, 0]])
    assert_allclose(pose.matrix @ [1, 0, 0, 1], [1, 3, 0, 1])
    assert_allclose(tree.lookup("camera", "base").apply([1, 3, 0]), [1, 0, 0], atol=1e-12)
    assert_allclose(tree.lookup("camera", "camera").matrix, np.eye(4))


def test_rotation_is_steady_and_takes_the_shorter_way(tmp_path):
    turns = link("a", "b", at(0), xyzw=yaw(3)), link("a", "b", at(1), xyzw=yaw(-2))
    pose = opened(tmp_path, ("/tf", tf(*turns))).tf().lookup("a", "b", at(0.25))
    assert_allclose(pose.rotation, yaw(3 + (2 * math.pi - 5) / 4))


def test_stamps_count_in_any_order_and_the_last_of_equal_ones_wins(tmp_path):
    episode = opened(tmp_path, *along_x((7, 4), (5, 0), (6, 9), (6, 1)))
    assert_allclose(x_of(episode.tf(), 5, 5.5, 6, 6.5, 7), [0, 0.5, 1, 2.5, 4])
    assert_allclose(x_of(episode.tf(clock="log"), 0, 0.05, 0.3), [4, 2, 1])


def test_nothing_is_extrapolated(tmp_path):
    tree = opened(tmp_path, *along_x((1, 0), (2, 1))).tf()
    found = tree.lookup("odom", "base", [at(1) - 1, at(1), at(2), at(2) + 1, 0])
    assert found.present.tolist() == [False, True, True, False, False]
    assert np.isnan(found.apply([0, 0, 0])[~found.present]).all()
    assert tree.lookup("odom", "base", []).matrix.shape == (0, 4, 4)
    for stamp_ns, why in (at(2.5), "0.5 s after"), (at(0), "1 s before"), (5, "clock='log'"):
        with pytest.raises(hflow.HflowError, match=f"/tf places 'base' from .*{why}"):
            tree.lookup("odom", "base", stamp_ns)
    with pytest.raises(hflow.HflowError, match="Give a time"):
        tree.lookup("odom", "base")


def test_poses_with_no_stamps_are_not_taken_for_one_moment(tmp_path):
    unstamped = [("/tf", tf(link("odom", "base", 0, (x, 0, 0)))) for x in (1, 2)]
    episode = opened(tmp_path, *unstamped)
    with pytest.raises(hflow.HflowError, match=r"no stamps.*clock='log'"):
        episode.tf().lookup("odom", "base", 0)
    assert_allclose(x_of(episode.tf(clock="log"), 0.05), [1.5])


def test_a_long_gap_is_not_bridged_unless_asked(tmp_path):
    tree = opened(tmp_path, *along_x((0, 0), (20, 2))).tf()
    assert_allclose(x_of(tree, 0, 10, 20), [0, np.nan, 2])
    assert_allclose(x_of(tree, 10, max_gap_s=math.inf), [1])
    with pytest.raises(hflow.HflowError, match="gap of 20 s"):
        tree.lookup("odom", "base", at(10))


def test_the_static_message_logged_last_holds_at_all_times(tmp_path):
    tree = opened(tmp_path, *along_x((9, 1), (3, 2), topic="/tf_static")).tf()
    assert_allclose(x_of(tree, -1000, 0, 1000), [2, 2, 2])


def test_a_change_of_parent_holds_the_earlier_sample(tmp_path):
    on_table, in_hand = along_x((0, 1), (1, 2), child="cup"), along_x((2, 0), (3, 0), child="cup")
    for _, message in in_hand:
        message.transforms[0].header.frame_id = "base"
    tree = opened(tmp_path, *along_x((0, 10), (4, 14)), *on_table, *in_hand).tf()
    assert_allclose(x_of(tree, 0.5, 1.5, 2.5, source="cup"), [1.5, 2, 12.5])


def test_leading_slashes_do_not_count(tmp_path):
    tree = opened(tmp_path, *along_x((0, 0), parent="/odom"), *along_x((2, 2), child="/base")).tf()
    assert tree.frame_ids == ("base", "odom")
    assert_allclose(x_of(tree, 1, target="/odom"), [1])


def test_robots_that_share_names_are_not_mixed(tmp_path):
    arm = [*along_x((0, 0), (2, 1), parent="base", child="hand", topic="/a/tf")]
    mounts = [(f"/{r}/tf_static", tf(link("base", "lidar", xyz=(3, 0, 0)))) for r in "ab"]
    robots = [*along_x((0, 0), (2, 2), topic="/a/tf"), *along_x((0, 5), (2, 7), topic="/b/tf")]
    episode = opened(tmp_path, *robots, *mounts, *arm)
    with pytest.raises(
        hflow.HflowError, match="/a/tf, /b/tf each place the coordinate frame 'base'"
    ):
        x_of(episode.tf(), 1)
    assert_allclose(x_of(episode.tf(), 1, 5, target="hand", source="lidar"), [2.5, np.nan])
    assert_allclose(x_of(episode.tf("/b/*"), 1, source="lidar"), [9])
    with pytest.raises(hflow.HflowError, match="matches '/c/tf'"):
        episode.tf("/c/tf")


def test_a_topic_of_single_poses_is_used_only_if_named(tmp_path):
    episode = opened(tmp_path, ("/vicon", link("room", "cup", xyz=(4, 0, 0))))
    with pytest.raises(hflow.HflowError, match=r"episode.tf\('/vicon'\)"):
        episode.tf()
    assert_allclose(x_of(episode.tf("/vicon"), 0, target="room", source="cup"), [4])


@pytest.mark.parametrize(
    ("target", "source", "why"),
    [
        ("odom", "gripper", "no coordinate frame 'gripper'. There are: a, b, base, c, odom"),
        ("odom", "a", "One tree has base, odom, and the other has a, b, c"),
        ("c", "a", "loop, from child to parent: a -> b -> a"),
    ],
)
def test_a_tree_that_cannot_answer_is_described(tmp_path, target, source, why):
    fixed = tf(link("odom", "base"), link("a", "b"), link("b", "a"), link("b", "c"))
    with pytest.raises(hflow.HflowError, match=why):
        opened(tmp_path, ("/tf_static", fixed)).tf().lookup(target, source, [at(0)])


@pytest.mark.parametrize("xyzw", [(0, 0, 0, 0), (0, 0, 0, 1.006), (0, 0, math.nan, 1)])
def test_what_tf2_ignores_is_left_out_with_a_warning(tmp_path, xyzw):
    bad = tf(link("odom", "base", at(1), (50, 0, 0), xyzw), link("base", "cup", xyzw=xyzw))
    with pytest.warns(DamageWarning, match="2 unusable poses"):
        tree = opened(tmp_path, *along_x((0, 0), (2, 2)), ("/tf", bad)).tf()
    assert_allclose(x_of(tree, 1), [1])
    with pytest.raises(hflow.HflowError, match="pose of 'cup' on /tf was left out, since"):
        tree.lookup("base", "cup", at(0))


def test_a_rounded_quaternion_does_not_stretch(tmp_path):
    tree = opened(tmp_path, ("/tf_static", tf(link("a", "b", xyzw=(0, 0, 0.71, 0.71))))).tf()
    assert_allclose(tree.lookup("a", "b").apply([100, 0, 0]), [0, 100, 0], atol=1e-9)


def test_a_message_that_does_not_decode_is_an_error(tmp_path):
    schema, encoding, payload = as_cdr(tf(link("a", "b")))
    with pytest.raises(hflow.HflowError, match=f"mcap: the message on /tf at log time {at(0)}"):
        opened(tmp_path, ("/tf", (schema, encoding, payload[:-9]))).tf()


@pytest.mark.parametrize("stamp", [1.5, [1e18], [[1]], "now"])
def test_times_are_integers(tmp_path, stamp):
    with pytest.raises(hflow.HflowError, match="integer nanoseconds"):
        opened(tmp_path, *along_x((0, 0))).tf().lookup("odom", "base", stamp)


def foxglove_fields(parent, child, seconds, x):
    return {
        "parent_frame_id": parent,
        "child_frame_id": child,
        "timestamp": {"seconds": at(seconds) // 10**9, "nanos": 0},
        "translation": {"x": x, "y": 0, "z": 0},
        "rotation": dict(zip("xyzw", yaw(math.pi), strict=True)),
    }


def in_protobuf(message):
    schema = build_file_descriptor_set(type(message)).SerializeToString()
    return (
        (message.DESCRIPTOR.full_name, "protobuf", schema),
        "protobuf",
        message.SerializeToString(),
    )


def in_json(fields):
    stamp = {"sec": fields["timestamp"]["seconds"], "nsec": 0}
    return as_json("foxglove.FrameTransform", fields | {"timestamp": stamp})


def in_flatbuffer(fields):
    builder = flatbuffers.Builder()
    parent, child = (builder.CreateString(fields[f"{n}_frame_id"]) for n in ("parent", "child"))
    parts = []
    for kind, values in (Vector3, fields["translation"]), (Quaternion, fields["rotation"]):
        kind.Start(builder)
        for axis, value in values.items():
            getattr(kind, f"Add{axis.upper()}")(builder, value)
        parts.append(kind.End(builder))
    FrameTransform.Start(builder)
    FrameTransform.AddTimestamp(
        builder, Time.CreateTime(builder, fields["timestamp"]["seconds"], 0)
    )
    FrameTransform.AddParentFrameId(builder, parent)
    FrameTransform.AddChildFrameId(builder, child)
    FrameTransform.AddTranslation(builder, parts[0])
    FrameTransform.AddRotation(builder, parts[1])
    builder.Finish(FrameTransform.End(builder))
    schema = (
        "foxglove.FrameTransform",
        "flatbuffer",
        (files(fb) / "FrameTransform.bfbs").read_bytes(),
    )
    return schema, "flatbuffer", bytes(builder.Output())


FOXGLOVE = [("base", "lidar", 0, 0.5), ("odom", "base", 1, 2), ("odom", "base", 3, 4)]


@pytest.mark.parametrize(
    "encode",
    [
        lambda fields: in_protobuf(ProtoTransform(**fields)),
        lambda fields: in_protobuf(ProtoTransforms(transforms=[fields])),
        in_json,
        in_flatbuffer,
    ],
)
def test_foxglove_in_each_encoding_where_what_is_sent_once_holds(tmp_path, encode):
    tree = opened(tmp_path, *[("/poses", encode(foxglove_fields(*each))) for each in FOXGLOVE]).tf()
    assert_allclose(x_of(tree, 2, 4, source="lidar"), [2.5, np.nan])


def test_a_trim_and_ingest_keep_stamps_and_static_frames(tmp_path, pipeline):
    pipeline.transform(version=1, name="cut")(lambda episode: episode.trim(start_s=2))

    @pipeline.check(version=1)
    def where(episode):
        early, kept = x_of(episode.tf(), 1, 3, source="lidar")
        return {"knows_what_was_cut": bool(np.isfinite(early)), "x_m": kept}

    result = hflow.test(write_rover(tmp_path / "rover.mcap"), pipeline)
    assert (result["knows_what_was_cut"], result["x_m"]) == (False, pytest.approx(3.5))


@pytest.mark.slow
def test_a_window_has_the_fixed_frames_from_before_it(tmp_path, workspace, pipeline):
    poses = [FOXGLOVE[0], *[("odom", "base", n, n) for n in range(5)]]
    sent = [("/poses", at(each[2]), in_json(foxglove_fields(*each))) for each in poses]
    write(tmp_path / "foxglove.mcap", sent)
    write_rover(tmp_path / "rover.mcap")
    workspace.run([tmp_path / "foxglove.mcap", tmp_path / "rover.mcap"], pipeline, workers=0)
    found = []
    for row in workspace.curate("all", "SELECT episode_id FROM episodes").rows():
        with row.open(2.1, 2.9) as window:
            found.append(x_of(window.tf(), 1, 2.1, source="lidar").tolist())
    assert_allclose(sorted(found, key=lambda row: row[1]), [(np.nan, 1.6), (np.nan, 2.6)])


def random_messages(rng):
    """Frame n hangs under lower ones, so there is no loop."""
    for child in range(1, 8):
        static, parent = rng.random() < 0.3, rng.integers(child)
        for tick in rng.integers(0, 40, rng.integers(1, 3 if static else 12)):
            parent = rng.integers(child) if rng.random() < 0.15 else parent
            xyzw = rng.normal(size=4)
            motion = rng.normal(size=3), xyzw / np.linalg.norm(xyzw) * rng.uniform(0.997, 1.003)
            sample = link(f"f{parent}", f"f{child}", at(tick / 8), *motion)
            yield "/tf_static" if static else "/tf", tf(sample)


@pytest.mark.parametrize(
    "seed", [*range(5), *(pytest.param(n, marks=pytest.mark.slow) for n in range(5, 60))]
)
def test_random_trees_agree_with_a_plain_computation(tmp_path, seed):
    rng, reference = np.random.default_rng(seed), Reference()
    messages = list(random_messages(rng))
    rng.shuffle(messages)
    for topic, message in messages:
        reference.add(topic, message)
    tree, known = opened(tmp_path, *messages).tf(), 0
    for _ in range(6):
        target, source = rng.choice(tree.frame_ids, 2, replace=False).tolist()
        times_ns = [at(tick / 16) for tick in rng.integers(-2, 82, 20)]
        known += reference.check(tree, target, source, times_ns)
        if (expected := reference.lookup(target, source, times_ns[0])) is None:
            with pytest.raises(hflow.HflowError, match="no pose of"):
                tree.lookup(target, source, times_ns[0])
        else:
            assert_allclose(tree.lookup(target, source, times_ns[0]).matrix, expected, atol=1e-8)
    assert known
