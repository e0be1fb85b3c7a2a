"""What names a model, and what happens when it cannot be had. No model is run here."""

import shutil
import subprocess
import sys
import zipfile

import pytest
from support import write_pipeline

import hflow
from hflow import models
from hflow.models.mediapipe_wheel import HANDS

pytestmark = pytest.mark.slow

EVERY_STEP = """
    from hflow import models
    judge = models.Endpoint("http://127.0.0.1:9/v1", "judge", key_variable="UNSET")
    for make in (models.outcome, models.caption, models.handling):
        pipeline.add(make(judge))
    pipeline.add(models.hands("absent"))
    pipeline.add(models.faces("absent"))
    pipeline.add(models.embedding())
    pipeline.add(models.moments())
    pipeline.add(models.embedding("./absent", revision="0123456789abcdef"), prefix="own_")
"""
WATCHED = """
import runpy, sys
from hflow.pipeline import define
def watch(event, arguments):
    if event.startswith("socket.") or event == "import" and arguments[0] in sys.argv[2:]:
        print(event, arguments[0])
sys.addaudithook(watch)
print(len(define(runpy.run_path(sys.argv[1])["pipeline"]).all_steps))
"""


def failure_of(step, originals):
    pipeline = hflow.Pipeline("test", defaults=False)
    pipeline.add(step)
    (failure,) = hflow.test(originals / "a.mcap", pipeline).failures
    return failure["error"]


def test_building_a_pipeline_loads_no_runtime_and_opens_no_socket(tmp_path):
    path = write_pipeline(tmp_path / "pipeline.py", EVERY_STEP)
    heavy = "torch", "transformers", "huggingface_hub", "ai_edge_litert", "httpx"
    assert subprocess.check_output([sys.executable, "-c", WATCHED, path, *heavy]) == b"9\n"


def test_a_missing_runtime_gives_its_install_line(originals, monkeypatch):
    for name in ("torch", "httpx"):
        monkeypatch.setitem(sys.modules, name, None)
    for name in ("image_encoder", "questions.client"):
        monkeypatch.delitem(sys.modules, f"hflow.models.{name}", raising=False)
    assert "[embeddings]" in failure_of(models.embedding(), originals)
    caption = models.caption(models.Endpoint("http://127.0.0.1:9/v1", "judge"))
    assert "[questions]" in failure_of(caption, originals)


def test_a_model_on_the_hub_needs_a_commit():
    assert models.embedding().model.startswith("facebook/dinov2-small@ed25f3a3")
    assert models.embedding("lab/eyes", revision="a" * 40).model == f"lab/eyes@{'a' * 40}"
    for revision in (None, "main"):
        with pytest.raises(hflow.HflowError, match="40 hex digits"):
            models.embedding("lab/eyes", revision=revision)


def test_a_folder_counts_by_its_content(tmp_path):
    with pytest.raises(hflow.HflowError, match=r"has no model\.safetensors"):
        models.embedding(tmp_path)
    (tmp_path / "one").mkdir()
    (tmp_path / "one/model.safetensors").write_bytes(b"weights")
    copy = shutil.copytree(tmp_path / "one", tmp_path / "two")
    (copy / "README.md").write_text("Notes")
    assert models.embedding(str(copy)).model == models.embedding(tmp_path / "one").model
    (copy / "config.json").write_text("{}")
    assert models.embedding(copy).model != models.embedding(tmp_path / "one").model


def test_hand_models_that_are_absent_or_others_are_refused(originals, tmp_path, monkeypatch):
    step, wheel = models.hands(tmp_path), tmp_path / "mediapipe-0.10.21-any.whl"
    assert "pip download mediapipe==0.10.21" in failure_of(step, originals)
    zipfile.ZipFile(wheel, "w").close()
    assert f"{wheel} is damaged" in failure_of(step, originals)
    for name in HANDS.names:
        (tmp_path / name).write_bytes(b"another model")
    revision = failure_of(step, originals).partition("give revision='")[2][:16]
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    assert "[hands]'" in failure_of(models.hands(tmp_path, revision=revision), originals)


@pytest.mark.parametrize("mistake", [{"every_s": 0}, {"every_s": "1"}, {"confidence": 50}])
def test_mistaken_settings_are_refused_at_once(mistake):
    with pytest.raises(hflow.HflowError, match=f"{next(iter(mistake))} must be"):
        models.hands("absent", **mistake)
