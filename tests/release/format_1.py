"""How the workspace in format_1/ was made, from simulated recordings. It is never made again.

A later format gets a folder of its own: python tests/release/format_1.py NEW_FOLDER
"""

import json
import shutil
import socket
import sys
import tempfile
from pathlib import Path

import hflow
from hflow import testing

AUTHOR = "operator-7"
SOURCES = Path(tempfile.gettempdir(), "hflow-recordings")
EPISODES = {
    "first": {"seed": 1},
    "second": {"seed": 2, "metadata": {"task": "wipe", "success": False}},
    "frozen": {"seed": 3, "faults": [testing.Frozen(0.5, 2)]},
    "cut": {"seed": 4, "faults": [testing.Truncated()]},
}
COMMITS_TO_A_CHECKPOINT = 32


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
        testing.make_episode(
            SOURCES / f"{name}.mcap", size=(64, 48), fps=10, joint_hz=20, **options
        )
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


def contents(workspace, query, **options):
    """Rows as plain data that does not depend on where the workspace is."""
    text = json.dumps(workspace.sql(query, **options).to_arrow_table().to_pylist(), default=str)
    return json.loads(text.replace(workspace.uri, "WORKSPACE"))


def main(folder):
    socket.gethostname = lambda: "example"
    workspace = hflow.Workspace(folder / "workspace")
    fill(workspace)
    shutil.rmtree(SOURCES)
    shutil.rmtree(folder / "workspace" / "tmp")
    names = "SELECT table_name FROM information_schema.tables WHERE table_schema = 'main'"
    (folder / "views").mkdir()
    for (view,) in workspace.sql(names).fetchall():
        rows = contents(workspace, f"FROM {view}")
        (folder / "views" / f"{view}.jsonl").write_text("".join(f"{json.dumps(r)}\n" for r in rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
