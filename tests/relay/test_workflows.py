"""Contracts as steps of a workflow: on a real node, and in the test environment."""

import asyncio
import signal
import subprocess
import sys
from dataclasses import asdict
from datetime import timedelta

import pytest

from roost import workflow
from roost.client import Client
from roost.exceptions import ApplicationError, NondeterminismError
from roost.relay import Reject
from roost.testing import Replayer
from roost.worker import Worker
from tests.relay.world import LIMITS
from tests.support.waiting import until
from tests.workflows import in_memory
from tests.workflows.frozen_code import Contracting


@workflow.defn
class Propose:
    def __init__(self):
        self.gives_up = False

    @workflow.signal
    def give_up(self):
        self.gives_up = True

    @workflow.run
    async def run(self, intent, options):
        proposing = asyncio.create_task(workflow.propose_contract(intent, **options))
        await workflow.wait_condition(lambda: self.gives_up or proposing.done())
        if proposing.cancel():
            await workflow.wait_condition(lambda: False)
        try:
            return asdict(await proposing)
        except ApplicationError as error:
            return {"refused": error.type, "message": error.message}


@pytest.fixture(scope="module")
def _service(node):
    node.start("workflows")
    yield
    node.stop("workflows")


@pytest.fixture
async def propose(world, node, _service):
    """Starts a run, and gives its handle."""
    client = await world.enter_async_context(
        await Client.connect(node.server, node.token, world.atespace, retry_seconds=120)
    )
    await world.enter_async_context(Worker(client, task_queue="q", workflows=[Propose], debug_mode=True))

    async def start(id, intent="path_planning", **options):
        return await client.start_workflow(Propose.run, args=[intent, options], id=id, task_queue="q")

    yield start
    assert "Traceback" not in node.log("workflows")


async def start_planner(world):
    planner = world.agent("planner")
    planner.declare("plan_path", constraints={"max_latency_ms": 10})
    planner.on_proposal(lambda proposal: Reject("too far") if proposal.terms.get("to") == "moon" else None)
    await world.start(planner)
    return planner


async def agreed(world, handle):
    """The id of the contract that the run waits for, once it is established."""
    run = await in_memory.described(handle, lambda run: run.steps and run.steps[0].contract_id)
    return (await world.client.wait(run.steps[0].contract_id, "ESTABLISHED")).contract_id


async def test_a_run_proposes_once_through_crashes_and_gets_the_outcome_in_one_trace(world, node, propose):
    planner = await start_planner(world)
    await asyncio.to_thread(node.stop, "contracts")
    try:
        handle = await propose("plan", terms={"to": "dock"})
        await until(lambda: "must wait for the Relay node" in node.log("workflows"))
    finally:
        await asyncio.to_thread(node.start, "contracts")
    id = await agreed(world, handle)
    await asyncio.to_thread(node.stop, "workflows", signal.SIGKILL)
    await asyncio.to_thread(node.start, "workflows")
    await (await until(lambda: planner.contracts))[0].complete({"metres": 12})

    (view,) = await until(lambda: world.client.contracts(state="TERMINATED"))
    assert await handle.result() == {
        "id": id,
        "state": "TERMINATED",
        "outcome": "completed",
        "reason": view.reason,
        "result": {"metres": 12},
        "terms": {"to": "dock"},
        "parties": {"planner": planner.member},
    }
    assert await world.client.contracts() == [view] and view.proposed_by == f"workflow:{world.atespace}/plan"
    events = {each.type: each for each in await world.client.session_events(view.session_id)}
    assert events["ContractProposed"].causality_id == events["StepRequested"].span_id
    assert events["StepCompleted"].causality_id == events["ContractTerminated"].span_id


async def test_a_refusal_is_raised_and_a_rejection_is_an_outcome(world, propose):
    async def result(*args, **options):
        return await (await propose(*args, **options)).result()

    assert (await result("nobody"))["refused"] == "no_match"
    await start_planner(world)
    actuator = world.agent("actuator")
    actuator.declare("actuate", constraints=LIMITS | {"max_latency_ms": 10})
    await world.start(actuator)
    assert (await result("picky", requirements={"gpu_accelerated": True}))["refused"] == "no_match"
    bad = await result("bad", quorum=0)
    assert bad["refused"] == "invalid" and "quorum" in bad["message"]
    assert (await result("plain", "realtime_control"))["refused"] == "precondition_failed"
    assert (await result("far", terms={"to": "moon"}))["outcome"] == "rejected"

    kept = await result("urgent", "realtime_control", headers={"X-Realtime-Priority": "high"}, until="ESTABLISHED")
    assert (kept["state"], kept["outcome"], list(kept["parties"])) == ("ESTABLISHED", None, ["planner", "actuator"])
    await result("later", terms={"to": "moon"})
    assert (await world.client.contract(kept["id"])).state == "ESTABLISHED"


@pytest.mark.parametrize("how", ["give up", "cancel", "terminate"])
async def test_a_run_that_stops_waiting_cancels_its_contract(world, propose, how):
    await start_planner(world)
    handle = await propose("plan")
    id = await agreed(world, handle)
    await (handle.signal(Propose.give_up) if how == "give up" else getattr(handle, how)())
    (ended,) = await until(lambda: world.client.contracts(state="TERMINATED"))
    assert (ended.contract_id, ended.outcome, ended.reason) == (id, "cancelled", "its workflow no longer waits")


async def test_a_proposal_given_up_while_the_node_is_away_is_never_made(world, node, propose):
    await start_planner(world)
    await asyncio.to_thread(node.stop, "contracts")
    try:
        handle = await propose("plan")
        await in_memory.described(handle, lambda run: run.steps)
        await handle.terminate()
    finally:
        await asyncio.to_thread(node.start, "contracts")
    await until(lambda: in_memory.events_of(handle, "FarewellsDone"))
    assert await world.client.contracts() == []


async def test_a_handler_stands_in_for_the_parties():
    steps, cancelled = [], asyncio.Event()

    async def parties(step):
        steps.append(step)
        if step.intent == "nobody":
            raise ApplicationError("none qualifies", type="no_match")
        if step.intent == "endless":
            try:
                await asyncio.Future()
            finally:
                cancelled.set()
        await in_memory.pause(86_400)
        return workflow.ContractOutcome(step.id, "TERMINATED", "completed", result=7) if step.terms else "rubbish"

    async with in_memory.idle(Propose, contract_handler=parties) as rig, rig.worker():
        outcome = await rig.run("plan", {"terms": {"to": "dock"}, "timeout": 9})
        assert (outcome["id"], outcome["outcome"], outcome["result"]) == (steps[0].id, "completed", 7)
        assert (steps[0].terms, steps[0].timeout) == ({"to": "dock"}, timedelta(seconds=9))
        assert await rig.run("nobody", {}) == {"refused": "no_match", "message": "none qualifies"}
        assert (await rig.run("plan", {}))["refused"] == "contract_handler_failed"
        assert (await rig.run("plan", {"quorum": 0}))["refused"] == "invalid" and len(steps) == 3
        handle = await rig.start("endless", {})
        await until(lambda: len(steps) == 4)
        await handle.signal(Propose.give_up)
        await cancelled.wait()
    async with in_memory.running(Propose) as rig:
        assert (await rig.run("plan", {}))["refused"] == "no_contract_handler"


async def test_replay_notices_another_intent():
    async def other():
        await workflow.propose_contract("sensor_fusion")

    async with in_memory.running(Contracting) as rig:
        handle = await rig.start()
        await until(lambda: in_memory.events_of(handle, "StepRequested"))
        history = await handle.fetch_history()
    with pytest.raises(NondeterminismError, match="propose a contract for 'path_planning'"):
        await Replayer(workflows=[in_memory.flow(other, "Contracting")], debug_mode=True).replay_workflow(history)


def test_relay_is_not_loaded_until_it_is_used():
    code = (
        "import sys, roost.workflow, roost.testing, roost_workflows.service, roost_worker.service\n"
        "print([each for each in sys.modules if each.startswith('roost_domain.relay')])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
