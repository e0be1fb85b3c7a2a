import numpy as np
import pytest

import hflow

MS = 10**6
NAN = np.nan


def series(times_ms, **columns):
    values = np.array(list(columns.values()), float).T
    return hflow.Series(np.array(times_ms) * MS, tuple(columns), values, ~np.isnan(values))


WITH_GAP = series([0, 10, 20, 30, 100, 110, 120], x=[0, 1, 2, 3, 10, 11, 12])
WANTED = np.array([-50, 0, 14, 16, 30, 65, 104, 120, 124, 200]) * MS


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("nearest", [NAN, 0, 1, 2, 3, NAN, 10, 12, 12, NAN]),
        ("previous", [NAN, 0, 1, 1, 3, NAN, 10, 12, 12, NAN]),
        ("linear", [NAN, 0, 1.4, 1.6, 3, NAN, 10.4, 12, NAN, NAN]),
    ],
)
def test_each_method_leaves_gaps_as_gaps(method, expected):
    aligned = WITH_GAP.at(WANTED, method)
    np.testing.assert_allclose(aligned["x"], expected)
    assert aligned.present[:, 0].tolist() == (~np.isnan(expected)).tolist()
    assert aligned.times_ns.tolist() == WANTED.tolist()


def test_the_tolerance_decides_what_a_gap_is():
    assert WITH_GAP.at([65 * MS], "linear", tolerance_s=0.035)["x"] == pytest.approx([6.5])
    assert not WITH_GAP.at([14 * MS], "nearest", tolerance_s=0.003).present.any()


def test_joints_of_two_publishers_come_together():
    alternating = series([0, 5, 10, 15], arm=[0, NAN, 2, NAN], hand=[NAN, 4, NAN, 8])
    assert alternating.at([10 * MS], "linear").values.tolist() == [[2, 6]]


def test_a_recorded_nan_stays_a_present_nan():
    values = np.array([[1.0], [NAN], [3.0]])
    recorded = hflow.Series(np.array([0, 10, 20]), ("x",), values, np.ones((3, 1), bool))
    aligned = recorded.at([0, 5, 10], "linear")
    np.testing.assert_array_equal(aligned["x"], [1, NAN, NAN])
    assert aligned.present.all()


def test_wall_clock_times_lose_no_precision():
    start = 1_790_000_000 * 10**9
    close = hflow.Series(
        start + np.array([0, 4]), ("x",), np.array([[0.0], [4.0]]), np.ones((2, 1), bool)
    )
    assert close.at([start + 1], "linear")["x"].tolist() == [1]


def test_an_empty_series_is_all_gap():
    assert not series([], x=[]).at([0, 1]).present.any()


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="nearest, previous, linear"):
        WITH_GAP.at([0], "cubic")
    with pytest.raises(ValueError, match="integer nanoseconds"):
        WITH_GAP.at([0.5])
