"""What a DAG file gives when it is parsed."""

import json
import os
import subprocess
import sys

import pytest

DAG_FILE = """
import json, re, sys
import hflow.airflow

pipeline = hflow.Pipeline("my kitchen")
pipeline.transform(version=1, name="tidy", pool="big")(lambda episode: episode)
pipeline.check(version=1, name="reach")(lambda episode: {})
pipeline.check(version=1, name="speed", uses=["reach"])(lambda episode, reach: {})
pipeline.label(version=1, name="hands", queue="gpu", pool="cards")(lambda episode: {})
pipeline.label(version=1, name="scene")(lambda episode: {})
pipeline.add(hflow.checks.contact_sheet)

touched = []
watched = ("open", "os.scandir", "os.listdir", "os.mkdir", "socket.connect")
sys.addaudithook(lambda event, arguments: event in watched and touched.append(repr(arguments)))
dag = hflow.airflow.pipeline_dag(
    pipeline, sources=["data-in", "s3://data-bucket/in"], workspace="data-out", tags=["robots"]
)
curation = hflow.airflow.curation_dag("set", "FROM episodes", workspace="data-out", split=(8, 1, 1))
asset = hflow.airflow.catalog_asset("data-out")
print(json.dumps({
    "ids": [dag.dag_id, *dag.tags, curation.dag_id],
    "tasks": {t.task_id: [t.task_display_name, t.queue, t.pool] for t in dag.tasks},
    "after": {t.task_id: sorted(t.upstream_task_ids - {"plan"}) for t in dag.tasks},
    "assets": [asset.uri, dag.task_dict["announce"].outlets[0].uri, curation.schedule[0].uri],
    "touched": [each for each in touched if re.search(r"\\bdata-|socket.socket", each)],
}))
"""


@pytest.mark.airflow
def test_the_graph_shows_the_user_s_steps_and_parsing_touches_no_data(tmp_path):
    (tmp_path / "dag.py").write_text(DAG_FILE)
    environment = os.environ | {"AIRFLOW_HOME": str(tmp_path / "home")}
    output = subprocess.check_output(
        [sys.executable, tmp_path / "dag.py"], env=environment, cwd="/"
    )
    found = json.loads(output.splitlines()[-1])

    assert found["ids"] == ["my_kitchen", "robots", "curate_set"]
    assert found["after"] == {
        "plan": [],
        "batch.ingest": [],
        "batch.reach": ["batch.ingest"],
        "batch.speed": ["batch.reach"],
        "batch.hands": ["batch.speed"],
        "batch.scene": ["batch.speed"],
        "batch.contact_sheet": ["batch.hands", "batch.scene"],
        **{end: ["batch.contact_sheet"] for end in ("report", "announce", "continue")},
    }
    assert found["tasks"]["batch.ingest"] == ["ingest (tidy)", "default", "big"]
    assert found["tasks"]["batch.hands"] == ["hands", "gpu", "cards"]
    assert found["assets"] == [(tmp_path / "data-out/catalog").as_uri()] * 3
    assert found["touched"] == []


def test_airflow_is_imported_only_to_make_a_dag():
    program = """if True:
        import sys, hflow, hflow.cli
        [getattr(hflow, name) for name in hflow.__all__], hflow.airflow.trigger, hflow.airflow.up
        assert "airflow" not in sys.modules
        sys.modules["airflow"] = None
        hflow.airflow.pipeline_dag"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "comes with the extra `airflow`" in done.stderr
