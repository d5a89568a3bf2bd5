"""Contracts across a hub and two edge nodes. Node a carries on when it is cut off, and node b does not.

A process that stalls looks like a partition, so any call may be refused for a while, and a hold may come at any time.
"""

import asyncio
import itertools
import json
import subprocess
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import pytest

from roost.errors import RoostError
from roost.relay import ContractEndedError
from roost_domain.relay.history import verify
from roost_domain.relay.identity import private_pem
from roost_platform.auth import token_hash
from roost_platform.background import persistently
from roost_platform.relay.copies import COPY_PREFIX
from roost_platform.relay.wasm import Module
from roost_platform.streams import Stream, stream_of
from tests.projector.rig import running_rig, unique
from tests.relay import wat
from tests.relay.edges import Edge, connected
from tests.relay.world import LIMITS, new_key
from tests.support.ports import reserved_ports
from tests.support.stack import BIN, clean_environment
from tests.support.waiting import until

HOLD, RELEASE = {"command": "hold", "duration_ms": 5000}, {"command": "release_hold"}


@pytest.fixture(scope="module")
def node():
    """A hub of its own, since edge nodes stay in its digest for good."""
    with running_rig() as rig:
        rig.start("contracts")
        yield rig


@pytest.fixture(scope="module")
def edges(node, tmp_path_factory):
    tolerant = "--enable-partition-tolerance"
    with (
        Edge(node, tmp_path_factory.mktemp("a"), unique("a"), tolerant, "--enable-fragmentation") as a,
        Edge(node, tmp_path_factory.mktemp("b"), unique("b"), env={"ROOST_RECORDS_BYTES": "1"}) as b,
    ):
        for each in [a.start(wait=False), b.start(wait=False)]:
            each.ready()
        yield a, b


@pytest.fixture
def a(edges):
    yield edges[0]
    edges[0].cable.heal()
    print(edges[0].log()[-6000:])


@pytest.fixture
def b(edges):
    yield edges[1]
    edges[1].cable.heal()
    print(edges[1].log()[-6000:])


class Tracking:
    """The three agents, each on the node at its URL."""

    def __init__(self, world, vision, planner, actuator):
        self.world, self.heard = world, []
        self.after_move = None
        self.vision, self.planner = world.agent("vision", node=vision), world.agent("planner", node=planner)
        self.actuator = world.agent("actuator", node=actuator)
        self.vision.declare("detect_objects", constraints={"max_latency_ms": 50})

        @self.planner.capability("plan_path")
        async def plan(message):
            return message.data

        @self.actuator.capability("actuate", constraints=LIMITS)
        async def move(message):
            self.heard.append(message.data)
            if self.after_move and "n" in message.data:
                await self.after_move(message)

    @property
    def moves(self):
        return [each["n"] for each in self.heard if "n" in each]

    @property
    def commands(self):
        return [each for each in self.heard if "command" in each]

    async def agree(self, client, **fields):
        request_id = unique("request")

        async def propose():
            try:
                return await client.propose("dynamic_tracking", request_id=request_id, **fields)
            except RoostError as error:  # On a loaded machine, a node can seem cut off for a moment.
                assert error.code in ("ERR_CONTRACT_LOCKED", "no_match"), error

        self.id = (await until(propose)).contract_id
        if client is self.world.client:  # Or the hub would run its fallback for ever.
            self.world.push_async_callback(client.cancel, self.id)
        await client.wait(self.id, "ESTABLISHED")
        for agent in (self.actuator, self.planner, self.vision):
            seat = await until(lambda agent=agent: self.seat(agent))
        return seat

    def seat(self, agent):
        return next((it for it in agent.contracts if (it.id, it.view.state) == (self.id, "ESTABLISHED")), None)

    async def held(self, times=1):
        """From now on, and with no release between."""
        seen = len(self.commands)
        await until(lambda: self.commands[seen:][-times:] == [HOLD] * times)


async def brought_to(state, home, id, change):
    """A change that was refused as out of reach may have been made, so the home is asked before each try."""

    async def is_there():
        if (await home.contract(id)).state == state:
            return True
        try:
            await change()
        except RoostError as error:
            assert error.status in (409, 503), error

    await until(is_there)


async def proven(client, id):
    """How its history ends. While the home is out of reach, the hub's copy answers, and that may be behind."""

    async def outcome():
        return verify(await client.history(id), await client.root_key(), Module).standing.outcome

    return await until(outcome)


def copy_of(bus, edge):
    return Stream(bus, f"relay-{edge.name}", COPY_PREFIX + edge.name)


async def all_of(stream, subjects=">"):
    found, subjects = [], f"{stream.prefix}.{subjects}"
    while more := await persistently(partial(stream.read, subjects, found[-1].sequence if found else 0)):
        found += more
    return found


async def test_a_contract_spans_three_nodes_and_any_of_them_shows_commands_and_proves_it(world, a, b):
    agents = Tracking(world, a.url, world.url, b.url)
    await world.start(agents.vision, agents.planner, agents.actuator)
    clients = [world.client_for(world.node.token, url) for url in (a.url, world.url, b.url)]
    camera = await agents.agree(clients[0])
    assert agents.id.startswith(f"ct-{a.name}-")
    for n, angle in enumerate([10, 60, -20]):
        await camera.send({"n": n, "angle": angle})
    await until(lambda: 2 in agents.moves)
    assert agents.moves == [0, 2]
    await agents.actuator.contracts[0].publish({"at": -20})
    assert await persistently(agents.planner.contracts[0].states) == {"actuator": {"at": -20}}

    await brought_to("SUSPENDED", clients[0], agents.id, lambda: clients[2].request_review(agents.id))
    await until(lambda: agents.planner.contracts[0].view.state == "SUSPENDED")
    for n in range(3, 30):
        await camera.send({"n": n})
    assert agents.moves == [0, 2]
    await brought_to("ESTABLISHED", clients[0], agents.id, lambda: clients[2].decide_review(agents.id, approved=True))
    with suppress(ContractEndedError):  # The end can overtake its receipt.
        await camera.complete("done")
    assert agents.moves == [0, *range(2, 30)]

    for client in clients:
        assert (await client.wait(agents.id)).result == "done"
        assert await proven(client, agents.id) == "completed"
        assert len(await client.messages(agents.id)) == 30 + 29

    async def listed():
        return [each.outcome for each in await clients[2].contracts()] == ["completed"]

    await until(listed)
    await until(lambda: not agents.actuator.contracts)


async def test_a_cut_off_node_carries_on_across_a_restart_and_its_records_arrive_once(world, a):
    agents = Tracking(world, a.url, a.url, a.url)
    await world.start(agents.vision, agents.planner, agents.actuator)
    local = world.client_for(world.node.token, a.url)
    camera = await agents.agree(local)
    await camera.send({"n": 0})
    await until(lambda: world.client.session_events(camera.view.session_id))

    a.cable.cut()
    with pytest.raises(RoostError) as refused:
        await local.propose("dynamic_tracking")
    assert (refused.value.status, refused.value.code) == (409, "ERR_CONTRACT_LOCKED")
    await camera.send({"n": 1})
    await asyncio.to_thread(a.stop)
    await asyncio.to_thread(a.start)
    await camera.send({"n": 2})
    with suppress(ContractEndedError):
        await camera.complete()
    assert agents.moves == [0, 1, 2]
    assert (await local.node()).cut_off
    ended = await local.contract(agents.id)
    assert (ended.outcome, (await world.client.contract(agents.id)).outcome) == ("completed", None)

    a.cable.heal()

    async def records():
        events = await world.client.session_events(ended.session_id)
        return events if events and events[-1].type == "ContractTerminated" else None

    assert [each.data["sequence"] for each in await until(records)] == list(range(1, ended.records + 1))
    async with a.bus() as own, connected(world.node.service_settings) as hub:
        kept, copied = await all_of(stream_of(own, "relay", a.name)), await all_of(copy_of(hub, a))
    assert [each.data for each in copied if ".contract." in each.subject] == [
        each.data for each in kept if ".contract." in each.subject
    ]


async def test_the_actuators_node_holds_it_when_the_home_is_out_of_reach_and_no_message_is_lost(world, a):
    agents = Tracking(world, world.url, world.url, a.url)
    await world.start(agents.vision, agents.planner, agents.actuator)
    camera = await agents.agree(world.client, fallback_strategy="degrade_to_hold_position")
    await camera.send({"n": 0})
    await until(lambda: agents.moves)

    a.cable.cut()
    await camera.send({"n": 1})
    await agents.held(2)
    assert agents.moves == [0]
    a.cable.heal()
    await until(lambda: len(agents.moves) > 1)
    assert agents.heard[agents.heard.index({"n": 1}) - 1] == RELEASE
    await camera.send({"n": 2})
    await until(lambda: 2 in agents.moves)
    assert agents.moves == [0, 1, 2]

    async def logged():
        events = await world.client.session_events(camera.view.session_id)
        return [each.type for each in events if each.data.get("node") == a.name][:2]

    await until(lambda: _is(logged(), ["FallbackEngaged", "FallbackReleased"]))


async def _is(awaitable, value):
    return await awaitable == value


async def test_without_the_flag_a_cut_off_node_stops_its_contracts_until_it_is_back(world, b):
    agents = Tracking(world, b.url, b.url, b.url)
    await world.start(agents.vision, agents.planner, agents.actuator)
    local = world.client_for(world.node.token, b.url)
    camera = await agents.agree(local, fallback_strategy="degrade_to_hold_position")

    b.cable.cut()
    await agents.held(2)  # By now it has read all that came before the cut.
    await until(lambda: _is_cut_off(local))
    sending = asyncio.create_task(camera.send({"n": 0}))
    await agents.held()
    assert not sending.done() and not agents.moves
    b.cable.heal()
    await sending
    await until(lambda: agents.moves == [0])


async def _is_cut_off(client):
    return (await client.node()).cut_off


async def test_a_silent_party_brings_a_hold_until_it_or_a_substitute_is_back(world, a, b):
    agents, key = Tracking(world, a.url, world.url, b.url), new_key()

    def camera(name, key, url):
        agent = world.agent(name, key, node=url)
        agent.declare("detect_objects", constraints={"max_latency_ms": 50})
        return agent

    async def moves(agent, n):
        await (await until(lambda: agents.seat(agent))).send({"n": n})
        await until(lambda: n in agents.moves)
        assert agents.heard[agents.heard.index({"n": n}) - 1] == RELEASE

    agents.vision = camera("vision", key, a.url)
    await world.start(agents.planner, agents.actuator)
    async with agents.vision:
        await agents.agree(world.client, fallback_strategy="degrade_to_hold_position")
    await agents.held(2)
    async with camera("vision", key, a.url) as again:
        await moves(again, 0)
    await agents.held(2)
    await world.start(substitute := camera("spare", None, world.url))
    await moves(substitute, 1)
    assert agents.moves == [0, 1]


async def test_the_restart_of_a_node_whose_party_has_not_come_back_releases_no_hold(world, a):
    agents = Tracking(world, a.url, world.url, world.url)
    await world.start(agents.planner, agents.actuator)
    async with agents.vision:
        await agents.agree(world.client, fallback_strategy="degrade_to_hold_position")
        await asyncio.to_thread(a.stop)
    await agents.held(2)
    seen = len(agents.commands)
    await asyncio.to_thread(a.start)

    async def has_spoken():
        return (a.name, "online") in [(each.name, each.status) for each in await world.client.nodes()]

    await until(has_spoken)
    await agents.held()
    assert RELEASE not in agents.commands[seen:]


async def test_a_hold_reaches_an_actuator_whose_handler_waits_to_send_to_a_node_out_of_reach(world, a):
    agents = Tracking(world, a.url, world.url, world.url)
    await world.start(agents.vision, agents.planner, agents.actuator)

    async def report(message):
        a.cable.cut()
        await message.contract.send({}, to="vision")

    agents.after_move = report
    camera = await agents.agree(world.client, fallback_strategy="degrade_to_hold_position")
    sending = asyncio.create_task(camera.send({"n": 0}))  # The cut can take its receipt.
    await until(lambda: agents.moves)
    await agents.held()
    assert agents.actuator.contracts[0]._channels["vision"].locked()
    a.cable.heal()
    await sending


async def test_a_users_own_fallback_is_fetched_by_its_hash_and_run_on_the_actuators_node(world, a):
    brake = {"type": "command", "role": "actuator", "data": {"command": "brake"}}
    code = wat.answering({"state": {"engaged": True}, "effects": [brake]})
    module = await world.client.upload_module("brake", code)
    agents = Tracking(world, world.url, world.url, a.url)
    await world.start(agents.planner, agents.actuator)
    async with agents.vision:
        await agents.agree(world.client, fallback_strategy=f"sha256:{module.hash}")
    await until(lambda: agents.commands)
    assert agents.commands[0] == {"command": "brake"}
    async with a.bus() as bus:
        assert [each.data for each in await all_of(stream_of(bus, "modules", a.name), module.hash)] == [code]


async def test_a_token_made_or_revoked_at_the_hub_takes_effect_at_the_edge(world, a):
    made = await world.token("read")

    async def status():
        headers = {"Authorization": f"Bearer {made['token']}"}
        async with world.http.get(f"{a.url}/v1/node", headers=headers) as answer:
            return answer.status

    await until(lambda: _is(status(), 200))
    revoked = await asyncio.to_thread(world.node.api, "DELETE", f"/v1/tokens/{made['name']}")
    assert revoked.status < 300, revoked.text
    await until(lambda: _is(status(), 401))


async def _passing(sender, listener, allowed, others):
    """Those that get across. `allowed` goes last, so once that has come the others have had their chance."""
    heard = set()

    async def hear(message):
        if message.data == b"marker":
            heard.add(message.subject)

    async def has_come():
        for subject in (*others, allowed):
            await sender.nats.publish(subject, b"marker")
        return allowed in heard

    for subject in (*others, "roost.>", allowed):
        await listener.nats.subscribe(subject, cb=hear)
    for _ in range(2):  # The first shows that the subscriptions have arrived.
        heard.discard(allowed)
        await until(has_come)
    return heard


async def test_an_edge_nodes_nats_carries_its_own_subjects_and_no_others(world, a, b):
    private = ["roost.marker", "roost.session.marker", "roost.stored.marker", "_INBOX.marker"]
    private += [f"roost.node.{b.name}.hub.marker", f"roost.node.hub.{b.name}.marker", f"roost.copy.{b.name}.marker"]
    to_it, from_it = f"roost.node.{a.name}.hub.marker", f"roost.node.hub.{a.name}.marker"
    async with a.bus() as own, connected(world.node.service_settings) as hub:
        assert await _passing(hub, own, to_it, private) == {to_it}
    stored = ["roost.log.token.marker.1", "roost.relay-hub.member.marker.1", "roost.kept-hub.marker"]
    async with a.bus() as own, connected(world.node.service_settings) as hub:
        assert await _passing(own, hub, from_it, private + stored) == {from_it}


async def test_what_an_edge_node_should_not_write_makes_no_token_and_does_not_stall_the_projector(world, a):
    real, name, session = await world.token("read"), unique("made-up"), uuid.uuid4().hex
    token, id = f"roost_{name}_{'0' * 64}", f"ct-{a.name}-{'0' * 20}"

    def commit(**fields):
        event = {"id": uuid.uuid4().hex, "type": "Nonsense", "version": 1, "time": datetime.now(UTC).isoformat()}
        event |= {"principal": "nobody", "session_id": session, "span_id": "1", "causality_id": "", "data": {}}
        return json.dumps({"events": [event | fields], "previous": 0, "base": 0})

    async with a.bus() as bus, connected(world.node.service_settings) as hub:
        own, log = stream_of(bus, "relay", a.name), Stream(hub, "log")
        created = (await all_of(log, f"token.{real['name']}.*"))[0].data.decode().replace(real["name"], name)
        written = {
            f"token.{name}.1": created.replace(token_hash(real["token"]), token_hash(token)),
            f"contract.{id}.1": "not JSON",
            f"contract.{id}.2": commit(version=2**40),
            f"contract.ct-hub-{'0' * 20}.1": commit(),
            f"contract.{id}.3": commit(type="Last", data={"text": "\0"}),
        }
        try:
            for subject, text in written.items():
                headers = {"Nats-Msg-Id": unique("once")}
                await persistently(partial(own.append, f"{own.prefix}.{subject}", text.encode(), headers))
            assert [each.type for each in await until(lambda: world.client.session_events(session))] == ["Last"]
            assert not await all_of(log, f"token.{name}.*")
            assert (await world.call("GET", "/v1/node", token))[0] == 401
        finally:  # Later tests compare the two.
            for stream, subject in itertools.product((own, log), written):
                await persistently(partial(stream.purge, f"{stream.prefix}.{subject}"))


async def test_a_wrong_root_a_key_that_was_not_admitted_and_a_revoked_node_are_refused(world, tmp_path):
    keys = {name: new_key() for name in ("misled", "unknown", "revoked")}
    for name in ("misled", "revoked"):
        await world.client.admit_node(f"{name}-{world.atespace}", keys[name].public_key())
    await world.client.revoke_node(f"revoked-{world.atespace}")

    def refusal(name, *flags):
        (key := tmp_path / f"{name}.pem").write_bytes(private_pem(keys[name]))
        with reserved_ports() as port:
            command = [BIN / "relay-cli", "node", "up", "--key", key, "--bootstrap", world.url, "--port", str(port)]
            command += ["--dir", tmp_path / name, *flags]
            ended = subprocess.run(command, env=clean_environment(), capture_output=True, text=True, timeout=150)
        assert ended.returncode and not (tmp_path / name / "membership.json").exists()
        return ended.stderr

    asked = [("misled", "--root", f"sha256:{'0' * 64}"), ("unknown",), ("revoked",)]
    misled, unknown, revoked = await asyncio.gather(*(asyncio.to_thread(refusal, *each) for each in asked))
    assert "check --bootstrap and --root" in misled
    assert "no node has been admitted with this key" in unknown
    assert "is revoked" in revoked


async def test_past_its_bound_a_node_forgets_only_ended_contracts_that_the_hub_holds(world, b):
    agents, local, ids = Tracking(world, b.url, b.url, b.url), world.client_for(world.node.token, b.url), []
    await world.start(agents.vision, agents.planner, agents.actuator)
    for _ in range(3):
        ids.append((await agents.agree(local)).id)
    still_open, copied, uncopied = ids
    async with b.bus() as bus, connected(world.node.service_settings) as hub:
        own, copy = stream_of(bus, "relay", b.name), copy_of(hub, b)

        async def has_ended_in(stream, id):
            return any(b"ContractTerminated" in each.data for each in await all_of(stream, f"contract.{id}.*"))

        await local.cancel(copied)
        await until(lambda: has_ended_in(Stream(hub, "log"), copied))
        world.push_async_callback(world.client.admit_node, b.name, b.key.public_key())  # It resumes the copying.
        await persistently(lambda: copy.set_sources([]))
        await local.cancel(uncopied)
        await until(lambda: _is(all_of(own, f"contract.{copied}.*"), []))
        # After a stall the hub resumes the copying by itself, and then this one may go too.
        assert await has_ended_in(own, uncopied) or await has_ended_in(copy, uncopied)
        assert await all_of(own, f"contract.{still_open}.*")
    assert (await local.contract(copied)).outcome == "cancelled"
    assert await proven(local, copied) == "cancelled"
