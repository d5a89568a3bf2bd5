"""How fast agents agree, and what a message costs beside bare JetStream: `just bench relay`.

Each agent is a process, and so is each party of the baseline. The baseline's hop is a publish to a stream that syncs
every write, and its delivery by a consumer. The two take turns, so that load falls on both.
"""

import argparse
import asyncio
import importlib
import multiprocessing
import os
import time

import nats
from nats.js.api import AckPolicy, ConsumerConfig

from benchmarks import figures
from roost.relay import Agent
from roost_worker.sandbox.processes import cpu_seconds
from tests.relay.world import LIMITS
from tests.support.stack import scratch_stack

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


async def measure(stack, options, processes):
    env, url = stack.env, stack.service_env["ROOST_NATS_URL"]
    connection = await nats.connect(url)
    bare = connection.jetstream()
    await bare.add_stream(name="BARE", subjects=["bare.*"])
    spawning = multiprocessing.get_context("spawn")
    arrivals, sink = spawning.Pipe(duplex=False)
    for target, given in ((relay_party, env), (bare_party, url)):
        for role in ("planner", "actuator"):
            processes.append(spawning.Process(target=target, args=(given, role, sink)))
            processes[-1].start()
            await arrival(arrivals)
    vision, established = Agent("vision", node=env["RELAY_NODE"], token=env["AX_TOKEN"]), asyncio.Queue()
    vision.declare("detect_objects", constraints={"max_latency_ms": 50})
    vision.on_established(established.put)

    async def agree():
        began = time.monotonic()
        await vision.propose("dynamic_tracking", quorum=3)
        return await established.get(), time.monotonic() - began

    async def bare_hops():
        await bare.publish("bare.planner", f"{time.monotonic():24.9f}".encode().ljust(1024))
        return await arrival(arrivals)

    async def relay_hops():
        await contract.send({"sent": time.monotonic(), "data": PADDING})
        return await arrival(arrivals)

    async with vision:
        node, agreements, beside = stack.pid("contracts"), [], []
        contract, _ = await agree()  # The first compiles the module.
        before = cpu_seconds(node)
        for _ in range(options.contracts):
            other, seconds = await agree()
            await vision.client.cancel(other.id)
            await asyncio.sleep(0.3)  # The projector's batch passes meanwhile.
            agreements.append(seconds)
            beside.append(await bare_hops())
        agreeing, before = (cpu_seconds(node) - before) / options.contracts, cpu_seconds(node)
        baseline, relayed = zip(
            *[(await bare_hops(), await relay_hops()) for _ in range(options.messages)], strict=True
        )
        relaying = (cpu_seconds(node) - before) / options.messages / 2
    await connection.close()

    figures.heading()
    figures.row("Baseline: 1 KB over two JetStream hops", baseline)
    figures.row("Relay: 1 KB from vision to actuator", relayed, baseline, target=4)
    figures.row("Baseline, between the agreements", beside)
    figures.row("Three parties agree", agreements, beside)
    median = figures.percentile(agreements, 0.5) * 1000
    print(f"Agreement takes {median:.0f} ms at the median, and its target is 50: {'met' if median < 50 else 'MISSED'}")
    print(f"node CPU: {agreeing * 1000:.1f} ms a contract, {relaying * 1000:.2f} ms a hop")
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--contracts", type=int, default=100)
    parser.add_argument("--messages", type=int, default=2000)
    parser.add_argument("--hub-only", action="store_true", help="leave out resources and edge nodes")
    options, processes = parser.parse_args(), []
    with scratch_stack(workers=0) as stack:
        stack.up()
        try:
            asyncio.run(measure(stack, options, processes))
        finally:
            for process in processes:
                process.terminate()
    if not options.hub_only:
        for name in ("relay_resources", "relay_edge"):  # They import this module.
            print()
            importlib.import_module(f"benchmarks.{name}").main()


if __name__ == "__main__":
    main()
