import pytest

from tests.projector.rig import running_rig, unique


@pytest.fixture(scope="package")
def rig():
    with running_rig() as running:
        yield running


@pytest.fixture
def space():
    """A fresh atespace on the rig."""
    return unique("space")


@pytest.fixture
def tasks(space):
    return f"/v1/atespaces/{space}/tasks"
