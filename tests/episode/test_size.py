"""A canonical file of joints alone is no larger than its source."""

from pathlib import Path

import numpy as np
import pytest
from mcap.writer import Writer

import hflow
from hflow.episode import cdr
from hflow.video.settings import CHUNKS, Encoding, PinnedEncoding, spelled_out

pytestmark = pytest.mark.slow

MESSAGES, JOINTS = 20_000, 14


@pytest.fixture
def source(tmp_path):
    """An arm that repeats a cycle of two seconds, as MCAP's own writer stores it with zstd."""
    names, schema = cdr.name_list([f"joint_{n}" for n in range(JOINTS)]), cdr.JOINT_STATE
    with (tmp_path / "arm.mcap").open("wb") as file:
        writer = Writer(file)
        writer.start("ros2")
        schema_id = writer.register_schema(schema.name, schema.encoding, schema.data)
        channel = writer.register_channel("/joint_states", "cdr", schema_id)
        for number in range(MESSAGES):
            time_ns, angles = number * 5_000_000, np.arange(JOINTS) + number % 400 * np.pi / 200
            values = np.sin(angles), np.cos(angles), np.sin(2 * angles)
            writer.add_message(channel, time_ns, cdr.joint_state(time_ns, names, values), time_ns)
        writer.finish()
    return tmp_path / "arm.mcap"


def stored(workspace, source, encoding):
    workspace.run(source, hflow.Pipeline("test", encoding=encoding, defaults=False), workers=0)
    return Path(workspace.curate("all", "SELECT episode_id FROM episodes").rows()[0].uri)


def test_joints_alone(workspace, source):
    assert stored(workspace, source, Encoding()).stat().st_size <= source.stat().st_size


def test_a_file_with_the_chunks_of_the_first_release_is_still_made_again(workspace, source):
    settings = {name: value for name, value in spelled_out(Encoding()).items() if name != CHUNKS}
    file = stored(workspace, source, PinnedEncoding.of(settings))
    assert file.stat().st_size > 1.3 * source.stat().st_size
    file.unlink()
    assert workspace.rebuild("all").succeeded
    assert file.exists()
