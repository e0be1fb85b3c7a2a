"""Imported episodes are episodes like any other: named once, done once, and made again at need."""

import hashlib
import shutil
from pathlib import Path

import pytest
from importers.ingested import Ingested, bare, files_by_name, shown
from importers.makers import (
    CAMERA,
    rows_of,
    steady,
    write_aloha,
    write_lerobot,
    write_ros1,
    write_split_bag,
    write_video,
)
from recordings.builder import ordinary
from support import files_in, rows

import hflow
from hflow.catalog.catalog import Catalog
from hflow.errors import UsageError
from hflow.run.sources.intake import SourceOptions, take_in
from hflow.store import Store, locate

pytestmark = pytest.mark.slow

EPISODES = 7
OTHER_WAYS = ("in place", "moved", "imported")


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A source of each kind, and its first run. Not to be changed."""
    folder = tmp_path_factory.mktemp("mixed") / "sources"
    write_lerobot(folder / "set")
    write_aloha(folder / "aloha/pour/episode_0.hdf5")
    write_ros1(folder / "ros/one.bag", ordinary("ros1msg"))
    write_split_bag(folder / "ros/two", ordinary())
    write_video(folder / "ego/walk.mp4", steady(6))
    return Ingested(folder, folder.parent / "workspace")


@pytest.fixture
def sources(first, tmp_path):
    return shutil.copytree(first.source, tmp_path / "sources")


def ids(found):
    return {row["episode_id"] for row in found.rows.values()}


def test_an_id_is_the_hash_of_the_original(first):
    assert first.report.statuses == {"ok": EPISODES}
    sha256 = hashlib.sha256((first.source / "ros/one.bag").read_bytes()).hexdigest()
    assert sha256.startswith(first.rows["ros/one.bag"]["episode_id"])


def test_importing_twice_gives_the_same_files_and_the_ids_of_a_run(first, sources, tmp_path):
    one = hflow.import_episodes(first.source, tmp_path / "one", path_pattern="aloha/{task}/*")
    times = [path.stat().st_mtime_ns for path in one.episodes]
    for folder in ("one", "two"):
        hflow.import_episodes(sources, tmp_path / folder, path_pattern="aloha/{task}/*")
    assert files_by_name(tmp_path / "one") == files_by_name(tmp_path / "two")
    assert [path.stat().st_mtime_ns for path in one.episodes] == times
    imported = Ingested(tmp_path / "one", tmp_path / "workspace")
    assert ids(imported) == set(one.episodes.values()) == ids(first)
    tasks = {row["task"] for row in imported.rows.values()}
    assert tasks == {row["task"] for row in first.rows.values()} | {"pour"}
    assert not imported.workspace.run(sources, bare(), workers=0).processed


def test_an_imported_file_that_is_changed_is_another_episode(first, tmp_path):
    (path,) = hflow.import_episodes(first.source / "ego", tmp_path / "out").episodes
    data = path.read_bytes()
    path.write_bytes(data[:2000] + bytes([data[2000] ^ 1]) + data[2001:])
    assert ids(Ingested(tmp_path / "out", tmp_path / "workspace")).isdisjoint(ids(first))


def test_a_second_run_opens_no_source(first, monkeypatch):
    monkeypatch.setattr("hflow.importers.origin.recognised", None)
    monkeypatch.setattr("hflow.importers.origin.Origin.convert", None)
    monkeypatch.setattr("hflow.store.DiskLocation.sha256", None)
    for source in (first.source, None):
        report = first.workspace.run(source, bare(), workers=0)
        assert report.succeeded and report.run_id is None and report.statuses == {"ok": EPISODES}


def test_a_moved_source_keeps_its_episodes(sources, tmp_path):
    before = Ingested(sources, tmp_path / "workspace")
    after = Ingested(sources.rename(tmp_path / "moved"), tmp_path / "workspace")
    assert not after.report.processed and after.rows.keys() == before.rows.keys()


def test_a_set_that_grows_or_is_corrected_redoes_nothing(tmp_path):
    root = write_lerobot(tmp_path / "set", "v2.1")
    last, info = root / "data/chunk-000/episode_000002.parquet", root / "meta/info.json"
    last.rename(tmp_path / "aside")
    assert Ingested(root, tmp_path / "workspace").report.processed == 2
    (tmp_path / "aside").rename(last)
    info.write_text(info.read_text().replace('"arm"', '"so101"'))
    after = Ingested(root, tmp_path / "workspace")
    assert after.report.processed == 1
    assert [row["embodiment"] for row in after.rows.values()] == ["so101"] * 3


def test_curating_warns_of_an_episode_from_before_and_after_a_change(tmp_path, workspace, pipeline):
    root = write_lerobot(tmp_path / "set", "v2.1")
    video = next(root.rglob("episode_000001.mp4"))
    video.rename(tmp_path / "aside")
    workspace.run(root, pipeline, workers=0)
    assert workspace.curate("all", "SELECT episode_id FROM episodes").warnings == []
    (tmp_path / "aside").rename(video)
    workspace.run(root, pipeline, workers=0)
    (warning,) = workspace.curate("all", "SELECT episode_id FROM episodes").warnings
    assert "set#episode_000001" in warning


def test_ids_alone_are_enough_to_find_the_sources(first):
    wanted = [first.rows[name]["episode_id"] for name in ("set#episode_000001", "ros/one.bag")]
    reader = Catalog(Store(locate(first.workspace.uri))).reader()
    intake = take_in(reader, None, SourceOptions(), None, wanted)
    assert intake.files.keys() == set(wanted) and not intake.records


@pytest.mark.parametrize(
    "way", ["kept", *(pytest.param(way, marks=pytest.mark.formats) for way in OTHER_WAYS)]
)
def test_a_manifest_is_rebuilt(sources, tmp_path, workspace, way):
    if way == "imported":
        hflow.import_episodes(sources, tmp_path / "out")
        workspace.run(tmp_path / "out", bare(), workers=0)
    workspace.run(sources, bare(), workers=0, keep_sources=way == "kept")
    files = [Path(row.uri) for row in workspace.curate("all", "FROM episodes").rows()]
    for file in files:
        file.unlink()
    if way in ("kept", "moved"):
        sources.rename(tmp_path / "moved")
    rebuilt = workspace.rebuild("all", sources=[tmp_path / "moved"] * (way == "moved"))
    assert rebuilt.succeeded and len(rebuilt.restored) == EPISODES


@pytest.mark.formats
def test_kept_sources_serve_a_new_encoding_in_a_worker(sources, workspace):
    workspace.run(sources, bare(), workers=0, keep_sources=True)
    shutil.rmtree(sources)
    smaller = hflow.Pipeline("test", defaults=False, encoding=hflow.Encoding("small"))
    report = workspace.run(None, smaller, workers=1)
    assert report.succeeded and report.processed == EPISODES
    with workspace.episode("set#episode_000001") as episode:
        assert episode.topics[CAMERA].count == len(rows_of(1))


def test_plan_and_test(first, workspace):
    assert f"{EPISODES} episodes" in str(workspace.plan(first.source))
    for given, name in (
        ("set#episode_000001", "set#episode_000001"),
        ("set", "set#episode_000000"),
        ("ros/two", "ros/two/take_0.db3"),
    ):
        story = hflow.test(first.source / given, bare())
        assert (story.episode_id, story.sha256) == tuple(
            first.rows[name][key] for key in ("episode_id", "sha256")
        )
    with pytest.raises(UsageError, match="episode_000002"):
        hflow.test(first.source / "set#episode_2", bare())


def test_a_run_and_an_import_take_single_parts(first, workspace, tmp_path):
    names = ["set#episode_000002", "ego/walk.mp4", "set#episode_000000"]
    report = workspace.run([first.source / name for name in names], bare(), workers=0)
    assert {each.episode_id for each in report.episodes} == {
        first.rows[name]["episode_id"] for name in names
    }
    imported = hflow.import_episodes(first.source / names[0], tmp_path / "out")
    assert list(imported.episodes.values()) == [first.rows[names[0]]["episode_id"]]
    with pytest.raises(UsageError, match="has no 'episode_2'"):
        workspace.plan(first.source / "set#episode_2", bare())


def test_episodes_are_found_by_name(first):
    for name in ("set#episode_000001", "episode_000001", first.source / "set#episode_000001"):
        assert first.workspace.show(name).metadata["episode_index"] == "1"
    assert first.workspace.show("walk").episode_id == first.rows["ego/walk.mp4"]["episode_id"]
    with pytest.raises(UsageError, match="fits 3 episodes"):
        first.workspace.show(first.source / "set")


def test_previews_are_no_episodes(first, recordings, workspace):
    video = first.source / "ego/walk.mp4"
    (recordings.parent / "previews").mkdir()
    for name in ("a.mp4", "../overview.mp4", "../previews/front.mp4"):
        shutil.copy(video, recordings / name)
    plan = str(workspace.plan(recordings.parent))
    assert "3 episodes" in plan and "previews of other recordings: 3 videos" in plan
    assert "1 episode" in str(workspace.plan(recordings / "a.mp4"))


def test_a_file_named_mcap_is_never_imported(first, tmp_path):
    shutil.copy(first.source / "ros/one.bag", tmp_path / "one.mcap")
    (row,) = Ingested(tmp_path / "one.mcap", tmp_path / "workspace").rows.values()
    assert row["reasons"] == ["not_mcap"]
    with pytest.raises(UsageError, match="MCAP already"):
        hflow.import_episodes(tmp_path / "one.mcap", tmp_path / "out")


def test_sources_in_a_bucket(first, bucket, tmp_path):
    for path in files_in(first.source):
        (locate(bucket) / str(path.relative_to(first.source))).publish(path)
    found = Ingested(bucket, tmp_path / "workspace")
    assert {name: row["sha256"] for name, row in found.rows.items()} == {
        name: row["sha256"] for name, row in first.rows.items()
    }
    with found.open("set#episode_000002") as episode:
        assert shown(episode, CAMERA) == list(rows_of(2))
    for source in (bucket, None):
        assert found.workspace.run(source, bare(), workers=0).run_id is None
    assert set(hflow.import_episodes(bucket, tmp_path / "out").episodes.values()) == ids(first)
    assert len(rows(found.workspace, "FROM sources")) == EPISODES


def test_a_part_that_several_datasets_have_is_refused(workspace, tmp_path):
    for name in ("left", "right"):
        write_lerobot(tmp_path / "sets" / name)
    with pytest.raises(UsageError, match=r"2 sources .* as in .*left#episode_000001"):
        workspace.plan(tmp_path / "sets#episode_000001")
