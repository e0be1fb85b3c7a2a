"""Search by text, from the step to a manifest, with a model that knows only colours."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from models import colours, looks
from support import cli, record, rows

import hflow
from hflow import models

SECOND = 10**9


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("colours")
    with pytest.MonkeyPatch.context() as monkeypatch:
        colours.install(monkeypatch)
        colours.make_workspace(folder)
    return folder


@pytest.fixture
def workspace(folder, tmp_path, monkeypatch):
    colours.install(monkeypatch)
    monkeypatch.setenv("HFLOW_SEARCH_MODEL", str(folder / "model"))
    return hflow.Workspace(shutil.copytree(folder / "workspace", tmp_path / "workspace"))


def listed(matches):
    return matches.rows.to_arrow_table().to_pylist()


def places(matches):
    return [(Path(row["source_uri"]).stem, row["at_s"]) for row in listed(matches)]


def test_each_episode_comes_with_its_best_moment(workspace):
    found = workspace.search("something red")
    assert places(found)[:2] == [("sunset", 2), ("meadow", 2)]
    best, second, last = listed(found)
    assert [best["score"], second["score"], last["score"]] == pytest.approx([1, 0.51, 0], abs=0.03)
    with workspace.episode("sunset") as episode:
        assert [best["topic"]] == list(episode.cameras)
        assert best["start_ns"] - episode.start_ns == 2 * SECOND
    assert best["end_ns"] - best["start_ns"] == SECOND
    assert not found.warnings and found.model.startswith("folder@")


def test_moments_are_ranked_across_episodes_that_meet_a_condition(workspace):
    found = workspace.search("red", per="moment", limit=3)
    assert places(found) == [("sunset", 2), ("sunset", 1), ("meadow", 2)]
    assert len(listed(workspace.search("red", per="moment", limit=10**30))) == 4 + 3 + 2
    assert places(workspace.search("red", where="task = 'mow' -- only")) == [("meadow", 2)]
    assert places(workspace.search("green", where="task = 'paint'", limit=1))[0][0] != "meadow"
    options = "-w", workspace.uri, "--per", "moment", "--limit", 3, "--format", "json"
    assert json.loads(cli("search", "red", *options).stdout) == listed(found)


def test_revoked_episodes_are_not_searched(workspace):
    workspace.revoke("sunset", "withdrawn")
    found = workspace.search("something red")
    assert places(found)[0] == ("meadow", 2) and "sunset" not in dict(places(found))
    assert found.warnings == ["left out 1 revoked episode."]
    with pytest.raises(hflow.HflowError, match="but revoked episodes"):
        workspace.search("red", where="source_uri LIKE '%sunset%'")


def test_matches_become_merged_spans_that_rebuild_without_the_model(workspace, monkeypatch):
    text = "red'); DROP VIEW episodes; --"
    options = "-w", workspace.uri, "--per", "moment", "--limit", 3, "--format", "sql"
    query = cli("search", text, *options).stdout
    monkeypatch.delenv("HFLOW_SEARCH_MODEL")
    monkeypatch.setitem(sys.modules, "hflow.models.text_image_encoder", None)
    manifest = workspace.curate("reds", query, spans=True)
    meadow, sunset = manifest.table().sort_by("duration_s").to_pylist()
    assert (sunset["start_ns"], sunset["end_ns"]) == (SECOND, 3 * SECOND)
    assert sunset["search_score"] == pytest.approx(1, abs=0.01)
    assert meadow["search_text"] == text and not manifest.warnings
    assert workspace.rebuild("reds").succeeded


@pytest.mark.slow
def test_episodes_that_cannot_be_searched_are_counted_with_the_reason(
    workspace, folder, tmp_path, monkeypatch
):
    pipeline = colours.pipeline(folder / "model")
    pipeline.check(version=1, name="short", critical=True)(lambda episode: episode.duration_s < 5)
    new = {name: tmp_path / f"{name}.mp4" for name in ("long", "waiting", "failing")}
    for seconds, path in zip((6, 1, 2), new.values(), strict=True):
        colours.write_clip(path, [(9, 9, 9)] * seconds)
    blind = record(tmp_path / "blind.mcap", cameras=(), duration_s=0.3)
    workspace.run([folder / "in", new["long"], blind], pipeline, workers=0, activate=True)
    workspace.run(new["waiting"], pipeline, workers=0, steps=["short"])
    monkeypatch.setattr(colours.TextImageEncoder, "encode", lambda *_: 1 / 0)
    workspace.run(new["failing"], pipeline, workers=0)
    (warning,) = workspace.search("red").warnings
    for part in "3 of 7", "yet to run on 1", "failed on 1", "1 in quarantine", "1 gave no frame":
        assert part in warning
    assert warning in cli("search", "red", "-w", workspace.uri).stderr
    assert warning in repr(workspace.search("red"))
    assert not workspace.search("red", where="source_uri LIKE '%/sea.mp4'").warnings
    with pytest.raises(hflow.HflowError, match=r"nothing to search in 1 episode.*hflow run"):
        workspace.search("red", where="source_uri LIKE '%/waiting.mp4'")


def test_a_step_that_is_absent_or_has_not_run_is_explained(workspace, folder):
    pipeline = hflow.Pipeline("test", defaults=False)
    workspace.run(None, pipeline, workers=0, activate=True)
    with pytest.raises(hflow.HflowError, match=r"no moments to search.*models\.moments"):
        workspace.search("red")
    pipeline.add(models.moments(folder / "model", every_s=3))
    workspace.run(None, pipeline, workers=0, activate=True, steps=["ingest"])
    with pytest.raises(hflow.HflowError, match="step moments has yet to run on 3"):
        workspace.search("red")


def test_only_the_model_that_made_the_vectors_is_used(workspace, folder, tmp_path, monkeypatch):
    other = colours.write_model(tmp_path / "other", reversed(colours.COLOURS))
    with pytest.raises(hflow.HflowError, match=r"holds revision .* the stored vectors are from"):
        workspace.search("red", model=other)
    monkeypatch.delenv("HFLOW_SEARCH_MODEL")
    with pytest.raises(hflow.HflowError, match="Name its folder with --model"):
        workspace.search("red")
    moved = shutil.copytree(folder / "model", tmp_path / "moved")
    assert places(workspace.search("red", model=moved))[0] == ("sunset", 2)

    pipeline = colours.pipeline(moved)
    pipeline.add(models.moments(other, every_s=1), prefix="other_")
    assert workspace.run(None, pipeline, workers=0, activate=True).succeeded
    with pytest.raises(hflow.HflowError, match=r"moments, other_moments\. Name one with --step"):
        workspace.search("red", model=other)
    assert places(workspace.search("blue", model=other, step="other_moments"))[0] == ("sunset", 2)


def test_a_hub_model_is_fetched_at_the_stored_commit(workspace, folder, monkeypatch):
    def download(name, revision, allow_patterns):
        asked.append((name, revision))
        return folder / "model"

    asked = []
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    pipeline = hflow.Pipeline("test", defaults=False)
    pipeline.add(models.moments("lab/colours", revision="c" * 40))
    assert workspace.run(None, pipeline, workers=0, activate=True).succeeded
    assert places(workspace.search("red"))[0] == ("sunset", 2)
    assert asked == [("lab/colours", "c" * 40)] * 2
    with pytest.raises(hflow.HflowError, match="a folder cannot stand in"):
        workspace.search("red", model=folder / "model")


def test_one_camera_can_be_searched(workspace, folder, tmp_path):
    two = record(tmp_path / "two.mcap", cameras=("front", "wrist"), duration_s=1.5)
    workspace.run(two, colours.pipeline(folder / "model"), workers=0)
    wrist = "/camera/wrist/compressed"
    found = workspace.search("red", per="moment", camera=wrist)
    assert [row["topic"] for row in listed(found)] == [wrist] * 2
    assert f"3 gave no frame from {wrist}" in found.warnings[0]
    with pytest.raises(hflow.HflowError, match=f"Did you mean '{wrist}'"):
        workspace.search("red", camera=wrist[1:])


@pytest.mark.parametrize(
    ("text", "options", "complaint"),
    [
        (" \n", {}, "give some text"),
        ("red " * 3000, {}, "12,000 characters long"),
        ("red\udcff", {}, "not printable"),
        ("red", {"per": "frame"}, '"episode" or "moment"'),
        ("red", {"limit": 0}, "1 or more"),
        ("red", {"step": "moment"}, "Did you mean 'moments'"),
        ("red", {"where": "tsak = 'mow'"}, "tsak"),
        ("red", {"where": "true); SELECT (1"}, "one SQL expression"),
        ("red", {"where": ""}, "one SQL expression"),
        ("red", {"where": "false"}, "no episode meets the condition"),
    ],
    ids=range(10),
)
def test_mistakes_are_explained(workspace, text, options, complaint):
    with pytest.raises(hflow.HflowError, match=complaint):
        workspace.search(text, **options)


@pytest.mark.slow
def test_a_missing_runtime_gives_its_install_line(workspace):
    program = "import sys, hflow.cli; sys.modules['torch'] = None; hflow.cli.main()"
    command = [sys.executable, "-c", program, "search", "red", "-w", workspace.uri]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and "[embeddings]" in done.stderr


@pytest.mark.slow
def test_moments_change_neither_similar_episodes_nor_outliers(workspace, folder, tmp_path):
    def answers():
        return corpus.similar("fold_0").fetchall(), rows(corpus, "FROM outliers ORDER BY ALL")

    corpus, pipeline = looks.make_workspace(tmp_path / "looks"), looks.pipeline()
    before = answers()
    pipeline.add(models.moments(folder / "model"))
    assert corpus.run(None, pipeline, workers=0, activate=True).succeeded
    assert len(listed(corpus.search("red"))) == len(looks.LOOKS)
    assert answers() == before and all(before)


def test_a_later_step_gets_the_stored_moments(workspace, folder):
    pipeline = colours.pipeline(folder / "model")

    @pipeline.enrich(version=1, uses=["moments"])
    def redness(episode, moments):
        return {"red_moments": sum(each.vector[0] > 0.9 for each in moments.moment_embeddings)}

    assert workspace.run(None, pipeline, workers=0, activate=True).succeeded
    assert workspace.sql("SELECT sum(red_moments) FROM episodes").fetchall() == [(2,)]
