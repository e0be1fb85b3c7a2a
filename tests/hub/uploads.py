"""Uploads by the real huggingface_hub, to a mock Hub on loopback. test_upload.py runs them."""

import csv
import io
import logging
import os
import shutil
import sys
import time
import traceback

import pytest
from exporters.numbered import Numbered, ingested
from hub import mock_hub
from hub.mock_hub import REPOSITORY, TOKEN
from support import cli

import hflow

pytestmark = pytest.mark.filterwarnings("ignore:Use .content=:DeprecationWarning")

SET = {
    "meta/info.json": b'{"codebase_version": "v3.0"}',
    "data/file-000.parquet": b"rows",
    "videos/front/file 000.mp4": b"pictures",
    "videos/wrist/file-000.mp4": b"other pictures",
}
SHEET = "s1/trials.csv"
HIVE = {
    "robot_profile.yaml": b"robot_name: arm",
    "s1/episodes/s1_t2.h5": b"arrays",
    SHEET: b"trial_id,outcome,notes\r\n2,success,\r\n3,fail,mine\r\n",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """huggingface_hub knows no other address, and a request for one would fail the test."""
    assert "huggingface_hub" not in sys.modules, "run test_upload.py"
    with mock_hub.serving() as server, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]:
            patch.delenv(name)
        home = str(tmp_path_factory.mktemp("huggingface"))
        settings = {"HF_ENDPOINT": server.endpoint, "HF_HOME": home, "HF_HUB_DISABLE_XET": "1"}
        for name, value in (settings | {"no_proxy": "127.0.0.1"}).items():
            patch.setenv(name, value)
        from huggingface_hub import set_client_factory
        from huggingface_hub.utils import httpx

        def check(request):
            if not str(request.url).startswith(f"{server.endpoint}/"):
                pytest.fail(f"{request.url} is not on the mock Hub")

        set_client_factory(lambda: httpx.Client(event_hooks={"request": [check]}, trust_env=False))
        yield server


@pytest.fixture
def hub(server):
    server.hub = mock_hub.Hub(server.endpoint)
    return server.hub


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "export"


@pytest.fixture
def upload(hub, folder):
    def upload(files, repository=REPOSITORY, **options):
        write(folder, files)
        return hflow.upload(
            folder, repository, endpoint=hub.endpoint, **{"token": TOKEN, **options}
        )

    return upload


def write(folder, files):
    for path, data in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)


def trials(hub):
    return {row["trial_id"]: row for row in csv.DictReader(io.StringIO(hub.files[SHEET].decode()))}


def test_only_what_changed_is_sent(hub, upload):
    report = upload(SET | {".DS_Store": b"litter"})
    assert hub.files == SET | {".gitattributes": b"*"} and hub.is_private
    assert (len(report.sent), report.size_bytes) == (4, sum(map(len, SET.values())))
    assert hub.tags == {"v3.0": report.commit}

    hub.requests.clear()
    assert (upload({}).sent, upload({}).unchanged) == ([], 4)
    assert {method for method, _ in hub.requests} == {"GET"}

    same_size = {
        "data/file-000.parquet": b"ROWS",
        "meta/info.json": b'{"codebase_version":"v3.0" }',
    }
    assert upload(same_size).sent == list(same_size)
    assert hub.files.items() >= same_size.items() and hub.tags == {"v3.0": hub.head}


def test_a_dry_run_changes_nothing(hub, upload):
    assert "Would send 4 files" in str(upload(SET, dry_run=True, token=None))
    hub.put({"data/file-000.parquet": b"rows", "old.mp4": b"stale"})
    report = upload({}, dry_run=True, prune=True)
    assert (len(report.sent), report.unchanged, report.deleted) == (3, 1, ["old.mp4"])
    assert {method for method, _ in hub.requests} == {"GET"}


def test_files_that_the_folder_lacks_are_deleted_only_on_request(hub, upload):
    hub.put({"data/file-001.parquet": b"stale", "README.md": b"card"})
    assert "data/file-001.parquet" in upload(SET).warnings[0]
    assert "data/file-001.parquet" in hub.files
    upload({}, prune=True)
    assert hub.files.keys() == {*SET, "README.md", ".gitattributes"}


def test_a_repository_is_public_only_if_it_is_made_so(hub, upload):
    upload(SET, public=True)
    assert not hub.is_private
    assert "stays public" in str(upload({}))


def test_an_upload_that_is_cut_off_lists_nothing_and_goes_on(hub, upload):
    files = {f"videos/{number}.txt": b"%d" % number for number in range(251)} | SET
    hub.before_commit = lambda: len(hub.commits) == 2 and (500, {}, {"error": "Out of order"})
    with pytest.raises(hflow.HflowError, match=r"500: Out of order\. Run the upload again"):
        upload(files)
    assert "meta/info.json" not in hub.files
    hub.before_commit = lambda: None
    assert len(upload({}).sent) == 5 and hub.files.items() >= files.items()


@pytest.fixture
def pauses(monkeypatch):
    """The waits that were asked for, which take no time."""
    monkeypatch.setattr(time, "sleep", (asked := []).append)
    return asked


@pytest.mark.parametrize(
    ("status", "headers", "words", "pause_s"),
    [
        (429, {"Retry-After": "70"}, "", 70),
        (429, {"RateLimit": '"api";r=0;t=55'}, "", 55),
        (429, {}, "(128 per hour). You can retry this action in 43 minutes.", 43 * 60),
        (429, {}, "You can retry this action in about 1 hour.", 3600),
        (503, {}, "", 4),
    ],
)
def test_a_busy_hub_is_waited_for(hub, upload, pauses, caplog, status, headers, words, pause_s):
    answers = [(status, headers, {"error": words})]
    hub.before_commit = lambda: answers and answers.pop()
    assert len(upload(SET).sent) == 4 and hub.files.items() >= SET.items()
    assert pauses == [pause_s] and "the upload waits" in caplog.text


def test_every_kind_of_request_waits_out_a_limit(hub, upload, pauses):
    hub.before_any = lambda *request: hub.requests.count(request) == 1 and (429, {}, {})
    upload(SET)
    assert hub.files.items() >= SET.items() and hub.tags == {"v3.0": hub.head}
    assert len(pauses) == len(set(hub.requests))


@pytest.mark.parametrize(("headers", "waits"), [({}, 7), ({"Retry-After": "86400"}, 0)])
def test_a_limit_that_does_not_end_stops_the_upload(hub, upload, pauses, headers, waits):
    hub.before_commit = lambda: (429, headers, {"error": "Too many"})
    with pytest.raises(hflow.HflowError, match=r"429: Too many\. Run the upload again"):
        upload(SET)
    assert len(pauses) == waits


def test_more_files_than_the_hub_advises_are_warned_of(upload, monkeypatch):
    monkeypatch.setattr("hflow.hub.upload.MOST_FILES", 4)
    monkeypatch.setattr("hflow.hub.upload.MOST_IN_A_FOLDER", 1)
    assert not upload(SET, dry_run=True).warnings
    in_all, in_one = upload({"data/file-001.parquet": b"rows"}, dry_run=True).warnings
    assert "this is 5" in in_all and "data/ has 2" in in_one


def test_trials_are_merged_with_the_remote_ones(hub, upload):
    theirs = "\ufefftrial_id;outcome;notes;bench\n1;fail;été, 1;left\n3;success;theirs;right\n"
    hub.put({SHEET: theirs.encode(), "robot_profile.yaml": b"robot_name: first"})
    report = upload(HIVE)
    merged = trials(hub)
    assert {
        trial: (row["outcome"], row["notes"], row["bench"]) for trial, row in merged.items()
    } == {
        "1": ("fail", "été, 1", "left"),
        "2": ("success", "", ""),
        "3": ("fail", "mine", "right"),
    }
    assert [bool(merged[trial]["uploaded_at"]) for trial in "123"] == [False, True, True]
    assert "1 trial added, 1 replaced and 1 kept" in str(report) and not report.warnings
    assert hub.files["robot_profile.yaml"] == b"robot_name: first"
    assert upload({}).sent == []
    with pytest.raises(hflow.HflowError, match="--prune would delete other trials"):
        upload({}, prune=True)


@pytest.mark.parametrize("is_new", [False, True])
def test_a_trial_that_lands_meanwhile_is_kept(hub, upload, is_new):
    def overtake():
        hub.before_commit = lambda: None
        hub.put({SHEET: b"trial_id,outcome\n9,timeout\n"})

    if not is_new:
        hub.put({})
    hub.before_commit = overtake
    upload(HIVE)
    assert list(trials(hub)) == ["9", "2", "3"]


@pytest.mark.parametrize("theirs", [b"trial_id,notes\n1,a,b\n", b"<html>"])
def test_a_remote_sheet_that_cannot_be_read_is_not_overwritten(hub, upload, theirs):
    hub.put({SHEET: theirs})
    with pytest.raises(hflow.HflowError, match=r"s1/trials\.csv on the Hub cannot be merged"):
        upload(HIVE)
    assert len(hub.commits) == 1


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({}, {}, "is not a folder"),
        ({".DS_Store": b""}, {}, "has no files"),
        (SET | {"ws/workspace.json": b"{}"}, {}, "ws is a workspace"),
        (SET | {".hflow-unfinished/part": b""}, {}, "was cut off"),
        (SET, {"repository": "set"}, "OWNER/NAME"),
        (SET, {"repository": "lab/../set"}, "OWNER/NAME"),
        (SET, {"token": None}, "Set HF_TOKEN"),
    ],
)
def test_a_wrong_call_reaches_no_server(hub, upload, files, options, message):
    with pytest.raises(hflow.HflowError, match=message):
        upload(files, **options)
    assert not hub.requests


@pytest.mark.parametrize("token", ["hf_secretWrong", "hf_secret\nBroken", "hf_secrét"])
def test_no_error_or_log_holds_the_token(upload, caplog, token):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(hflow.HflowError, match="token") as raised:
        upload(SET, token=token)
    assert "hf_secr" not in "".join(traceback.format_exception(raised.value)) + caplog.text


def test_the_command_shows_no_token_and_sends_no_telemetry(hub, folder):
    write(folder, SET)
    loud = os.environ | {"HF_TOKEN": TOKEN, "HF_DEBUG": "1", "HF_HUB_VERBOSITY": "debug"}
    done = cli("upload", folder, REPOSITORY, "--endpoint", hub.endpoint, env=loud)
    assert "Sent 4 files" in done.stdout and "curl" in done.stderr
    assert TOKEN not in done.stdout + done.stderr
    elsewhere = [path for _, path in hub.requests if REPOSITORY not in path]
    assert all(path.startswith(("/api/repos/create", "/storage/")) for path in elsewhere)


@pytest.fixture(scope="module")
def two_episodes(tmp_path_factory):
    return ingested(tmp_path_factory.mktemp("two"), *(Numbered(n, 6).whole() for n in range(2)))


@pytest.fixture
def source(two_episodes, tmp_path, monkeypatch):
    monkeypatch.setenv("HFLOW_CACHE", str(tmp_path / "cache"))
    return hflow.Workspace(shutil.copytree(two_episodes.uri, tmp_path / "workspace"))


def revoke_one(workspace):
    episode_id = workspace.manifest("all").rows()[0].episode_id
    workspace.revoke(episode_id, "asked")
    return episode_id


@pytest.mark.parametrize("to", ["mcap", "mp4", "lerobot", "rosbag2"])
def test_an_episode_that_was_revoked_after_the_export_is_not_sent(
    hub, upload, source, folder, tmp_path, to
):
    source.export("all", tmp_path / "elsewhere", to=to)
    (tmp_path / "elsewhere").rename(folder)
    assert not upload({}).warnings
    write(folder, {"README.md": b"A card"})
    assert not any(source.uri.encode() in data for data in hub.files.values())

    refused = pytest.raises(hflow.HflowError, match=f"1 revoked episode.*{revoke_one(source)}")
    hub.requests.clear()
    with refused:
        upload({})
    assert not hub.requests
    shutil.rmtree(tmp_path / "cache")  # as on another machine
    assert "not checked for revoked episodes" in upload({}, dry_run=True).warnings[0]
    with refused:
        upload({}, workspace=source.uri)

    shutil.rmtree(folder)
    source.export("all", folder, to=to)
    report = upload({}, prune=True)
    assert report.sent and not report.warnings and (report.deleted or to == "lerobot")


@pytest.mark.parametrize("part", [".", "set/videos"])
def test_a_folder_around_an_export_or_inside_one_is_checked_too(hub, source, folder, part):
    source.export("all", folder / "set", to="mp4")
    revoke_one(source)
    with pytest.raises(hflow.HflowError, match="1 revoked episode"):
        hflow.upload(folder / part, REPOSITORY, endpoint=hub.endpoint, token=TOKEN)


def test_a_workspace_that_is_gone_or_wrong_is_no_check(upload, source, folder, tmp_path):
    source.export("all", folder, to="mcap")
    other = ingested(tmp_path / "other", Numbered(5, 6).whole())
    with pytest.raises(hflow.HflowError, match="has none of the episodes"):
        upload({}, workspace=other)
    shutil.move(source.uri, tmp_path / "moved")
    assert "cannot be read" in upload({}).warnings[0]
    assert not upload({}, workspace=tmp_path / "moved").warnings


def test_an_increment_does_not_take_the_place_of_the_set(hub, upload, source, folder):
    source.export("all", folder, to="mcap", delivery="first")
    upload({})
    shutil.rmtree(folder)
    revoke_one(source)
    source.export("all", folder, to="mcap", since="first")
    with pytest.raises(hflow.HflowError, match="is an increment"):
        upload({}, prune=True)
    assert "manifest.parquet" in hub.files
