"""Workspaces and sources on a real S3 server."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from datetime import timedelta

import pytest
from store import seaweed
from store.disturbance import hurry
from store.inspection import assert_recovers, backstage, keys_in, outcome, upload
from store.proxy import refusal
from support import CAMERA, by_name, cli, cli_rows, column

import hflow
from hflow.errors import EpisodeError, StoreError, UsageError, WorkspaceError
from hflow.store import Store, client, locate
from hflow.store.settings import overridden

AWKWARD = "día 1 #2 100%25 a+b&c?[x]"


@pytest.fixture(scope="module")
def expected(tmp_path_factory, takes, steps):
    workspace = hflow.Workspace(tmp_path_factory.mktemp("on-disk"))
    workspace.run(takes, steps, workers=0)
    return outcome(workspace.uri)


@pytest.fixture
def few_retries(monkeypatch):
    monkeypatch.setitem(client.RETRIES, "max_retries", 1)


def test_a_bucket_gives_what_a_disk_gives(takes, steps, bucket, expected, cache):
    sources, uri = upload(takes, f"{bucket}/{AWKWARD}"), f"{bucket}/work {AWKWARD}"
    cli("run", sources, "-w", uri, "-p", steps, "-j", 1)
    assert outcome(uri) == expected
    assert list((cache / "tmp").iterdir()) == []

    row = cli_rows("FROM episodes WHERE status = 'ok' ORDER BY source_uri", uri)[0]
    assert row["source_uri"] == f"{sources}/a.mcap"
    assert hashlib.sha256(locate(row["uri"]).read_bytes()).hexdigest() == row["sha256"]
    assert row["episode_id"][:12] in cli("show", row["source_uri"], "-w", uri).stdout
    workspace = hflow.Workspace(uri)
    with (
        hflow.Episode.open(row["source_uri"]) as source,
        hflow.Episode.open(row["uri"]) as canonical,
        workspace.episode("a.mcap") as catalogued,
    ):
        times = [[f.time_ns for f in e.frames(CAMERA)] for e in (source, canonical, catalogued)]
    assert len(times[0]) > 10
    assert times[0] == times[1] == times[2]
    assert row["uri"] in workspace.curate("all", "FROM episodes").table()["uri"].to_pylist()
    assert workspace.doctor().succeeded
    assert hflow.doctor.examine_file(row["uri"]).succeeded


def test_sidecars_paths_and_recording_flags(takes, pipeline, bucket, workspace):
    files = backstage(bucket)
    files.put(f"ana/{AWKWARD}/a.mcap", takes / "a.mcap")
    files.put(f"ana/{AWKWARD}/a.json", json.dumps({"room": "kitchen"}).encode())
    files.put("bo/wipe/b.mcap", takes / "b.mcap")
    files.put("bo/wipe/__recording__", b"")
    files.put("bo/.hidden/short.mcap", takes / "short.mcap")
    options = {"workers": 0, "path_pattern": "{operator}/{task}/*"}
    assert list(workspace.run(bucket, pipeline, **options).deferred) == [f"{bucket}/bo/wipe/b.mcap"]
    assert by_name(workspace, "operator, task, room") == {
        "a": {"operator": "ana", "task": AWKWARD, "room": "kitchen"}
    }
    files.delete("bo/wipe/__recording__")
    files.put(f"ana/{AWKWARD}/a.json", json.dumps({"room": "hall"}).encode())
    assert workspace.run(bucket, pipeline, **options).processed == 1
    assert column(workspace, "room") == {"a": "hall", "b": None}


def test_a_run_with_no_change_reads_no_recording_and_writes_nothing(takes, steps, bucket, network):
    sources, workspace = upload(takes, f"{bucket}/takes"), hflow.Workspace(f"{bucket}/workspace")
    workspace.run(sources, steps, workers=0)
    network.requests.clear()
    for again in (sources, f"{sources}/a.mcap", None):
        assert workspace.run(again, steps, workers=0).run_id is None
    assert {method for method, _ in network.requests} == {"GET", "HEAD"}
    assert not [key for method, key in network.requests if method == "GET" and ".mcap" in key]

    backstage(sources).put("a.mcap", takes / "b.mcap")
    assert workspace.run(sources, steps, workers=0).run_id is not None


def test_a_prefix_s_own_settings_replace_the_environment_s(
    takes, steps, bucket, network, monkeypatch
):
    sources, workspace = upload(takes, f"{bucket}/takes"), hflow.Workspace(f"{bucket}/workspace")
    own = {"AWS_SECRET_ACCESS_KEY": seaweed.SECRET, "AWS_SESSION_TOKEN": None}
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "of another account")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "of-another-account")
    network.odd_keys = [f"{sources.split('/', 3)[3]}//notes.txt"]  # listed by another client
    direct = {**own, "AWS_ENDPOINT_URL": f"http://{network.upstream}"}
    network.requests.clear()

    with overridden({bucket: direct, sources: own | {"AWS_ACCESS_KEY_ID": seaweed.KEY}}):
        assert workspace.run(sources, steps, workers=1).statuses == {"ok": 2, "quarantined": 2}
    assert network.requests and not [key for _, key in network.requests if "workspace/" in key]
    with pytest.raises((StoreError, PermissionError), match="in the environment"):
        workspace.sql("FROM episodes")


def test_a_workspace_moves_between_a_disk_and_a_bucket(takes, steps, bucket, workspace, expected):
    workspace.run(takes, steps, workers=0)
    upload(locate(workspace.uri).path, bucket)
    shutil.rmtree(workspace.uri)
    assert outcome(bucket) == expected
    assert hflow.Workspace(bucket).run(takes, steps, workers=0).processed == 0


def test_a_large_object_goes_in_parts_and_only_once(bucket, network):
    store, content = Store(locate(bucket)), os.urandom(17 << 20)
    stored = store.put(content, ".bin")
    assert [method for method, _ in network.requests].count("PUT") == 3
    assert (store / stored.key).sha256() == hashlib.sha256(content).hexdigest()
    network.requests.clear()
    assert store.put(content, ".bin") == stored
    assert [method for method, _ in network.requests] == ["HEAD"]
    assert [store.create("named", content), store.create("named", content[1:])] == [True, False]


def test_what_is_not_there_is_a_wrong_call(takes, bucket, workspace):
    done = cli("run", takes, "-w", "s3://no-such-bucket/w", expect=2)
    assert done.stderr == (
        "hflow: s3://no-such-bucket: there is no such bucket. Check its name, or create it.\n"
    )
    with pytest.raises(UsageError, match="no such bucket"):
        workspace.run("s3://no-such-bucket/takes")
    with pytest.raises(UsageError, match="no such file or folder"):
        workspace.run(f"{bucket}/takes")
    with pytest.raises(UsageError, match="empty path segment"):
        workspace.run(f"{bucket}//takes")
    with pytest.raises(UsageError, match="there is no workspace"):
        hflow.Workspace(bucket).sql("FROM episodes")
    with pytest.raises(EpisodeError, match="No such object"):
        hflow.Episode.open(f"{bucket}/a.mcap")
    with pytest.raises(UsageError, match="holds other files"):
        hflow.Workspace(upload(takes, bucket)).run(takes)


def test_wrong_keys_give_one_short_message(takes, bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    assert cli("run", takes, "-w", bucket, expect=1).stderr == (
        f"hflow: {bucket}/workspace.json: access is denied (status code: 403 "
        "SignatureDoesNotMatch). Check the credentials in the environment.\n"
    )


def test_one_forbidden_recording_does_not_stop_the_rest(takes, steps, bucket, network, workspace):
    upload(takes, bucket)
    network.meddle = lambda method, key, forward: (
        refusal(403, "AccessDenied") if key.endswith("/a.mcap") else forward()
    )
    report = workspace.run(bucket, steps, workers=0)
    assert (report.processed, len(report.errors)) == (3, 1)
    assert "a.mcap: access is denied" in report.errors[0]


def test_an_archived_recording_is_not_blamed_on_credentials(
    takes, bucket, network, workspace, pipeline
):
    backstage(bucket).put("a.mcap", takes / "a.mcap")
    network.meddle = lambda method, key, forward: (
        refusal(403, "InvalidObjectState") if method == "GET" and ".mcap" in key else forward()
    )
    (error,) = workspace.run(bucket, pipeline, workers=0).errors
    assert "a.mcap: it is archived" in error and "Restore it" in error


def test_keys_that_cannot_be_read_do_not_hide_the_others(
    takes, bucket, network, workspace, pipeline
):
    for key, name in {"#1.mcap": "a", "day/A.mcap": "b", "day/z/c.mcap": "short"}.items():
        backstage(bucket).put(key, takes / f"{name}.mcap")
    odd = ["/notes.txt", "day//lost.mcap", "day/./a.txt", "day/../b.txt", "day/Icon\r"]
    network.odd_keys = [f"{bucket.split('/', 3)[3]}/{key}" for key in odd]
    report = workspace.run(bucket, pipeline, workers=0)
    assert (report.processed, report.succeeded) == (3, True)
    (warning,) = report.warnings
    assert all(repr(key) in warning for key in odd)
    assert locate(f"{bucket}/day").names() == ["A.mcap", "z"]
    assert locate(f"{bucket}/day").files_after("B") == ["z"]


@pytest.fixture
def late(monkeypatch):
    """Every failure comes later in its request than obstore retries."""
    monkeypatch.setitem(client.RETRIES, "retry_timeout", timedelta(0))


def test_a_download_goes_on_from_wherever_it_drops(bucket, network, late):
    def drop(method, key, forward):
        status, headers, body = forward()
        return status, headers, body[: 3 << 19]

    backstage(bucket).put("large", content := os.urandom(7 << 20), use_multipart=False)
    network.meddle = drop
    assert locate(f"{bucket}/large").read_bytes() == content
    assert client.SLOW_TRIES < network.requests.count(network.requests[-1]) <= 7

    def replace_then_drop(*request):
        answer = drop(*request)
        network.meddle = drop
        backstage(bucket).put("large", content[::-1], use_multipart=False)
        return answer

    network.meddle = replace_then_drop
    with pytest.raises(OSError, match="changed while it was being read"):
        locate(f"{bucket}/large").read_bytes()

    network.meddle = lambda *request: (*drop(*request)[:2], b"")
    with pytest.raises(StoreError, match="the store cannot be used"):
        locate(f"{bucket}/large").read_bytes()


@pytest.mark.parametrize("size", [100, 9 << 20])
def test_a_put_or_a_range_that_fails_late_is_tried_again(bucket, network, late, size):
    def hang_up_once(method, key, forward):
        is_first = method in ("PUT", "GET") and network.requests.count((method, key)) == 1
        return None if is_first else forward()

    network.meddle = hang_up_once
    store, content = Store(locate(bucket)), os.urandom(size)
    assert (store / store.put(content, ".bin").key).open().read(size - 50, 50) == content[-50:]


def test_a_store_that_ignores_conditions_is_refused(takes, steps, bucket, network, s3_endpoint):
    def overwrite(method, key, forward):
        if method == "PUT":  # the condition is signed, so it is made true instead of dropped
            seaweed.client(s3_endpoint).delete(key)
        return forward()

    network.meddle = overwrite
    for _ in range(2):
        with pytest.raises(WorkspaceError, match="Without conditional puts"):
            hflow.Workspace(bucket).run(takes, steps, workers=0)
    assert keys_in(bucket) == ["workspace.json"]


def test_a_store_that_rejects_conditions_is_refused(takes, steps, bucket, network, few_retries):
    network.meddle = lambda method, key, forward: (
        refusal(501, "NotImplemented") if method == "PUT" else forward()
    )
    with pytest.raises(StoreError, match="no conditional put"):
        hflow.Workspace(bucket).run(takes, steps, workers=0)


@pytest.mark.parametrize("answer", [None, refusal(500, "InternalError")], ids=["none", "error"])
def test_puts_that_land_unanswered_count_once(
    takes, steps, bucket, network, expected, monkeypatch, answer
):
    def lose_first_answers(method, key, forward):
        true_answer = forward()
        is_lost = method == "PUT" and true_answer[0] == 200 and "/catalog/" in key
        return answer if is_lost and ("/log/" in key or "/results/" in key) else true_answer

    hurry(monkeypatch.setattr)
    network.meddle = lose_first_answers
    assert hflow.Workspace(bucket).run(takes, steps, workers=0).succeeded
    assert outcome(bucket) == expected
    assert hflow.Workspace(bucket).sql("SELECT count(*) FROM runs").fetchall() == [(1,)]


def test_a_put_that_meets_another_in_flight_is_made_again(takes, steps, bucket, network, expected):
    def conflict_at_first(method, key, forward):
        is_first = method == "PUT" and network.requests.count((method, key)) == 1
        return refusal(409, "ConditionalRequestConflict") if is_first else forward()

    network.meddle = conflict_at_first
    assert_recovers(bucket, takes, steps, expected)


def test_a_bucket_that_fills_up_ends_the_run(takes, steps, bucket, network, expected, few_retries):
    forward_all = network.meddle
    network.meddle = lambda method, key, forward: (
        refusal(507, "StorageFull") if method == "PUT" and "/objects/" in key else forward()
    )
    with pytest.raises(StoreError, match="507 StorageFull"):
        hflow.Workspace(bucket).run(takes, steps, workers=0)
    assert len({key for _, key in network.requests if "/objects/" in key}) == 1
    network.meddle = forward_all
    assert_recovers(bucket, takes, steps, expected)


def test_a_forked_process_is_told_why_it_cannot_use_a_bucket(bucket):
    code = f"""if True:
        import os, hflow
        workspace = hflow.Workspace({bucket!r})
        for _ in range(2):
            try:
                workspace.sql("SELECT 1")
            except hflow.HflowError as error:
                print(error, flush=True)
            if os.fork():
                os.wait()
                break
    """
    parent, child = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert "no workspace" in parent and '"spawn"' in child


def test_a_prefix_can_be_watched(takes, steps, bucket, tmp_path, monkeypatch):
    monkeypatch.setattr("hflow.run.watching.PAUSE_IN_A_BUCKET_S", 0.5)
    sources = upload(takes, f"{bucket}/{AWKWARD}")
    report = next(hflow.Workspace(tmp_path / "workspace").watch(sources, steps, workers=0))
    statuses = {locate(each.source_uri).name: each.status for each in report.episodes}
    assert statuses == {"a.mcap": "ok", "b.mcap": "ok", "short.mcap": "quarantined"}  # not the cut
