"""Real models on real footage. They are downloaded, so only `make test-models` runs these."""

import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pyarrow.parquet as pq
import pytest
from examples import examples_of, program_for
from support import ROOT, by_name, needed, program, rows

import hflow
from hflow import models
from hflow.models import embeddings, text_search
from hflow.models.mediapipe_wheel import DOWNLOAD

pytestmark = pytest.mark.models

FOOTAGE = ROOT.parent / "shared/data/footage"
EGOCENTRIC = "ego_cooking_fisheye", "ego_printer"
SCENE, HANDHELD = "dopamine_ep1_cam_high", "umi_cup_fisheye"
ROBOTS = SCENE, "dopamine_ep2_cam_right_wrist", "so101_chess_wrist_ep0", HANDHELD


def with_steps(*steps):
    pipeline = hflow.Pipeline("test", defaults=False)
    for step in steps:
        pipeline.add(step)
    return pipeline


def clip(name):
    needed(FOOTAGE.is_dir(), "../shared")
    return FOOTAGE / f"{name}.mp4"


def pieces(folder, length_s, cuts):
    """Each cut is a clip, a start, a task and a note. benchmarks/models.py takes whole clips."""
    lines = [f"{c}.mp4,{at},{at + length_s},{task},{c},{note}" for c, at, task, note in cuts]
    table = folder / "cuts.csv"
    table.write_text("\n".join(["recording,start_s,end_s,task,clip,note", *lines]))
    (folder / "clips").mkdir()
    for name in {cut[0] for cut in cuts}:
        (folder / f"clips/{name}.mp4").symlink_to(clip(name))
    assert not hflow.import_episodes(folder / "clips", folder / "pieces", times=table).errors
    return folder / "pieces"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mediapipe")
    subprocess.run([sys.executable, "-m", *DOWNLOAD.split(), folder], check=True)
    return folder


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    from models import smolvlm

    with smolvlm.serving(tmp_path_factory.mktemp("smolvlm"), program("llama-server")) as url:
        yield models.Endpoint(url, smolvlm.NAME, concurrency=1, timeout_s=600)


def test_hands_are_in_the_egocentric_clips_and_not_in_the_robots(wheel, tmp_path, workspace, capfd):
    pipeline = with_steps(models.hands(wheel))
    pipeline.gate("hands_hidden", "no_hands_share < 0.6")
    robots = pieces(tmp_path, 5, [(name, 10, "", "") for name in ROBOTS])
    assert workspace.run([*map(clip, EGOCENTRIC), robots], pipeline, workers=2).succeeded
    assert "TensorFlow" not in capfd.readouterr().err
    found = by_name(workspace)
    assert {name for name, row in found.items() if row["status"] == "ok"} == set(EGOCENTRIC)
    assert [row["no_hands_share"] for row in found.values() if row["clip"]] == [1] * len(ROBOTS)
    cooking = workspace.show("ego_cooking_fisheye")
    states = "no_hands", "one_hand", "two_hands"
    for state in states:
        length_s = sum(i["duration_s"] for i in cooking.intervals if i["name"] == state)
        assert found["ego_cooking_fisheye"][f"{state}_share"] == pytest.approx(length_s / 7)
    # At 4 s, the wearer's hands are at either side of the stove.
    hands = pq.read_table(cooking.artifacts[0]["uri"]).to_pylist()
    at_4_s = [hand for hand in hands if hand["time_ns"] - cooking.start_ns == 4 * 10**9]
    middles = {hand["side"]: np.mean(hand["landmarks_px"], axis=0)[:2] for hand in at_4_s}
    assert middles["left"] == pytest.approx((335, 625), abs=30)
    assert middles["right"] == pytest.approx((610, 580), abs=30)


def signing(path, change):
    """A second of a person who signs, with half of a bystander's face at the right edge."""
    needed(FOOTAGE.is_dir(), "../shared")
    with av.open(FOOTAGE.parent / "faces/bird.mkv") as source, av.open(path, "w") as container:
        frames = itertools.islice(source.decode(video=0), 30)
        pictures = [np.ascontiguousarray(change(f.to_ndarray(format="rgb24"))) for f in frames]
        height, width, _ = pictures[0].shape
        stream = container.add_stream("libx264", 30, width=width, height=height)
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(stream.encode())
    return path


def far_away(picture):
    return np.pad(picture[::3, ::3], [(400, 160), (900, 166), (0, 0)])


@pytest.mark.parametrize(
    ("change", "heads", "elsewhere"),
    [
        (np.asarray, [np.s_[35:145, 280:350], np.s_[140:260, 600:]], np.s_[350:, 200:400]),
        (far_away, [np.s_[412:448, 994:1016]], np.s_[:300]),
        (np.rot90, [np.s_[290:360, 50:140]], np.s_[:40, 350:]),
    ],
    ids=["near and cut off", "small", "on its side"],
)
def test_heads_are_grey_in_every_delivered_frame(
    wheel, tmp_path, workspace, change, heads, elsewhere
):
    source = signing(tmp_path / "signing.mp4", change)
    assert workspace.run(source, with_steps(models.faces(wheel)), workers=1).succeeded
    assert rows(workspace, "SELECT face_share FROM episodes") == [{"face_share": 1}]
    workspace.curate("all", "SELECT episode_id FROM episodes")
    workspace.export("all", tmp_path / "out", to="mcap", redaction=hflow.Redaction(cover=["face"]))
    with hflow.Episode.open(next((tmp_path / "out").rglob("*.mcap"))) as episode:
        is_grey = [
            np.abs(f.array - 128.0).max(axis=2) < 8 for f in episode.frames(*episode.cameras)
        ]
    assert len(is_grey) == 30
    assert all(frame[head].all() for frame in is_grey for head in heads)
    assert all(frame[elsewhere].mean() < 0.2 for frame in is_grey)


def test_a_gripper_over_a_chess_board_has_no_face(wheel, tmp_path, workspace):
    robot = pieces(tmp_path, 3, [(ROBOTS[2], 2, "", "")])
    assert workspace.run(robot, with_steps(models.faces(wheel)), workers=0).succeeded
    assert rows(workspace, "SELECT face_share FROM episodes") == [{"face_share": 0}]


def test_pieces_of_one_camera_are_neighbours_and_strangers_stand_out(tmp_path, workspace):
    cuts = [(SCENE, start_s, "clear", "") for start_s in range(0, 36, 6)]
    cuts += [(name, start_s, name, "") for name in ROBOTS[1:] for start_s in (2, 11, 20)]
    cuts += [(SCENE, 15, "clear", "moved"), (HANDHELD, 30, "clear", "stranger")]
    pipeline = with_steps(models.embedding(frames=4))

    @pipeline.transform(version=1)
    def move(episode):
        return episode.crop(0, 0, 448, 336) if episode.metadata.get("note") == "moved" else episode

    assert workspace.run(pieces(tmp_path, 3, cuts), pipeline, workers=0).succeeded
    clips = dict(workspace.sql("SELECT episode_id, clip FROM episodes").fetchall())
    assert len(clips) == len(cuts)
    for piece, name in clips.items():
        assert [clips[row[0]] for row in workspace.similar(piece, limit=2).fetchall()] == [name] * 2
    query = "SELECT note FROM outliers JOIN episodes USING (episode_id) WHERE outlier_score > 3"
    assert sorted(workspace.sql(query).fetchall()) == [("moved",), ("stranger",)]


def test_a_folder_gives_the_hubs_vector_until_its_files_change(tmp_path, originals):
    from huggingface_hub import snapshot_download

    def vector(step):
        with hflow.Episode.open(originals / "a.mcap") as episode:
            (found,) = step(episode, encoder=step.setup["encoder"]()).embeddings.values()
        return found

    name, commit = embeddings.DEFAULT_MODEL, embeddings.DEFAULT_REVISION
    snapshot_download(name, revision=commit, allow_patterns=[*embeddings.FILES], local_dir=tmp_path)
    step = models.embedding(tmp_path, frames=1)
    assert vector(step).shape == (384,)
    assert vector(step) == pytest.approx(vector(models.embedding(frames=1)), abs=1e-5)
    with (tmp_path / "config.json").open("a") as file:
        file.write("\n")
    with pytest.raises(hflow.HflowError, match="holds revision"):
        vector(step)
    os.truncate(tmp_path / "model.safetensors", 1 << 20)
    with pytest.raises(hflow.HflowError, match="no image model that can be loaded"):
        vector(models.embedding(tmp_path))
    with pytest.raises(hflow.HflowError, match="on the device gpu"):
        vector(models.embedding(device="gpu"))


def test_text_finds_its_clip_and_its_moment(tmp_path, workspace):
    cuts = [(name, 2, name, "") for name in (*ROBOTS[2:], "dopamine_ep1_cam_left_wrist")]
    pipeline = with_steps(models.moments())
    assert workspace.run(pieces(tmp_path, 8, cuts), pipeline, workers=1).succeeded

    def best(text):
        return workspace.search(text).rows.project("task, at_s").fetchall()[0]

    assert best("A chess board")[0] == "so101_chess_wrist_ep0"
    assert best("a blue cup, outdoors")[0] == HANDHELD
    assert best("the top of a drink can") in [(cuts[2][0], 2), (cuts[2][0], 4)]
    assert best("cup " * 63)
    for text, complaint in ("cup " * 64, "64 tokens long.*at most 63"), ("?!", "no word"):
        with pytest.raises(hflow.HflowError, match=complaint):
            workspace.search(text)


def test_vectors_are_those_of_the_models_own_processor(tmp_path):
    import torch
    import transformers

    name, commit = text_search.DEFAULT_MODEL, text_search.DEFAULT_REVISION
    folder = text_search.TEXT_IMAGE_MODELS.weights(name, commit).fetch()
    step, text = models.moments(every_s=60), "A gripper, and a chess piece"
    (piece,) = pieces(tmp_path, 1, [(ROBOTS[2], 9, "", "")]).rglob("*.mcap")
    with hflow.Episode.open(piece) as episode:
        (moment,) = step(episode, encoder=step.setup["encoder"]()).moment_embeddings
        picture = next(episode.frames(moment.topic)).array
    processor = transformers.AutoProcessor.from_pretrained(folder)
    given = processor(text=[text], images=[picture], padding="max_length", return_tensors="pt")
    with torch.inference_mode():
        own = transformers.AutoModel.from_pretrained(folder)(**given)
    assert moment.vector @ own.image_embeds[0].numpy() > 0.999
    found = text_search.embed_text(text, step.model, None)
    assert found == pytest.approx(own.text_embeds[0].tolist(), abs=1e-5)

    (lacking := tmp_path / "lacking").mkdir()
    for file in "config.json", "preprocessor_config.json", "model.safetensors":
        (lacking / file).symlink_to(folder / file)
    with pytest.raises(hflow.HflowError, match=r"no tokenizer|vocabulary"):
        models.moments(lacking).setup["encoder"]()
    blind_to_text = models.moments(embeddings.DEFAULT_MODEL, revision=embeddings.DEFAULT_REVISION)
    with pytest.raises(hflow.HflowError, match="pictures alone"):
        blind_to_text.setup["encoder"]()


def test_the_manual_on_search_can_be_followed(tmp_path):
    (tmp_path / "recordings").mkdir()
    for name in EGOCENTRIC:
        (tmp_path / f"recordings/{name}.mp4").symlink_to(clip(name))
    examples = examples_of(ROOT / "docs/search.md")
    followed = (each for each in examples if not re.match("pip |python bench", each.code))
    (tmp_path / "example.py").write_text(program_for(followed))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT / "tests")}
    subprocess.run([sys.executable, "example.py"], cwd=tmp_path, env=environment, check=True)


def test_a_served_model_answers_the_ready_questions(judge, tmp_path, workspace):
    steps = models.outcome(judge, frames=2), models.caption(judge)
    pipeline = with_steps(*steps, models.handling(judge, every_s=3))
    cuts = [("ego_cooking_fisheye", 2, "light the stove", "")]
    assert workspace.run(pieces(tmp_path, 3, cuts), pipeline, workers=0).succeeded
    (row,) = rows(workspace, "FROM episodes")
    assert any(word in row["model_caption"].lower() for word in ("kitchen", "stove", "cook"))
    assert row["model_success"] in (True, False)
    assert row["model_handling_share"] in (0, 1)
    assert row["caption_input_tokens"] > row["outcome_input_tokens"] > 2 * 64  # for each picture
    assert row["caption_output_tokens"] > 0
