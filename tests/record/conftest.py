import pytest

import hflow
from hflow.record import camera


@pytest.fixture(scope="module", autouse=True)
def patient_cameras():
    """A loaded machine is no overload. The tests of overload set limits of their own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(camera, "BEHIND_NS", float("inf"))
        patch.setattr(camera, "LONGEST_WAIT_NS", float("inf"))
        yield


@pytest.fixture
def recorder(tmp_path):
    with hflow.Recorder(tmp_path / "recordings", metadata={"operator": "operator-7"}) as recorder:
        yield recorder
