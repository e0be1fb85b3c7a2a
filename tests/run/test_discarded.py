"""A take that its sidecar marks as discarded."""

import pytest
from support import by_name, record

import hflow
from hflow.errors import UsageError


@pytest.fixture
def workspace(tmp_path):
    for seed, (name, mark) in enumerate({"first": "true", "second": "false"}.items()):
        record(tmp_path / f"in/{name}.mcap", seed=seed, cameras=())
        (tmp_path / f"in/{name}.json").write_text(f'{{"discarded": {mark}}}')
    workspace = hflow.Workspace(tmp_path / "workspace")
    workspace.run(tmp_path / "in", hflow.Pipeline("bare", defaults=False), workers=0)
    return workspace


def test_it_is_kept_and_stays_out_of_manifests_under_any_pipeline(workspace, tmp_path):
    first, second = map(by_name(workspace).get, ["first", "second"])
    assert (first["status"], first["reasons"]) == ("quarantined", ["discarded"])
    assert (first["discarded"], second["status"]) == ("true", "ok")
    assert first["uri"]
    workspace.curate("all", "SELECT episode_id FROM episodes")
    assert workspace.manifest("all").table()["episode_id"].to_pylist() == [second["episode_id"]]
    workspace.report(out=tmp_path / "report.html")
    assert "as a discarded attempt" in (tmp_path / "report.html").read_text()


def test_a_release_or_a_label_undoes_it(workspace):
    assert workspace.release("first", "the redo was worse") == ["discarded"]
    workspace.label("second", {"discarded": "yes"})
    assert {n: r["status"] for n, r in by_name(workspace).items()} == {
        "first": "ok",
        "second": "quarantined",
    }
    workspace.label("second", {"discarded": "no"})
    assert by_name(workspace)["second"]["status"] == "ok"


@pytest.mark.parametrize(
    ("sidecars", "status"),
    [
        ({"x.json": '{"discarded": true,}'}, "quarantined"),
        ({"x.json": '{"task": "fold", "discarded": tr'}, "quarantined"),
        ({"x.json": "{", "episode_meta.json": '{"discarded": true}'}, "quarantined"),
        ({"x.json": '{"discarded": false,}'}, "ok"),
    ],
)
def test_the_mark_counts_while_a_sidecar_is_broken(tmp_path, pipeline, sidecars, status):
    source, workspace = record(tmp_path / "x.mcap", cameras=()), hflow.Workspace(tmp_path / "w")
    for name, text in sidecars.items():
        (tmp_path / name).write_text(text)
    assert "x.json" in workspace.run(source, pipeline, workers=0).warnings[0]
    assert by_name(workspace)["x"]["status"] == status
    (tmp_path / "x.json").write_text('{"discarded": false}')
    workspace.run(source, pipeline, workers=0)
    assert by_name(workspace)["x"]["status"] == "ok"


def test_a_new_take_waits_while_its_sidecar_cannot_be_opened(tmp_path, pipeline):
    source, workspace = record(tmp_path / "x.mcap", cameras=()), hflow.Workspace(tmp_path / "w")
    (tmp_path / "x.json").symlink_to(tmp_path / "unmounted")
    report = workspace.run(source, pipeline, workers=0)
    assert "until its sidecar can be read" in report.errors[0] and by_name(workspace) == {}
    (tmp_path / "unmounted").write_text('{"discarded": true}')
    workspace.run(source, pipeline, workers=0)
    assert by_name(workspace)["x"]["reasons"] == ["discarded"]


def test_no_unknown_word_reads_as_no(workspace, tmp_path):
    (tmp_path / "in/first.json").write_text('{"discarded": "ja"}')
    (tmp_path / "in/second.json").write_text('{"discarded": "Falsch"}')
    workspace.run(tmp_path / "in", hflow.Pipeline("bare", defaults=False), workers=0)
    reasons = {name: row["reasons"] for name, row in by_name(workspace, "reasons").items()}
    assert reasons == {"first": ["discarded"], "second": []}
    with pytest.raises(UsageError, match="discarded is 'maybe'; write yes or no"):
        workspace.label("second", {"discarded": "maybe"})
    workspace.label("second", {"discarded": "WAHR"})
    assert by_name(workspace, "discarded, status")["second"] == {
        "discarded": "true",
        "status": "quarantined",
    }
