"""How fast agents agree, and what a message costs beside bare JetStream: `just bench relay`."""

import argparse
import asyncio
import os
import time

from benchmarks import figures, relay_edge, relay_resources
from benchmarks.relay_parties import running_parties
from roost.relay import Agent
from roost_worker.sandbox.processes import cpu_seconds
from tests.support.stack import scratch_stack


async def measure(stack, options):
    env = stack.env
    vision, established = Agent("vision", node=env["RELAY_NODE"], token=env["AX_TOKEN"]), asyncio.Queue()
    vision.declare("detect_objects", constraints={"max_latency_ms": 50})
    vision.on_established(established.put)

    async def agree():
        began = time.monotonic()
        await vision.propose("dynamic_tracking", quorum=3)
        return await established.get(), time.monotonic() - began

    async with running_parties(stack, env["RELAY_NODE"], env["RELAY_NODE"]) as hops, vision:
        node, agreements, beside = stack.pid("contracts"), [], []
        contract, _ = await agree()  # The first compiles the module.
        before = cpu_seconds(node)
        for _ in range(options.contracts):
            other, seconds = await agree()
            await vision.client.cancel(other.id)
            await asyncio.sleep(0.3)  # The projector's batch passes meanwhile.
            agreements.append(seconds)
            beside.append(await hops.bare())
        agreeing, before = (cpu_seconds(node) - before) / options.contracts, cpu_seconds(node)
        baseline, relayed = await hops.in_turns(contract, options.messages)
        relaying = (cpu_seconds(node) - before) / options.messages / 2

    figures.heading()
    figures.row("Baseline: 1 KB over two JetStream hops", baseline)
    figures.row("Relay: 1 KB from vision to actuator", relayed, baseline)
    figures.target("Two Relay hops / two JetStream hops", figures.ratio(relayed, baseline), at_most=3)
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
    options = parser.parse_args()
    with scratch_stack(workers=0) as stack:
        stack.up()
        asyncio.run(measure(stack, options))
    if not options.hub_only:
        for other in (relay_resources, relay_edge):
            print()
            other.main()


if __name__ == "__main__":
    main()
