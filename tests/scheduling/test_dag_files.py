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
    "inlets": [each.url for each in dag.task_dict["plan"].inlets],
    "touched": [each for each in touched if re.search(r"\\bdata-|socket.socket", each)],
}))
"""
PODS = """
import json
import hflow.airflow
from airflow.providers.cncf.kubernetes.pod_generator import PodGenerator
from airflow.serialization.serialized_objects import DagSerialization
from hflow.pipeline import define
from kubernetes.client import models as k8s

def pod(spec={}, **container):
    return {"pod_override": {"spec": {"containers": [{"name": "base", **container}], **spec}}}

def made(ingest=None, hands=None, sheet=None):
    pipeline = hflow.Pipeline("pods")
    pipeline.transform(version=1, name="tidy", executor_config=ingest)(lambda episode: episode)
    pipeline.label(version=1, name="hands", executor_config=hands)(lambda episode: {})
    pipeline.add(hflow.checks.contact_sheet, executor_config=sheet)
    return pipeline

def dag_of(pipeline):
    return hflow.airflow.pipeline_dag(pipeline, sources="in", workspace="out")

def rendered(task):
    "As KubernetesExecutor does, from the DAG that the scheduler holds."
    usual = pod(envFrom=[{"secretRef": {"name": "keys"}}])["pod_override"]
    return PodGenerator.serialize_pod(PodGenerator.construct_pod(
        "pods", task.task_id, "pod", 1, "usual", None, ["run"],
        PodGenerator.from_obj(task.executor_config), PodGenerator.deserialize_model_dict(usual),
        "airflow", "1", "run", 0,
    ))

fonts = k8s.V1PodSpec(containers=[k8s.V1Container(name="base", image="with-fonts")])
gpu = {"limits": {"nvidia.com/gpu": "1"}}
placed = made(
    pod(resources={"requests": {"cpu": "8"}}),
    pod({"nodeSelector": {"cards": "yes"}}, image="with-cuda", resources=gpu),
    {"pod_override": k8s.V1Pod(spec=fonts)},
)
stored = DagSerialization.from_json(DagSerialization.to_json(dag_of(placed)))
try:
    dag_of(made(hands=pod({"node_selector": {"cards": "yes"}})))
except hflow.HflowError as error:
    refusal = str(error)
print(json.dumps({
    "pods": {task.task_id: rendered(task) for task in stored.tasks},
    "keys": [[step.key for step in define(each).all_steps] for each in (placed, made())],
    "refusal": refusal,
}))
"""
CONNECTIONS = """
import json, os
import hflow
from hflow.airflow.connections import Connections
from hflow.store import locate
from hflow.store.settings import from_environment, settings_for

for name in from_environment():
    del os.environ[name]
os.environ.update(dict.fromkeys(["AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL", "AWS_REGION"], "usual"))
text = "AccountName=acct;AccountKey=a2V5==;BlobEndpoint=http://127.0.0.1:1/acct;"
key_file = {"extra__google_cloud_platform__keyfile_dict": '{"private_key": "k"}'}
found = {}
for name, (scheme, kind, connection) in {
    "keys": ("s3", "aws", {"login": "id", "password": "secret"}),
    "region": ("s3", "aws", {"extra": {"region_name": "eu"}}),
    "role": ("s3", "aws", {"extra": {"role_arn": "arn"}}),
    "half": ("s3", "aws", {"login": "id"}),
    "other": ("s3", "wasb", {}),
    "missing": ("s3", None, {}),
    "google": ("gs", "google_cloud_platform", {"extra": key_file}),
    "azure": ("az", "wasb", {"login": "acct", "password": "a2V5=="}),
    "text": ("az", "wasb", {"extra": {"connection_string": text}}),
}.items():
    if kind:
        os.environ[f"AIRFLOW_CONN_{name.upper()}"] = json.dumps({"conn_type": kind, **connection})
    source, workspace = locate(f"{scheme}://bucket/in"), locate(f"{scheme}://bucket/out")
    try:
        with Connections.of(workspace, None, [source], name).opened(with_sources=True):
            found[name] = settings_for(f"{scheme}://bucket/in/a.mcap")
            assert settings_for(f"{scheme}://bucket/out/objects") == from_environment()
    except hflow.HflowError as error:
        found[name] = str(error)
print(json.dumps(found))
"""
EVENTS = """
import json
from types import SimpleNamespace
from hflow.airflow.listing import part_of

def part(*extras):
    events = {"uploads": [SimpleNamespace(extra=extra) for extra in extras]}
    return part_of({"params": {}, "triggering_asset_events": events}, None)

a, b = "s3://robots/a.mcap", "/robots/b.mcap"
print(json.dumps([
    part({"files": [a, a]}, {"payload": {"files": b}}),
    *(part({"files": [a]}, other) for other in ({}, {"files": [7]}, {"files": ["b.mcap"]})),
]))
"""
EXPORT_ADDED = """
import json, pathlib
from types import SimpleNamespace
import hflow.airflow
from airflow.sdk.exceptions import AirflowSkipException
from airflow.sdk.execution_time.context import set_current_context

workspace, sent = str(pathlib.Path(__file__).with_name("workspace")), []
asset = hflow.airflow.manifest_asset("set", workspace=workspace)
latest = SimpleNamespace(ascending=lambda _: SimpleNamespace(limit=lambda n: sent[-n:]))

def run(**options):
    sql = "SELECT episode_id FROM episodes"
    dag = hflow.airflow.curation_dag("set", sql, workspace=workspace, **options)
    outlets = {asset: SimpleNamespace()}
    with set_current_context({"inlet_events": {asset: latest}, "outlet_events": outlets}):
        try:
            pinned = dag.task_dict["curate"].python_callable()
        except AirflowSkipException:
            return "skipped"
        if options:
            dag.task_dict["export"].python_callable(pinned)
    sent.append(outlets[asset])
    return sent[-1].extra.get("folder", pinned)

export = {"to": "mp4", "out_dir": "out"}
print(json.dumps([run(), run(), run(export=export), run(export=export)]))
"""


def printed_by(program, folder):
    (folder / "dag.py").write_text(program)
    environment = os.environ | {"AIRFLOW_HOME": str(folder / "home")}
    output = subprocess.check_output([sys.executable, folder / "dag.py"], env=environment, cwd="/")
    return json.loads(output.splitlines()[-1])


@pytest.mark.airflow
def test_the_graph_shows_the_user_s_steps_and_parsing_touches_no_data(tmp_path):
    found = printed_by(DAG_FILE, tmp_path)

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
    assert found["inlets"] == [(tmp_path / "data-in").as_uri(), "s3://data-bucket/in"]
    assert found["touched"] == []


@pytest.mark.airflow
def test_a_step_gets_its_own_pod_and_keeps_its_key(tmp_path):
    found = printed_by(PODS, tmp_path)
    pods = {task: pod["spec"] for task, pod in found["pods"].items()}
    containers = {task: spec["containers"][0] for task, spec in pods.items()}

    assert {task: each["image"] for task, each in containers.items()} == {
        **dict.fromkeys(["plan", "batch.ingest", "report", "announce", "continue"], "usual"),
        "batch.hands": "with-cuda",
        "batch.contact_sheet": "with-fonts",
    }
    assert containers["batch.hands"]["resources"] == {"limits": {"nvidia.com/gpu": "1"}}
    assert containers["batch.ingest"]["resources"] == {"requests": {"cpu": "8"}}
    assert [task for task, spec in pods.items() if "nodeSelector" in spec] == ["batch.hands"]
    assert all(
        each["envFrom"] and len(pods[t]["containers"]) == 1 for t, each in containers.items()
    )
    assert found["keys"][0] == found["keys"][1]
    assert "no field pod_override.spec.node_selector" in found["refusal"]


@pytest.mark.airflow
def test_connections_are_read_as_their_providers_read_them(tmp_path):
    found = printed_by(CONNECTIONS, tmp_path)

    aws = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_REGION": "usual"}
    assert found["keys"] == aws  # without the environment's token and endpoint
    assert found["region"]["AWS_SESSION_TOKEN"] == "usual" and found["region"]["AWS_REGION"] == "eu"
    assert json.loads(found["google"]["GOOGLE_SERVICE_ACCOUNT_KEY"]) == {"private_key": "k"}
    azure = {"AWS_REGION": "usual", "AZURE_STORAGE_ACCOUNT_NAME": "acct"}
    assert found["azure"] == azure | {"AZURE_STORAGE_ACCOUNT_KEY": "a2V5=="}
    assert found["text"] == found["azure"] | {"AZURE_STORAGE_ENDPOINT": "http://127.0.0.1:1/acct"}
    assert "has role_arn, which hflow cannot use" in found["role"]
    assert "half of a key" in found["half"] and "needs one of the type 'aws'" in found["other"]
    assert "there is no Connection 'missing'" in found["missing"]


@pytest.mark.airflow
def test_everything_is_listed_unless_each_event_names_its_files_in_full(tmp_path):
    named, *others = printed_by(EVENTS, tmp_path)
    assert named == {"named_files": ["/robots/b.mcap", "s3://robots/a.mcap"]} and others == [{}] * 3


@pytest.mark.airflow
def test_a_dag_that_is_given_an_export_exports_its_current_version(
    recordings, workspace, pipeline, tmp_path
):
    workspace.run(recordings / "a.mcap", pipeline, workers=0)
    outcomes = printed_by(EXPORT_ADDED, tmp_path)
    assert outcomes == ["set@1", "skipped", str(tmp_path / "out/set/1"), "skipped"]


def test_airflow_is_imported_only_to_make_a_dag():
    program = """if True:
        import sys, hflow, hflow.cli
        [getattr(hflow, name) for name in hflow.__all__], hflow.airflow.trigger, hflow.airflow.up
        assert "airflow" not in sys.modules
        sys.modules["airflow"] = None
        hflow.airflow.pipeline_dag"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "comes with the extra `airflow`" in done.stderr
