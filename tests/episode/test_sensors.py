"""Point clouds, laser scans and GPS fixes come as arrays, or not at all."""

import base64
import math
import struct

import numpy as np
import pytest
from episode.rover import START_NS, as_cdr, as_json, at, cloud, fix, opened, scan, write_rover, yaw
from foxglove_schemas_protobuf.LaserScan_pb2 import LaserScan
from foxglove_schemas_protobuf.LocationFix_pb2 import LocationFix
from foxglove_schemas_protobuf.PointCloud_pb2 import PointCloud
from mcap_protobuf.writer import Writer
from numpy.testing import assert_allclose, assert_array_equal

import hflow

XYZ = [("x", 0, 7, 1), ("y", 4, 7, 1), ("z", 8, 7, 1)]
NAN = math.nan
MOUNT = {"position": {"z": 2}, "orientation": dict(zip("xyzw", yaw(math.pi / 2), strict=True))}


def from_protobuf(folder, message):
    with (folder / "foxglove.mcap").open("wb") as file, Writer(file) as writer:
        writer.write_message("/in", message, START_NS, START_NS)
    return hflow.Episode.open(folder / "foxglove.mcap")


@pytest.mark.parametrize("order", "<>")
def test_an_organised_cloud_with_padding_counts_and_colour(tmp_path, order):
    def point(n):
        return struct.pack(f"{order}ffd2xhhI3x", n, -n, n / 4, n, -300, 0xFF102000 + n)

    data = b"".join(b"".join(map(point, row)) + b"\xff" * 5 for row in ([0, 1, 2], [3, 4, 5]))
    fields = [("rgb", 22, 7, 1), *XYZ[:2], ("z", 8, 8, 0), ("_", 16, 2, 2), ("echo", 18, 3, 2)]
    message = cloud(
        [*fields, ("_", 26, 2, 3)], data, 3, 29, height=2, row_step=92, big=order == ">"
    )
    (found,) = opened(tmp_path, ("/in", message)).point_clouds("/in")
    assert (found.shape, len(found), found.frame_id, found.stamp_ns) == ((2, 3), 6, "lidar", at(0))
    assert_array_equal(found.points, [(n, -n, n / 4) for n in range(6)])
    assert_array_equal(found.colours, [(0x10, 0x20, n) for n in range(6)])
    assert_array_equal(found.fields["echo"], np.int16([(n, -300) for n in range(6)]), strict=True)
    assert list(found.fields) == ["rgb", "x", "y", "z", "echo"]


def test_empty_clouds_an_unset_row_step_and_clouds_with_no_position(tmp_path):
    unset = cloud(XYZ, struct.pack("<6f", 1, 2, 3, NAN, NAN, NAN), 2, 12, row_step=0)
    radar = cloud([("range", 0, 2, 1)], b"\7", 1, 1)
    messages = cloud(XYZ, b"", 0, 12), cloud([], b"", 0, 0, height=0), unset, radar
    found = list(opened(tmp_path, *[("/in", each) for each in messages]).point_clouds("/in"))
    assert found[0].points.shape == found[1].points.shape == (0, 3)
    assert_array_equal(found[2].points, [(1, 2, 3), (NAN,) * 3])
    assert found[3].fields["range"].tolist() == [7] and found[3].colours is None
    with pytest.raises(hflow.HflowError, match="no x, y and z; it has range"):
        found[3].points  # noqa: B018


def cut_short(message):
    schema, encoding, payload = as_cdr(message)
    return schema, encoding, payload[:-12]


@pytest.mark.parametrize(
    ("read", "damaged", "why"),
    [
        ("point_clouds", lambda: cloud(XYZ, bytes(23), 2, 12), "23 bytes of data do not fit"),
        ("point_clouds", lambda: cloud(XYZ, bytes(36), 2, 12), "36 bytes of data do not fit"),
        ("point_clouds", lambda: cloud(XYZ, bytes(12), 2, 12, row_step=12), "do not fit"),
        ("point_clouds", lambda: cloud(XYZ, b"", 2**32 - 1, 0), "'x' ends at byte 4"),
        ("point_clouds", lambda: cloud(XYZ, bytes(20), 2, 10), "'z' ends at byte 12"),
        ("point_clouds", lambda: cloud([("x", 0, 0, 1)], bytes(4), 1, 4), "unknown type 0"),
        ("point_clouds", lambda: cloud([*XYZ, XYZ[0]], bytes(12), 1, 12), "two fields called 'x'"),
        ("point_clouds", lambda: cloud([("x", 0, 8, 1), XYZ[1]], bytes(8), 1, 8), "overlap"),
        ("point_clouds", lambda: cut_short(cloud(XYZ, bytes(24), 2, 12)), ""),
        ("point_clouds", lambda: as_json("foxglove.PointCloud", {}), "no field 'data'"),
        ("point_clouds", lambda: as_json("foxglove.PointCloud", [1]), "not what its type"),
        ("laser_scans", lambda: scan([1] * 9, [1] * 8), "9 ranges but 8 intensities"),
        ("laser_scans", lambda: scan([1] * 9, angle_increment=0.01), "do not fit angles"),
        ("laser_scans", lambda: scan([1] * 9, angle_increment=NAN), "angle_increment is nan"),
        ("laser_scans", lambda: scan([1] * 9, range_max=0), "range_max 0"),
        ("gps", lambda: fix(473_763_270, 85_502_880), "not degrees"),
        ("gps", lambda: cut_short(fix(47, 8)), ""),
    ],
)
def test_a_message_that_contradicts_itself_is_refused(tmp_path, read, damaged, why):
    episode = opened(tmp_path, ("/in", damaged()))
    with pytest.raises(hflow.HflowError, match=f"mcap: the message on /in at log time .*{why}"):
        list(getattr(episode, read)("/in"))


def test_clouds_stream_and_a_span_passes_over_damage(tmp_path):
    sound, damaged = cloud(XYZ, bytes(12), 1, 12), cloud(XYZ, bytes(5), 1, 12)
    episode = opened(tmp_path, ("/in", sound), ("/in", damaged), ("/in", sound))
    assert next(episode.point_clouds("/in")).time_ns == at(0)
    assert [each.time_ns for each in episode.point_clouds("/in", at(0.15))] == [at(0.2)]


def test_a_topic_of_another_type_is_refused_at_once(tmp_path):
    with pytest.raises(hflow.HflowError, match="holds sensor_msgs/NavSatFix, not sensor_msgs/Las"):
        opened(tmp_path, ("/in", fix(47, 8))).laser_scans("/in")


def test_a_foxglove_cloud_has_its_own_type_numbers_and_a_pose(tmp_path):
    kinds = {"x": (0, 7), "y": (4, 4), "red": (6, 1), "green": (7, 1), "blue": (8, 1)}
    fields = [{"name": name, "offset": at, "type": kind} for name, (at, kind) in kinds.items()]
    data = struct.pack("<fhBBBx", 1, -3, 200, 100, 0)
    stated = {"frame_id": "lidar", "point_stride": 10, "fields": fields}
    (found,) = from_protobuf(tmp_path, PointCloud(pose=MOUNT, data=data, **stated)).point_clouds(
        "/in"
    )
    assert_allclose(found.points, [(3, 1, 2)])
    assert found.colours.tolist() == [[200, 100, 0]]
    text = as_json("foxglove.PointCloud", stated | {"data": base64.b64encode(data).decode()})
    (found,) = opened(tmp_path, ("/in", text)).point_clouds("/in")
    assert_allclose(found.points, [(1, -3, 0)])


def test_a_scan_has_nan_where_there_was_no_sound_reading(tmp_path):
    message = scan([2, 0.125, 0.25, math.inf, 31, -math.inf, NAN, 0, 30], range(9))
    (found,) = opened(tmp_path, ("/in", message)).laser_scans("/in")
    assert_array_equal(found.ranges, [2, NAN, 0.25, NAN, NAN, NAN, NAN, NAN, 30])
    assert_array_equal(found.angles, np.linspace(-1, 1, 9))
    assert_array_equal(found.intensities, range(9))
    assert_allclose(found.points[:2], [(2 * math.cos(1), -2 * math.sin(1), 0), (NAN,) * 3])
    assert (found.frame_id, found.beam_stamps_ns[8]) == ("lidar", at(8 / 1024))


def test_a_foxglove_scan_ends_on_its_last_angle(tmp_path):
    message = LaserScan(pose=MOUNT, start_angle=0, end_angle=math.pi, ranges=[1, math.inf, 3])
    (found,) = from_protobuf(tmp_path, message).laser_scans("/in")
    assert_allclose(found.points, [(0, 1, 2), (NAN,) * 3, (0, -3, 2)], atol=1e-12)
    assert found.intensities is None


def test_a_wall_stands_still_while_the_scanner_moves(tmp_path):
    with hflow.Episode.open(write_rover(tmp_path / "rover.mcap")) as episode:
        walls = [
            episode.tf().lookup("odom", each.frame_id, each.beam_stamps_ns).apply(each.points)
            for each in episode.laser_scans("/scan")
        ]
    assert_allclose(np.array(walls)[:, :, 0], np.full((40, 21), 10), atol=1e-5)


def test_gps_has_no_position_without_a_fix(tmp_path):
    fixes = fix(0, 0, status=-1), fix(47, 8, status=2), fix(-33, -70, NAN, covariance_type=0)
    found = opened(tmp_path, *[("/in", each) for each in fixes]).gps("/in")
    rows = [[*[NAN] * 6, -1], [47, 8, 400, 1, 2, 9, 2], [-33, -70, *[NAN] * 4, 0]]
    assert_array_equal(found.values, rows)
    assert_array_equal(found.times_ns, [at(0), at(0.1), at(0.2)])
    assert_array_equal(found.present, ~np.isnan(rows))
    assert (found["latitude_deg"][1], found["north_variance_m2"][1]) == (47, 2)


def test_a_foxglove_fix_has_no_status(tmp_path):
    found = from_protobuf(tmp_path, LocationFix(latitude=47, longitude=8, altitude=3)).gps("/in")
    assert_array_equal(found.values, [[47, 8, 3, *[NAN] * 4]])
