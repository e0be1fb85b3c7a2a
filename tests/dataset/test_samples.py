"""What a sample holds."""

import pickle

import numpy as np
import pytest
from align.annotated import FRAMES, reward_of, span_query, subtask_of
from dataset.samples import FRONT_KEY, assert_same, indexes_of, number_of, upright
from exporters.numbered import COMMANDS, DEPTH, FRONT, JOINTS, Numbered, ingested, numbers_in
from exporters.readers import export
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from recordings import scene

import hflow
from hflow.errors import NotFoundError, UsageError

STATE, RANGE_KEY = "observation.state", "observation.images.range"


def test_any_sample_is_the_one_that_comes_there_in_order(dataset_of):
    dataset = dataset_of()
    in_order = list(dataset)
    assert indexes_of(in_order) == list(range(len(dataset))) == list(range(3 * FRAMES))
    places = np.random.default_rng(0).integers(-len(dataset), len(dataset), 40)
    assert_same([dataset[at] for at in places], [in_order[at] for at in places])
    assert [each["subtask"] for each in in_order] == [subtask_of(number_of(s)) for s in in_order]
    assert (in_order[0][FRONT_KEY].dtype, in_order[0][FRONT_KEY].shape[0]) == (np.uint8, 3)
    assert dataset.names[STATE] == ["clock", "noise", "seed"]
    with pytest.raises(IndexError, match="has 120"):
        dataset[120]


@pytest.mark.slow
@settings(max_examples=15, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(start_ms=st.integers(0, 3000), length_ms=st.integers(450, 4000), fps=st.floats(3, 40))
@pytest.mark.filterwarnings("ignore:span@")
def test_samples_are_the_rows_of_the_export(
    original, dataset_of, tmp_path_factory, start_ms, length_ms, fps
):
    query = span_query(start_ms, min(start_ms + length_ms, 3981))
    original.curate("span", query, spans=True, subtasks="subtask")
    features = hflow.Features(
        fps=fps,
        depth={"range": DEPTH},
        action={"topic": COMMANDS, "as": "delta"},
        extras={"next.reward": "/derived/reward"},
    )
    _, (row,) = export(original, tmp_path_factory.mktemp("x"), "lerobot", "span", features=features)
    dataset = dataset_of("span", features=features)
    samples = sorted(dataset.shuffled(mixing=2), key=lambda sample: sample["index"])
    assert_same(samples, dataset)
    row.columns.pop("language_events")
    for key, column in row.columns.items():
        np.testing.assert_array_equal([sample[key] for sample in samples], column, key)
    for name, pictures in row.cameras.items():
        assert [number_of(s, f"observation.images.{name}") for s in samples] == numbers_in(pictures)
    np.testing.assert_array_equal([s[RANGE_KEY][0] for s in samples], row.depth["range"])
    assert [(s["task"], s["subtask"]) for s in samples] == [
        *zip(row.tasks, row.subtasks, strict=True)
    ]


def test_a_chunk_of_actions_repeats_the_last_and_says_so(dataset_of):
    dataset = dataset_of(action_steps=5)
    early, late = dataset[FRAMES + 3], dataset[2 * FRAMES - 2]
    assert early["action"][:, 0].tolist() == [-3, -4, -5, -6, -7]
    assert not early["action_is_pad"].any()
    assert late["action"][:, 0].tolist() == [-38, -39, -39, -39, -39]
    assert late["action_is_pad"].tolist() == [False, False, True, True, True]


@pytest.mark.parametrize("steps", [1, 3, 14])
def test_a_history_ends_at_its_sample_and_never_leaves_the_episode(dataset_of, steps):
    dataset = dataset_of(observation_steps=steps, cameras=[FRONT], depth={"range": DEPTH})
    samples = [*dataset.shuffled(), dataset[FRAMES], dataset[FRAMES + 10]]
    assert len({int(sample["index"]) for sample in samples}) == len(dataset)
    for sample in samples[::5] + samples[-2:]:
        wanted = sample["frame_index"] + np.arange(1 - steps, 1)
        numbers = wanted.clip(0).tolist()
        assert numbers_in(upright(sample[FRONT_KEY])) == numbers == sample[STATE][:, 0].tolist()
        np.testing.assert_array_equal(sample[RANGE_KEY][:, 0], [*map(scene.depth_map, numbers)])
        assert sample[f"{FRONT_KEY}_is_pad"].tolist() == (wanted < 0).tolist()


def test_pictures_are_resized_and_derived_series_are_numbers_like_any(dataset_of):
    whole = dataset_of()[17][FRONT_KEY]
    _, height, width = whole.shape
    sample = dataset_of(size=(width // 2, height // 2), extras={"reward": "/derived/reward"})[17]
    halved = whole.reshape(3, height // 2, 2, width // 2, 2).mean((2, 4))
    assert np.abs(sample[FRONT_KEY] - halved).mean() < 6
    assert sample["reward"] == pytest.approx(reward_of(17))


def test_an_odd_size_stays_as_it_was_recorded(tmp_path):
    workspace = ingested(tmp_path, Numbered(0, 5).camera(size=(97, 65)).joints().joints(COMMANDS))
    assert workspace.manifest("all").dataset()[4][FRONT_KEY].shape == (3, 65, 97)


@pytest.mark.filterwarnings("ignore:all@")
def test_a_sample_can_be_changed_without_changing_another(dataset_of):
    dataset = dataset_of(fps=25, action_steps=2)
    for sample, same in zip(dataset, dataset_of(fps=25, action_steps=2), strict=True):
        assert_same([sample], [same])
        for key in FRONT_KEY, STATE, "action":
            sample[key] *= 0


def test_a_split_counts_from_zero_and_has_the_statistics_of_training(dataset_of):
    train, test = dataset_of("split", "train"), dataset_of("split", "test")
    assert indexes_of(test) == list(range(FRAMES))
    assert {(s["task"], s["episode_index"]) for s in test.shuffled()} == {("task 1", 0)}
    assert len(dataset_of("split")) == len(train) + len(test) == 3 * FRAMES
    states = np.array([sample[STATE] for sample in train])
    stated = test.statistics[STATE]
    for name, of in {"mean": np.mean, "std": np.std, "min": np.min, "max": np.max}.items():
        np.testing.assert_allclose(stated[name], of(states, axis=0), atol=1e-5)
    np.testing.assert_allclose(stated["q99"], np.percentile(states, 99, axis=0), atol=1e-5)
    colours = np.mean([sample[FRONT_KEY] for sample in train], axis=(0, 2, 3)) / 255
    np.testing.assert_allclose(test.statistics[FRONT_KEY]["mean"].ravel(), colours, atol=0.02)


def test_a_pickled_dataset_is_small_and_gives_the_same(dataset_of):
    dataset = dataset_of(action_steps=3)
    first = dataset[5]
    pickled = pickle.dumps(dataset)
    assert len(pickled) < 10_000
    assert_same([pickle.loads(pickled)[5]], [first])


def test_gaps_are_refused_split_or_held_as_in_an_export(tmp_path):
    times_ms = [ms for ms in range(0, 4000, 20) if not 1200 < ms < 2400]
    recording = Numbered(0, 40).camera().joints(times_ms=times_ms).joints(COMMANDS)
    manifest = ingested(tmp_path, recording).manifest("all")
    with pytest.raises(hflow.HflowError, match="gap"):
        manifest.dataset()
    with pytest.warns(UserWarning, match="gap|loses 1.1 s|repeats"):
        split, held = manifest.dataset(gaps="split"), manifest.dataset(gaps="hold")
    assert [(number_of(s), s["episode_index"]) for s in split][12:14] == [(12, 0), (24, 1)]
    assert [number_of(sample) for sample in held if sample["held"]] == list(range(13, 24))


def test_an_episode_that_was_rejected_since_is_warned_of(tmp_path):
    workspace = ingested(tmp_path, Numbered(0, 5).whole())
    dataset = workspace.manifest("all").dataset()
    workspace.reject(dataset[0]["episode_id"], "shows a password")
    with pytest.warns(UserWarning, match=dataset[0]["episode_id"]):
        workspace.manifest("all").dataset()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"action_steps": 0}, "action_steps is 0"),
        ({"observation_steps": 1.5}, "observation_steps is 1.5"),
        ({"cache_gb": -1}, "cache_gb"),
        ({"sise": (8, 8)}, "size"),
        ({"action": "none", "action_steps": 2}, "needs an action"),
        ({"extras": {"index": JOINTS}}, "another name"),
        ({"state": "/nothing"}, "/nothing"),
    ],
)
def test_a_wrong_option_is_named(dataset_of, options, message):
    with pytest.raises(UsageError, match=message):
        dataset_of(**options)


def test_the_episode_that_gives_no_streams_is_named(original, dataset_of):
    first = original.manifest("all").rows()[0].episode_id
    with pytest.raises(UsageError, match=f"^episode {first}, .* all@.*: it gives no camera"):
        dataset_of(cameras="none", state="none", action="none")


def test_a_wrong_split_is_named(dataset_of):
    with pytest.raises(NotFoundError, match="train"):
        dataset_of("split", "trian")
