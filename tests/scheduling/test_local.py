"""DAGs under the Airflow that `hflow airflow up` starts. The tests share it, and run in order."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from scheduling.dag_runs import PATIENCE_S, Run, evidence, family_of, until, write_dag
from support import ROOT, cli, column, command, record, rows, write_pipeline

import hflow
from hflow import testing
from hflow.airflow.client import AirflowClient, Login

pytestmark = pytest.mark.airflow

FRAGILE = """
@pipeline.check(version=1)
def length(episode):
    return {"length_s": episode.duration_s}

@pipeline.check(version=1)
def fragile(episode):
    print("looking at", episode.metadata["task"])
    return {"inverse": 1 / (episode.metadata["task"] != "odd")}

@pipeline.label(version=1, uses=["fragile"])
def sequel(episode, fragile):
    return {"twice": 2 * fragile["inverse"]}

pipeline.gate("finite", "inverse > 0")
"""
HANGING = """
seen = []

@pipeline.transform(version=1, pool="scarce")
def hang_on_the_second(episode):
    if seen:
        open(__file__ + ".hangs", "w").close()
        time.sleep(600)
    seen.append(1)
    return episode
"""
BACKLOG = """
@pipeline.label(version=1)
def kind(episode):
    return {"kind": episode.metadata["task"]}

pipeline.add(hflow.checks.topic_rates)
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    dags = shutil.copytree(ROOT / "dags", folder / "dags")
    shutil.copytree(ROOT / "steps", folder / "steps")
    example = dags / "teleoperation.py"
    example.write_text(
        example.read_text().replace('"@hourly"', "None, batch_mb=0.5, max_batches=2")
    )
    testing.make_corpus(folder / "recordings", size=(96, 72), fps=15)
    for seed, task in enumerate(["odd", "even", "even"]):
        record(folder / "few" / f"{seed}.mcap", seed=seed, metadata={"task": task})
    write_pipeline(folder / "fragile.py", FRAGILE, "fragile")
    write_pipeline(folder / "hanging.py", HANGING, "hanging")
    write_dag(dags / "hanging_dag.py", "../hanging.py", sources="../few", workspace="../hanging")
    write_pipeline(folder / "backlog.py", BACKLOG, "backlog")
    few = {"sources": "../few", "batch_mb": 0.001, "max_batches": 2}
    write_dag(dags / "fragile_dag.py", "../fragile.py", workspace="../fragile", **few)
    few |= {"max_batches": 1, "max_episodes": 2}
    write_dag(dags / "backlog_dag.py", "../backlog.py", workspace="../backlog", **few)
    return folder


@pytest.fixture(scope="module")
def statsd():
    """The port of a StatsD server, and the lines that it has been sent."""
    lines = []

    def listen():
        while data := server.recv(1 << 16):
            lines.extend(data.decode().splitlines())

    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        (listener := threading.Thread(target=listen, daemon=True)).start()
        yield SimpleNamespace(port=server.getsockname()[1], lines=lines)
        server.sendto(b"", server.getsockname())
        listener.join()


@pytest.fixture(scope="module")
def airflow(project, statsd):
    environment = {name: text for name, text in os.environ.items() if not name.startswith("HFLOW")}
    metrics = {"ON": "True", "HOST": "127.0.0.1", "PORT": str(statsd.port)}
    environment |= {f"AIRFLOW__METRICS__STATSD_{name}": text for name, text in metrics.items()}
    with subprocess.Popen(
        command("airflow", "up", "--port", 0, "-j", 2),
        cwd=project,
        env=environment,
        stdout=subprocess.PIPE,
        text=True,
        # A shell's background job would hand down that Ctrl-C is ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            login = Login(*(process.stdout.readline().split()[-1] for _ in range(3)))
            yield SimpleNamespace(process=process, login=login, client=AirflowClient(login))
        finally:
            process.terminate()


@pytest.fixture
def trigger(airflow, project):
    def trigger(dag_id, **options):
        ended = hflow.airflow.trigger(dag_id, home=project / ".airflow", **options)
        return ended, Run(airflow.client, dag_id, ended.run_id)

    return trigger


def curations(airflow, count):
    """The state of the task of each run of the curation DAG, once there are that many."""

    def listed():
        found = list(airflow.client.each("dag_runs", "dags", "curate_training_set", "dagRuns"))
        return len(found) >= count and sorted(found, key=lambda run: run["run_after"])

    runs = [Run(airflow.client, r["dag_id"], r["dag_run_id"]) for r in until(listed, "curation")]
    assert [run.ending() for run in runs] == ["success"] * count
    return [run.tasks()["curate", -1] for run in runs]


def test_a_scheduled_run_gives_what_a_run_in_process_gives(airflow, project, statsd, tmp_path):
    done = cli("airflow", "trigger", "teleoperation", cwd=project)
    scheduled, in_process = hflow.Workspace(project / "workspace"), hflow.Workspace(tmp_path)
    report = in_process.run(project / "recordings", project / "steps/teleoperation.py", workers=0)

    assert evidence(scheduled) == evidence(in_process)
    assert report.statuses["ok"] and report.statuses["quarantined"]
    assert ": success" in done.stdout and str(report).splitlines()[1] in done.stdout

    run = Run(airflow.client, "teleoperation", re.search(r"Run (\S+)", done.stdout)[1])
    batches = {(f"batch.{step}", batch) for step in ("ingest", "gripper_use") for batch in (0, 1)}
    assert {task for task in run.tasks() if task[1] >= 0} == batches
    stored = airflow.client.get(*run.path, "taskInstances", "plan", "xcomEntries", "dispatch")
    assert not any(
        row["episode_id"] in json.dumps(stored) for row in evidence(scheduled)["episodes"]
    )

    counts = {"episodes": report.statuses.total(), "failures": 0, **report.statuses}
    (event,) = airflow.client.get("assets", "events", source_task_id="announce")["asset_events"]
    assert counts.items() <= event["extra"].items()
    assert event["extra"]["hours"] == pytest.approx(report.hours, abs=1e-6)
    counts["hours"] = event["extra"]["hours"]
    assert {f"airflow.hflow.{name}:{count}|c" for name, count in counts.items()} <= {*statsd.lines}

    story = cli("show", "episode_000", "-w", project / "workspace").stdout
    batch, attempt = re.search(r"/batch.gripper_use/mapped/(\d)\?try_number=(\d)", story).groups()
    assert airflow.login.url in story
    assert "episode_000.mcap" in run.log("batch.gripper_use", batch, attempt)


def test_a_manifest_is_pinned_only_when_the_selection_changes(airflow, project, trigger):
    workspace = hflow.Workspace(project / "workspace")
    assert curations(airflow, 1) == ["success"]
    chosen = workspace.manifest("training_set@1").table()["episode_id"].to_pylist()

    ended, run = trigger("teleoperation")
    assert ended.succeeded and "Nothing to do" in ended.report
    assert run.tasks()["announce", -1] == "skipped"

    workspace.label("episode_005", {"note": "cut short, so in no manifest"})
    trigger("teleoperation")
    assert curations(airflow, 2) == ["success", "skipped"]

    workspace.reject(chosen[0], "a hand in the picture")
    trigger("teleoperation")
    assert curations(airflow, 3) == ["success", "skipped", "success"]
    assert [m.version for m in workspace.manifests()] == [1, 2]
    events = airflow.client.get("assets", "events", source_task_id="curate")["asset_events"]
    assert sorted(e["extra"]["manifest"] for e in events) == ["training_set@1", "training_set@2"]
    assert chosen[0] not in workspace.manifest("training_set").table()["episode_id"].to_pylist()


def test_clearing_a_mended_step_reruns_it_and_what_follows_it_only(project, trigger):
    workspace = hflow.Workspace(project / "fragile")
    ended, run = trigger("fragile")

    assert not ended.succeeded and "ZeroDivisionError" in ended.report
    assert column(workspace, "status") == {"0": "pending", "1": "ok", "2": "ok"}
    ((failed, batch),) = [t for t, state in run.tasks().items() if state == "failed" and t[1] >= 0]
    assert failed == "batch.fragile"
    assert "Traceback" in run.log(failed, batch, 1)
    printed = [line for line in run.lines(failed, batch, 1) if line["event"] == "looking at odd"]
    assert [line["level"] for line in printed] == ["info"]
    for task in ((failed, batch), ("report", -1)):
        cause = r"Step fragile failed on 1 episode, such as \S+/0.mcap: ZeroDivisionError"
        assert re.match(cause, run.exception(*task))

    tries = run.tasks("try_number")
    ((commit,),) = workspace.sql('SELECT max("commit") FROM step_runs').fetchall()
    write_pipeline(project / "fragile.py", FRAGILE.replace('!= "odd"', '!= ""'), "fragile")
    run.clear(failed, batch)

    assert run.ending() == "success"
    again = {task for task, count in run.tasks("try_number").items() if count > tries[task]}
    ends = {(task, -1) for task in ("report", "announce", "continue")}
    assert again == {("batch.fragile", batch), ("batch.sequel", batch)} | ends
    assert set(column(workspace, "twice").values()) == {2}
    query = f"""
        SELECT DISTINCT step, map_index, contains(code, '"odd"') AS is_old FROM step_runs s
        JOIN runs USING (run_id) JOIN (SELECT step_key, code_hash, code FROM steps)
        USING (step_key, code_hash) WHERE s."commit" > {commit} ORDER BY step"""
    assert workspace.sql(query).fetchall() == [("fragile", batch, False), ("sequel", batch, False)]


def test_a_backlog_continues_in_the_next_run(project, trigger):
    ended, first = trigger("backlog")
    workspace = hflow.Workspace(project / "backlog")

    assert ended.succeeded and len(ended.continued_by) == 1
    query = "SELECT sum(episodes) FROM runs WHERE task_id = 'batch.ingest' GROUP BY dag_run_id"
    assert sorted(workspace.sql(query).fetchall()) == [(1,), (2,)]
    assert first.tasks()["announce", -1] == "skipped"
    assert column(workspace, "kind") == {"0": "odd", "1": "even", "2": "even"}


def test_a_backfill_takes_a_selection_steps_and_sources(airflow, project, trigger, monkeypatch):
    workspace = hflow.Workspace(project / "backlog")

    def done_by(run):
        query = f"""
            SELECT source_uri, step FROM step_runs JOIN runs USING (run_id)
            JOIN (SELECT episode_id, source_uri FROM episodes) USING (episode_id)
            WHERE dag_run_id = '{run.run_id}'"""
        return {(Path(row["source_uri"]).stem, row["step"]) for row in rows(workspace, query)}

    # Forcing the step takes away what the query selects by, and braces are no template.
    sql = "SELECT episode_id FROM episodes WHERE kind NOTNULL AND kind <> '{{ 1 / 0 }}'"
    ended, _ = trigger("backlog", sql=sql, steps=["kind"], force=True)
    first, second = map(done_by, [ended, *ended.continued_by])
    assert first | second == {(name, "kind") for name in "012"} and not first & second

    monkeypatch.setenv("HFLOW_AIRFLOW_PASSWORD", airflow.login.password)
    path = record(project / "elsewhere" / "late.mcap", seed=9, metadata={"task": "late"})
    ended, _ = trigger("backlog", sources=[path], steps=["topic_rates"], url=airflow.login.url)
    assert done_by(ended) == {("late", "ingest"), ("late", "topic_rates")}


def test_a_lost_workspace_and_a_wrong_call_are_explained(airflow, project, trigger):
    with pytest.raises(hflow.HflowError, match="'kinds' is not one of"):
        trigger("backlog", steps=["kinds"])
    refused = cli("airflow", "up", "--port", 0, cwd=project, expect=2)
    assert f"in use by the Airflow at {airflow.login.url}" in refused.stderr

    (project / "backlog/catalog/log/000000000002.json").unlink()
    done = cli("airflow", "trigger", "backlog", cwd=project, expect=1)
    assert "/tasks/plan" in done.stdout and "this commit is missing" in done.stdout


def test_it_listens_on_loopback_alone_and_stops_cleanly(airflow, project, trigger):
    with pytest.raises(hflow.HflowError, match="the pool 'scarce', which does not exist"):
        trigger("hanging")
    airflow.client.send("POST", ("pools",), {"name": "scarce", "slots": 1})
    trigger("hanging", follow=False)
    until((project / "hanging.py.hangs").exists, "a task to be under way")
    family = family_of(airflow.process)
    listening = {c.laddr for p in family if p.is_running() for c in listeners(p)}
    assert {f"http://{address.ip}:{address.port}" for address in listening} == {airflow.login.url}
    assert (project / ".airflow/secrets.json").stat().st_mode & 0o077 == 0

    airflow.process.send_signal(signal.SIGINT)

    assert airflow.process.wait(PATIENCE_S) == 0
    assert [p for p in family if p.is_running() and p.status() != "zombie"] == []
    statuses = column(hflow.Workspace(project / "hanging"), "status")
    assert sorted(statuses.values()) == ["ok", "pending", "pending"]
    assert "Is Airflow running?" in cli("airflow", "trigger", "x", cwd=project, expect=1).stderr


def listeners(process):
    import psutil

    try:
        return [each for each in process.net_connections() if each.status == "LISTEN"]
    except psutil.NoSuchProcess:  # a DAG's parser lives for a moment only
        return []
