"""Programs that are not ours read what we write."""

import subprocess

import pytest
from support import CAMERA, program, record

import hflow


@pytest.fixture(scope="module")
def canonical(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    source = record(folder / "odd.mcap", size=(161, 121))
    return hflow.test(source, hflow.Pipeline("bare", defaults=False), out=folder).uri


@pytest.mark.parametrize("wrapper", ["h264", "mp4"])
def test_ffmpeg_decodes_every_frame_without_a_warning(canonical, tmp_path, wrapper):
    with hflow.Episode.open(canonical) as episode:
        stream = b"".join(message.value.data for message in episode.messages(CAMERA))
        video = tmp_path / f"camera.{wrapper}"
        video.write_bytes(stream if wrapper == "h264" else episode.mp4(CAMERA))
    as_rgb = "-fps_mode", "passthrough", "-f", "rawvideo", "-pix_fmt", "rgb24", "-"
    arguments = [program("ffmpeg"), "-v", "warning", "-i", video, *as_rgb]
    done = subprocess.run(arguments, capture_output=True, check=True)
    assert done.stderr == b""
    assert len(done.stdout) == 45 * 162 * 122 * 3
