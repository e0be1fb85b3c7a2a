"""New recordings are hashed by the batches that ingest them, and a run may list only a few."""

import json
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from threading import Barrier

import pytest
from importers.makers import write_lerobot
from run.test_scheduled import Scheduled, measuring
from scheduling.dag_runs import evidence
from store import seaweed
from support import column, record, rows

import hflow
from hflow.run import batch_files
from hflow.run.narrowing import DatedFolders, named_in
from hflow.run.scheduled import Dispatch
from hflow.store import locate

pytestmark = pytest.mark.slow


def reading_the_site():
    pipeline = measuring()
    pipeline.label(version=1, name="where")(
        lambda episode: {
            "place": f"{episode.metadata.get('site')}, {episode.metadata.get('shift')}"
        }
    )
    return pipeline


@pytest.fixture
def copies(tmp_path):
    """One recording twice, with sidecars that disagree."""
    first = record(tmp_path / "in/a.mcap", duration_s=2)
    shutil.copy(first, tmp_path / "in/b.mcap")
    (tmp_path / "in/a.json").write_text(json.dumps({"site": "north"}))
    (tmp_path / "in/b.json").write_text(json.dumps({"site": "south", "shift": "late"}))
    in_process = hflow.Workspace(tmp_path / "in_process")
    report = in_process.run(tmp_path / "in", reading_the_site(), workers=0)
    return tmp_path / "in", evidence(in_process), report.warnings


@pytest.mark.parametrize("order", [list, reversed])
def test_copies_in_different_batches_are_one_episode_in_any_order(copies, workspace, order):
    folder, expected, warnings = copies
    run = Scheduled(workspace, folder, reading_the_site(), batches=2)
    assert run.plan.batches == 2

    report = run.all_tasks(order)

    assert report.succeeded and report.statuses == {"ok": 1} and report.warnings == warnings
    assert evidence(workspace) == expected
    assert column(workspace, "place") == {"a": "north, late"}
    assert len(rows(workspace, "FROM step_runs WHERE step = 'ingest'")) == 1
    assert not Scheduled(workspace, folder, reading_the_site()).plan.run_id


def test_batches_that_plan_copies_at_the_same_moment_agree(copies, workspace, monkeypatch):
    folder, expected, _ = copies
    run, plan_for = (
        Scheduled(workspace, folder, reading_the_site(), batches=2),
        batch_files.plan_for,
    )
    both, plans = Barrier(2, timeout=120), []

    def in_step(*arguments):
        plans.append(plan := plan_for(*arguments))
        if len(plans) <= 2:
            both.wait()
        return plan

    monkeypatch.setattr(batch_files, "plan_for", in_step)
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda batch: run.task("ingest", batch=batch), range(2)))

    assert len(plans) > 2 and run.all_tasks().succeeded
    assert evidence(workspace) == expected


def test_another_try_goes_on_after_the_files_that_are_done(recordings, workspace, monkeypatch):
    monkeypatch.setattr(batch_files, "GROUP_BYTES", 1)
    run = Scheduled(workspace, recordings, measuring())
    (recordings / "b.mcap").rename(recordings / "away")

    outcome = run.task("ingest")
    assert outcome.processed == 2 and "b.mcap" in outcome.errors[0]
    assert run.all_tasks().errors == outcome.errors

    (recordings / "away").rename(recordings / "b.mcap")
    assert run.task("ingest").processed == 1
    assert run.all_tasks().succeeded
    assert column(workspace, "status") == {"a": "ok", "b": "ok", "cut": "quarantined"}


def test_a_file_that_grows_after_the_plan_is_left_for_the_next_run(recordings, workspace):
    run = Scheduled(workspace, recordings, measuring())
    record(recordings / "cut.mcap", seed=7, duration_s=2)
    report = run.all_tasks()

    assert report.succeeded and list(report.deferred) == [str(recordings / "cut.mcap")]
    assert Scheduled(workspace, recordings, measuring()).all_tasks().statuses == {"ok": 1}


def test_a_backlog_of_moved_files_goes_on_and_redoes_nothing(recordings, workspace, tmp_path):
    workspace.run(recordings, measuring(), workers=0)
    moved, goes_on = recordings.rename(tmp_path / "moved"), []
    for _ in range(3):
        run = Scheduled(workspace, moved, measuring(), max_episodes=1)
        assert run.all_tasks().processed == 0
        goes_on.append(run.goes_on())

    assert goes_on == [True, True, False]
    assert all("/moved/" in uri for uri in column(workspace, "source_uri").values())


def test_a_new_copy_of_a_revoked_episode_is_neither_processed_nor_kept(recordings, workspace):
    workspace.run(recordings, measuring(), workers=0)
    workspace.revoke("a", "she asked")
    (new := recordings / "again").mkdir()
    shutil.copy(recordings / "a.mcap", new / "z.mcap")
    record(new / "other.mcap", seed=8, duration_s=2)
    run = Scheduled(workspace, new, measuring(version=2), force=True, keep_sources=True)

    assert run.all_tasks().processed == 1
    kept = {row["episode_id"] for row in rows(workspace, "FROM stored.originals")}
    ids = column(workspace, "episode_id")
    assert ids["other"] in kept and ids["a"] not in kept


def test_a_recording_in_a_bucket_is_downloaded_once(
    recordings, workspace, bucket, s3_endpoint, network, cache
):
    uploads = seaweed.client(s3_endpoint, bucket.split("/", 3)[3])
    for path in recordings.glob("*.mcap"):
        uploads.put(path.name, path)
    uploads.put("a.json", b'{"site": "north"}')

    run = Scheduled(workspace, bucket, measuring(), batches=2, keep_sources=True)
    assert not [key for method, key in network.requests if method == "GET" and key]
    network.requests.clear()
    assert run.all_tasks().succeeded

    fetched = Counter(key.rpartition("/")[2] for method, key in network.requests if method == "GET")
    assert fetched == dict.fromkeys(["a.mcap", "b.mcap", "cut.mcap", "a.json"], 1)  # no listing
    assert column(workspace, "site")["a"] == "north" and not list((cache / "tmp").iterdir())


def named(workspace, folder, *names):
    return named_in([str(folder / name) for name in names], [locate(folder)], locate(workspace.uri))


def test_a_run_takes_only_the_files_that_events_name(recordings, workspace):
    few = named(workspace, recordings, "a.mcap", "gone.mcap", "../elsewhere.mcap", ".hidden.mcap")
    assert (
        Scheduled(workspace, recordings, measuring(), few=few, settle_s=1e9).all_tasks().succeeded
    )
    assert column(workspace, "status") == {"a": "ok"}
    assert "2 files" in few.warnings[0]

    (recordings / "a.json").write_text('{"site": "north"}')
    (recordings / "early.json").write_text("{}")
    few = named(workspace, recordings, "a.json", "early.json")
    Scheduled(workspace, recordings, measuring(), few=few).all_tasks()
    assert column(workspace, "site") == {"a": "north"}

    assert not Scheduled(
        workspace, recordings, measuring(), few=named(workspace, recordings)
    ).plan.run_id
    (recordings / "view.mp4").touch()  # alone, it would be taken for an episode
    few = named(workspace, recordings, "view.mp4")
    Scheduled(workspace, recordings, measuring(), few=few).all_tasks()
    assert column(workspace, "status").keys() == {"a", "b", "cut"} and "not MCAP" in few.warnings[0]


def test_what_is_undone_outside_the_listed_part_is_taken_up(recordings, workspace):
    pipeline, broken = measuring(), ["fold"]

    @pipeline.transform(version=1)
    def fussy(episode):
        assert episode.metadata["task"] not in broken
        return episode

    assert not Scheduled(workspace, recordings, pipeline).all_tasks().succeeded
    broken.clear()
    nothing = named(workspace, recordings)

    assert Scheduled(workspace, recordings, pipeline, few=nothing).all_tasks().succeeded
    assert column(workspace, "status") == {"a": "ok", "b": "ok", "cut": "quarantined"}


def test_dated_folders_reach_back_from_the_last_good_run(tmp_path):
    for day in (
        "r1/2026/02/25",
        "r1/2026/02/27",
        "r2/2026/03/02",
        "r2/2026/03/04",
        ".x/2026/03/02",
    ):
        (tmp_path / day).mkdir(parents=True)
    dated, now = DatedFolders("*/%Y/%m/%d", 2), datetime(2026, 3, 3, 23, tzinfo=UTC)

    def listed(since):
        found = dated.between([locate(tmp_path)], since, now)
        return [each.uri.removeprefix(f"{tmp_path}/") for each in found.places]

    assert listed(now) == ["r2/2026/03/02", "r2/2026/03/04"]  # it is tomorrow already in Tokyo
    assert listed(now - timedelta(days=2)) == ["r1/2026/02/27", *listed(now)]
    (warning,) = DatedFolders("%d.%m.%Y", 2).between([locate(tmp_path)], now, now).warnings
    assert "such as 03.03.2026" in warning
    with pytest.raises(hflow.HflowError, match="one day's folder"):
        DatedFolders("{{ ds }}", 2)


def test_dated_folders_may_be_named_by_a_clock_behind_utc(tmp_path):
    (today := tmp_path / "2026-03-02").mkdir()
    evening_in_california = datetime(2026, 3, 3, 3, tzinfo=UTC)
    found = DatedFolders("%Y-%m-%d", 0).between([locate(tmp_path)], *[evening_in_california] * 2)
    assert found.places == [locate(today)]


@pytest.mark.parametrize("pattern", ["%Y-%m-%d_%H-%M", "*/%F/%T", "%Y/%m/%d/%S"])
def test_folders_that_are_named_by_the_minute_are_refused(pattern):
    with pytest.raises(hflow.HflowError, match="minutes or seconds"):
        DatedFolders(pattern, 2)


def test_an_event_for_the_file_that_completes_a_dataset_finds_the_dataset(workspace, tmp_path):
    write_lerobot(tmp_path / "in/set")
    few = named(workspace, tmp_path / "in", "set/meta/info.json")
    assert Scheduled(workspace, tmp_path / "in", measuring(), few=few).all_tasks().processed


def test_a_malformed_name_does_not_cost_an_event_its_other_files(recordings, workspace):
    sound = (recordings / "a.mcap").rename(recordings / "take\N{NO-BREAK SPACE}1.mcap")
    names = ["file://[oops/a.mcap", f"file://{recordings}/a%00.mcap", str(sound)]
    few = named_in(names, [locate(recordings)], locate(workspace.uri))
    assert few.places == [locate(sound)] and "2 files" in few.warnings[0]


@pytest.mark.parametrize("mishap", ["flagged", "grown", "killed"])
def test_a_named_file_that_its_run_left_is_taken_by_the_next(recordings, workspace, mishap):
    flag = recordings / "a.mcap.recording"
    if mishap == "flagged":
        flag.touch()
    run = Scheduled(workspace, recordings, measuring(), few=named(workspace, recordings, "a.mcap"))
    if mishap == "grown":
        record(recordings / "a.mcap", seed=7, duration_s=2)
    if mishap != "killed":
        assert list(run.all_tasks().deferred) == [str(recordings / "a.mcap")]
    flag.unlink(missing_ok=True)

    few = named(workspace, recordings, "b.mcap")
    assert Scheduled(workspace, recordings, measuring(), few=few).all_tasks().succeeded
    assert column(workspace, "status") == {"a": "ok", "b": "ok"}


def test_a_backfill_by_query_takes_no_other_recording(recordings, workspace):
    workspace.run(recordings, measuring(), workers=0)
    before = column(workspace, "episode_id")
    record(recordings / "a.mcap", seed=7, duration_s=2)  # another take under the same name
    run = Scheduled(workspace, None, measuring(version=2), episodes=[before["a"]])

    assert run.all_tasks().statuses == {"ok": 1}
    assert len(rows(workspace, "FROM episodes")) == len(before)


def test_release_0_1_0_can_read_a_plan_only_if_it_has_no_files_to_hash(recordings, workspace):
    known = {"run_id", "as_of", "pipeline", "batches"}
    known |= {"steps", "backlog", "errors", "follows_change"}
    first = Scheduled(workspace, recordings, measuring())
    first.all_tasks()
    second = Scheduled(workspace, recordings, measuring(version=2))

    assert first.plan.as_json().keys() > known and second.plan.as_json().keys() == known
    assert Dispatch(**second.plan.as_json()) == second.plan
