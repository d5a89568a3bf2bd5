"""One atespace on a real node, with agents that run in the test's own event loop."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack, aclosing, contextmanager

import aiohttp
import pytest

from roost.relay import Agent, Intent, RelayClient, Role
from roost_domain.errors import RoostError
from tests.relay.hands import Hand, new_key
from tests.support.waiting import until

LIMITS = {"actuator_safety_limits": {"min_angle": -45, "max_angle": 45}}


async def seat_of(agent, view):
    def seats():
        return [each for each in agent.contracts if each.id == view.contract_id and each.view.round >= view.round]

    return (await until(lambda: [each for each in seats() if each.view.state == view.state]))[0]


@contextmanager
def refused(code, match=None):
    with pytest.raises(RoostError, match=match) as caught:
        yield
    assert caught.value.code == code, caught.value


class World(AsyncExitStack):
    def __init__(self, node, atespace):
        super().__init__()
        self.node = node
        self.atespace = atespace
        self.url = node.env["RELAY_NODE"]

    async def __aenter__(self):
        self.client = self.client_for(self.node.token)
        self.http = await self.enter_async_context(aiohttp.ClientSession())
        return self

    def client_for(self, token, url=None):
        client = RelayClient(url or self.url, token, atespace=self.atespace, retry_seconds=90)
        self.push_async_callback(client.close)
        return client

    def agent(self, name, key=None, **options):
        """Not yet running."""
        options = {"node": self.url, "token": self.node.token, "atespace": self.atespace} | options
        return Agent(name, key or new_key(), **options)

    async def start(self, *agents):
        for agent in agents:
            await self.enter_async_context(agent)

    async def token(self, *roles, atespace=None, **fields):
        """Its `name` and its `token`."""
        return await asyncio.to_thread(self.node.new_token, roles, [atespace or self.atespace], **fields)

    async def call(self, method, path, token=..., headers=None, **options):
        """The node's status, and its body."""
        token = self.node.token if token is ... else token
        headers = ({"Authorization": f"Bearer {token}"} if token else {}) | (headers or {})
        async with self.http.request(method, self.url + path, headers=headers, **options) as answer:
            return answer.status, await (answer.json() if answer.content_type.endswith("json") else answer.read())

    async def hand(self, name, function, client=None, **capability):
        """A member with no SDK and no link."""
        hand = Hand(f"{self.atespace}/{name}", function, **capability)
        await (client or self.client).admit(
            name, hand.key.public_key(), capabilities=[hand.capability], session=hand.signer.certificate
        )
        return hand

    async def post(self, envelope, token=...):
        """The reason for which the node dropped it, if it did. The answer never tells."""
        before = await self.drop_counts()
        assert await self.call("POST", "/v1/envelopes", token, data=envelope) == (204, b"")
        return " ".join((await self.drop_counts() - before).elements()) or None

    async def drop_counts(self):
        return Counter((await self.client.drops()).counts)

    async def reaches(self, id, holds):
        """The contract, once `holds` is true of it."""
        async with aclosing(self.client.watch(id)) as views, asyncio.timeout(120):
            async for view in views:
                if holds(view):
                    return view
        raise AssertionError(f"it ended as {view.outcome}: {view.reason}")

    async def established(self, intent, **fields):
        id = (await self.client.propose(intent, **fields)).contract_id
        return await self.reaches(id, lambda view: view.state == "ESTABLISHED")

    async def define(self, name, *functions, **fields):
        """An intent whose roles are named for their functions."""
        roles = [Role(name=each, function=each) for each in functions]
        return await self.client.define_intent(Intent(name=name, roles=roles, **fields))

    def sink(self, name="sink", key=None, handler=None, constraints=None, **options):
        """An agent that notes each message's `n` in its `got`, once `handler` has returned."""
        agent = self.agent(name, key, **options)
        agent.got = []

        @agent.capability("sink", constraints=constraints)
        async def take(message):
            if handler:
                await handler(message)
            agent.got.append(message.data["n"])

        return agent

    def source(self, key=None, **options):
        agent = self.agent("source", key, **options)
        agent.declare("source")
        return agent

    async def piped(self, source, *others, **fields):
        """Starts them, and gives the source's side of an established contract with a sink."""
        await self.define("pipe", "source", "sink")
        await self.start(source, *others)
        return await seat_of(source, await self.established("pipe", **fields))

    async def piped_by_hand(self, sink, **fields):
        """A source with no SDK, and its established contract with the sink."""
        await self.define("pipe", "source", "sink")
        await self.start(sink)
        hand = await self.hand("source", "source", constraints={"max_latency_ms": 10})
        view = await self.client.propose("pipe", **fields)
        assert await self.post(hand.says(view, "accept")) is None
        return hand, await self.reaches(view.contract_id, lambda view: view.state == "ESTABLISHED")

    async def restart_node(self, how=None, env=None):
        await asyncio.to_thread(self.node.stop, "contracts", how)
        await asyncio.to_thread(self.node.start, "contracts", env=env)
