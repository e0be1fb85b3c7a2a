"""Coordinate frames, clouds, scans and GPS of real files, against what the stock readers give."""

import itertools
import math
import struct

import numpy as np
import pytest
from episode.rover import Reference
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from numpy.testing import assert_allclose, assert_array_equal
from rosbags.highlevel import AnyReader

import hflow

SYNTHETIC = "rerun_rosbag2_sensor_msgs.mcap", "robocodec_14_all_types.mcap"


def from_bag(path, *topics):
    with AnyReader([path]) as reader:
        wanted = [each for each in reader.connections if each.topic in topics]
        return [
            (c.topic, reader.deserialize(raw, c.msgtype)) for c, _, raw in reader.messages(wanted)
        ]


def from_mcap(path, type_name):
    with path.open("rb") as file:
        reader, factory = make_reader(file), DecoderFactory()
        return [
            (channel.topic, factory.decoder_for("cdr", schema)(message.data))
            for schema, channel, message in reader.iter_messages()
            if schema.name.endswith(f"/{type_name}")
        ]


def imported(bag, folder):
    hflow.import_episodes(bag, folder)
    return hflow.Episode.open(next(folder.glob("*.mcap")))


def reference_of(messages):
    reference = Reference()
    for topic, message in messages:
        reference.add(topic, message)
    return reference


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "frame_ids"),
    [
        ("tilt_laser", ("camera", "laser", "tilt_axis", "tilt_base")),
        ("turtlesim_bz2", ("carrot", "turtle1", "turtle2", "world")),
    ],
)
def test_every_pair_of_frames_in_a_bag(public_data, tmp_path, name, frame_ids):
    bag = public_data / f"bags/ros1_{name}.bag"
    reference = reference_of(from_bag(bag, "/tf", "/tf_static"))
    with imported(bag, tmp_path) as episode:
        assert episode.tf().frame_ids == frame_ids
        times_ns = np.linspace(episode.start_ns - 10**9, episode.end_ns + 10**9, 100).astype(int)
        for target, source in itertools.permutations(frame_ids, 2):
            assert reference.check(episode.tf(), target, source, times_ns) > 80


@pytest.mark.filterwarnings("ignore:.*robocodec_6.mcap has 10 unusable poses")
@pytest.mark.parametrize("number", [6, 10, 11, 13])
def test_every_frame_of_a_real_arm(public_data, number):
    path = public_data / f"mcap/robocodec_{number}.mcap"
    messages = from_mcap(path, "TFMessage")
    reference = reference_of(messages)
    (stamp_ns,) = {stamp for samples in reference.moving.values() for stamp in samples}
    with hflow.Episode.open(path) as episode:
        assert set(episode.tf().frame_ids) == {"world", *reference.moving}
        for name in reference.moving:
            assert reference.check(episode.tf(), "world", name, [stamp_ns, stamp_ns + 1]) == 1


@pytest.mark.slow
def test_a_real_scanner_and_receiver(public_data, tmp_path):
    bag = public_data / "bags/ros1_tilt_laser.bag"
    with imported(bag, tmp_path) as episode:
        scans, fixes = list(episode.laser_scans("/scan")), episode.gps("/position_gps")
    assert (len(scans), len(fixes)) == (178, 356)
    for found, (_, stock) in zip(scans, from_bag(bag, "/scan"), strict=True):
        points = np.full((len(stock.ranges), 3), np.nan)
        for n, metres in enumerate(stock.ranges.tolist()):
            if stock.range_min <= metres <= stock.range_max:
                angle = stock.angle_min + n * stock.angle_increment
                points[n] = metres * math.cos(angle), metres * math.sin(angle), 0
        assert_allclose(found.points, points, atol=1e-9)
    stated = [(m.latitude, m.longitude, m.altitude) for _, m in from_bag(bag, "/position_gps")]
    assert_array_equal(fixes.values[:, :3], stated)


@pytest.mark.parametrize("name", SYNTHETIC)
def test_clouds_and_fixes_from_other_writers(public_data, name):
    path = public_data / "mcap" / name
    with hflow.Episode.open(path) as episode:
        for kind in "PointCloud2", "PointCloud":
            messages = from_mcap(path, kind)
            for found, (_, m) in zip(episode.point_clouds(messages[0][0]), messages, strict=True):
                if kind == "PointCloud":
                    points = [(point.x, point.y, point.z) for point in m.points]
                else:
                    starts = range(0, len(m.data), m.point_step)
                    points = [struct.unpack_from("<3f", bytes(m.data), at) for at in starts]
                assert_array_equal(found.points, points)
        for topic, m in dict(from_mcap(path, "NavSatFix")).items():
            variances = m.position_covariance[::4]
            expected = m.latitude, m.longitude, m.altitude, *variances, m.status.status
            assert_array_equal(episode.gps(topic).values[-1], expected)
        with pytest.raises(hflow.HflowError, match="5 ranges do not fit angles"):
            next(episode.laser_scans(from_mcap(path, "LaserScan")[0][0]))
