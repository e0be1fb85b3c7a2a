"""At any span and rate, every format gives each row its own picture, numbers and words."""

import numpy as np
import pytest
from align.annotated import reward_of, span_query, subtask_of
from exporters.numbered import COMMANDS, DEPTH, FPS, FRONT, JOINTS, joints_at, numbers_in
from exporters.readers import export
from hypothesis import given, settings
from hypothesis import strategies as st
from recordings import scene

import hflow

pytestmark = pytest.mark.slow

FORMATS = {
    "lerobot": ("lerobot", {}),
    "lerobot-2.1": ("lerobot", {"version": "2.1"}),
    "rlds": ("rlds", {}),
    "hdf5": ("hdf5", {}),
}
SAMPLE_MS = 20
SPANS = st.tuples(st.integers(0, 3000), st.integers(450, 4000))
RATES = st.sampled_from([FPS, 5, 2.5, 7, 20, 33]) | st.floats(3, 60)


def described(fps):
    return hflow.Features(
        fps=fps,
        cameras={"front": FRONT},
        depth={"range": DEPTH},
        action={"topic": COMMANDS, "as": "delta"},
        extras={
            "reward_now": "/derived/reward",
            "smooth": {"topic": JOINTS, "joints": ["clock"], "method": "linear"},
            "steps": {"topic": JOINTS, "joints": ["seed"], "as": "sum"},
            "ahead": {"topic": COMMANDS, "as": "relative"},
        },
    )


@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=12, derandomize=True, deadline=None)
@given(span=SPANS, fps=RATES)
def test_each_row_has_its_own(original, tmp_path_factory, name, span, fps):
    to, options = FORMATS[name]
    start_ms, end_ms = span[0], min(sum(span), 3981)
    original.curate("span", span_query(start_ms, end_ms), spans=True, subtasks="subtask")
    out = tmp_path_factory.mktemp("out")
    _, (row,) = export(original, out, to, "span", features=described(fps), options=options)

    numbers, clock = np.array(numbers_in(row.cameras["front"])), row.state[:, 0]
    assert start_ms <= 100 * numbers[0] < start_ms + 100 and 100 * numbers[-1] < end_ms
    assert np.abs(numbers - clock).max() <= 0.5 + SAMPLE_MS / 100 / 2 + 1e-4 or fps > FPS
    assert np.abs(numbers - clock).max() <= 0.75 + SAMPLE_MS / 100
    recorded = [joints_at(round(100 * each), 1) for each in clock.tolist()]
    np.testing.assert_array_equal(row.state, np.float32(recorded))
    np.testing.assert_allclose(row.columns["reward_now"].ravel(), reward_of(clock), rtol=1e-6)
    np.testing.assert_allclose(row.columns["ahead"], -2 * row.state, rtol=1e-6)
    assert row.subtasks == list(map(subtask_of, numbers))
    assert set(row.tasks) == {"task 1"}
    for number, depth in zip(numbers, row.depth["range"], strict=True):
        np.testing.assert_array_equal(depth, scene.depth_map(number))

    smooth = row.columns["smooth"].ravel()[:-1]
    np.testing.assert_allclose(np.diff(smooth), FPS / fps, rtol=0.021)

    # The commands are the state's negative, so the deltas lead from each state to the next.
    reached = row.state[0] - np.cumsum(row.action, axis=0, dtype=np.float64)
    np.testing.assert_allclose(reached[:-1], row.state[1:], atol=1e-3)
    last_ms = (end_ms - 1) // SAMPLE_MS * SAMPLE_MS
    due = min(clock[-1] + FPS / fps, last_ms / 100)
    assert reached[-1, 0] == pytest.approx(due, abs=SAMPLE_MS / 100 + 1e-3)
    samples = (reached[-1, 0] - clock[0]) * 100 / SAMPLE_MS
    assert round(samples) <= row.columns["steps"].sum() <= round(samples) + 1


@settings(max_examples=25, derandomize=True, deadline=None)
@given(fps=RATES, start_s=st.floats(0, 3), length_s=st.floats(0.01, 2))
def test_a_window_has_the_rows_that_the_whole_has(original, fps, start_s, length_s):
    row, features = original.manifest("all").rows()[0], described(fps)
    with row.open() as episode, row.open(start_s, start_s + length_s) as window:
        whole, part = features.align(episode), features.align(window)
        seconds = (whole.times_ns - row.start_ns) / 1e9
        inside = (seconds >= start_s - 1e-9) & (seconds < start_s + length_s - 1e-9)
        np.testing.assert_array_equal(part.times_ns, whole.times_ns[inside])
        for vector in whole.names:
            np.testing.assert_array_equal(part[vector], whole[vector][inside])
        assert numbers_in(part.frames("front")) == [
            *np.compress(inside, numbers_in(whole.frames("front")))
        ]
