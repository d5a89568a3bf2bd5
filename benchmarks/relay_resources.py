"""Twelve agents in three processes contend for one GPU: `python -m benchmarks.relay_resources`.

Each listens, answers every request, and asks again as soon as it has released. Bare JetStream appends run meanwhile.
"""

import argparse
import asyncio
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack
from itertools import pairwise

import nats

from benchmarks import figures
from roost.relay import Agent
from roost_worker.sandbox.processes import cpu_seconds
from tests.support.stack import scratch_stack

AGENTS, PROCESSES, HOLD_SECONDS = 12, 3, 0.002


def contenders(env, numbers, requests):
    """For each grant: its fence, when it was entered, left and asked for, and how long its decision took."""
    grants, latest = [], {}

    async def accept(request):
        pass

    async def contend(agent, count):
        while (await agent.client.resource("gpu-0")).listeners < AGENTS and not latest:
            await asyncio.sleep(0.05)
        for _ in range(count):
            asked = time.monotonic()
            async with agent.resource("gpu-0", priority=5) as grant:  # A deadlock ends as its timeout.
                entered = latest[agent] = time.monotonic()
                await asyncio.sleep(HOLD_SECONDS)
                grants.append((grant.fence, entered, time.monotonic(), asked, grant.decision_ms / 1000))

    async def run():
        agents = {each: Agent(f"user-{each}", node=env["RELAY_NODE"], token=env["AX_TOKEN"]) for each in numbers}
        async with AsyncExitStack() as stack, asyncio.timeout(300 + requests):
            for agent in agents.values():
                agent.on_resource_request("gpu-0")(accept)
                await stack.enter_async_context(agent)
            await asyncio.gather(*(contend(it, len(range(each, requests, AGENTS))) for each, it in agents.items()))
            while (await agent.client.resource("gpu-0")).fence < requests:  # The others still need answers.
                await asyncio.sleep(0.2)

    asyncio.run(run())
    return grants


async def measure(stack, requests=2000):
    """On a stack that is up, and whose gpu-0 has not been used."""
    connection = await nats.connect(stack.service_env["ROOST_NATS_URL"])
    bare, appends, loop = connection.jetstream(), [], asyncio.get_running_loop()
    await bare.add_stream(name="BARE_GRANTS", subjects=["bare-grants"])
    node = stack.pid("contracts")
    before = cpu_seconds(node)
    with ProcessPoolExecutor(PROCESSES, multiprocessing.get_context("spawn")) as pool:
        shares = [range(each, AGENTS, PROCESSES) for each in range(PROCESSES)]
        work = asyncio.gather(*(loop.run_in_executor(pool, contenders, stack.env, each, requests) for each in shares))
        while not work.done():
            began = time.monotonic()
            await bare.publish("bare-grants", b"x" * 800)
            appends.append((began, time.monotonic() - began))
            await asyncio.sleep(0.05)
        fences, entered, left, asked, decisions = zip(*sorted(it for each in await work for it in each), strict=True)
    cpu = (cpu_seconds(node) - before) / requests
    await connection.close()

    assert fences == tuple(range(1, requests + 1)), "a request was not granted, or a fence came twice"
    assert all(one[1] <= other[0] for one, other in pairwise(zip(entered, left, strict=True))), "two held it at once"
    passed = max(sum(other > mine for other in asked[:at]) for at, mine in enumerate(asked))
    assert passed < 4 * AGENTS, f"{passed} later requests went before one"
    baseline = [seconds for began, seconds in appends if min(asked) - 0.1 <= began <= max(left)]
    figures.heading()
    figures.row("Baseline: a JetStream append", baseline)
    figures.row("A request for the GPU is decided", decisions, baseline)
    figures.row("From a release to the next holder", [b - a for a, b in zip(left, entered[1:], strict=False)], baseline)
    share = sum(each <= 0.05 for each in decisions) / requests
    print(f"{share:.2%} were decided within 50 ms, and the target is 99.8%: {'met' if share >= 0.998 else 'MISSED'}")
    print(f"99.8% were decided within {figures.percentile(decisions, 0.998) * 1000:.0f} ms; the figure to beat is 180")
    print(f"No deadlock and no double grant. At most {passed} later requests went before any one.")
    print(f"node CPU: {cpu * 1000:.1f} ms a request; load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


def main(arguments=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=2000)
    options = parser.parse_args(arguments)
    with scratch_stack(workers=0) as stack:
        stack.up()
        asyncio.run(measure(stack, options.requests))


if __name__ == "__main__":
    main(sys.argv[1:])
