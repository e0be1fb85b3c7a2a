import pytest

import hflow


@pytest.fixture
def recorder(tmp_path):
    with hflow.Recorder(tmp_path / "recordings", metadata={"operator": "operator-7"}) as recorder:
        yield recorder
