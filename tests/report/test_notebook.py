"""The notebook in catalog/ runs from top to bottom on the quickstart's workspace."""

import base64
import io
import json
import re
import subprocess
import sys

import av
import pytest
from support import ROOT

import hflow

NOTEBOOK = ROOT / "catalog" / "explore.ipynb"
PLOT = "application/vnd.plotly.v1+json"


def test_it_is_committed_without_outputs():
    cells = [c for c in json.loads(NOTEBOOK.read_text())["cells"] if c["cell_type"] == "code"]
    assert cells and not any(cell["outputs"] or cell["execution_count"] for cell in cells)


def executed(folder):
    """The outputs of a real kernel that works in `folder`, and is reached by no port."""
    import nbformat
    from jupyter_client import AsyncKernelManager
    from nbclient import NotebookClient

    kernel = AsyncKernelManager(kernel_name="python3", transport="ipc", ip="kernel")
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    NotebookClient(notebook, km=kernel, timeout=300).execute(cwd=folder, cleanup_kc=True)
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


@pytest.mark.ui
def test_it_plots_plays_an_episode_and_pins_a_manifest(tmp_path, monkeypatch):
    output, folder = tmp_path / "quickstart" / "output", tmp_path / "catalog"
    subprocess.run([sys.executable, ROOT / "quickstart" / "run.py", "--out", output], check=True)
    workspace = hflow.Workspace(output / "workspace")
    (first,) = workspace.sql("SELECT min(episode_id) FROM episodes").fetchall()[0]
    workspace.label(first, {"name": "a field that other views have as a column"})
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.delenv("HFLOW_WORKSPACE", raising=False)
    for name in ("JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path / "jupyter"))

    outputs = executed(folder)

    assert [each.text for each in outputs if each.get("name") == "stderr"] == []
    shown = [each.data for each in outputs if "data" in each]
    plots = [data[PLOT]["data"] for data in shown if PLOT in data]
    assert [traces[0]["type"] for traces in plots[:2]] == ["bar", "histogram"]
    assert "gripper" in [trace["name"] for trace in plots[2]]
    (player,) = (data["text/html"] for data in shown if "<video" in data.get("text/html", ""))
    video = base64.b64decode(re.search("video/mp4;base64,([^']*)", player)[1])
    with av.open(io.BytesIO(video)) as container:
        assert max(frame.time for frame in container.decode(video=0)) > 2
    assert any("frozen_video" in data.get("text/plain", "") for data in shown)
    assert workspace.manifest("explored").episodes == 9  # all that the quickstart finds ok
    assert workspace.manifest("strains").clips > 0
