"""Shuffled epochs. Those under PyTorch's own workers are in tests/formats/test_training.py."""

import pickle
import sys
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from dataset.samples import indexes_of
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hflow
from hflow.errors import UsageError


def order_of(stream):
    return [int(sample["index"]) for sample in stream]


@pytest.mark.parametrize("mixing", [1, 5, None])
def test_an_epoch_has_each_sample_once_with_its_own_pictures(dataset_of, mixing):
    dataset = dataset_of()
    order = indexes_of(dataset.shuffled(seed=1, mixing=mixing))
    assert sorted(order) == list(range(len(dataset))) != order
    seconds_at_first = {index // 10 for index in order[:5]}
    assert len(seconds_at_first) == (1 if mixing == 1 else 5)


def test_the_order_follows_from_the_seed_and_the_epoch(dataset_of):
    dataset = dataset_of(size=(16, 16))
    stream = dataset.shuffled(seed=1)
    orders = [order_of(dataset.shuffled(seed=s, epoch=e)) for s, e in [(1, 0), (1, 1), (2, 0)]]
    assert order_of(stream) == order_of(stream) == orders[0]
    assert len(set(map(tuple, orders))) == 3


@settings(max_examples=12, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    ranks=st.integers(1, 7),
    mixing=st.integers(1, 20),
    drop_last=st.booleans(),
    has_pictures=st.booleans(),
    data=st.data(),
)
def test_ranks_share_evenly_and_resume_where_they_stopped(
    dataset_of, ranks, mixing, drop_last, has_pictures, data
):
    dataset = dataset_of(size=(16, 16)) if has_pictures else dataset_of(cameras="none")
    options = {"ranks": ranks, "mixing": mixing, "drop_last": drop_last}
    streams = [dataset.shuffled(rank=rank, **options) for rank in range(ranks)]
    shares = list(map(order_of, streams))
    lengths, together = list(map(len, shares)), [index for own in shares for index in own]
    assert lengths == list(map(len, streams))
    assert max(lengths) - min(lengths) <= (0 if drop_last else 1)
    assert len(set(together)) == len(together) == len(dataset) - drop_last * (len(dataset) % ranks)
    start = data.draw(st.integers(0, lengths[-1]))
    assert order_of(dataset.shuffled(rank=ranks - 1, start=start, **options)) == shares[-1][start:]


def test_a_resumed_stream_has_the_right_pictures_from_its_first_sample(dataset_of):
    dataset = dataset_of()
    whole = order_of(dataset.shuffled(mixing=4))
    assert indexes_of(dataset.shuffled(mixing=4, start=95)) == whole[95:]


def test_a_stream_from_before_the_process_group_is_refused(dataset_of, monkeypatch):
    dataset = dataset_of(cameras="none")
    early, whole = dataset.shuffled(), dataset.shuffled(rank=0, ranks=1)
    group = SimpleNamespace(
        is_available=lambda: True,
        is_initialized=lambda: True,
        get_rank=lambda: 1,
        get_world_size=lambda: 2,
    )
    monkeypatch.setitem(sys.modules, "torch.distributed", group)
    for use in order_of, pickle.dumps:
        with pytest.raises(UsageError, match="every rank would get the same samples"):
            use(early)
    assert len(order_of(whole)) == len(dataset)
    assert order_of(dataset.shuffled()) == order_of(dataset.shuffled(rank=1, ranks=2))


def test_a_mixture_keeps_its_proportions_and_repeats_as_little_as_it_can(dataset_of):
    large, small = dataset_of("split", "train"), dataset_of("split", "test")
    mixture = hflow.Mixture({large: 1, small: 3})
    samples = list(mixture.shuffled(seed=3))
    assert mixture.counts == [30, 90] and len(samples) == len(mixture)
    drawn = [Counter(indexes_of(s for s in samples if s["dataset_index"] == n)) for n in (0, 1)]
    assert (drawn[0].total(), set(drawn[0].values())) == (30, {1})
    assert (len(drawn[1]), set(drawn[1].values())) == (len(small), {2, 3})
    assert 0.5 < np.mean([sample["dataset_index"] for sample in samples[:40]]) < 1


def test_a_mixture_refuses_datasets_that_do_not_batch_together(dataset_of):
    with pytest.raises(UsageError, match="differ in their cameras"):
        hflow.Mixture({dataset_of(): 1, dataset_of(size=(16, 16)): 1})
    with pytest.raises(UsageError, match="above 0"):
        hflow.Mixture({dataset_of(): 0})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 0}, "both rank and ranks"),
        ({"rank": 2, "ranks": 2}, "count from 0"),
        ({"mixing": 0}, "mixing is 0"),
        ({"seed": -1}, "seed is -1"),
        ({"start": 121}, "has 120 samples"),
    ],
)
def test_a_wrong_option_is_named(dataset_of, options, message):
    with pytest.raises(UsageError, match=message):
        dataset_of().shuffled(**options)
