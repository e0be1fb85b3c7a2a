"""What the curation DAG's task `export` does, which needs no scheduler."""

import pytest
from support import rows

import hflow
from hflow.airflow.exporting import Export


@pytest.mark.slow
def test_versions_are_exported_once_and_as_increments(recordings, workspace, pipeline, tmp_path):
    export = Export.of({"to": "mp4", "out_dir": "out", "delivery": "acme", "since": True}, tmp_path)
    for version, name in enumerate(["a.mcap", "b.mcap"], 1):
        workspace.run(recordings / name, pipeline, workers=0)
        manifest = workspace.curate("set", "SELECT episode_id FROM episodes")
        written = {"folder": str(tmp_path / f"out/set/{version}"), "delivery": f"acme-{version}"}
        assert export.write(workspace, manifest) == written
        assert export.write(workspace, manifest) == written  # as a retry would

    assert rows(workspace, "SELECT delivery, since FROM deliveries ORDER BY 1") == [
        {"delivery": "acme-1", "since": None},
        {"delivery": "acme-2", "since": "acme-1"},
    ]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"to": "mp4"}, "needs a format and a folder"),
        ({"to": "mp4", "out_dir": "out", "redact": True}, "redaction"),
        ({"to": "mp4", "out_dir": "s3://bucket/out"}, "must be a local path"),
    ],
)
def test_a_wrong_export_is_refused_when_the_dag_is_made(given, message, tmp_path):
    with pytest.raises(hflow.HflowError, match=message):
        Export.of(given, tmp_path)
