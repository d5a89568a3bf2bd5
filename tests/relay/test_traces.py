"""Traces through the api, of contracts with real agents, and of events that cause each other across sessions."""

import asyncio
import json
import random
import secrets
import signal
from contextlib import aclosing

import pytest

from roost.client import Client
from roost_domain.relay.contract import STEPS
from roost_domain.tasks import commands
from roost_domain.tasks.evolve import TASK
from roost_domain.tasks.resource import Task
from roost_domain.traces.captions import CONTRACT_STEPS
from roost_platform.bus import Bus
from roost_platform.commits import open_log
from roost_platform.repository import Cause, Origin, Repository
from tests.relay.world import refused, seat_of
from tests.support.stack import BIN
from tests.support.waiting import until

SERVICE = Cause.service("test")


@pytest.fixture
async def client(world):
    return await connect(world, world.node.token)


async def connect(world, token):
    return await world.enter_async_context(await Client.connect(world.node.server, token, world.atespace))


@pytest.fixture
async def change(world):
    """Creates or edits a task, for any cause, and gives the event."""
    bus = await Bus.connect(world.node.service_settings, "test")
    world.push_async_callback(bus.close)
    tasks = Repository(await open_log(bus), TASK)

    async def apply(name, cause=None, atespace=world.atespace):
        meta = {"name": name, "atespace": atespace, "labels": {"edit": secrets.token_hex(4)}}
        why = SERVICE.after(Origin(cause.session_id, cause.span_id)) if cause else Cause.user("ops")
        return (await tasks.execute((atespace, name), commands.Apply(Task(metadata=meta, spec={})), why)).head.events[0]

    return apply


def spans(events):
    return [each.span_id for each in events]


async def heard(world):
    """Every event and message of the atespace's sessions by span, from NATS and not from the trace's own sources."""
    bus, events = await Bus.connect(world.node.service_settings, "test"), {}
    world.push_async_callback(bus.close)

    def hear(message):
        event = json.loads(message.data)
        events[event["span_id"]] = event

    await world.enter_async_context(bus.listening("roost.session.*", hear))
    await bus.nats.flush()
    return events


@pytest.mark.parametrize("seed", range(3))
async def test_every_event_but_a_root_has_its_cause_in_the_trace_and_every_effect_is_there(world, client, change, seed):
    chance, known = random.Random(seed), await heard(world)
    source, middle, sink = world.source(), world.agent("middle"), world.sink()

    @middle.capability("middle")
    async def pass_on(message):
        other = chance.choice([each for each in middle.contracts if each.id in ids])  # Often in another session.
        await other.send(message.data)

    await world.define("line", "source", "middle", "sink")
    await world.start(source, middle, sink)
    events, seats, ids, sent = [await change(f"t{number}") for number in range(3)], [], [], 0
    for step in range(40):
        cause = chance.choice(events)
        if step % 14 == 0:
            joined = {"session_id": cause.session_id} if chance.random() < 0.5 else {}
            view = await world.established("line", causality_id=cause.span_id, **joined)
            seats.append(await seat_of(source, view))
            await seat_of(middle, view)
            ids.append(view.contract_id)
            events += (await world.client.session_events(view.session_id))[-2:]
        elif chance.random() < 0.5:
            await chance.choice(seats).send({"n": (sent := sent + 1)})
        else:
            events.append(await change(f"t{chance.randrange(6)}", cause if chance.random() < 0.8 else None))
    await until(lambda: len(sink.got) == sent)
    await until(lambda: sum(each["type"] == "MessageSent" for each in known.values()) == 2 * sent)

    def causes(span):
        return [span, *causes(known[span]["causality_id"])] if span else []

    crossings = 0
    for session in {each.session_id for each in events}:
        trace = await client.trace(session)
        assert not trace.warnings and len(set(spans(trace.events))) == len(trace.events)
        for each in trace.events:
            assert each.causality_id == ("" if each.parent is None else trace.events[each.parent].span_id), each
        own = {span for span, each in known.items() if each["session_id"] == session}
        effects = {span for span, each in known.items() if each["type"] != "MessageSent" and own & set(causes(span))}
        assert {cause for span in own | effects for cause in causes(span)} <= set(spans(trace.events))
        crossings += sum(each.session_id != session for each in trace.events)
    assert crossings > 5
    for span in chance.sample(sorted(span for span, each in known.items() if each["causality_id"]), 10):
        chain = await client.why(span, within=known[span]["session_id"])
        assert spans(chain.events) == causes(span)[::-1]


async def test_a_trace_has_no_event_that_is_neither_its_own_nor_a_cause_nor_an_effect(client, change):
    other = await change("other")
    before = await change("other", other)
    await change("other", before)
    own = await change("own")
    caused = await change("own", before)
    effect = await change("other", own)
    await change("other")
    assert spans((await client.trace("own")).events) == spans([other, before, caused, own, effect])


async def test_a_token_sees_only_its_atespaces(world, client, change):
    root = await change("root")
    hidden_space = world.atespace + "-hidden"
    hidden = await change("hidden", root, hidden_space)
    last = await change("root", hidden)
    assert spans((await client.trace("root")).events) == spans([root, hidden, last])

    made = await world.token("read")
    reader = await connect(world, made["token"])
    assert spans((await reader.trace("root")).events) == spans([root, last])
    assert spans((await reader.why(last.span_id)).events) == spans([last])
    assert spans(await reader.list_audit(principal="ops")) == spans([root])
    with refused("not_found"):
        await reader.get_event(hidden.span_id)
    with refused("not_found"):
        await reader.trace("hidden", atespace=hidden_space)
    with refused("forbidden"):
        await reader.list_audit(atespace=hidden_space)

    (creation,) = [each for each in await client.list_audit(principal="operator") if each.name == made["name"]]
    assert (creation.type, creation.summary) == ("TokenCreated", f"read in {world.atespace}")
    assert list((await client.get_event(creation.id)).data) == ["grant"]
    with refused("not_found"):
        await (await connect(world, (await world.token("read", atespace="*"))["token"])).get_event(creation.id)


async def test_a_long_session_gives_its_newest_events_and_then_older_ones(world, client, change):
    events = [await change("long")]
    events += [await change("long", events[0]) for _ in range(6)]
    newest = await client.trace("long", limit=3)
    assert newest.truncated and spans(newest.events) == spans(events[4:]) and events[4].span_id in newest.warnings[0]
    older = await client.trace("long", limit=4, before=events[4].span_id)
    assert not older.truncated and spans(older.events) == spans(events[:4])

    asked = [await change("long") for _ in range(4)]
    pages = await asyncio.to_thread(list, world.node.pages(f"/v1/audit?atespace={world.atespace}&limit=2"))
    assert [[each["id"] for each in page] for page in pages] == [
        [each.id for each in page] for page in (asked[:1:-1], asked[1::-1], events[:1])
    ]


async def test_following_gives_each_event_and_message_once_also_across_a_restart(world, client, change):
    seat = await world.piped(world.source(), world.sink())
    await change("bystander")
    seen = []

    async def follow():
        async with aclosing(client.watch_trace(seat.id)) as events:
            async for event in events:
                seen.append(event)

    following = asyncio.create_task(follow())
    world.callback(following.cancel)
    await until(lambda: seen)
    for n in range(260):  # More than a page.
        await seat.send({"n": n})
    effect = await change("bystander", seen[0])
    await until(lambda: sum(each.type == "MessageSent" for each in seen) == 260 and effect.span_id in spans(seen))
    await asyncio.to_thread(world.node.stop, "api")
    await asyncio.to_thread(world.node.start, "api")
    await change("bystander", effect)
    await seat.send({"n": 260})
    await seat.complete()
    await until(lambda: "ContractTerminated" in [each.type for each in seen])
    whole = spans((await client.trace(seat.id)).events)
    await until(lambda: len(seen) >= len(whole))
    assert sorted(spans(seen)) == sorted(whole)


async def test_without_the_node_a_trace_has_the_records_and_says_what_is_missing(world, client):
    seat = await world.piped(world.source(), world.sink())
    await seat.send({"n": 1})
    assert "MessageSent" in [each.type for each in (await client.trace(seat.id)).events]
    await asyncio.to_thread(world.node.stop, "contracts")
    try:
        trace = await client.trace(seat.id)
    finally:
        await asyncio.to_thread(world.node.start, "contracts")
    assert trace.events[-1].type == "ContractEstablished" and "does not answer" in trace.warnings[0]


async def test_ax_trace_finds_draws_explains_and_follows(world, client, change):
    def ax(*words):
        return asyncio.to_thread(world.node.ax, "trace", "-a", world.atespace, *words, check=False)

    hostile = "orders/\x1b[2J7"
    handle = await client.start_workflow("Order", id="orders/7", task_queue="q")
    await handle.terminate(reason=hostile)
    started = (await client.trace("orders/7")).events[0]
    created = await change("twin", started)
    await client.start_workflow("Twin", id="twin", task_queue="q")

    tree = (await ax("workflow", "orders/7")).stdout.splitlines()
    assert tree[0].startswith(f"Session {started.session_id}") and len(tree) == 4
    assert tree[1].endswith("WorkflowStarted  workflow/orders/7  by operator  Order")
    assert created.span_id in tree[2] and tree[2].endswith("↳ TaskCreated  task/twin")
    assert tree[3].endswith("orders/\\x1b[2J7")
    why = json.loads((await ax("--why", created.span_id, "-o", "json")).stdout)
    assert [each["span_id"] for each in why["events"]] == spans([started, created])
    assert "write task/twin or workflow/twin" in (await ax("twin")).stderr
    for call, code, match in [
        (lambda: client.trace("nobody"), "not_found", "no task, workflow, contract, approval or session 'nobody'"),
        (lambda: client.trace("task/x.*"), "not_found", "no task"),
        (lambda: client.why("../tokens"), "invalid", "not an event's id"),
        (lambda: client.why("0" * 16), "not_found", "also name the contract"),
    ]:
        with refused(code, match):
            await call()

    command = BIN / "ax", "trace", "-f", "task/twin", "-a", world.atespace
    process = await asyncio.create_subprocess_exec(*command, env=world.node.environment() | world.node.env, stdout=-1)
    try:
        async with asyncio.timeout(120):
            assert [(await process.stdout.readline()).decode().rstrip() for _ in tree] == tree
            edit = await change("twin", created)
            line = (await process.stdout.readline()).decode()
        assert edit.span_id in line and line.endswith(f"TaskConfigured  task/twin  (caused by {created.span_id})\n")
    finally:
        process.send_signal(signal.SIGINT)
        await process.wait()


def test_every_step_of_a_contract_has_a_caption():
    assert set(CONTRACT_STEPS) == {step.__name__ for step in STEPS}
