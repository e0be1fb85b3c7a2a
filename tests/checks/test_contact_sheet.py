import numpy as np
import pytest
from PIL import Image
from support import CAMERA, record

import hflow
from hflow import Episode, testing
from hflow.checks.contact_sheet import BACKGROUND, MARGIN_PX, contact_sheet
from hflow.errors import UsageError
from hflow.testing.episode import START_NS

WRIST = "/camera/wrist/compressed"


def sheet_of(tmp_path, *, width=48, **options):
    with Episode.open(record(tmp_path / "a.mcap", **options)) as episode:
        evidence = contact_sheet(episode, columns=3, tile_px=width)
    return evidence.artifacts["contact_sheet.jpg"], evidence.intervals


def tile(sheet, row, column):
    top, left = MARGIN_PX + row * (36 + MARGIN_PX), MARGIN_PX + column * (48 + MARGIN_PX)
    return sheet[top : top + 36, left : left + 48]


def test_cameras_are_rows_and_time_runs_to_the_right(tmp_path):
    faults = [testing.Black(2, 1, camera="wrist")]
    sheet, intervals = sheet_of(tmp_path, cameras=("front", "wrist"), faults=faults)
    assert sheet.shape == (2 * 36 + 3 * MARGIN_PX, 3 * 48 + 4 * MARGIN_PX, 3)
    black = [[tile(sheet, row, column).mean() < 10 for column in range(3)] for row in range(2)]
    assert black == [[False, False, False], [False, False, True]]
    assert [(i.topic, i.detail) for i in intervals[2:4]] == [
        (CAMERA, "row 1, column 3"),
        (WRIST, "row 2, column 1"),
    ]


def test_a_camera_that_has_stopped_leaves_its_tile_empty(tmp_path):
    sheet, intervals = sheet_of(tmp_path, duration_s=9, faults=[testing.Gap(5, 4, CAMERA)])
    assert np.all(tile(sheet, 0, 2) == BACKGROUND)
    assert len(intervals) == 2


def test_a_step_of_the_clock_takes_no_columns(tmp_path):
    _, intervals = sheet_of(tmp_path, faults=[testing.ClockStep(at_s=1, step_s=3600)])
    times_s = [(each.start_ns - START_NS) / 1e9 for each in intervals]
    assert times_s == pytest.approx([0.5, 3601.5, 3602.5], abs=0.1)


def test_tiles_can_be_larger_than_frames(tmp_path):
    small, large = (sheet_of(tmp_path, width=width)[0] for width in (48, 480))
    assert large[MARGIN_PX:364, MARGIN_PX:484].mean() == pytest.approx(
        tile(small, 0, 0).mean(), 0.02
    )


def test_it_needs_a_camera_and_a_column(tmp_path):
    with Episode.open(record(tmp_path / "a.mcap", cameras=())) as episode:
        assert contact_sheet(episode).why_not == "the episode has no camera"
        with pytest.raises(UsageError, match="columns"):
            contact_sheet(episode, columns=0)


def test_a_run_keeps_it_as_a_jpeg(tmp_path):
    pipeline = hflow.Pipeline("sheets", defaults=False)
    pipeline.add(contact_sheet)
    workspace = hflow.Workspace(tmp_path / "workspace")
    workspace.run(record(tmp_path / "a.mcap"), pipeline, workers=0)
    [(uri,)] = workspace.sql("SELECT uri FROM artifacts WHERE name LIKE '%sheet.jpg'").fetchall()
    with Image.open(uri) as image:
        assert (image.format, image.width) == ("JPEG", 6 * 240 + 7 * MARGIN_PX)
