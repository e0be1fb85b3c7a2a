import json
import shutil
from pathlib import Path

import pytest
from support import files_in, record, write_pipeline

import hflow

pytestmark = pytest.mark.slow

ALL = "SELECT episode_id FROM episodes"
TRIMMING = """
    @pipeline.transform(version={version})
    def tidy(episode):
        return episode.trim(start_s={start_s})
"""


def only_file(manifest):
    (row,) = manifest.rows()
    return Path(row.uri)


def test_a_manifest_outlives_reprocessing_compaction_and_a_move(workspace, recordings, tmp_path):
    def pipeline(version, least_s, **options):
        made = hflow.Pipeline("test", defaults=False, **options)

        @made.check(version=version)
        def length(episode):
            return {"seconds": episode.duration_s * version}

        made.gate("too_short", f"seconds > {least_s}")
        return made

    workspace.run(recordings, pipeline(1, 1), workers=0)
    old = workspace.curate("set", "SELECT *, uri AS file FROM episodes", split=(1, 1, 1))
    pinned = files_in(Path(old.uri).parent)
    episodes = [Path(row.uri).read_bytes() for row in old.rows()]

    later = pipeline(2, 7, encoding=hflow.Encoding("small", keyframe_interval_s=0.5))
    workspace.run(recordings, later, workers=0)
    for _ in range(6):
        workspace.run(recordings, later, workers=0, steps="length", force=True)
    log = [json.loads(path.read_text()) for path in Path(workspace.uri).glob("catalog/log/*.json")]
    assert any("/measurements/" in key for entry in log for key in entry["replaces"])
    (new,) = workspace.curate("set", ALL).rows()
    assert Path(new.uri).read_bytes() not in episodes
    assert files_in(Path(old.uri).parent) == pinned

    moved = hflow.Workspace(shutil.move(workspace.uri, tmp_path / "it's [moved]"))
    assert moved.verify("set@1").succeeded
    intact = moved.rebuild("set@1")
    assert intact.succeeded and intact.restored == [] and "the rows are identical" in str(intact)

    manifest = moved.manifest("set@1")
    lost = [manifest.uri, manifest.rows()[0].uri]
    for uri in reversed(lost):
        Path(uri).unlink()
        assert [problem.uri for problem in moved.verify("set@1").problems] == [uri]
    rebuilt = moved.rebuild("set@1")
    assert rebuilt.succeeded and rebuilt.restored == lost
    assert [Path(row.uri).read_bytes() for row in manifest.rows()] == episodes
    assert sorted(files_in(Path(manifest.uri).parent).values()) == sorted(pinned.values())


def test_the_stored_rows_stand_when_the_query_gives_others(corpus, tmp_path):
    operators = tmp_path / "operators.csv"
    operators.write_text("name\nop-01\n")
    manifest = corpus.curate("set", f"{ALL} WHERE operator IN (FROM '{operators}')")
    assert "operators.csv', which the manifest does not pin" in str(manifest)
    operators.write_text("name\nop-02\n")
    rebuilt = corpus.rebuild("set")
    assert not rebuilt.succeeded and "1 added, 2 removed" in str(rebuilt)
    assert {row.metadata["operator"] for row in manifest.rows()} == {"op-01"}
    operators.unlink()
    assert "Its query no longer runs" in str(corpus.rebuild("set"))


def test_a_changed_file_is_reported_and_never_overwritten(workspace, pipeline, tmp_path):
    workspace.run(record(tmp_path / "a.mcap"), pipeline, workers=0)
    manifest = workspace.curate("set", ALL)
    for path in only_file(manifest), Path(manifest.uri):
        changed = path.read_bytes()[:-1] + b"!"
        path.write_bytes(changed)
        for outcome in workspace.verify("set"), workspace.rebuild("set"):
            assert not outcome.succeeded
            assert f"{path}: changed. Nothing stored is overwritten, so move it" in str(outcome)
        assert path.read_bytes() == changed
    with pytest.raises(hflow.HflowError, match=r"episodes\.parquet is changed"):
        manifest.rows()


def test_a_rebuild_says_whether_the_source_or_the_transforms_are_missing(workspace, tmp_path):
    def write(name, version, start_s):
        return write_pipeline(tmp_path / name, TRIMMING.format(version=version, start_s=start_s))

    source = record(tmp_path / "in" / "a.mcap")
    workspace.run(source, write("pipeline.py", 1, 1), workers=0)
    file = only_file(workspace.curate("set", ALL))
    file.unlink()
    assert workspace.rebuild("set").restored == [str(file)]

    file.unlink()
    write("pipeline.py", 2, 2)
    archive = shutil.move(source.parent, tmp_path / "archive")
    neither = str(workspace.rebuild("set"))
    assert f"The source is missing: {source}" in neither and "that has tidy v1" in neither

    objects = files_in(file.parent.parent)
    edited = workspace.rebuild("set", write("edited.py", 1, 2), sources=archive)
    assert not edited.succeeded and "their code has changed under the same version" in str(edited)
    assert files_in(file.parent.parent) == objects

    assert workspace.rebuild("set", write("old.py", 1, 1), sources=archive).succeeded
    assert workspace.verify("set").succeeded


def test_a_kept_original_serves_but_another_encoder_build_does_not(
    workspace, pipeline, tmp_path, monkeypatch
):
    source = record(tmp_path / "a.mcap")
    workspace.run(source, pipeline, workers=0, keep_sources=True)
    manifest = workspace.curate("set", ALL)
    source.unlink()
    only_file(manifest).unlink()
    with monkeypatch.context() as patch:
        patch.setattr("av.__version__", "99.0")
        text = str(workspace.rebuild("set"))
    assert "The encoder build is missing" in text and manifest.encoders[0] in text
    assert workspace.rebuild("set").restored == [str(only_file(manifest))]
