"""How the committed workspaces were made, from simulated recordings. They are never made again.

The first release made format_1/. The next one added to a copy of it, until every table had rows,
which is format_1_all_tables/. A later format or table gets a function in `MAKERS`, and a folder of
that name: python tests/release/format_1.py tests/release/NAME
"""

import json
import shutil
import socket
import sys
import tempfile
from pathlib import Path

import hflow
from hflow import testing
from hflow.airflow.graph import nodes_of
from hflow.catalog.layout import SECRET
from hflow.catalog.records import Task
from hflow.run.engine import Execution
from hflow.run.request import Request
from hflow.run.scheduled import Batching, Share, dispatch, run_share, tally
from hflow.store import Store, locate

AUTHOR = "operator-7"
SOURCES = Path(tempfile.gettempdir(), "hflow-recordings")
EPISODES = {
    "first": {"seed": 1},
    "second": {"seed": 2, "metadata": {"task": "wipe", "success": False}},
    "frozen": {"seed": 3, "faults": [testing.Frozen(0.5, 2)]},
    "cut": {"seed": 4, "faults": [testing.Truncated()]},
}
COMMITS_TO_A_CHECKPOINT = 32
SMALL = {"size": (64, 48), "fps": 10, "joint_hz": 20}
FEATURES = {"fps": 10, "size": [32, 24], "extras": {"progress": "/derived/progress"}}
REDACTION = hflow.Redaction(cover="screen", blank="private")


def pipeline(version):
    made = hflow.Pipeline("kitchen")

    @made.transform(version=1)
    def tidy(episode):
        return episode.trim(start_s=0.1)

    @made.check(version=version)
    def reach(episode):
        elbow = episode.series("/joint_states", "position")["elbow"]
        evidence = hflow.Evidence(reach_rad=version * (elbow.max() - elbow.min()), arm="left")
        evidence.add_interval("opening", episode.start_ns, episode.start_ns + 10**8)
        evidence.add_embedding("pose", elbow[:4])
        evidence.attach("note.txt", "An artifact.")
        return evidence.tag("measured")

    made.gate("arm_moved", "reach_rad > 0.001")
    return made


def fill(workspace):
    for name, options in EPISODES.items():
        testing.make_episode(SOURCES / f"{name}.mcap", **SMALL, **options)
    (SOURCES / "first.json").write_text('{"site": "north"}')
    assert workspace.run(SOURCES, pipeline(1), workers=0).succeeded
    workspace.curate("training", "SELECT episode_id, reach_rad FROM episodes")
    assert workspace.run(SOURCES, pipeline(2), workers=0).succeeded
    workspace.release("frozen", "the arm was at rest", author=AUTHOR)
    workspace.reject("second", "the wrong object", author=AUTHOR)
    start_ns = workspace.show("first").start_ns
    workspace.mark("first", "pause", start_ns, start_ns + 10**9, note="waits", author=AUTHOR)
    for turn in range(COMMITS_TO_A_CHECKPOINT // 2):
        workspace.label("first", {"grade": turn}, author=AUTHOR)
    workspace.curate("training", "FROM episodes", clips_s=1, avoid=["pause"], split=(50, 0, 50))
    while not Path(workspace.uri, "catalog/checkpoints").exists():
        workspace.label("second", {"grade": (turn := turn + 1)}, author=AUTHOR)


def later_pipeline():
    made = pipeline(2)

    @made.label(version=1)
    def scene(episode):
        start, end, times = episode.start_ns, episode.end_ns, episode.log_times("/joint_states")
        progress = (times - times[0]) / (times[-1] - times[0])
        evidence = hflow.Evidence().add_series("progress", times, progress)
        for camera in episode.cameras:
            evidence.add_boxes("screen", camera, [(start, end, 0, 0, 16, 16)])
            evidence.add_moment_embedding("view", [3, 4], camera, start, end)
        return evidence

    return made


def run_as_scheduled(workspace, sources, pipeline):
    """The calls that Airflow's tasks make, in turn."""
    store, request = Store(locate(workspace.uri)), Request([locate(sources)], pipeline)
    planning = Task("kitchen", "manual", "plan", None, 1, "")
    plan, _ = dispatch(store, request, Batching(500, 1, 100), Execution(0), planning)
    for node in nodes_of(pipeline):
        task = Task("kitchen", "manual", node.name, 0, 1, "")
        share = Share(plan.run_id, node.steps, task, request=request)
        run_share(store, pipeline, None, share, Execution(0))
    return tally(store, pipeline, plan)


def add_episodes(workspace):
    """The runs also examine the first release's files, and replace one result."""
    for seed, name in enumerate(("kept", "withdrawn"), 10):
        metadata = {"task": "pour", "operator": f"operator-{seed}"}
        testing.make_episode(SOURCES / f"{name}.mcap", **SMALL, seed=seed, metadata=metadata)
    assert run_as_scheduled(workspace, SOURCES, later_pipeline()).succeeded
    assert workspace.run(None, later_pipeline(), workers=0).succeeded
    again = {"steps": ["ingest"], "force": True, "workers": 0}
    assert workspace.run(SOURCES / "kept.mcap", later_pipeline(), **again).succeeded


def annotate(workspace):
    rows = [
        f"{name}.mcap,subtask,{span}"
        for name in ("first", "kept", "withdrawn")
        for span in ("0,1,lift the jug", "1,2.5,pour the water")
    ]
    table = SOURCES / "spans.csv"
    table.write_text("\n".join(["file,name,start_s,end_s,text", *rows, "kept.mcap,private,2,2.3,"]))
    workspace.annotate(table, timeline="canonical", author=AUTHOR)
    camera, box = "/camera/front/compressed", (32, 16, 64, 48)
    workspace.mark_region("kept", camera, box, note="a badge", author=AUTHOR)


def curate(workspace):
    spans = "SELECT episode_id, start_ns, end_ns FROM annotations WHERE name = 'subtask' AND "
    options = {"spans": True, "split": (34, 33, 33), "subtasks": "subtask", "features": FEATURES}
    workspace.curate("lifting", spans + "text = 'lift the jug'", **options)
    workspace.curate("pouring", spans + "text = 'pour the water'", padding_s=0.1, **options)
    workspace.merge("merged", ["lifting", "pouring"])
    tasks = "SELECT episode_id, task FROM episodes"
    workspace.curate("balanced", tasks, balance="task", split=(50, 0, 50), stratify="task")
    workspace.curate("weighted", tasks, weight_by="task")


def deliver(workspace, folder, **options):
    return workspace.export(
        "merged", folder, to="mp4", redaction=REDACTION, author=AUTHOR, **options
    )


def fill_all_tables(workspace):
    shutil.copytree(Path(__file__).with_name("format_1") / "workspace", workspace.uri)
    Path(workspace.uri, SECRET).write_text("0" * 64 + "\n")
    add_episodes(workspace)
    annotate(workspace)
    curate(workspace)
    deliver(workspace, SOURCES / "delivery-1", recipient="a customer", delivery="delivery-1")
    workspace.revoke(why="left the project", person="operator-11", author=AUTHOR)
    deliver(workspace, SOURCES / "delivery-2", since="delivery-1", delivery="delivery-2")
    workspace.revoke("second", "a bystander asked", author=AUTHOR)


MAKERS = {"format_1": fill, "format_1_all_tables": fill_all_tables}


def contents(workspace, query, **options):
    """Rows as plain data that does not depend on where the workspace is."""
    text = json.dumps(workspace.sql(query, **options).to_arrow_table().to_pylist(), default=str)
    return json.loads(text.replace(workspace.uri, "WORKSPACE"))


def main(folder):
    socket.gethostname = lambda: "example"
    workspace = hflow.Workspace(folder / "workspace")
    MAKERS[folder.name](workspace)
    shutil.rmtree(SOURCES)
    shutil.rmtree(folder / "workspace" / "tmp")
    names = "SELECT table_name FROM information_schema.tables WHERE table_schema = 'main'"
    names += " AND table_name <> 'outdated'"  # its rows are meant to change with each release
    (folder / "views").mkdir()
    for (view,) in workspace.sql(names).fetchall():
        rows = contents(workspace, f"FROM {view}")
        (folder / "views" / f"{view}.jsonl").write_text("".join(f"{json.dumps(r)}\n" for r in rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
