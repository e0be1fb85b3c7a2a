"""docker-compose.yaml: its settings, and its services run with two workers and buckets.

The tests share the services, and the last kills a worker.
"""

import json
import uuid
from collections import Counter
from contextlib import closing
from types import SimpleNamespace

import pytest
from scheduling.compose import Services, configuration, make_secrets
from scheduling.dag_runs import Run, evidence, until, write_dag
from store import proxy, seaweed
from support import by_name, files_in, record, rows, write_pipeline

import hflow
from hflow import testing
from hflow.airflow.client import AirflowClient, Login

pytestmark = pytest.mark.airflow

PIPELINE = '''
@pipeline.check(version=1)
def slow(episode):
    """The first worker to come here does one episode, and then hangs."""
    worker = os.environ.get("HOSTNAME", "none")
    try:
        os.symlink(f"{worker}/{episode.metadata['task']}", LATCH)
    except FileExistsError:
        while os.readlink(LATCH).startswith(f"{worker}/"):
            time.sleep(1)
    return {"length_s": episode.duration_s}

@pipeline.label(version=1, queue="gpu")
def model(episode):
    return {"guess": episode.metadata["task"]}
'''
VENDOR = """
from airflow.sdk import Connection, Variable

@pipeline.label(version=1, setup={"key": lambda: Variable.get("vendor_key")})
def ask(episode, key):
    server = Connection.get("model_server")
    print("asking with", key, "and", server.password)
    if episode.metadata["task"] == "refused":
        raise PermissionError(f"{server.host} refuses {key} and {server.extra_dejson['pass']}")
    return {"letters": len(key), "server": server.host, "absent": Variable.get("no", "none")}
"""
VENDOR_DAGS = """
import hflow.airflow
from airflow.sdk import DAG, Asset, get_current_context, task

there = {"workspace": "s3://tests/vendor", "workspace_conn_id": "ours"}
common = {"default_args": {"retries": 0}, "is_paused_upon_creation": False}
hflow.airflow.pipeline_dag(
    "../vendor.py", sources="s3://tests/uploads", source_conn_id="theirs", **there, **common,
    schedule=[Asset(name="uploads", uri="s3://tests/uploads")], settle_s=3600, min_yield=0.9,
)
export = {"to": "mp4", "out_dir": "../exports", "recipient": "Acme", "delivery": "acme",
    "since": True, "redaction": hflow.Redaction(drop_topics=["/joint_states"])}
hflow.airflow.curation_dag(
    "set", "SELECT episode_id FROM episodes WHERE letters > 0", export=export, **there, **common
)
manifest = hflow.airflow.manifest_asset("set", workspace=there["workspace"])
with DAG("train", schedule=[manifest], **common):

    @task
    def train():
        return get_current_context()["triggering_asset_events"][manifest][-1].extra

    train()
"""
OUR_KEYS = "our-key-id", "our-bucket-secret"
VARIABLE, PASSWORD, PASS = "sk-of-the-vendor", "password-of-the-server", "second/factor"


def test_compose_has_no_default_secret_and_publishes_only_on_loopback(tmp_path):
    with pytest.raises(ValueError, match=r"run make \.env"):
        configuration(tmp_path)
    make_secrets(tmp_path)
    services = configuration(tmp_path)

    published = [port for service in services.values() for port in service.get("ports", ())]
    assert [(port["host_ip"], port["target"]) for port in published] == [("127.0.0.1", 8080)]
    assert [name for name, service in services.items() if "healthcheck" not in service] == [
        "migrate"
    ]
    assert (tmp_path / ".env").stat().st_mode & 0o077 == 0


def test_compose_passes_on_the_user_s_settings_but_keeps_its_own(tmp_path):
    make_secrets(tmp_path)
    own = dict.fromkeys(["AWS_SESSION_TOKEN", "AZURE_STORAGE_ACCOUNT_KEY", "OPENAI_API_KEY"], "x")
    with (tmp_path / ".env").open("a") as file:
        file.writelines(f"{name}=x\n" for name in [*own, "AIRFLOW__CORE__EXECUTOR"])
    services = configuration(tmp_path)

    for name in ("worker", "dag-processor", "triggerer"):
        assert own.items() <= services[name]["environment"].items()
        assert services[name]["environment"]["AIRFLOW__CORE__EXECUTOR"] == "CeleryExecutor"
    assert not own.keys() & services["postgres"]["environment"].keys()


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, s3_endpoint):
    """Running services, whose environment has the keys of the usual test server."""
    folder, workspace = tmp_path_factory.mktemp("fleet"), f"s3://tests/{uuid.uuid4().hex}"
    for seed in range(6):
        record(folder / "recordings" / f"{seed}.mcap", seed=seed, metadata={"task": f"t{seed}"})
    write_pipeline(folder / "pipeline.py", f"LATCH = {str(folder / 'latch')!r}" + PIPELINE, "fleet")
    write_pipeline(folder / "vendor.py", VENDOR, "vendor")
    (folder / "dags").mkdir()
    (folder / "dags/vendor_dags.py").write_text(VENDOR_DAGS)
    write_dag(
        folder / "dags/fleet.py",
        "../pipeline.py",
        sources="../recordings",
        workspace=workspace,
        batch_mb=0.001,
        max_batches=2,
        default_args={"retries": 2, "retry_delay": 1},
        is_paused_upon_creation=False,
    )
    workers = {"WORKER_SLOTS": "1", "WORKER_TIMEOUT_S": "20", "WORKER_QUEUES": "default,gpu"}
    with closing(Services(folder, **workers, **seaweed.environment(s3_endpoint))) as services:
        for name in ("postgres", "redis"):
            services.start(name)
            services.wait_until_healthy(name)
        assert services.start("migrate").wait() == 0, services.log("migrate")
        parts = [(name,) for name in ("api-server", "dag-processor", "scheduler", "triggerer")]
        parts += [("worker", "w1"), ("worker", "w2")]
        for part in parts:
            services.start(*part)
        for part in parts:
            services.wait_until_healthy(*part)
        client = AirflowClient(Login(services.url, "admin", services.password()))
        yield SimpleNamespace(services=services, client=client, workspace=workspace)


def aws_connection(endpoint, keys):
    extra = json.dumps({"endpoint_url": endpoint, "region_name": "us-east-1"})
    return {"conn_type": "aws", "login": keys[0], "password": keys[1], "extra": extra}


def only_run(client, dag_id):
    (found,) = until(lambda: [*client.each("dag_runs", "dags", dag_id, "dagRuns")], dag_id)
    return Run(client, dag_id, found["dag_run_id"])


def test_from_an_event_to_training_with_two_accounts(fleet, s3_endpoint, tmp_path, monkeypatch):
    client, uploads = fleet.client, seaweed.client(s3_endpoint, "uploads")
    takes = {"a": [], "b": [], "refused": [], "cut": [testing.Truncated()], "unnamed": []}
    for seed, (name, faults) in enumerate(takes.items()):
        path = tmp_path / f"{name}.mcap"
        uploads.put(path.name, record(path, seed=seed, faults=faults, metadata={"task": name}))
    named = [f"{name}.mcap" for name in takes if name != "unnamed"]

    with proxy.serving(s3_endpoint) as theirs, seaweed.serving(tmp_path, OUR_KEYS) as ours:
        server = {"host": "gpu1", "password": PASSWORD, "extra": json.dumps({"pass": PASS})}
        for name, connection in {
            "theirs": aws_connection(theirs.endpoint, (seaweed.KEY, seaweed.SECRET)),
            "ours": aws_connection(ours, OUR_KEYS),
            "model_server": {"conn_type": "generic", **server},
        }.items():
            client.send("POST", ("connections",), {"connection_id": name, **connection})
        client.send("POST", ("variables",), {"key": "vendor_key", "value": VARIABLE})
        (asset,) = until(
            lambda: [a for a in client.each("assets", "assets") if a["name"] == "uploads"],
            "parsing",
        )
        event = {"files": [f"s3://tests/uploads/{name}" for name in named]}
        client.send("POST", ("assets", "events"), {"asset_id": asset["id"], "extra": event})

        run = only_run(client, "vendor")
        assert run.ending() == "failed"
        assert run.tasks()["batch.ingest", 0] == "success", run.log("batch.ingest", 0, 1)
        curation = only_run(client, "curate_set")
        assert curation.ending() == "success"
        training = only_run(client, "train")
        assert training.ending() == "success"

        for name, value in seaweed.environment(ours, OUR_KEYS).items():
            monkeypatch.setenv(name, value)
        workspace = hflow.Workspace("s3://tests/vendor")
        asked, manifest = by_name(workspace, "letters, server, absent"), workspace.manifest("set")
        (failed,) = rows(workspace, "FROM step_runs WHERE error NOTNULL")
        delivered = rows(workspace, "SELECT delivery, recipient, redaction FROM deliveries")

    assert asked.keys() == takes.keys() - {"unnamed"}
    assert asked["a"] == {"letters": len(VARIABLE), "server": "gpu1", "absent": "none"}
    fetched = Counter(key for method, key in theirs.requests if method == "GET" and key)
    assert fetched == {f"uploads/{name}": 1 for name in named}

    assert failed["error"] == "PermissionError: gpu1 refuses *** and ***"
    assert "asking with *** and ***" in run.log("batch.ask", 0, 1)
    assert "The yield is 75.0%, which is below min_yield" in run.log("report", -1, 1)
    told = client.get(*training.path, "taskInstances", "train", "xcomEntries", "return_value")
    plan = client.get(*run.path, "taskInstances", "plan", "xcomEntries", "dispatch")
    written = repr([failed, plan, told, *files_in(fleet.services.folder / "logs").values()])
    secrets = VARIABLE, PASSWORD, PASS, OUR_KEYS[1], seaweed.SECRET
    assert "PermissionError" in written and not [each for each in secrets if each in written]

    folder = fleet.services.folder / "exports/set/1"
    expected = {"manifest": "set@1", "uri": manifest.uri, "episodes": 2, "folder": str(folder)}
    assert expected.items() <= told["value"].items()
    assert curation.tasks() == {("curate", -1): "success", ("export", -1): "success"}
    assert (folder / "redaction.json").is_file() and len(delivered) == 2
    assert all([*row.values()][:2] == ["acme-1", "Acme"] and row["redaction"] for row in delivered)


def test_a_worker_is_lost_in_the_middle_of_a_batch(fleet, s3_endpoint, tmp_path, monkeypatch):
    services, folder = fleet.services, fleet.services.folder
    latch = folder / "latch"
    for name, value in seaweed.environment(s3_endpoint).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("HFLOW_AIRFLOW_PASSWORD", services.password())
    started = hflow.airflow.trigger("fleet", url=services.url, follow=False)
    run = Run(fleet.client, "fleet", started.run_id)
    workspace = hflow.Workspace(fleet.workspace)
    until(latch.is_symlink, "the slow step to start")
    doomed, task = latch.readlink().parts
    committed = f"""
        SELECT map_index FROM step_runs JOIN runs USING (run_id) WHERE step = 'slow'
        AND episode_id IN (SELECT episode_id FROM episodes WHERE task = '{task}')"""
    ((batch,),) = until(lambda: workspace.sql(committed).fetchall(), "its first commit")
    services.kill(doomed)

    assert run.ending() == "success"
    counts = (
        "SELECT step, count(*), count(DISTINCT episode_id) FROM step_runs GROUP BY 1 ORDER BY 1"
    )
    assert workspace.sql(counts).fetchall() == [
        (step, 6, 6) for step in ("ingest", "model", "slow")
    ]
    tries = f"""
        SELECT try_number, episodes FROM runs
        WHERE task_id = 'batch.slow' AND map_index = {batch}"""
    assert sorted(workspace.sql(tries).fetchall()) == [(1, 1), (2, 2)]
    assert {task for (task, _), queue in run.tasks("queue").items() if queue == "gpu"} == {
        "batch.model"
    }
    assert "Processed 2 episodes" in run.log("batch.slow", batch, 2)

    monkeypatch.delenv("HOSTNAME", raising=False)
    in_process = hflow.Workspace(tmp_path / "in_process")
    in_process.run(folder / "recordings", folder / "pipeline.py", workers=0)
    assert evidence(workspace) == evidence(in_process)
