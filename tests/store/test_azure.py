"""Workspaces and sources on Azurite."""

import base64
import hashlib
import os
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from run.test_scheduled import Scheduled, measuring
from store import azurite
from store.inspection import outcome
from support import cli, column

import hflow
from hflow.store import Store, client, locate
from hflow.store.settings import from_environment, overridden

pytestmark = pytest.mark.azure

AWKWARD = "día 1 #2 100%25 a+b&c?[x]"
WRONG_KEY = base64.b64encode(b"not the key").decode()


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    with azurite.serving(tmp_path_factory.mktemp("azurite")) as endpoint:
        yield endpoint


@pytest.fixture
def container(endpoint, monkeypatch):
    for name in from_environment():
        monkeypatch.delenv(name)
    for name, value in azurite.environment(endpoint).items():
        monkeypatch.setenv(name, value)
    return f"az://{azurite.CONTAINER}/{uuid.uuid4().hex[:12]}"


def upload(folder, uri):
    for path in folder.iterdir():
        assert (locate(uri) / path.name).publish(path)
    return uri


def test_a_container_gives_what_a_disk_gives(takes, steps, container, workspace):
    sources, uri = upload(takes, f"{container}/{AWKWARD}"), f"{container}/work {AWKWARD}"
    cli("run", sources, "-w", uri, "-p", steps, "-j", 1)
    workspace.run(takes, steps, workers=0)
    there = hflow.Workspace(uri)

    assert outcome(uri) == outcome(workspace.uri)
    for again in (sources, f"{sources}/a.mcap", None):
        assert there.run(again, steps, workers=0).run_id is None
    assert there.curate("all", "FROM episodes").episodes == 2
    assert there.doctor().succeeded


def test_of_racing_writers_one_wins_and_a_large_object_goes_in_parts(container):
    store, content = Store(locate(container)), os.urandom(17 << 20)
    with ThreadPoolExecutor(8) as threads:
        won = list(threads.map(lambda number: store.create("entry", bytes([number])), range(8)))
    assert sum(won) == 1 and store.read("entry") == bytes([won.index(True)])

    stored = store / store.put(content, ".bin").key
    assert stored.sha256() == hashlib.sha256(content).hexdigest()
    assert stored.read_range(5, 9) == content[5:9]
    for name in "abc":
        store.create(f"log/{name}", b"")
    assert (store / "log").files_after("a") == ["b", "c"]
    stored.delete()
    assert not stored.is_file()


def test_a_prefix_s_own_key_beats_the_environment_s(takes, container, endpoint, monkeypatch):
    sources, workspace = upload(takes, f"{container}/in"), hflow.Workspace(f"{container}/out")
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", WRONG_KEY)
    with overridden({container: {"AZURE_STORAGE_ACCOUNT_KEY": azurite.KEY}}):
        assert Scheduled(workspace, sources, measuring(), batches=2).all_tasks().succeeded
        assert column(workspace, "status")["a"] == "ok"


def test_a_missing_container_and_a_wrong_key_are_explained(takes, container, monkeypatch):
    monkeypatch.setitem(client.RETRIES, "max_retries", 1)
    assert "no such bucket" in cli("run", takes, "-w", "az://missing/work", expect=2).stderr
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", WRONG_KEY)
    assert "access is denied" in cli("run", takes, "-w", container, expect=1).stderr
