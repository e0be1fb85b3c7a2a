"""What a dataset reads and keeps, on a disk and in a bucket, and what it does about damage."""

import pickle
import shutil
from pathlib import Path

import pytest
from dataset.samples import assert_same, indexes_of
from exporters.numbered import Numbered, imported, ingested
from store import proxy

from hflow.errors import EpisodeError, HflowError, WorkspaceError

COUNT = 48


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    ingested(folder, Numbered(0).whole(), Numbered(1).whole())
    return folder


@pytest.fixture
def manifest(sound, workspace):
    shutil.copytree(sound / "workspace", workspace.uri)
    return workspace.manifest("all")


def spoil(path, how):
    data = path.read_bytes()
    path.unlink()
    middle = data.index(b"\0\0\1\x65") + 20  # in the first picture
    if how == "cut":
        path.write_bytes(data[:middle])
    elif how == "changed":
        path.write_bytes(data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :])


@pytest.mark.parametrize("how", ["missing", "cut", "changed"])
def test_a_spoilt_file_is_named_before_or_after_it_was_indexed(manifest, how):
    dataset, path = manifest.dataset(), Path(manifest.rows()[1].uri)
    spoil(path, how)
    assert indexes_of([dataset[23]]) == [23]
    for read in (
        lambda: dataset[24],
        lambda: indexes_of(dataset.shuffled()),
        lambda: manifest.dataset(size=(16, 16)),
    ):
        with pytest.raises(HflowError, match=f"{path.name}.*hflow verify"):
            read()


def test_a_second_use_opens_no_episode(manifest, workspace):
    stated = manifest.dataset().statistics
    for row in manifest.rows():
        Path(row.uri).unlink()
    again = workspace.manifest("all").dataset(action_steps=4)
    assert len(again) == COUNT
    assert_same(again.statistics.values(), stated.values())


def test_an_index_that_is_cut_short_or_deleted_is_made_again(manifest, cache):
    first = manifest.dataset()[30]
    next(cache.rglob("rows")).write_bytes(b"")
    for_a_worker = pickle.dumps(manifest.dataset())
    assert_same([manifest.dataset()[30]], [first])
    shutil.rmtree(cache)
    with pytest.raises(WorkspaceError, match="Open the dataset again"):
        pickle.loads(for_a_worker)[0]
    assert_same([manifest.dataset()[30]], [first])


def test_a_cache_that_cannot_be_written_is_named(manifest, cache):
    cache.write_text("in the way")
    with pytest.raises(HflowError, match="HFLOW_CACHE"):
        manifest.dataset()


@pytest.fixture
def remote(sound, bucket, network):
    return imported(bucket, sound / "in").manifest("all")


def videos_asked(network):
    asked = [key for _, key in network.requests if key.endswith(".mcap")]
    network.requests.clear()
    return len(asked)


def test_video_from_a_bucket_is_fetched_once_and_then_kept(remote, network):
    remote.dataset()
    videos_asked(network)
    dataset = remote.dataset()
    assert videos_asked(network) == 0
    assert sorted(indexes_of(dataset.shuffled())) == list(range(COUNT))
    assert 0 < videos_asked(network) <= 6  # a request for each second, at the most
    assert indexes_of(dataset.__getitems__([40, 3, 17])) == [40, 3, 17]
    assert videos_asked(network) == 0
    assert indexes_of(remote.dataset(cache_gb=0)) == list(range(COUNT))
    assert videos_asked(network) == 6


def test_the_cache_keeps_to_its_bound(remote, network):
    dataset = remote.dataset(cache_gb=0.00015)  # room for two pieces of 64 kB
    indexes_of([dataset[0], dataset[24], dataset[47]])
    videos_asked(network)
    assert indexes_of([dataset[47]]) == [47] and videos_asked(network) == 0
    assert indexes_of([dataset[0]]) == [0] and videos_asked(network) == 1


def test_a_spoilt_cache_costs_only_a_request(remote, cache):
    dataset = remote.dataset()
    indexes_of(dataset)
    for path in cache.rglob("pages.sqlite*"):
        path.write_bytes(path.read_bytes().replace(b"\0\0\1\x65", b"\0\0\1\x64"))
    assert indexes_of(dataset.shuffled()).count(0) == 1


def test_a_file_that_a_bucket_has_lost_is_named(remote, network):
    dataset, name = remote.dataset(), Path(remote.rows()[0].uri).name
    network.meddle = lambda method, key, forward: proxy.refusal(404, "NoSuchKey")
    with pytest.raises(EpisodeError, match=name):
        dataset[0]
