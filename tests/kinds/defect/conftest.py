import shutil

import pytest
from parts import write_mvtec


@pytest.fixture(scope="package")
def plates(tmp_path_factory):
    """In MVTec's layout. Read only."""
    return write_mvtec(tmp_path_factory.mktemp("parts") / "plates")


@pytest.fixture(scope="package")
def inspecting(tmp_path_factory, plates, learn):
    """A store with the defect task `plates`. Read only."""
    path = tmp_path_factory.mktemp("inspecting") / "store"
    assert learn(plates, path, size=128).kind == "defect"  # by the layout alone
    return path


@pytest.fixture
def inspector(inspecting, tmp_path):
    """A copy of `inspecting` to change."""
    return shutil.copytree(inspecting, tmp_path / "inspector")
