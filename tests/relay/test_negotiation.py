"""From a proposal to an agreement, back again after an error, and to each kind of end."""

import asyncio
import uuid

import pytest

from roost.relay import Capability, ContractEndedError, Counter, Reject
from roost_domain.relay.history import verify
from tests.relay import wat
from tests.relay.hands import new_key
from tests.relay.rules.table import load
from tests.relay.world import refused, seat_of
from tests.support.waiting import until


async def verified(world, id):
    return verify(await world.client.history(id), await world.client.root_key(), load)


async def test_one_post_picks_the_best_agent_or_says_what_each_missed(world):
    await world.hand("quick", "detect_objects", constraints={"max_latency_ms": 50})
    await world.hand("able", "detect_objects", constraints={"max_latency_ms": 120}, context={"simd_optimized": True})
    await world.client.admit(f"not-{world.atespace}/best", new_key().public_key(), capabilities=[BEST])

    async def post(**fields):
        return await world.call(
            "POST", "/v1/contracts", json={"intent": "obstacle_detection", "atespace": world.atespace} | fields
        )

    session = uuid.uuid4()
    status, made = await post(
        quorum=1, fallback_strategy="degrade_to_hold_position", timeout_ms=300000, session_id=str(session)
    )
    assert (status, made["state"], made["session_id"], made["contract_id"][:3]) == (201, "PROPOSED", session.hex, "ct-")
    assert made["parties"][0]["member"].endswith("/quick")
    assert (await post(require_simd_optimized=True))[1]["parties"][0]["member"].endswith("/able")
    status, problem = await post(require_simd_optimized=True, require_max_latency_ms=100)
    assert (status, problem["code"]) == (409, "no_match")
    assert "quick needs simd_optimized: true, but does not declare it" in problem["detail"]
    assert "able needs max_latency_ms: 100, but declares max_latency_ms: 120" in problem["detail"]
    assert "best" not in problem["detail"]

    repeats = await asyncio.gather(*(world.client.propose("obstacle_detection", request_id="once") for _ in range(3)))
    assert len({each.contract_id for each in repeats}) == 1
    assert len(await world.client.contracts()) == 3


BEST = Capability(function="detect_objects", constraints={"max_latency_ms": 1}, context={"simd_optimized": True})


async def test_realtime_control_needs_its_header_through_the_api_too(world):
    for function in ("plan_path", "actuate"):
        await world.hand(function[:4], function, constraints={"max_latency_ms": 10})
    world.url = world.node.server
    client = world.client_for(world.node.token)
    for headers in ({}, {"X-Realtime-Priority": "low"}):
        with refused("precondition_failed", "X-Realtime-Priority: high"):
            await client.propose("realtime_control", headers=headers)
    assert (await client.propose("realtime_control", headers={"x-realtime-priority": "high"})).state == "PROPOSED"


async def test_a_quorum_goes_ahead_and_holds_data_for_a_latecomer_but_not_for_one_who_refuses(world):
    source, sink, other, ready = world.source(), world.sink(), world.agent("other"), asyncio.Event()
    other.declare("other")
    other.on_proposal(lambda _: Reject("busy"))

    @sink.on_proposal
    async def late(_):
        await ready.wait()

    await world.define("trio", "source", "sink", "other")
    await world.start(source, sink, other)
    id = (await world.client.propose("trio", quorum=1)).contract_id
    view = await world.reaches(id, lambda view: (view.state, view.parties[2].answer) == ("ESTABLISHED", "rejected"))
    assert [each.answer for each in view.parties] == ["accepted", "pending", "rejected"]
    pipe, before = await seat_of(source, view), await world.drop_counts()
    await pipe.send({"n": 1})
    await pipe.send({"n": 2}, to="other")
    assert (await world.drop_counts() - before, sink.got) == ({"not_a_party": 1}, [])
    ready.set()
    assert await until(lambda: sink.got) == [1]


async def test_a_rejection_goes_to_the_next_candidate_and_ends_the_contract_when_there_is_none(world):
    sinks = [world.sink("a"), world.sink("b")]
    sinks[0].on_proposal(lambda _: Reject("busy"))
    sinks[1].on_proposal(lambda proposal: Reject("too cheap") if proposal.terms["price"] < 5 else None)
    pipe = await world.piped(world.source(), *sinks, terms={"price": 5})
    assert pipe.view.parties[1].member == sinks[1].member
    ended = await world.client.wait((await world.client.propose("pipe", terms={"price": 1})).contract_id)
    assert (ended.outcome, ended.reason) == ("rejected", "the sink rejected, and no substitute qualifies: too cheap")
    assert (await verified(world, ended.contract_id)).standing.outcome == "rejected"


async def test_a_negotiation_expires_and_a_cancelled_contract_stops_its_parties(world):
    await world.hand("mute", "plan_path")
    expired = await world.client.wait((await world.client.propose("path_planning", timeout_ms=50)).contract_id)
    assert (await verified(world, expired.contract_id)).standing.outcome == "expired"
    assert await world.client.cancel(expired.contract_id) == expired

    pipe = await world.piped(world.source(), world.sink())
    await world.client.cancel(pipe.id, "enough")
    assert ((await pipe.ended()).outcome, pipe.view.reason) == ("cancelled", "enough")
    with pytest.raises(ContractEndedError):
        await pipe.send({"n": 1})


async def test_new_terms_in_an_established_contract_bind_the_messages_that_wait(world):
    sink, ready = world.sink(), asyncio.Event()

    @sink.on_proposal
    async def answer(proposal):
        if proposal.round > 1:
            await ready.wait()

    pipe = await world.piped(world.source(), sink)
    limits = {"actuator_safety_limits": {"min_angle": -5, "max_angle": 5}}
    await pipe.counter({"resource_requirement": {"cpu_cores": 1}} | limits)
    for n, angle in enumerate([20, 5]):
        await pipe.send({"n": n, "angle": angle})
    ready.set()
    assert await until(lambda: sink.got) == [1]


def failing_at(n, times):
    tries = []

    async def handler(message):
        tries.append(message.data["n"])
        if message.data["n"] == n and tries.count(n) <= times:
            raise RuntimeError("a-private-detail")

    handler.tries = tries
    return handler


async def test_after_an_error_a_substitute_gets_the_backlog_from_the_message_that_failed(world):
    first, second = world.sink("a", handler=failing_at(2, 99)), world.sink("b")
    pipe = await world.piped(world.source(), first, second)
    for n in range(6):
        await pipe.send({"n": n})
    await pipe.complete()
    assert (first.got, second.got, first.contracts) == ([0, 1], [2, 3, 4, 5], [])
    assert (await verified(world, pipe.id)).standing.outcome == "completed"
    assert "a-private-detail" not in (await world.client.history(pipe.id)).model_dump_json()


@pytest.mark.parametrize(("times", "got"), [(1, [0, 1, 2, 3]), (99, [0, 2, 3])], ids=["once", "poison"])
async def test_with_no_substitute_at_hand_the_party_tries_three_times_and_goes_on(world, times, got):
    handler = failing_at(1, times)
    sink = world.sink(handler=handler)
    async with world.sink("gone"):
        pass
    await until(lambda: is_offline(world, "gone"))
    pipe = await world.piped(world.source(), sink)
    for n in range(4):
        await pipe.send({"n": n})
    await pipe.complete()
    assert (sink.got, handler.tries.count(1)) == (got, min(times + 1, 3))


async def is_offline(world, name):
    return (await world.client.member(name)).status == "offline"


async def test_a_handler_that_fails_after_sending_sends_nothing_twice(world):
    source, middle, sink, fail = world.source(), world.agent("middle"), world.sink(), failing_at(0, 1)

    @middle.capability("middle")
    async def pass_on(message):
        await message.contract.send(message.data)
        await fail(message)

    await world.define("chain", "source", "middle", "sink")
    await world.start(source, middle, sink)
    pipe = await seat_of(source, await world.established("chain"))
    for n in range(2):
        await pipe.send({"n": n})
    await pipe.complete()
    assert (fail.tries, sink.got) == ([0, 0, 1], [0, 1])
    sent = await world.client.messages(pipe.id)
    spans = [each.span_id for each in sent if each.data["to"] == "middle"]
    assert [each.causality_id for each in sent if each.data["to"] == "sink"] == spans


async def test_a_party_that_no_longer_qualifies_is_lost(world):
    hand, view = await world.piped_by_hand(world.sink(), role_requirements={"source": {"max_latency_ms": 10}})
    await world.client.declare("source", Capability(function="source", constraints={"max_latency_ms": 11}))
    ended = await world.client.wait(view.contract_id)
    assert ended.outcome == "failed" and f"{hand.member} no longer qualifies" in ended.reason


async def test_parties_read_each_others_latest_state_until_the_end(world):
    sink = world.sink()
    pipe = await world.piped(world.source(), sink)
    other = await seat_of(sink, pipe.view)
    for state in ({"seen": 1}, {"seen": 2}):
        await pipe.publish(state)
    await other.publish({"ready": True})
    assert await other.states() == await pipe.states() == {"source": {"seen": 2}, "sink": {"ready": True}}
    with refused("invalid"):
        await pipe.publish({"seen": 2**60})
    await pipe.complete()
    assert await world.client.states(pipe.id) == []


async def test_a_broken_module_fails_only_its_own_step(world):
    client, sink = world.client, world.sink()
    sink.on_proposal(lambda proposal: Counter({"resource_requirement": {"cpu_cores": 1}}))
    pipe = await world.piped(world.source(), sink)
    with refused("bad_module"):
        await client.upload_module("text", b"(module)")
    await client.upload_module("traps", wat.assemble("unreachable"))
    with refused("module_failed", "it trapped"):
        await client.propose("pipe", module="traps")

    loops = await client.upload_module("loops", wat.after_the_proposal("(loop (br 0)) unreachable"))
    await client.upload_module(loops.hash, wat.assemble("unreachable"))
    id = (await client.propose("pipe", module=loops.hash)).contract_id
    await pipe.send({"n": 1})
    view = await world.reaches(id, lambda view: view.failure)
    assert view.state == "PROPOSED" and "ran out of fuel" in view.failure.reason
    assert (await client.cancel(id)).outcome == "cancelled"
    assert await until(lambda: sink.got) == [1]
    assert (await client.contract(pipe.id)).state == "ESTABLISHED"
