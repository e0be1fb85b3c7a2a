import pytest
from delivery.planted import make_workspace


@pytest.fixture(scope="session")
def vendor(tmp_path_factory):
    """A workspace with planted names and the manifest "set". Its catalog is not to be changed."""
    return make_workspace(tmp_path_factory.mktemp("vendor"))


@pytest.fixture(scope="session")
def delivery(vendor, tmp_path_factory):
    """Not to be changed."""
    folder = tmp_path_factory.mktemp("delivery")
    vendor.export("set", folder, to="mcap")
    return folder
