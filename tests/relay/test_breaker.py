"""The breaker on real JetStream and a real node."""

import asyncio
import itertools
import re
from types import SimpleNamespace

import pytest

from roost.relay import Intent, Reject, Role
from roost_contracts.contracts import breakers
from roost_contracts.storage import Storage
from roost_platform.background import Background
from roost_platform.bus import Bus
from roost_platform.repository import Cause
from roost_platform.streams import stream_of
from tests.relay.test_cli_offline import Cli
from tests.relay.world import refused
from tests.support.waiting import until


@pytest.fixture
async def keeper(world, monkeypatch):
    """The hub's breakers, in this process, so that five minutes can pass at once."""
    monkeypatch.setattr(breakers, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    await world.client.node()
    bus, background = await Bus.connect(world.node.service_settings, "test"), Background()
    storage = Storage(None, stream_of(bus, "relay", "hub"), None, None, None)
    settings = SimpleNamespace(breaker_failure_rate=0.15, breaker_window=300)
    yield await breakers.Breakers.open(storage, "hub", settings, background)
    await background.close()
    await bus.close()


@pytest.fixture
async def restart(world):
    yield world.restart_node
    await world.restart_node()


def fail(keeper, atespace, intent):
    proposal = SimpleNamespace(atespace=atespace, intent=SimpleNamespace(name=intent), pool="ordinary")
    contract = SimpleNamespace(id="ct", proposal=proposal)
    keeper.observe(contract, contract, "error", Cause.service("contracts"))


async def test_failures_open_it_a_restart_keeps_it_and_probes_close_it(world, keeper, restart, capsys, monkeypatch):
    role = Role(name="seer", function="see", requirements={"min_quality": 9}, degraded_requirements={"min_quality": 1})
    await world.client.define_intent(Intent(name="look", roles=[role]))
    usual, spare = world.agent("usual"), world.agent("spare")
    usual.declare("see", context={"quality": 9})
    usual.on_proposal(lambda _: Reject("broken"))
    spare.declare("see", context={"quality": 1, "pool": "degraded"})
    cli = Cli(capsys, "--node", world.url, f"--token={world.node.token}", "-a", world.atespace)

    async def logged(*types):
        query = f"SELECT type FROM roost.events WHERE subject LIKE '%.breaker.{world.atespace}.hub.%' ORDER BY time"
        return tuple(each["type"] for each in await asyncio.to_thread(world.node.sql, query)) == types

    await world.start(spare)
    with refused("no_match", "is kept for the degraded pool"):
        await world.client.propose("look")
    async with usual:
        assert (await world.client.wait((await world.client.propose("look")).contract_id)).outcome == "rejected"
        await until(lambda: asyncio.to_thread(lambda: re.search(r"seer=see +closed +100% of 1", cli("intents"))))

    monkeypatch.setattr(breakers, "MAX_BREAKERS", 2)
    for intent in [*["look"] * 320, "path_planning", "sensor_fusion"]:
        fail(keeper, world.atespace, intent)
    assert keeper.view(world.atespace, "path_planning").samples == 0  # The open one is not what makes room.
    assert keeper.view(world.atespace, "look").state == "open"
    await until(lambda: logged("BreakerOpened"))

    await restart(env={"ROOST_BREAKER_WINDOW": "1"})
    assert [each.name for each in await world.client.intents() if each.breaker.state == "open"] == ["look"]
    await world.client.revoke("usual")  # With nobody to probe, each contract goes to the degraded pool.
    view = await world.established("look")
    assert (view.pool, view.parties[0].member) == ("degraded", spare.member)
    assert re.search(r"Pool: +degraded", await asyncio.to_thread(cli, "contract inspect", view.contract_id))

    mended, given = world.agent("mended"), []
    mended.declare("see", context={"quality": 9})
    await world.start(mended)

    async def closes():
        view = await world.established("look")
        given.append((view.pool, view.parties[0].member))
        return view.pool == "ordinary"

    await until(closes)
    assert given.count(("probe", mended.member)) >= 3 and given[-1] == ("ordinary", mended.member)
    await until(lambda: logged("BreakerOpened", "BreakerClosed"))
