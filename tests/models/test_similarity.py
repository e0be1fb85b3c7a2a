"""The catalog's side of embeddings, which needs no model."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from models import looks
from support import ROOT, cli, rows
from ui.visiting import Visitor

import hflow

SCORES = """
    SELECT parse_filename(source_uri, true), outlier_score
    FROM outliers JOIN episodes USING (episode_id)"""


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return looks.make_workspace(tmp_path_factory.mktemp("looks"))


@pytest.fixture
def workspace(corpus, tmp_path):
    return hflow.Workspace(shutil.copytree(corpus.uri, tmp_path / "workspace"))


def named(found):
    return {Path(row["source_uri"]).stem: row["similarity"] for row in found}


def similar(workspace, episode, **options):
    return named(workspace.similar(episode, **options).to_arrow_table().to_pylist())


def test_the_nearest_come_first_with_their_cosines(corpus):
    found = similar(corpus, "fold_0")
    assert list(found) == [*(f"fold_{n}" for n in range(1, 6)), "fold_moved", "wipe_renamed"]
    assert found["fold_3"] == pytest.approx(10 / np.hypot(10, 3), abs=1e-4)
    printed = cli("similar", "fold_0", "-w", corpus.uri, "--limit", 2, "--format", "json").stdout
    assert named(json.loads(printed)) == {name: found[name] for name in ("fold_1", "fold_2")}


def test_cameras_are_matched_by_look_and_not_by_name(corpus):
    assert list(similar(corpus, "wipe_renamed", limit=1)) == ["fold_moved"]
    assert list(similar(corpus, "fold_moved", limit=1, camera="/top")) == ["wipe_renamed"]
    assert list(similar(corpus, "fold_moved", limit=1, camera="/wrist")) == ["fold_3"]


def test_what_cannot_be_compared_is_explained(corpus):
    with pytest.raises(hflow.HflowError, match=r"has no embedding.*models\.embedding"):
        corpus.similar("wipe_blind")
    with pytest.raises(hflow.HflowError, match="Did you mean '/wrist'"):
        corpus.similar("fold_0", camera="wrist")
    for vector in ([0, 0], [1, np.nan], [[1, 2]], []):
        with pytest.raises(hflow.HflowError, match="one row of finite numbers"):
            hflow.Evidence().add_embedding("appearance", vector)


def test_an_outlier_is_scored_within_its_task_and_names_its_camera(corpus):
    scores = dict(corpus.sql(SCORES).fetchall())
    assert set(scores) == {*looks.FOLDING, "fold_moved"}  # the other task has too few
    assert scores.pop("fold_moved") > 5 * max(scores.values())
    worst = rows(corpus, (ROOT / "catalog/outliers.sql").read_text())[0]
    assert (Path(worst["source_uri"]).stem, worst["topic"]) == ("fold_moved", "/top")
    assert corpus.sql("SELECT DISTINCT status FROM episodes").fetchall() == [("ok",)]


def test_vectors_with_no_usual_direction_make_no_outliers(workspace):
    pipeline = hflow.Pipeline("test", defaults=False)

    @pipeline.enrich(version=1)
    def embedding(episode):
        axis = list(looks.LOOKS.values()).index(json.loads(episode.metadata["looks"]))
        return hflow.Evidence().add_embedding("own_axis", np.eye(len(looks.LOOKS))[axis])

    assert workspace.run(None, pipeline, workers=0).succeeded
    assert len(rows(workspace, "FROM embeddings")) == len(looks.LOOKS)
    assert rows(workspace, "FROM outliers") == []


def test_a_manifest_pins_scores_that_later_change(workspace):
    query = "SELECT episode_id, outlier_score FROM outliers WHERE outlier_score < 10"
    before, manifest = workspace.sql(SCORES).fetchall(), workspace.curate("usual", query)
    assert manifest.episodes == 6
    workspace.label("wipe_renamed", {"task": "fold"})
    workspace.label("fold_0", {"task": "wipe"})
    assert "fold_0" not in dict(workspace.sql(SCORES).fetchall())
    assert sorted(workspace.sql(SCORES, as_of=manifest.commit).fetchall()) == sorted(before)
    assert workspace.rebuild("usual").succeeded


def test_another_models_vectors_take_the_place_of_the_first_ones(workspace):
    pipeline = looks.pipeline("looks@2")
    workspace.run(workspace.show("fold_0").source_uri, pipeline, workers=0)
    assert workspace.sql("SELECT DISTINCT model FROM embeddings").fetchall() == [("looks@2",)]
    assert similar(workspace, "fold_0") == {}
    assert "model-labelled by looks@2" in cli("show", "fold_0", "-w", workspace.uri).stdout


def test_a_later_step_gets_stored_vectors(workspace):
    pipeline = looks.pipeline()

    @pipeline.enrich(version=1, uses=["embedding"])
    def across(episode, embedding):
        return {"across": embedding.embeddings["appearance", "/top"][0]}

    workspace.run(workspace.show("fold_3").source_uri, pipeline, workers=0)
    assert workspace.show("fold_3")["across"] == 1


def test_the_page_is_given_similar_episodes_and_each_answers_model(corpus):
    with hflow.ui.serve(corpus.uri, port=0) as server, Visitor(server.url) as visitor:
        found = visitor.ask(f"{visitor.path_of('fold_0')}/similar")
        assert named(found) == similar(corpus, "fold_0", limit=6)
        story = visitor.story("wipe_blind")
    models = {row["name"]: row["model"] for row in story["measurements"]}
    assert (models["model_scene"], models["duration_s"]) == ("looks@1", None)
    assert not story["has_embedding"]
