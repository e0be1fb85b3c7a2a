"""Recordings with coordinate frames, clouds, scans and GPS, written by the formats' own tools."""

import json
import math
from functools import cache

import numpy as np
from mcap.writer import Writer
from rosbags.typesys import Stores, get_typestore

import hflow

SECOND = 10**9
START_NS = 1_700_000_000 * SECOND
STILL = (0, 0, 0, 1)


@cache
def store():
    return get_typestore(Stores.ROS2_JAZZY)


def ros(type_name, /, *values, **fields):
    return store().types[type_name.replace("/", "/msg/")](*values, **fields)


def at(seconds):
    return START_NS + round(seconds * SECOND)


def yaw(radians):
    return 0, 0, math.sin(radians / 2), math.cos(radians / 2)


def header(frame_id, stamp_ns=START_NS):
    stamp = ros("builtin_interfaces/Time", *divmod(int(stamp_ns), SECOND))
    return ros("std_msgs/Header", stamp, frame_id)


def link(parent, child, stamp_ns=START_NS, xyz=(0, 0, 0), xyzw=STILL):
    motion = ros("geometry_msgs/Vector3", *xyz), ros("geometry_msgs/Quaternion", *xyzw)
    transform = ros("geometry_msgs/Transform", *motion)
    return ros("geometry_msgs/TransformStamped", header(parent, stamp_ns), child, transform)


def tf(*links):
    return ros("tf2_msgs/TFMessage", list(links))


def cloud(fields, data, width, point_step, *, height=1, row_step=None, big=False, stamp=START_NS):
    """Each field is its name, offset, datatype and count."""
    return ros(
        "sensor_msgs/PointCloud2",
        *(header("lidar", stamp), height, width),
        [ros("sensor_msgs/PointField", *field) for field in fields],
        *(big, point_step, width * point_step if row_step is None else row_step),
        *(np.frombuffer(data, np.uint8), False),
    )


def scan(ranges, intensities=(), *, stamp=START_NS, **changes):
    fields = {
        "angle_min": -1.0,
        "angle_max": 1.0,
        "angle_increment": 2 / max(len(ranges) - 1, 1),
        "time_increment": 2**-10,
        "scan_time": 0.1,
        "range_min": 0.25,
        "range_max": 30.0,
        "ranges": np.array(ranges, "f4"),
        "intensities": np.array(intensities, "f4"),
    }
    return ros("sensor_msgs/LaserScan", header("/lidar", stamp), **fields | changes)


def fix(latitude, longitude, altitude=400.0, *, status=0, covariance_type=2, stamp=START_NS):
    return ros(
        "sensor_msgs/NavSatFix",
        *(header("gps", stamp), ros("sensor_msgs/NavSatStatus", status, 1)),
        *(latitude, longitude, altitude, np.diag([1.0, 2.0, 9.0]).ravel(), covariance_type),
    )


def write(path, messages):
    """Each is a topic, a log time, and a ROS message or a (schema, encoding, payload) tuple."""
    with path.open("wb") as file:
        writer = Writer(file, chunk_size=4096)
        writer.start()
        channels = {}
        for topic, time_ns, message in messages:
            schema, encoding, payload = message if type(message) is tuple else as_cdr(message)
            if (topic, schema) not in channels:
                number = writer.register_schema(*schema)
                channels[topic, schema] = writer.register_channel(topic, encoding, number)
            writer.add_message(channels[topic, schema], time_ns, payload, time_ns)
        writer.finish()
    return path


def opened(folder, *messages):
    """An episode of (topic, message) pairs, logged a tenth of a second apart."""
    timed = [(topic, at(n / 10), message) for n, (topic, message) in enumerate(messages)]
    return hflow.Episode.open(write(folder / f"{len(list(folder.iterdir()))}.mcap", timed))


@cache
def _schema(name):
    return name, "ros2msg", store().generate_msgdef(name, ros_version=2)[0].encode()


def as_cdr(message):
    name = message.__msgtype__
    return _schema(name), "cdr", bytes(store().serialize_cdr(message, name))


def as_json(name, value):
    return (name, "jsonschema", b"{}"), "json", json.dumps(value).encode()


def write_rover(path):
    """For four seconds it drives along x at 1 m/s, at a wall that stands at x = 10 m."""
    late_ns = SECOND // 200
    messages = [("/tf_static", at(0), tf(link("base_link", "lidar", 0, (0.5, 0, 0.3))))]
    xyz = [(axis, 4 * n, 7, 1) for n, axis in enumerate(["x", "y", "z", "intensity"])]
    for tick in range(81):
        x, stamp = tick / 20, at(tick / 20)
        sent = {"/tf": tf(link("odom", "base_link", stamp, (x, 0, 0)))}
        if tick % 2:
            wall = np.array([(9.5 - x, y, z, 80) for y in (-1, 0, 1) for z in (0, 1)], "<f4")
            sent["/points"] = cloud(xyz, wall.tobytes(), 6, 16, stamp=stamp)
            ranges = (9.5 - x - np.arange(21) * 2**-10) / np.cos(np.linspace(-1, 1, 21))
            sent["/scan"] = scan(ranges, stamp=stamp)
            sent["/fix"] = fix(47.0, 8 + x / 76_000, status=0 if tick > 8 else -1, stamp=stamp)
        messages += [(topic, stamp + late_ns, message) for topic, message in sent.items()]
    return write(path, messages)


def matrix_of(xyz, xyzw):
    """By Rodrigues' formula, which the product does not use."""
    matrix, sine = np.eye(4), np.linalg.norm(xyzw[:3])
    matrix[:3, :3] = _turn(np.divide(xyzw[:3], sine or 1), 2 * math.atan2(sine, xyzw[3]))
    matrix[:3, 3] = xyz
    return matrix


def _turn(axis, angle):
    cross = np.cross(np.eye(3), axis)
    return np.eye(3) + math.sin(angle) * cross + (1 - math.cos(angle)) * cross @ cross


def _between(start, end, share):
    turn = start[:3, :3].T @ end[:3, :3]
    axis = np.array([turn[2, 1] - turn[1, 2], turn[0, 2] - turn[2, 0], turn[1, 0] - turn[0, 1]])
    length = np.linalg.norm(axis)
    matrix = start + share * (end - start)
    angle = share * math.atan2(length, np.trace(turn) - 1)
    matrix[:3, :3] = start[:3, :3] @ _turn(axis / (length or 1), angle)
    return matrix


class Reference:
    """tf2's rules, for one time at a time and with matrices."""

    def __init__(self):
        self.static, self.moving = {}, {}

    def add(self, topic, message):
        for each in message.transforms:
            t, q, stamp = each.transform.translation, each.transform.rotation, each.header.stamp
            if abs(q.x**2 + q.y**2 + q.z**2 + q.w**2 - 1) >= 0.01:
                continue
            child, parent = each.child_frame_id.lstrip("/"), each.header.frame_id.lstrip("/")
            sample = parent, matrix_of((t.x, t.y, t.z), (q.x, q.y, q.z, q.w))
            if topic == "/tf_static":
                self.static[child] = sample
            else:
                self.moving.setdefault(child, {})[stamp.sec * SECOND + stamp.nanosec] = sample

    def lookup(self, target, source, time_ns):
        above_source, above_target = self._above(source, time_ns), self._above(target, time_ns)
        for shared in above_source.keys() & above_target.keys():
            return np.linalg.inv(above_target[shared]) @ above_source[shared]
        return None

    def _above(self, name, time_ns):
        found = {name: np.eye(4)}
        while sample := self._sample(name, time_ns):
            found[sample[0]], name = sample[1] @ found[name], sample[0]
        return found

    def _sample(self, name, time_ns):
        samples = self.moving.get(name, {})
        before = max((stamp for stamp in samples if stamp <= time_ns), default=None)
        after = min((stamp for stamp in samples if stamp >= time_ns), default=None)
        if before is None or after is None:
            return self.static.get(name)
        (parent, start), (next_parent, end) = samples[before], samples[after]
        if before == after or parent != next_parent:
            return parent, start
        return parent, _between(start, end, (time_ns - before) / (after - before))

    def check(self, tree, target, source, times_ns):
        """The tree gives the same at these times. Returns how many of them have a pose."""
        found = tree.lookup(target, source, times_ns)
        for time_ns, present, matrix in zip(times_ns, found.present, found.matrix, strict=True):
            expected = self.lookup(target, source, int(time_ns))
            assert present == (expected is not None), (target, source, time_ns)
            if present:
                np.testing.assert_allclose(matrix, expected, atol=1e-8)
        return int(found.present.sum())
