"""Two hops through Relay, and two through bare JetStream. The planner and the actuator of each are processes.

The baseline's hop is a publish to a stream that syncs every write, and its delivery by a consumer.
"""

import asyncio
import multiprocessing
import time
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection

import nats
from nats.js import JetStreamContext
from nats.js.api import AckPolicy, ConsumerConfig

from roost.relay import Agent
from tests.relay.world import LIMITS

PADDING = "x" * 985  # With the time beside it, the JSON is 1 KB.
CONSUMER = ConsumerConfig(ack_policy=AckPolicy.NONE)


def relay_party(env, role, arrivals):
    agent = Agent(role, node=env["RELAY_NODE"], token=env["AX_TOKEN"])

    async def forward(message):
        return message.data

    async def arrive(message):
        arrivals.send(time.monotonic() - message.data["sent"])

    if role == "planner":
        agent.capability("plan_path")(forward)
    else:
        agent.capability("actuate", constraints=LIMITS)(arrive)

    async def serve():
        async with agent:
            arrivals.send(0)
            await asyncio.Future()

    asyncio.run(serve())


def bare_party(url, role, arrivals):
    async def serve():
        stream = (await nats.connect(url)).jetstream()

        async def hear(message):
            if role == "planner":
                await stream.publish("bare.actuator", message.data)
            else:
                arrivals.send(time.monotonic() - float(message.data[:24]))

        await stream.subscribe(f"bare.{role}", cb=hear, config=CONSUMER, manual_ack=True)
        arrivals.send(0)
        await asyncio.Future()

    asyncio.run(serve())


async def arrival(pipe):
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(pipe.fileno(), ready.set)
    try:
        await asyncio.wait_for(ready.wait(), 120)
    finally:
        loop.remove_reader(pipe.fileno())
    return pipe.recv()


@dataclass
class Hops:
    stream: JetStreamContext
    arrivals: Connection

    async def bare(self):
        await self.stream.publish("bare.planner", f"{time.monotonic():24.9f}".encode().ljust(1024))
        return await arrival(self.arrivals)

    async def relayed(self, contract):
        await contract.send({"sent": time.monotonic(), "data": PADDING})
        return await arrival(self.arrivals)

    async def in_turns(self, contract, count):
        """The baseline's seconds, and Relay's. Taking turns, they bear the same load."""
        return zip(*[(await self.bare(), await self.relayed(contract)) for _ in range(count)], strict=True)


@asynccontextmanager
async def running_parties(stack, planner_node, actuator_node):
    url, spawning = stack.service_env["ROOST_NATS_URL"], multiprocessing.get_context("spawn")
    arrivals, sink = spawning.Pipe(duplex=False)
    async with await nats.connect(url) as connection:
        await connection.jetstream().add_stream(name="BARE", subjects=["bare.*"])
        with ExitStack() as parties:
            for role, node in (("planner", planner_node), ("actuator", actuator_node)):
                for target, given in ((relay_party, stack.env | {"RELAY_NODE": node}), (bare_party, url)):
                    process = spawning.Process(target=target, args=(given, role, sink))
                    process.start()
                    parties.callback(process.terminate)
                    await arrival(arrivals)
            yield Hops(connection.jetstream(), arrivals)
