"""The tracking story from end to end, through the SDK."""

import asyncio
import signal

from roost.relay import Counter
from roost_domain.relay.history import verify
from roost_platform.relay.wasm import Module
from tests.relay.world import LIMITS
from tests.support.waiting import until


async def test_three_agents_agree_and_their_data_outlasts_a_review_and_a_crash(world):
    vision, planner, actuator = map(world.agent, ("vision", "planner", "actuator"))
    corrected, moves = asyncio.Event(), []
    vision.declare("detect_objects", constraints={"max_latency_ms": 50})
    planner.capability("plan_path")(lambda message: {"n": message.data["n"], "angle": message.data["bearing"]})

    @actuator.capability("actuate", constraints=LIMITS)
    async def move(message):
        moves.append(message.data["n"])

    @actuator.on_proposal
    async def answer(proposal):
        if not proposal.problems:
            return Counter({"actuator_safety_limits": {"min": -30, "max": 30}})
        await corrected.wait()
        limits = {"min_angle": -30, "max_angle": 30}
        return Counter({"resource_requirement": {"cpu_cores": 2}, "actuator_safety_limits": limits})

    await world.start(vision, planner, actuator)
    client = world.client
    id = (await client.propose("dynamic_tracking", quorum=3)).contract_id

    async def problems():
        return (await client.contract(id)).parties[2].problems

    assert {"resource_requirement.cpu_cores", "actuator_safety_limits.min_angle"} < {
        each.field for each in await until(problems)
    }
    assert (await client.contract(id)).state == "NEGOTIATING"
    corrected.set()
    assert (await client.wait(id, "ESTABLISHED")).terms["resource_requirement"] == {"actuator": {"cpu_cores": 2}}

    (camera,) = vision.contracts
    for n, bearing in enumerate([10, 60, 40, -30]):
        await camera.send({"n": n, "bearing": bearing})
    await until(lambda: 3 in moves)
    assert moves == [0, 3]

    assert (await client.request_review(id, reason="look")).state == "SUSPENDED"
    for n in range(4, 54):
        await camera.send({"n": n, "bearing": 0, "picture": "x" * 5000})
    await world.restart_node(signal.SIGKILL)
    await camera.send({"n": 54, "bearing": 0})
    assert moves == [0, 3]
    assert (await client.decide_review(id, approved=True)).state == "ESTABLISHED"
    await camera.complete({"seen": 55})
    assert moves == [0, *range(3, 55)]

    ended = await camera.ended()
    assert (ended.outcome, ended.result) == ("completed", {"seen": 55})
    assert await client.contracts() == [ended]
    contract = verify(await client.history(id), await client.root_key(), Module)
    assert contract.standing.outcome == "completed"
    events = [*await client.session_events(ended.session_id), *await client.messages(id)]
    spans = {each.span_id for each in events}
    assert [each.type for each in events if each.causality_id not in spans] == ["ContractProposed", "ContractSuspended"]
