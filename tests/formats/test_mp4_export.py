"""MP4 files that any player shows, each with a JSON file that a buyer can read."""

import csv
import json
import shutil
import subprocess

import av
import numpy as np
import pytest
from exporters.numbered import FPS, FRONT, WRIST, Numbered, imported, ingested, numbers_in
from exporters.planted import MARK
from recordings.builder import MILLISECOND, SECOND, START
from support import program

import hflow

RATE = 48_000
BEEPS = r"0.5*sin(2*PI*440*t)*between(mod(t\,1)\,0.4\,0.6)"


def spans(workspace, *bounds_ms):
    rows = ", ".join(
        f"({START + a * MILLISECOND}, {START + b * MILLISECOND})" for a, b in bounds_ms
    )
    sql = f"SELECT episode_id, s AS start_ns, e AS end_ns FROM episodes, (VALUES {rows}) t(s, e)"
    return workspace.curate("spans", sql, spans=True).name


def frames(path):
    with av.open(str(path)) as container:
        return [(f.time, f.to_ndarray(format="rgb24")) for f in container.decode(video=0)]


def described(folder, pattern="*"):
    return [json.loads(p.read_bytes()) for p in sorted(folder.glob(f"videos/{pattern}.json"))]


def beeps(path):
    """The seconds at which the sound starts and stops, and its length."""
    with av.open(str(path)) as container:
        decoded = list(container.decode(audio=0))
    assert decoded[0].time == 0 and decoded[0].sample_rate == RATE
    samples = np.concatenate([frame.to_ndarray()[0] for frame in decoded])
    loud = np.abs(samples[: len(samples) // 480 * 480]).reshape(-1, 480).max(axis=1) > 0.05
    return np.flatnonzero(np.diff(loud, prepend=False, append=False)) / 100, len(samples) / RATE


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    uneven = Numbered().camera(numbers=[n for n in range(24) if n != 7]).camera(WRIST, range(2, 24))
    return ingested(tmp_path_factory.mktemp("numbered"), uneven.joints())


def test_each_camera_is_copied_with_its_own_times(numbered, tmp_path):
    report = numbered.export("all", tmp_path, to="mp4")
    assert "45 frames were copied and 0 encoded" in str(report) and "/joint_states" in str(report)
    front, wrist = described(tmp_path)
    assert (front["video"]["offset_s"], wrist["video"]["offset_s"]) == (0, 0.2)
    with numbered.episode(front["episode_id"]) as episode:
        for topic, video in (FRONT, front["video"]), (WRIST, wrist["video"]):
            assert (tmp_path / "videos" / video["file"]).read_bytes() == episode.mp4(topic)
    times, pictures = zip(*frames(tmp_path / "videos" / front["video"]["file"]), strict=True)
    assert [round(time * FPS) for time in times] == numbers_in(pictures)
    assert (front["metadata"]["task"], front["metadata"]["success"]) == ("task 0", True)


def test_a_span_holds_nothing_from_outside_it(numbered, tmp_path):
    (episode_id,) = numbered.manifest("all").table()["episode_id"].to_pylist()
    for name, start_ms, end_ms in ("reach", 0, 1500), ("before", 0, 1300), ("after", 2100, 2300):
        numbered.mark(
            episode_id, name, START + start_ms * MILLISECOND, START + end_ms * MILLISECOND
        )
    manifest = spans(numbered, (1250, 2050))
    numbered.mark(episode_id, "too_late", START, START + 2 * SECOND)
    numbered.export(manifest, tmp_path, to="mp4")
    for each in described(tmp_path):
        shown = frames(tmp_path / "videos" / each["video"]["file"])
        assert numbers_in(picture for _, picture in shown) == list(range(13, 21))
        assert [(a["name"], a["start_s"], a["end_s"]) for a in each["annotations"]] == [
            ("reach", 0, 0.2)
        ]
        assert (each["video"]["offset_s"], each["video"]["duration_s"]) == (0.05, 0.8)


@pytest.mark.slow
def test_evidence_comes_without_names(vendor, tmp_path):
    vendor.export("set", tmp_path, to="mp4", name_fields=["witness"])
    documents = described(tmp_path)
    text = json.dumps(documents) + (tmp_path / "manifest.csv").read_text()
    assert MARK not in text.lower().encode()
    assert {each["name"] for each in documents[0]["annotations"]} == {"pause"}
    assert {"reach_rad": 0.5}.items() <= {
        each["name"]: each["value"] for each in documents[0]["measurements"]
    }.items()
    (released, *_) = (each for each in documents if each["decisions"])
    assert {g["gate"]: g["verdict"] for g in released["gates"]}["unheard_of"] == "released"
    assert released["decisions"][0]["why"].endswith(" agrees")


def test_a_buyer_can_verify_it(numbered, tmp_path):
    numbered.export("all", tmp_path / "out", to="mp4")
    assert hflow.verify(tmp_path / "out").succeeded
    with (tmp_path / "out" / "manifest.csv").open(encoding="utf-8-sig") as sheet:
        first, _ = csv.DictReader(sheet)
    for lost in first["path"], first["path"].replace(".mp4", ".json"):
        copy = shutil.copytree(tmp_path / "out", tmp_path / lost[-3:])
        (copy / lost).unlink()
        lines = (copy / "SHA256SUMS").read_text().splitlines(keepends=True)
        (copy / "SHA256SUMS").write_text("".join(line for line in lines if lost not in line))
        assert [p.uri for p in hflow.verify(copy).problems] == [str(copy / lost)]


def test_an_episode_without_video_is_refused(tmp_path):
    with pytest.raises(hflow.HflowError, match="has no frame of video"):
        ingested(tmp_path, Numbered().joints()).export("all", tmp_path / "out", to="mp4")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "rate", "coding"),
    [
        ("a.mp4", 44_100, "-c:a aac"),
        ("a.mkv", 48_000, "-c:a libopus -ac 2"),
        ("a.mov", 16_000, "-c:a pcm_s16le"),
    ],
)
def test_sound_stays_with_its_pictures(tmp_path, name, rate, coding):
    inputs = f"-f lavfi -i testsrc=d=3:r=10:s=64x48 -f lavfi -i aevalsrc={BEEPS}:s={rate}:d=3"
    options = f"-v error {inputs} -pix_fmt yuv420p {coding}".split()
    subprocess.run([program("ffmpeg"), *options, tmp_path / name], check=True)
    workspace = imported(tmp_path / "workspace", tmp_path / name)

    def exported(manifest, **options):
        out = tmp_path / f"out-{len(list(tmp_path.iterdir()))}"
        assert not workspace.export(manifest, out, to="mp4", **options).warnings
        return next(out.glob("videos/*.mp4"))

    edges, length_s = beeps(exported("all"))
    assert edges == pytest.approx([0.4, 0.6, 1.4, 1.6, 2.4, 2.6], abs=0.021)
    assert length_s == pytest.approx(3, abs=0.03)

    (row,) = workspace.manifest("all").rows()
    with row.open() as episode:
        times_ns = episode.log_times("/camera").tolist()
    sql = f"SELECT episode_id, {times_ns[12]} AS start_ns, {times_ns[24] + SECOND // 20} AS end_ns"
    workspace.curate("span", f"{sql} FROM episodes", spans=True)
    assert beeps(exported("span"))[0] == pytest.approx([0.2, 0.4, 1.2, 1.25], abs=0.021)

    workspace.mark(row.episode_id, "private", times_ns[10], times_ns[20])
    edges, _ = beeps(exported("all", redaction=hflow.Redaction(blank="private")))
    assert edges == pytest.approx([0.4, 0.6, 2.4, 2.6], abs=0.021)
    with av.open(str(exported("all", redaction=hflow.Redaction(drop_audio=True)))) as silent:
        assert not silent.streams.audio
