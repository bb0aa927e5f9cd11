import pytest

from tests.support.trees import TreeRig


@pytest.fixture(scope="module")
def shared_rig(tmp_path_factory):
    with TreeRig(tmp_path_factory.mktemp("trees"), lease_seconds=30) as rig:
        rig.worker(8)
        yield rig


@pytest.fixture
def rig(shared_rig):
    shared_rig.clear()
    yield shared_rig
    shared_rig.assert_at_rest()
