"""Retention under running workflows and a Relay node."""

import asyncio
import json
import signal
from contextlib import asynccontextmanager, suppress

import pytest

from roost import workflow
from roost.client import Client
from roost.worker import Worker
from roost_domain.errors import ConflictError, UnavailableError
from roost_platform import tombstones
from roost_platform.background import persistently
from roost_platform.streams import stream_of
from tests.projector.rig import running_rig, unique
from tests.relay.edges import Edge
from tests.relay.world import World, refused, seat_of
from tests.support.waiting import until
from tests.workflows.stack_programs import Waiter

STREAMS = ("ROOST_LOG", "ROOST_RELAY_hub", "ROOST_FRAMES_hub", "ROOST_KEPT_hub")


@workflow.defn
class Chain:
    @workflow.run
    async def run(self, left: int) -> str:
        return workflow.continue_as_new(left - 1) if left else "end"


@workflow.defn
class Family(Waiter):
    """It leaves one of each kind behind, all ended, and then waits."""

    @workflow.run
    async def run(self, name: str) -> list:
        await workflow.execute_child_workflow(Chain.run, 2, id=f"{name}-child")
        await workflow.request_approval("go on", timeout=0.05)
        await workflow.propose_contract("pipe", timeout=0.001)
        self.is_waiting = True
        await workflow.wait_condition(lambda: self.heard)
        return self.heard

    @workflow.query
    def waits(self) -> bool:
        return hasattr(self, "is_waiting")


@pytest.fixture(scope="module")
def rig():
    with running_rig() as running:
        running.start("contracts", "workflows")
        yield running


@pytest.fixture
async def world(scene):
    async with World(scene.rig, scene.atespace) as made:
        await made.define("pipe", "source", "sink")
        yield made


@pytest.fixture
async def client(scene, world):
    rig = scene.rig
    client = await Client.connect(rig.server, rig.token, scene.atespace, retry_seconds=120)
    await world.enter_async_context(client)
    await world.enter_async_context(Worker(client, task_queue="q", workflows=[Chain, Family], debug_mode=True))
    return client


@asynccontextmanager
async def controller(rig, days):
    await asyncio.to_thread(rig.start, "controller", env={"ROOST_RETENTION_DAYS": str(days)})
    try:
        yield
    finally:
        await asyncio.to_thread(rig.stop, "controller")


async def converse(world, source, sink, **fields):
    """A contract that has carried a message, and is still open."""
    seat, count = await seat_of(source, await world.established("pipe", **fields)), len(sink.got)
    await seat.send({"n": count})
    await until(lambda: len(sink.got) > count)
    return seat


async def end(world, id):
    await world.client.cancel(id)
    await until(lambda: listed(world, id, "TERMINATED"))


async def listed(world, id, state=None):
    return id in [each.contract_id for each in await world.client.contracts(state=state)]


async def sizes(scene):
    """Without the tombstones, which have a bound of their own."""
    found = {}
    for name in STREAMS:
        state = json.loads((await scene.log.bus.request(f"$JS.API.STREAM.INFO.{name}", b"")).data)["state"]
        found[name] = [state.get("num_subjects", 0), state["messages"], state["bytes"]]
    kept = await scene.log.read(scene.tombstones.subject, 0)
    assert len(kept) <= tombstones.KEPT
    found["ROOST_LOG"][1] -= len(kept)
    found["ROOST_LOG"][2] = sum([len(each.data) async for each in messages(scene.log) if each not in kept])
    return found | {table: len(rows) for table, rows in (await scene.rows()).items()}


async def messages(stream, after=0):
    while batch := await stream.read(f"{stream.prefix}.>", after):
        after = batch[-1].sequence
        for each in batch:
            yield each


async def test_under_steady_use_subjects_bytes_and_rows_stop_growing_and_a_rebuild_agrees(scene, world, client):
    await world.start(source := world.source(), sink := world.sink())
    lasting, rounds = await converse(world, source, sink), []
    await scene.create("lasting", suspend=True)

    async def is_tidy():
        ended = await persistently(scene.rows)
        return not ended["endings"] and not await scene.subjects("workflow") and len(await scene.subjects("task")) == 1

    async with controller(scene.rig, days=1 / 86400):
        for number in range(3):
            run = await client.start_workflow(Family.run, f"run-{number}", id=f"run-{number}", task_queue="q")
            await scene.create(f"task-{number}", suspend=True)
            await client.delete_task(f"task-{number}")
            await world.client.cancel((await converse(world, source, sink)).id)
            grown = await sizes(scene)
            await run.signal("go", "on")
            await until(is_tidy)
            await scene.purge()  # Returns once the last tombstone has been carried out.
            rounds.append(await sizes(scene))
            assert grown["events"] > rounds[-1]["events"]
        assert scene.rig.metrics("controller")['roost_retention_purged_total{kind="contract"}'] == 6
    assert rounds[0] == rounds[1] == rounds[2]
    await scene.check_rebuild()
    await lasting.send({"n": "still open"})
    await until(lambda: "still open" in sink.got)
    assert not [name for name in ("controller", "workflows", "contracts") if "Traceback" in scene.rig.log(name)]


async def test_what_an_open_run_has_acted_on_stays_until_it_closes(scene, world, client):
    await world.start(world.source(), world.sink())
    run = await client.start_workflow(Family.run, "parent", id="parent", task_queue="q")
    await until(lambda: run.query("waits"))
    (contract,) = await until(lambda: world.client.contracts(state="TERMINATED"))
    before = await scene.subjects()
    await scene.purge()
    assert await scene.subjects() == before and len(await scene.subjects("workflow")) == 4
    assert await listed(world, contract.contract_id)
    await run.signal("go", "on")
    await run.result()
    await scene.purge()
    assert await scene.subjects("workflow") | await scene.subjects("approval") == set()
    assert not await listed(world, contract.contract_id)


async def test_a_chain_goes_on_and_has_a_trace_when_its_first_runs_have_gone(scene, client):
    first = await scene.start("chain", "1")
    latest = await scene.start("chain", "2", "terminate_open")
    await scene.purge()
    assert await scene.subjects("workflow") == {latest.subject}
    (event,) = (await client.trace(latest.state.session_id)).events
    assert (event.type, event.parent) == ("WorkflowStarted", None) and event.causality_id
    assert [each.id for each in (await client.why(event.id)).events] == [event.id]
    with refused("not_found"):
        await client.get_workflow_handle("chain", run_id=first.state.run_id).describe()
    await client.get_workflow_handle("chain").terminate()


async def test_a_contracts_id_can_be_used_again_and_a_restart_of_nats_brings_nothing_back(scene, world):
    await world.start(source := world.source(), sink := world.sink())
    first = await converse(world, source, sink, request_id="again")
    await end(world, first.id)
    await scene.purge()
    with refused("no_such_contract"):
        await world.client.wait(first.id, "TERMINATED")
    await scene.restart("nats")
    await persistently(scene.log.last_sequence)
    again = await world.client.propose("pipe", request_id="again")
    assert again.contract_id == first.id and again.session_id != first.view.session_id
    await until(lambda: listed(world, first.id))
    assert len({each.subject async for each in messages(scene.log) if first.id in each.subject}) == 1
    own = stream_of(scene.log.bus, "relay", "hub")
    sourced = [each async for each in messages(scene.log) if own.name in each.headers.get("Nats-Stream-Source", "")]
    copies = [each.source_sequence for each in sourced]
    assert len(copies) == len(set(copies)) and set(copies) <= {each.sequence async for each in messages(own)}
    await end(world, first.id)


async def test_an_edge_nodes_newest_contract_stays_as_the_place_from_which_copying_goes_on(scene, world, tmp_path):
    with Edge(scene.rig, tmp_path, unique("edge")) as edge:
        await asyncio.to_thread(edge.start)
        await world.start(world.source(), world.sink())
        at_edge = world.client_for(scene.rig.token, edge.url)

        async def propose():
            with suppress(ConflictError, UnavailableError):  # While it is cut off.
                return await at_edge.propose("pipe")

        async def ended():
            id = (await until(propose)).contract_id
            await at_edge.cancel(id)
            await until(lambda: listed(world, id, "TERMINATED"))
            return id

        ids = [await ended(), await ended()]
        await scene.purge()
        assert [each.contract_id for each in await world.client.contracts()] == ids[1:]


async def test_a_service_that_slept_through_a_runs_end_and_its_purge_forgets_it(scene):
    def open_runs():
        return scene.rig.metrics("workflows")["roost_workflow_open_runs"]

    await until(lambda: open_runs() == 0)
    await scene.start("unheard", "1")
    await until(lambda: open_runs() == 1)
    scene.rig.processes["workflows"].send_signal(signal.SIGSTOP)
    try:
        await scene.restart("nats")  # Or the announcements would wait in its socket.
        await persistently(lambda: scene.terminate("unheard"))
        await scene.purge()
        assert await scene.subjects() == set()
    finally:
        scene.rig.processes["workflows"].send_signal(signal.SIGCONT)
    await until(lambda: open_runs() == 0)
