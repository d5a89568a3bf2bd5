"""Tasks as Relay agents, on gVisor, and what a task's pass does not allow."""

import asyncio
import json
import re
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp.test_utils import RawTestServer
from pydantic import ValidationError

from examples.sdk_archive import pack_sdk
from roost.client import Client
from roost.relay import Capability
from roost_cli.operator.variables import parse_settings
from roost_contracts.service import ROUTES
from roost_domain.errors import ForbiddenError, NotFoundError, UnauthenticatedError
from roost_domain.relay.fragments import RESET
from roost_domain.tasks.spec import TaskSpec
from roost_platform.leases import Lease
from roost_platform.relay.passes import KEY_PURPOSE, TaskPass
from roost_platform.settings import NodeAddress
from roost_worker.gate import Gate
from roost_worker.relaying import Relaying
from tests.models.test_sdks import AGENT
from tests.relay.world import LIMITS, World, new_key
from tests.support.tasks import TaskHandle
from tests.support.waiting import until

ACCESS = {"functions": ["plan_path"], "intents": ["obstacle_detection"]}
NAP = {"freezeAfter": "1s", "sleepAfter": "1s"}


@pytest.fixture
async def world(stack, atespace):
    async with World(stack, atespace) as made:
        yield made


def install_sdk(task, archive):
    pack_sdk(archive, Path(__file__).with_name("task_agent.py"), "agent.py")
    task.stack.ax("cp", "-a", task.atespace, archive, f"{task.name}:/sdk.tar")
    task.sh("mkdir /sdk && tar -xf /sdk.tar -C /sdk && rm /sdk.tar")


async def test_an_agent_sleeps_is_woken_by_proposals_and_messages_and_forks_into_another(world, stack, tmp_path):
    client, task, moves = world.client, TaskHandle(stack, "planner", world.atespace), []

    async def rests(tier, **spec):
        await asyncio.to_thread(task.apply, command=AGENT, debug=True, relay=ACCESS, **spec)
        await asyncio.to_thread(task.wait, tier=tier)

    async def statuses():
        return {each.member.partition("/")[2]: each.status for each in await client.members()}

    async def becomes(name, status):
        async def has():
            return (await statuses()).get(name) == status

        await until(has, 180)

    async def handles(count, **more):
        goal = len(moves) + count
        for n in range(len(moves), goal):
            await camera.send({"n": n + 1, "think": 0} | more)
        await until(lambda: len(moves) >= goal, 180)

    def count(kind):
        return sum(each["type"] == kind for each in task.events())

    task.apply(command=AGENT, debug=True, relay=ACCESS).wait(phase="Completed")
    install_sdk(task, tmp_path / "sdk.tar")
    task.act("restart")
    vision, actuator = world.agent("vision"), world.agent("actuator")
    vision.declare("detect_objects", constraints={"max_latency_ms": 50})
    actuator.capability("actuate", constraints=LIMITS)(lambda message: moves.append(message.data))
    await world.start(vision, actuator)
    await becomes("planner", "online")
    member = await client.member("planner")

    await rests("asleep", idle=NAP)
    await becomes("planner", "asleep")
    assert [each.member for each in await client.capabilities(function="plan_path")] == [task.actor]
    id = (await client.propose("dynamic_tracking")).contract_id
    agreed = await client.wait(id, "ESTABLISHED")
    assert agreed.state == "ESTABLISHED"
    camera = (await until(lambda: [each for each in vision.contracts if each.view.state == "ESTABLISHED"]))[0]
    await handles(1, think=2.5)  # Longer than it may be idle.

    await rests("asleep", idle=NAP)
    await handles(20)

    await rests("frozen")  # With no `idle`, only its link lets it rest.
    assert (await statuses())["planner"] == "online"
    starts = count("ActorStarted")
    await handles(1, propose="obstacle_detection")
    assert count("ActorStarted") == starts
    (proposed,) = (each for each in await client.contracts() if each.contract_id != id)
    assert (proposed.proposed_by, proposed.state) == (f"task:{task.actor}", "ESTABLISHED")

    async with await Client.connect(stack.server, stack.token, world.atespace) as tasks:
        await asyncio.gather(tasks.fork_task("planner", "copy"), handles(20, think=0.05))
    await becomes("copy", "online")
    copy = await client.member("copy")
    assert (await client.member("planner")).fingerprint == member.fingerprint != copy.fingerprint
    assert (copy.task, copy.capabilities) == ("copy", member.capabilities)
    await handles(1)
    assert moves == [{"n": n, "turn": n, "contracts": [id]} for n in range(1, 44)]
    assert await client.contract(id) == agreed

    await client.cancel(id)
    await asyncio.to_thread(task.delete)
    await becomes("planner", "left")
    assert [each.member for each in await client.capabilities(function="plan_path")] == [copy.member]
    second = (await client.propose("dynamic_tracking")).contract_id
    await client.wait(second, "ESTABLISHED")
    camera = await until(lambda: next((each for each in vision.contracts if each.id == second), None))
    await handles(1)
    assert moves[-1]["contracts"] == [second]
    assert 22 < moves[-1]["turn"] <= 43, "the copy has the memory that its parent had"

    TaskHandle(stack, "copy", world.atespace).apply(command=AGENT, debug=True, relay={"functions": ["other"]})
    await becomes("copy", "left")


def test_a_sandbox_needs_the_opt_in_and_is_known_by_its_wall_alone(stack, atespace):
    task = TaskHandle(stack, "plain", atespace).apply(debug=True).ready()

    def get(path, token="$RELAY_TOKEN"):
        return json.loads(task.sh(f'curl -s -H "Authorization: Bearer {token}" $RELAY_NODE{path}'))

    refusal = get("/v1/node", stack.token)
    assert (refusal["status"], refusal["code"]) == (403, "relay_required") and "spec.relay" in refusal["detail"]
    task.apply(debug=True, relay={})
    assert get("/v1/node", stack.token)["caller"]["member"] == task.actor
    assert get("/v1/members", stack.token)["status"] == 403
    assert get("/metrics")["status"] == 404
    assert task.sh("echo $RELAY_TOKEN") == "roost-placeholder-token"
    task.apply(debug=True)
    assert get("/v1/node")["code"] == "relay_required"


def settings_of(world):
    return parse_settings(NodeAddress, world.node.service_env)


async def test_a_link_passes_nothing_without_the_lease_or_after_the_opt_in_has_changed(world):
    """The worker's attendant and a real node, with no sandbox. The node resets a link if the rubbish reaches it."""
    state = SimpleNamespace(atespace=world.atespace, name="planner", id="a" * 24, spec=TaskSpec(relay=ACCESS))
    rest = SimpleNamespace(linked=nullcontext, called=lambda: None)
    stay = SimpleNamespace(state=state, gate=Gate(), rest=rest, lease=SimpleNamespace(valid=True))
    stay.lease.check = partial(Lease.check, stay.lease)
    stay.gate.open()
    serve = Relaying(settings_of(world), world).attend(stay).routes()["relay"]
    wall = await world.enter_async_context(RawTestServer(lambda request: serve(request, request.raw_path)))
    session = await world.enter_async_context(aiohttp.ClientSession())

    async def close_code(change):
        stay.lease.valid = True
        async with session.ws_connect(wall.make_url("/v1/link")) as link:
            await link.receive_bytes()
            change()
            await link.send_bytes(b"\xff")
            return (await link.receive()).data

    assert await close_code(lambda: None) == RESET
    assert await close_code(lambda: setattr(stay.lease, "valid", False)) == aiohttp.WSCloseCode.OK
    assert await close_code(lambda: setattr(state, "spec", TaskSpec(relay={}))) == aiohttp.WSCloseCode.OK


def pass_for(world, **changes):
    key = settings_of(world).derive_key(KEY_PURPOSE)
    return TaskPass(**{"atespace": world.atespace, "name": "planner", "id": "a" * 24, **ACCESS} | changes).token(key)


async def test_a_pass_allows_only_its_own_name_functions_intents_and_contracts(world):
    task, key = world.client_for(pass_for(world)), new_key().public_key()
    with pytest.raises(ForbiddenError, match="only the member"):
        await task.admit("another", key)
    with pytest.raises(ForbiddenError):
        await task.admit("default/planner", key)
    with pytest.raises(ForbiddenError, match=r"spec\.relay\.functions"):
        await task.admit("planner", key, capabilities=[Capability(function="actuate")])
    for intent, more in (("path_planning", {}), ("obstacle_detection", {"module": "standard"})):
        with pytest.raises(ForbiddenError, match=r"spec\.relay\.intents"):
            await task.propose(intent, **more)
    with pytest.raises(ForbiddenError):
        await task.propose("obstacle_detection", atespace="default")

    vision = world.agent("vision")
    vision.declare("detect_objects", constraints={"max_latency_ms": 50})
    await world.start(vision)
    others = (await world.client.propose("obstacle_detection", request_id="same")).contract_id
    own = (await task.propose("obstacle_detection", request_id="same")).contract_id
    for call in (task.contract, task.history, task.cancel):
        with pytest.raises(NotFoundError):
            await call(others)
        await call(own)

    text, mac = pass_for(world, intents=["path_planning"]).rpartition(".")[0], pass_for(world).rpartition(".")[2]
    for forged in (f"{text}.{mac}", f"{text}.", text):
        with pytest.raises(UnauthenticatedError):
            await world.client_for(forged).node()


async def test_only_these_routes_are_open_to_a_task(world):
    names = {"atespace": world.atespace, "contract_id": "ct-hub-" + "0" * 20, "session_id": "0" * 32}
    bodies = {
        "declare_capability": {"function": "plan_path", "agent": "planner", "atespace": world.atespace},
        "review_contract": {"external_event": "HUMAN_REVIEW_REQUIRED"},
        "set_resource_policy": {"policy": "highest_priority"},
        "define_intent": {"name": "planner", "roles": [{"name": "a", "function": "f"}]},
    }
    is_open = set()
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {pass_for(world)}"}) as session:
        for route in ROUTES:
            name = route.handler.__name__
            path = re.sub(r"\{(\w+)\}", lambda found: names.get(found[1], "planner"), route.path)
            query = {"atespace": world.atespace} if "atespace" in query_fields(route) else {}
            body = bodies.get(name, {}) if "body" in route.models else None
            async with session.request(route.method, world.url + path, params=query, json=body) as answer:
                if answer.status != 403 and "openapi" not in path:
                    is_open.add(name)
    assert is_open == {
        *("get_node", "admit_member", "open_link", "post_envelope", "create_contract", "get_contract"),
        *("watch_contract", "cancel_contract", "export_contract", "get_shared_states"),
    }


def query_fields(route):
    return route.models["query"].model_fields if "query" in route.models else {}


@pytest.mark.parametrize("relay", [{"functions": ["a b"]}, {"intents": ["*"]}, {"functions": ["f"] * 33}, True])
def test_a_bad_opt_in_is_refused(relay):
    with pytest.raises(ValidationError, match="relay"):
        TaskSpec(relay=relay)
