import pytest
from consent import people

import hflow


@pytest.fixture
def crew(tmp_path, monkeypatch):
    """A workspace of the recordings in `in`, two of them hers, with the manifest "all"."""
    monkeypatch.setenv("HFLOW_CACHE", str(tmp_path / "cache"))
    workspace = hflow.Workspace(tmp_path / "workspace")
    recordings = people.make_recordings(tmp_path / "in")
    workspace.run(recordings, people.pipeline(), workers=0, keep_sources=True)
    workspace.curate("all", "SELECT episode_id FROM episodes")
    return workspace
