"""`hflow doctor`, on files and workspaces that are spoilt in one way each."""

import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from foxglove_schemas_protobuf.CompressedVideo_pb2 import CompressedVideo
from mcap.reader import make_reader
from mcap.writer import IndexType, Writer
from store.disturbance import hurry
from store.inspection import backstage, flip_a_bit, keys_in, upload
from support import CAMERA, cli, files_in, rows

import hflow
from hflow.doctor import examine_file
from hflow.errors import WorkspaceError
from hflow.messages.foxglove import compressed_video
from hflow.store import Store, locate
from hflow.video import h264, nal

pytestmark = pytest.mark.slow

EIGHT_DAYS_S = 8 * 86_400


@pytest.fixture(scope="module")
def sound(tmp_path_factory, takes, steps):
    """With merges, checkpoints, a kept original, artifacts and two versions of a manifest."""
    workspace = hflow.Workspace(tmp_path_factory.mktemp("sound"))
    with pytest.MonkeyPatch.context() as patch:
        hurry(patch.setattr)
        workspace.run(takes, steps, workers=0)
    workspace.curate("set", "FROM episodes")
    workspace.curate("set", "FROM episodes WHERE source_uri LIKE '%/b.mcap'")
    return workspace


@pytest.fixture(scope="module")
def canonical(sound):
    return Path(rows(sound, "SELECT uri FROM episodes WHERE source_uri LIKE '%/a.mcap'")[0]["uri"])


@pytest.fixture
def copy(sound, tmp_path):
    return hflow.Workspace(shutil.copytree(sound.uri, tmp_path / "copy"))


def causes(diagnosis):
    return [problem.cause for problem in diagnosis.problems]


def key_of(workspace, query):
    return rows(workspace, query)[0]["key"].removeprefix(f"{workspace.uri}/")


def rewrite(source, target, video=list, records=list, apart=True, **options):
    """A copy made by the stock writer. `video` edits the list of access units."""
    with source.open("rb") as file:
        reader = make_reader(file)
        summary, metadata = reader.get_summary(), records(reader.iter_metadata())
        messages = [(channel, message) for _, channel, message in reader.iter_messages()]
    frames = [message for channel, message in messages if channel.topic == CAMERA]
    units = video([CompressedVideo.FromString(frame.data).data for frame in frames])
    with target.open("wb") as file:
        writer = Writer(file, **{"enable_data_crcs": True, **options})
        writer.start()
        for record in metadata:
            writer.add_metadata(record.name, record.metadata)
        for each in summary.schemas.values():
            writer.register_schema(each.name, each.encoding, each.data)
        ids = {
            c.id: writer.register_channel(c.topic, c.message_encoding, c.schema_id, c.metadata)
            for c in summary.channels.values()
        }
        state = [(message, message.data) for c, message in messages if c.topic != CAMERA]
        coded = zip(frames, (compressed_video(0, "", unit) for unit in units), strict=False)
        for group in (state, coded):
            for message, data in group:
                writer.add_message(ids[message.channel_id], message.log_time, data, 0)
            if apart:
                writer.flush()
        writer.finish()
    return target


def without(*kinds):
    def strip(units):
        return [nal.join([u for u in nal.split(unit) if u[0] & 31 not in kinds]) for unit in units]

    return strip


def encoded(parameters, pix_fmt="yuv420p"):
    def encode(_):
        codec = av.CodecContext.create("libx264", "w")
        codec.width, codec.height, codec.pix_fmt = 64, 48, pix_fmt
        codec.time_base, codec.options = Fraction(1, 15), {"x264-params": f"aud=1:{parameters}"}
        frames = [av.VideoFrame.from_ndarray(np.zeros((48, 64, 3), np.uint8)) for _ in range(8)]
        return [bytes(packet) for frame in [*frames, None] for packet in codec.encode(frame)]

    return encode


def newer_schema(records):
    return [replace(r, metadata=r.metadata | {"schema_version": "2"}) for r in records]


TAGGED = "colormatrix=bt709:fullrange=on"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({}, None),
        ({"video": encoded(f"bframes=0:{TAGGED}")}, None),
        ({"enable_crcs": False}, "chunks with no CRC"),
        ({"enable_crcs": False}, "summary has no CRC"),
        ({"enable_data_crcs": False}, "CRC of its data section"),
        ({"index_types": IndexType.NONE}, "no sound summary"),
        ({"apart": False}, "camera and state topics share chunks"),
        ({"records": lambda records: []}, "no episode/v1 record"),
        ({"records": lambda records: [replace(r, metadata={}) for r in records]}, "lacks schema_v"),
        ({"records": newer_schema}, "schema version is 2"),
        ({"video": without(h264.DELIMITER)}, "Annex B delimiter"),
        ({"video": lambda u: u[:1] + without(h264.SPS)(u[1:])}, "SPS or PPS, first at message 16"),
        ({"video": lambda units: units[1:]}, "does not start with a keyframe"),
        ({"video": lambda units: units[:3] + units[4:]}, "follows one that is missing"),
        ({"video": lambda units: [units[0] + units[1]]}, "does not decode"),
        ({"video": encoded(f"bframes=2:b-adapt=0:{TAGGED}")}, "no B-frames"),
        ({"video": encoded(f"bframes=0:{TAGGED}", "yuv444p")}, "not 8-bit 4:2:0"),
        ({"video": encoded("bframes=0")}, "range is not tagged"),
        ({"video": encoded("bframes=0")}, "matrix is not tagged"),
    ],
)
def test_each_rule_of_the_format(canonical, tmp_path, change, cause):
    found = causes(examine_file(rewrite(canonical, tmp_path / "copy.mcap", **change)))
    assert any(cause in each for each in found) if cause else found == [], found


def test_a_flipped_bit_anywhere_in_a_file_is_found(canonical, tmp_path):
    size = canonical.stat().st_size
    for at in [*range(0, size, size // 40), *range(size - 40, size, 5)]:
        shutil.copy(canonical, tmp_path / "copy.mcap")
        flip_a_bit(str(tmp_path), "copy.mcap", at)
        assert not examine_file(tmp_path / "copy.mcap").succeeded, at


def test_the_command_on_files(canonical, takes):
    assert cli("doctor", canonical).stdout == f"Examined {canonical}: all is sound.\n"
    assert f"{CAMERA}: this camera is" in cli("doctor", takes / "a.mcap", expect=1).stdout
    assert "no such file" in cli("doctor", takes, expect=2).stderr
    assert "-w" in cli("doctor", expect=2).stderr


def test_the_command_on_a_workspace(copy):
    assert "2 manifest versions" in cli("doctor", "-w", copy.uri).stdout
    (row,) = rows(copy, "SELECT episode_id, uri FROM episodes WHERE source_uri LIKE '%/a.mcap'")
    Path(row["uri"]).unlink()
    finding, summary = cli("doctor", "-w", copy.uri, "--quick", expect=1).stdout.splitlines()
    cause = f"the canonical file of episode {row['episode_id'][:12]} is missing"
    assert finding.startswith(f"{row['uri']}: {cause}. Restore")
    assert summary.endswith("without rehashing: 1 problem.")
    copy.run(force=True, workers=0)
    assert copy.doctor().succeeded


def test_every_file_of_a_workspace_is_missed_or_checked(sound, place):
    uri = upload(Path(sound.uri), f"{place}/copy") if "://" in place else f"{place}/copy"
    if "://" not in place:
        shutil.copytree(sound.uri, uri)
    chosen = [
        key_of(sound, "SELECT uri AS key FROM episodes WHERE status = 'ok'"),
        key_of(sound, "SELECT signals AS key FROM stored.ingests WHERE signals IS NOT NULL"),
        key_of(sound, "SELECT object AS key FROM stored.originals"),
        key_of(sound, "SELECT uri AS key FROM artifacts"),
        *keys_in(uri, "catalog/runs"),
        "catalog/log/000000000002.json",
        "manifests/set/1/episodes.parquet",
    ]
    for key in chosen:
        for spoil in (flip_a_bit, lambda uri, key: backstage(uri).delete(key)):
            spoil(uri, key)
            assert [f.uri for f in hflow.Workspace(uri).doctor().problems] == [f"{uri}/{key}"]
        backstage(uri).put(key, Path(sound.uri, key))


def test_files_that_only_the_past_needs_are_checked(copy):
    live = copy.views()
    replaced = next(key for key in keys_in(copy.uri, "catalog/results") if key not in live)
    flip_a_bit(copy.uri, replaced)
    flip_a_bit(copy.uri, keys_in(copy.uri, "catalog/checkpoints")[0])
    (Path(copy.uri) / "manifests/set/1/manifest.json").write_text("{")
    assert causes(copy.doctor()) == [
        "this checkpoint is damaged",
        "this catalog file, which only --as-of reads, is damaged",
        "this manifest is damaged",
    ]


def test_manifests_still_name_their_files_when_the_catalog_is_lost(copy):
    Path(copy.manifest("set@2").table()["uri"][0].as_py()).unlink()
    Path(copy.uri, "catalog/log/000000000001.json").unlink()
    assert causes(copy.doctor()) == [
        "this commit is missing",
        "an episode of manifest set@1 is missing",
    ]


def test_quick_sees_a_wrong_size_but_not_a_flipped_bit(copy):
    key = key_of(copy, "SELECT uri AS key FROM episodes WHERE status = 'ok'")
    flip_a_bit(copy.uri, key)
    assert (copy.doctor(quick=True).succeeded, copy.doctor().succeeded) == (True, False)
    os.truncate(Path(copy.uri, key), 100)
    assert "has 100 bytes, not" in causes(copy.doctor(quick=True))[0]


def test_a_damaged_copy_in_the_cache_is_told_from_a_damaged_bucket(sound, bucket, cache):
    workspace = hflow.Workspace(upload(Path(sound.uri), bucket))
    rows(workspace, "FROM stored.runs")
    (cached,) = cache.rglob("*.parquet")
    cached.write_bytes(b"")
    assert [(f.uri, f.remedy) for f in workspace.doctor().problems] == [(str(cached), "Delete it.")]


def plant(workspace, key, age_s=0):
    path = Path(workspace.uri, key)
    path.write_bytes(b"left")
    os.utime(path, (time.time() - age_s,) * 2)
    return path


def test_clean_removes_only_what_no_writer_can_come_back_for(copy):
    for path in Path(copy.uri).rglob("*"):
        os.utime(path, (time.time() - EIGHT_DAYS_S,) * 2)
    die_writing = f"""if True:
        import os, hflow.store
        with hflow.store.Store(hflow.store.locate({copy.uri!r})).scratch() as path:
            path.write_text("half")
            os._exit(0)"""
    subprocess.run([sys.executable, "-c", die_writing], check=True)
    abandoned = {
        *Path(copy.uri, "tmp").iterdir(),
        plant(copy, "tmp/elsewhere-1-old", EIGHT_DAYS_S),
        plant(copy, "catalog/results/old.parquet", EIGHT_DAYS_S),
    }
    plant(copy, "tmp/elsewhere-1-recent")
    plant(copy, "catalog/results/recent.parquet")
    with Store(locate(copy.uri)).scratch() as in_use:
        plant(copy, in_use, EIGHT_DAYS_S)
        before = files_in(copy.uri)
        diagnosis = copy.doctor()
        assert diagnosis.succeeded
        assert {Path(leftover.uri) for leftover in diagnosis.leftovers} == abandoned
        assert files_in(copy.uri) == before
        assert "Removed 3 abandoned files" in cli("doctor", "-w", copy.uri, "--clean").stdout
        assert files_in(copy.uri).keys() == before.keys() - abandoned


def test_clean_keeps_the_files_of_a_commit_that_cannot_be_read(copy):
    for path in Path(copy.uri).rglob("*"):
        os.utime(path, (time.time() - EIGHT_DAYS_S,) * 2)
    Path(copy.uri, "catalog/log/000000000002.json").write_text("")
    before = files_in(copy.uri)
    assert not copy.doctor(clean=True).succeeded
    assert files_in(copy.uri) == before


def test_clean_in_a_bucket(sound, bucket, monkeypatch):
    committed = keys_in(upload(Path(sound.uri), bucket))
    backstage(bucket).put("catalog/results/unnamed.parquet", b"left")
    assert hflow.Workspace(bucket).doctor(clean=True).leftovers == []
    monkeypatch.setattr("hflow.doctor.workspace.ABANDONED_AFTER_NS", 0)
    assert len(hflow.Workspace(bucket).doctor(clean=True).leftovers) == 1
    assert keys_in(bucket) == committed


@pytest.mark.parametrize("kept", [slice(-1), slice(0)], ids=["last commit", "whole log"])
@pytest.mark.parametrize("has_receipts", [True, False])
def test_a_log_that_has_lost_its_end_is_no_earlier_log(copy, kept, has_receipts):
    copy.reject("a.mcap", "it is unsafe")
    entries = sorted(Path(copy.uri, "catalog/log").iterdir())
    for path in set(entries) - set(entries[kept]):
        path.unlink()
    if has_receipts:
        with pytest.raises(WorkspaceError, match=r"the log has lost its end|commit is missing"):
            copy.sql("FROM episodes")
    else:
        shutil.rmtree(Path(copy.uri, "catalog/checkpoints"))
    for path in Path(copy.uri).rglob("*"):
        os.utime(path, (time.time() - EIGHT_DAYS_S,) * 2)
    before = files_in(copy.uri)
    assert any("the log" in cause for cause in causes(copy.doctor(clean=True)))
    assert files_in(copy.uri) == before
    if not has_receipts and entries[kept]:
        copy.label("a.mcap", {"note": "the log goes on"})
        assert not copy.doctor(clean=True).leftovers
