import pytest

from tests.projector.rig import running_rig, unique


@pytest.fixture(scope="package")
def node():
    """NATS, Postgres, the api, the projector and a Relay node, shared by these tests. Restart a part if need be."""
    with running_rig() as rig:
        rig.start("contracts")
        yield rig


@pytest.fixture
async def world(node):
    from tests.relay.world import World

    async with World(node, unique("relay")) as made:
        yield made
