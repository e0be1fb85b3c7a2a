"""What is to be hidden is in nothing that leaves, and whatever is in doubt is refused."""

import base64
import io
import json
import pickle
import re
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pyarrow.parquet as pq
import pytest
from consent import people
from exporters.numbered import FRONT
from mcap.reader import make_reader
from PIL import Image
from recordings.builder import CAMERA, FRAME, RAW, SECOND, SNAPSHOT, START, Channel, Message
from recordings.encoders import still
from recordings.scene import BITS
from redaction.street import (
    FRAMES,
    PLACE,
    SEEN,
    curated,
    find_faces,
    is_red,
    picture,
    pipeline,
    street,
)
from support import cli, files_in, rows

import hflow
from hflow import HflowError, Redaction
from hflow.formats.mp4 import Mp4Exporter

FACES, KEY = Redaction(cover="face"), "observation.images.image"


@pytest.fixture(scope="module")
def shot(tmp_path_factory):
    """Not to be changed."""
    return curated(tmp_path_factory.mktemp("street"), {"a": street()})


@pytest.fixture
def own(tmp_path):
    return curated(tmp_path, {"a": street()})


def delivered(workspace, folder, redaction=FACES, name="all", **options):
    workspace.export(name, folder / "out", to="mcap", redaction=redaction, **options)
    return sorted((folder / "out/episodes").iterdir())[0]


def pictures_in(path, topic=CAMERA):
    with hflow.Episode.open(path) as episode:
        return np.array([frame.array for frame in episode.frames(topic)])


def payloads_in(path, topic):
    with Path(path).open("rb") as file:
        return [message.data for *_, message in make_reader(file).iter_messages(topic)]


def red_frames(pictures):
    return np.flatnonzero(is_red(pictures).any(axis=(1, 2))).tolist()


def test_boxes_are_covered_and_only_their_groups_of_pictures_are_encoded_again(shot, tmp_path):
    stored, before = shot.manifest("all").rows()[0].uri, files_in(Path(shot.uri, "objects"))
    path = delivered(shot, tmp_path)
    source, found = pictures_in(stored), pictures_in(path)
    assert (red_frames(source), red_frames(found)) == (list(SEEN), [])
    assert np.abs(found[20, 24:38, 44:58].astype(int) - 128).max() < 8
    assert np.abs(found[:, :16].astype(int) - source[:, :16]).mean() < 2
    same = map(bytes.__eq__, payloads_in(stored, CAMERA), payloads_in(path, CAMERA))
    assert [is_same for number, is_same in enumerate(same) if not 10 <= number < 30] == [True] * 30
    assert payloads_in(path, "/audio") == payloads_in(stored, "/audio")
    assert files_in(Path(shot.uri, "objects")) == before
    assert hflow.verify(tmp_path / "out").succeeded
    assert not list(tmp_path.rglob(".hflow-*"))


def test_the_delivery_states_what_was_done(shot, tmp_path):
    options = "--cover", "face", "--drop-topic", "/gps*", "--drop-audio"
    done = cli("export", "all", tmp_path / "out", "--to", "mcap", *options, "-w", shot.uri)
    assert "of 50 frames, 14 are covered in part, 0 are blank, and 20 were encoded" in done.stdout
    stated = json.loads((tmp_path / "out/redaction.json").read_text())
    (episode,) = stated["episodes"].values()
    assert (stated["cover"], episode["dropped_topics"]) == (["face"], ["/audio", "/gps/fix"])
    assert "no guarantee" in stated["method"]
    (path,) = (tmp_path / "out/episodes").iterdir()
    with hflow.Episode.open(path) as opened:
        assert set(opened.topics) == {CAMERA, "/joint_states", "/joint_commands"}
        assert not any(PLACE in each for topic in opened.topics for each in opened.payloads(topic))


@pytest.mark.slow
def test_reports_artifacts_and_attachments_show_nothing_either(shot, tmp_path):
    def pictures_of_report(folder):
        found = re.findall(
            r"data:image/jpeg;base64,([\w+/=]+)", (folder / "report.html").read_text()
        )
        return [np.array(Image.open(io.BytesIO(base64.b64decode(each)))) for each in found]

    shot.export("all", tmp_path / "bare", to="mcap", keep_attachments="*")
    path = delivered(shot, tmp_path, keep_attachments="*")
    bare, covered = (pictures_of_report(tmp_path / name) for name in ("bare", "out"))
    assert any(is_red(each).any() for each in bare)
    assert len(covered) == len(bare)
    assert not any(is_red(each).any() for each in covered)
    assert [each.suffix for each in (tmp_path / "out/artifacts").rglob("*.*")] == [".txt"]
    with hflow.Episode.open(path) as episode:
        assert [each.name for each in episode.attachments] == ["notes.txt"]


@pytest.mark.slow
@pytest.mark.parametrize("rows_are", ["episodes", "spans"])
@pytest.mark.parametrize("to", ["mcap", "lerobot", "rlds", "hdf5", "rosbag2", "mp4"])
def test_every_format(own, tmp_path, to, rows_are):
    """Each export is read back as a source, once bare and once redacted."""
    span = f"SELECT episode_id, {START + 15 * FRAME} AS start_ns, {START + 4 * SECOND} AS end_ns"
    if rows_are == "spans":
        own.curate("all", f"{span} FROM episodes", spans=True)
    counts = []
    for number, redaction in enumerate([None, FACES]):
        out = tmp_path / f"out_{number}"
        own.export("all", out, to=to, redaction=redaction)
        again = hflow.Workspace(tmp_path / f"again_{number}")
        again.run(sorted(out.rglob("*.mp4")) if to == "mp4" else out, pipeline(None), workers=0)
        ((uri,),) = again.sql("SELECT uri FROM episodes").fetchall()
        with hflow.Episode.open(uri) as episode:
            counts.append(len(red_frames(pictures_in(uri, episode.cameras[0]))))
    assert counts == [12 if rows_are == "spans" else 14, 0]


@pytest.mark.slow
def test_a_plug_in_that_opens_a_dataset_gets_redacted_samples(tmp_path, monkeypatch):
    def write(exporter, job):
        with pytest.warns(UserWarning):
            samples = list(job.manifest.dataset())
        reds.extend(red_frames(np.array([each[KEY].transpose(1, 2, 0) for each in samples])))
        job.report.episodes = job.manifest.episodes

    workspace, reds = curated(tmp_path, {"a": street(), "b": street(1)}), []
    workspace.mark_region("a", CAMERA, (0, 0, 8, 8))
    monkeypatch.setattr(Mp4Exporter, "write", write)
    assert workspace.export("all", tmp_path / "out", to="mp4", redaction=FACES).episodes == 2
    assert reds == []


@pytest.mark.slow
def test_no_form_of_a_merged_manifest_of_clips_shows_a_marked_region(tmp_path):
    """Two episodes are covered whole, so the numbers that their frames show must not be found."""
    workspace = hflow.Workspace(tmp_path / "workspace")
    workspace.run(people.make_recordings(tmp_path / "in"), people.pipeline(), workers=0)
    for name, test in ("hers", "ILIKE"), ("others", "NOT ILIKE"):
        workspace.curate(name, f"FROM episodes WHERE operator {test} 'zo%'", clips_s=0.5)
    workspace.merge("both", ["hers", "others"])
    for name in ("first", "second"):
        workspace.mark_region(name, FRONT, (0, 0, 999, 999))
    for to, options in [
        ("datahive", {}),
        ("lerobot", {"version": "2.1"}),
        ("mcap", {"whole_episodes": True, "keep_attachments": ["*"]}),
        ("rosbag2", {"images": "h264"}),
    ]:
        people.export(workspace, "both", tmp_path / to, to, options=options)
        assert people.numbers_under(tmp_path / to) - {2**BITS - 1} <= set(range(people.FRAMES))
        assert people.FRAMES - 1 in people.numbers_under(tmp_path / to)


def test_the_training_dataset(shot, tmp_path, monkeypatch):
    monkeypatch.setenv("HFLOW_CACHE", str(tmp_path))
    manifest = shot.manifest("all")

    def reds(samples):
        return len(red_frames(np.array([sample[KEY].transpose(1, 2, 0) for sample in samples])))

    with pytest.warns(UserWarning, match="the boxes called face are not covered"):
        assert reds(manifest.dataset()) == len(SEEN)
    dataset = pickle.loads(pickle.dumps(manifest.dataset(redaction=FACES)))
    assert len(dataset) == FRAMES
    assert reds(dataset) == reds(dataset.shuffled()) == reds([dataset[20]]) == 0
    (copy,) = tmp_path.glob("redacted/*.mcap")
    made = copy.stat().st_mtime_ns
    assert reds(manifest.dataset(redaction=FACES)) == 0
    assert copy.stat().st_mtime_ns == made


@pytest.mark.slow
def test_an_increment_may_not_forget_what_was_hidden_before(own, tmp_path):
    own.export("all", tmp_path / "first", to="mcap", redaction=FACES, delivery="first")
    with pytest.raises(HflowError, match="first was redacted with --cover face, and this one"):
        own.export("all", tmp_path / "second", to="mcap", since="first")
    more = Redaction(cover="face", drop_audio=True)
    report = own.export("all", tmp_path / "second", to="mcap", since="first", redaction=more)
    assert "0 new, 1 changed" in str(report)
    own.curate("none", "FROM episodes WHERE false")
    own.export("none", tmp_path / "third", to="mcap", since="first", redaction=FACES, delivery="3")
    with pytest.raises(HflowError, match="redacted with --cover face"):  # though none is held
        own.export("all", tmp_path / "fourth", to="mcap", since="3")


@pytest.mark.slow
def test_a_region_that_is_marked_later_is_always_covered(own, tmp_path):
    region = "a", CAMERA, (20.5, 15, 80, 47), START + SECOND, START + 2 * SECOND + 1
    own.mark_region(*region, note="a face")
    assert red_frames(pictures_in(delivered(own, tmp_path, None))) == list(range(21, 27))
    own.mark_region(*region, withdraw=True)
    assert red_frames(pictures_in(delivered(own, tmp_path / "after", None))) == list(SEEN)
    assert [row["current"] for row in rows(own, "FROM regions")] == [False, False]


def test_blanked_spans_are_black_and_silent(own, tmp_path):
    own.mark("a", "private", START + 12 * FRAME + 5, START + 15 * FRAME)
    path = delivered(own, tmp_path, Redaction(blank="private"))
    assert np.flatnonzero(pictures_in(path).max(axis=(1, 2, 3)) < 8).tolist() == [12, 13, 14]
    with hflow.Episode.open(path) as episode:
        heard = {message.value.data[0] for message in episode.messages("/audio")}
        assert set(range(FRAMES)) - heard == {12, 13, 14}
        assert episode.topics["/joint_states"].count == FRAMES


def spans_called_private(episode):
    return hflow.Evidence().add_interval("private", START + 12 * FRAME, START + 15 * FRAME)


@pytest.mark.slow
def test_no_result_of_a_step_is_not_taken_for_no_span_to_blank(tmp_path):
    """A person's mark makes the name a known one throughout."""
    workspace = curated(tmp_path, {"a": street(), "b": street(1)}, pipeline(spans_called_private))
    workspace.mark("a", "private", START, START + 1)
    private, only_a = Redaction(blank="private"), tmp_path / "recordings/a.mcap"
    workspace.run(only_a, pipeline(lambda episode: hflow.Evidence(), version=2), workers=0)
    assert "faces has no result for 1 episode" in refusal(workspace, tmp_path, private)
    blind = pipeline(lambda episode: hflow.Evidence.not_measurable("too dark"), version=3)
    workspace.run(None, blind, workers=0)
    assert "could not look for 'private'" in refusal(workspace, tmp_path, private)
    workspace.run(None, pipeline(None), workers=0)
    assert "faces has no result for 2 episodes" in refusal(workspace, tmp_path, private)
    workspace.curate("all")
    delivered(workspace, tmp_path, private)


@pytest.mark.slow
def test_a_step_that_no_longer_finds_a_span_does_not_block_an_increment(tmp_path):
    workspace = curated(tmp_path, {"a": street()}, pipeline(spans_called_private))
    private = Redaction(blank="private")
    first = delivered(workspace, tmp_path / "first", private, delivery="first")
    workspace.run(None, pipeline(lambda episode: hflow.Evidence(), version=2), workers=0)
    second = delivered(workspace, tmp_path, private, since="first")
    assert [pictures_in(path)[13].max() < 8 for path in (first, second)] == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize("to", ["mcap", "mp4"])
def test_evidence_on_a_dropped_topic_stays_behind(tmp_path, to):
    def listen(episode):
        evidence = hflow.Evidence(rooms=7).measure("/gps/fix", latitude=48.86)
        return evidence.add_interval("said", START, START + SECOND, topic="/audio", detail="PIN")

    def told(folder, **options):
        workspace.export("all", folder, to=to, **options)
        text = "".join(path.read_text() for path in folder.rglob("*.json"))
        text += "".join(repr(pq.read_table(p).to_pylist()) for p in folder.rglob("*.parquet"))
        page = (folder / "report.html").read_text()
        return [
            "rooms" in text,
            "48.86" in text,
            "'PIN'" in text.replace('"', "'"),
            "48.86" in page,
        ]

    workspace = curated(tmp_path, {"a": street()}, pipeline(listen))
    assert told(tmp_path / "bare") == [True] * 4
    redaction = Redaction(drop_topics="/gps*", drop_audio=True)
    assert told(tmp_path / "out", redaction=redaction) == [True, False, False, False]


@pytest.mark.slow
def test_sound_that_is_sent_as_a_plain_array_is_dropped_too(tmp_path):
    recording = street()
    for topic in ("/head/mic", "/dynamics"):
        recording.messages.append(Message(Channel(topic, "json"), START, b'{"data": [1, 2]}'))
    path = delivered(curated(tmp_path, {"a": recording}), tmp_path, Redaction(drop_audio=True))
    assert [len(payloads_in(path, topic)) for topic in ("/head/mic", "/dynamics")] == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("redaction", [FACES, Redaction(drop_topics="/gps*")])
def test_what_a_camera_keeps_inside_its_h264_stays_behind(tmp_path, redaction):
    """Dashcams put their GPS fix into an SEI unit of each frame."""
    fix = b"\0\0\1\x06\x05" + bytes([16 + len(PLACE)]) + b"U" * 16 + PLACE + b"\x80"
    slices = re.compile(rb"(?=\0\0\x01[\x41\x65])")
    coded = [slices.sub(lambda _: fix, each, 1) for each in own_h264()]
    workspace = curated(tmp_path, {"a": street(frames=coded, format="h264")})
    stored = workspace.manifest("all").rows()[0].uri
    assert all(PLACE in each for each in payloads_in(stored, CAMERA))
    path = delivered(workspace, tmp_path, redaction)
    assert not any(PLACE in each for each in payloads_in(path, CAMERA))
    assert np.array_equal(pictures_in(path)[30:], pictures_in(stored)[30:])


@pytest.mark.slow
def test_a_region_outside_the_picture_is_refused(own, tmp_path):
    own.mark_region("a", CAMERA, (270, 300, 350, 400))
    assert "outside the picture, which is stored at 96x64" in refusal(own, tmp_path, None)


@pytest.mark.slow
def test_derived_series_stay_unless_they_are_dropped(tmp_path):
    def with_route(episode):
        times = episode.log_times("/gps/fix")
        return (
            find_faces(episode)
            .add_series("route", times, times * 0)
            .add_series("speed", times, times * 0)
        )

    workspace = curated(tmp_path, {"a": street()}, pipeline(with_route))
    path = delivered(workspace, tmp_path, Redaction(cover="face", drop_topics="/derived/route"))
    with hflow.Episode.open(path) as episode:
        assert [topic for topic in episode.topics if "derived" in topic] == ["/derived/speed"]
    (stated,) = json.loads((tmp_path / "out/redaction.json").read_text())["episodes"].values()
    assert stated["dropped_topics"] == ["/derived/route"]


def own_h264():
    codec = av.CodecContext.create("libx264", "w")
    codec.width, codec.height, codec.pix_fmt, codec.gop_size = 96, 64, "yuvj420p", 10
    codec.time_base, codec.options = (
        Fraction(1, 10),
        {"profile": "baseline", "x264-params": "scenecut=0"},
    )
    frames = [av.VideoFrame.from_ndarray(picture(number), "rgb24") for number in range(FRAMES)]
    return [bytes(packet) for frame in [*frames, None] for packet in codec.encode(frame)]


@pytest.mark.slow
@pytest.mark.parametrize("size", [(96, 64), (95, 63)])
def test_a_cameras_own_h264_is_patched_and_gives_a_sound_mp4(tmp_path, size):
    recording = street(frames=own_h264(), format="h264")
    if size != (96, 64):
        recording = street(frames=[still(picture(n, size), "PNG") for n in range(FRAMES)])
    workspace = curated(tmp_path, {"a": recording})
    found = pictures_in(delivered(workspace, tmp_path))
    assert found.shape == (FRAMES, size[1], size[0], 3)
    assert not red_frames(found)
    assert np.abs(found[:, 50:].astype(int) - (40, 150, 90)).max() < 10

    workspace.export("all", tmp_path / "set", to="lerobot", redaction=FACES)
    with av.open(next((tmp_path / "set").rglob("*.mp4"))) as video:
        packets = [bytes(packet) for packet in video.demux() if packet.is_keyframe]
    assert len({tuple(headers_in(packet)) for packet in packets}) == 1


def headers_in(sample):
    """The SPS and PPS in a sample of an MP4, where each unit follows its length."""
    while sample:
        end = 4 + int.from_bytes(sample[:4])
        if sample[4] & 31 in (7, 8):
            yield sample[4:end]
        sample = sample[end:]


def refusal(workspace, folder, redaction=FACES):
    with pytest.raises(HflowError) as caught:
        workspace.export("all", folder / "out", to="mcap", redaction=redaction)
    assert not (folder / "out").exists()
    with pytest.raises(HflowError, match=re.escape(str(caught.value))):
        workspace.manifest("all").dataset(redaction=redaction)
    return str(caught.value)


@pytest.mark.slow
def test_an_older_manifest_is_refused_until_the_detector_has_run(tmp_path):
    workspace = curated(tmp_path, {"a": street(), "b": street(1)}, pipeline(None))
    assert "no step has stored boxes called 'face'" in refusal(workspace, tmp_path)
    workspace.run(tmp_path / "recordings/a.mcap", pipeline(), workers=0)
    assert "the step faces has no result for 1 episode" in refusal(workspace, tmp_path)
    workspace.run(None, pipeline(), workers=0)
    assert not red_frames(pictures_in(delivered(workspace, tmp_path)))


@pytest.mark.slow
def test_a_detector_that_crashed_or_passed_over_a_camera_is_refused(tmp_path):
    def flaky(episode):
        assert "/wrist" in episode.topics
        return find_faces(episode)

    two = street(1).with_jpegs(topic="/wrist")
    workspace = curated(tmp_path, {"a": street(), "b": two}, pipeline(flaky))
    assert "has no result for 1 episode" in refusal(workspace, tmp_path)
    workspace.run(None, pipeline(version=2), workers=0)
    assert "/wrist of episode" in refusal(workspace, tmp_path)
    delivered(workspace, tmp_path, Redaction(cover="face", drop_topics="/wrist"))


@pytest.mark.slow
def test_pictures_that_are_no_camera_are_refused_and_depth_is_warned_of(tmp_path):
    recording = street()
    for time_ns, blob in (START, b""), (START + FRAME, still(picture(20), "JPEG")):
        recording.publish("/snap", SNAPSHOT, time_ns, columns=96, rows=64, blob=blob)
    depth = {"height": 2, "width": 2, "encoding": "16UC1", "is_bigendian": 0, "step": 4}
    for number in range(FRAMES):
        recording.publish("/depth", RAW, START + number * FRAME, data=bytes(8), **depth)
    workspace = curated(tmp_path, {"a": recording})
    assert "/snap of episode" in refusal(workspace, tmp_path)
    redaction = Redaction(cover="face", drop_topics="/snap")
    report = workspace.export("all", tmp_path / "out", to="mcap", redaction=redaction)
    assert "nothing is covered in depth and point clouds: /depth" in str(report)
    with pytest.warns(UserWarning, match="nothing is covered in depth"):
        workspace.manifest("all").dataset(redaction=redaction, depth="/depth", gaps="hold")


def test_a_lossless_camera_with_a_face_is_refused(tmp_path):
    steps = pipeline()
    steps.transform(version=1, name="exact")(lambda episode: episode.lossless(CAMERA))
    assert "is stored lossless" in refusal(curated(tmp_path, {"a": street()}, steps), tmp_path)


@pytest.mark.slow
def test_boxes_and_regions_count_only_for_the_bytes_that_they_were_made_on(own, tmp_path):
    mirrored = pipeline()
    mirrored.transform(version=1, name="mirror")(
        lambda episode: episode.map_frames(lambda frame: frame.array[:, ::-1])
    )
    own.run(None, mirrored, workers=0)
    assert not red_frames(pictures_in(delivered(own, tmp_path / "old")))
    own.mark_region("a", CAMERA, (0, 0, 10, 10))
    assert "was marked on other video" in refusal(own, tmp_path)


def test_lost_boxes_are_refused(own, tmp_path):
    (row,) = rows(own, "FROM artifacts WHERE name = 'face.boxes.parquet'")
    assert len(rows(own, f"SELECT left_px FROM read_parquet('{row['uri']}')")) == len(SEEN)
    Path(row["uri"]).unlink()
    with pytest.raises(HflowError, match="is lost or changed"):
        delivered(own, tmp_path)


def test_a_redaction_that_leaves_nothing_is_refused(shot, tmp_path):
    assert "leaves no message" in refusal(shot, tmp_path, Redaction(drop_topics="*"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cover": "faces"}, "Did you mean 'face'"),
        ({"blank": "privat"}, "no annotation is called 'privat'"),
        ({"drop_topics": "/gps"}, "no episode has a topic like '/gps'"),
    ],
)
def test_a_misspelt_name_is_refused(shot, tmp_path, options, message):
    assert message in refusal(shot, tmp_path, Redaction(**options))


@pytest.mark.parametrize(
    ("topic", "box", "message"),
    [
        (CAMERA, (START, START + 1, 0.1, 0.1, 0.5, 0.5), "fractions"),
        (CAMERA, (START, START + 1, 30, 10, 20, 20), "each pair ascending"),
        (CAMERA, (START, 1, 2, 3), "Give each as"),
        (CAMERA, (3, 4, 10, 10, 20, 20), "Give log times"),
        ("camera", (START, START + 1, 10, 10, 20, 20), "which is no camera"),
    ],
)
@pytest.mark.slow
def test_boxes_that_would_cover_nothing_fail_their_step(tmp_path, topic, box, message):
    steps = pipeline(lambda episode: hflow.Evidence().add_boxes("face", topic, [box]))
    (failed,) = rows(
        curated(tmp_path, {"a": street()}, steps), "FROM step_runs WHERE error NOTNULL"
    )
    assert message in failed["error"]


@pytest.mark.slow
def test_a_later_step_reads_the_boxes(own):
    steps = pipeline()
    steps.label(version=1, name="count", uses=["faces"])(
        lambda episode, faces: {"boxes": len(faces.boxes["face"][CAMERA])}
    )
    own.run(None, steps, workers=0)
    assert own.sql("SELECT boxes FROM episodes").fetchall() == [(len(SEEN),)]


@pytest.mark.parametrize(
    ("region", "message"),
    [
        (("/cam", (0, 0, 9, 9)), "has no camera '/cam'"),
        ((CAMERA, (0.1, 0.1, 0.5, 0.5)), "in pixels"),
        ((CAMERA, (0, 0, 9, 9), 1, 2), "give log times"),
    ],
)
def test_a_region_in_the_wrong_place_is_refused(shot, region, message):
    with pytest.raises(HflowError, match=message):
        shot.mark_region("a", *region)


def test_a_workspace_in_a_bucket(tmp_path, bucket):
    workspace = curated(tmp_path, {"a": street()}, location=bucket)
    assert not red_frames(pictures_in(delivered(workspace, tmp_path)))
    sample = workspace.manifest("all").dataset(redaction=FACES)[20]
    assert not is_red(sample[KEY].transpose(1, 2, 0)).any()
