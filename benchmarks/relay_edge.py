"""A message's way over three edge nodes, and the traffic that the digest causes: `just bench relay_edge`.

The nodes are on loopback, and each hop passes through the hub's NATS. The baseline is that of benchmarks/relay.py, on
the hub's NATS alone. The digest's bytes are those of requests and answers, without their envelopes.
"""

import argparse
import asyncio
import os
import statistics
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise
from pathlib import Path

from benchmarks import figures
from benchmarks.relay_parties import running_parties
from roost.relay import Agent, RelayClient
from roost_cli.operator.layout import LISTENER_PORTS
from roost_domain.errors import UnauthenticatedError
from roost_domain.relay.capabilities import Capability
from tests.relay.edges import Edge
from tests.relay.world import World
from tests.support.stack import scratch_stack
from tests.support.waiting import until

TARGET_MS, TO_BEAT_MS = 30, 287
CHANGES = 3
QUIET_SECONDS = 1.2  # The hub looks at its members' presence once a second.
# No refresh comes by the clock, so all traffic is caused by the step that is being measured.
UNHURRIED = {"ROOST_TOPOLOGY_SYNC_INTERVAL": "3600", "ROOST_BOOTSTRAP_SEED_TTL": "86400"}


@contextmanager
def edge_nodes(stack, *names):
    with ExitStack() as exits:
        edges = []
        for name in names:
            directory = Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="roost-bench-")))
            edge = exits.enter_context(Edge(stack, directory, name, "--enable-fragmentation", env=UNHURRIED))
            # Straight to the hub, since the cable is a proxy in Python.
            edge.cable.ports = [stack.port + LISTENER_PORTS[each] for each in ("contracts", "nats-leaf")]
            edges.append(edge.start(wait=False))
        yield [each.ready() for each in edges]


async def end_to_end(stack, count):
    with edge_nodes(stack, "node-a", "node-b", "node-c") as (a, b, c):
        vision = Agent("vision", node=a.url, token=stack.token)
        vision.declare("detect_objects", constraints={"max_latency_ms": 50})
        async with running_parties(stack, b.url, c.url) as hops, vision:
            await settled(stack)
            await vision.propose("dynamic_tracking", quorum=3)
            (contract,) = await until(lambda: [each for each in vision.contracts if each.view.state == "ESTABLISHED"])
            assert [each.node for each in contract.view.parties] == [a.name, b.name, c.name]
            baseline, relayed = await hops.in_turns(contract, count)
    figures.heading()
    figures.row("Baseline: 1 KB over two JetStream hops", baseline)
    figures.row("Relay: 1 KB over three edge nodes", relayed, baseline)
    high = figures.percentile(relayed, 0.95) * 1000
    verdict = "met" if high < TARGET_MS else "MISSED"
    print(f"End to end takes {high:.1f} ms at p95, against {TO_BEAT_MS} to beat. Its target is {TARGET_MS}: {verdict}")
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


async def settled(stack):
    """The bytes of digests so far, once no more are passing."""
    before = None
    while (now := stack.metrics("contracts")["roost_relay_digest_bytes_total"]) != before:
        before = now
        await asyncio.sleep(QUIET_SECONDS)
    return now


def camera(latency):
    constraints = {"max_latency_ms": latency, "min_confidence": 0.8}
    return {"constraints": constraints, "context": {"os": "linux-arm64", "gpu_accelerated": True}}


async def digest_traffic(stack, sizes):
    print(f"{'Bytes, for one edge node':<26}{'digest':>10}{'first sync':>12}{'no change':>11}{'one change':>12}")
    async with World(stack, "default") as world:
        for size in sizes:
            for n in range(len(await world.client.members()), size):
                await world.hand(f"camera-{n}", "detect_objects", **camera(50))
            async with world.http.get(
                f"{world.url}/v1/digest", headers={"Authorization": f"Bearer {stack.token}"}, raise_for_status=True
            ) as answer:
                whole = len(await answer.read())
            totals = [await settled(stack)]
            with edge_nodes(stack, f"follower-{size}") as (edge,):
                totals.append(await settled(stack))
                # A node refreshes its digest when it meets a token that it does not know.
                async with RelayClient(edge.url, "roost_unknown") as stranger:
                    with suppress(UnauthenticatedError):
                        await stranger.intents()
                totals.append(await settled(stack))
                for n in range(CHANGES):
                    changed = Capability(function="detect_objects", **camera(60))
                    await world.client.declare(f"camera-{size - 1 - n}", changed)
                    totals.append(await settled(stack))
            first, idle, *changes = (after - before for before, after in pairwise(totals))
            assert first and idle and all(changes), "a step caused no sync"
            change = statistics.median(changes)
            print(f"{f'{size} members':<26}{whole:>10,}{first:>12,.0f}{idle:>11,.0f}{change:>12,.0f}", flush=True)
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


def main(arguments=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=1000)
    parser.add_argument("--members", type=int, nargs="+", default=[100, 500])
    options = parser.parse_args(arguments)
    with scratch_stack(workers=0, env=UNHURRIED) as stack:
        stack.up()
        asyncio.run(end_to_end(stack, options.messages))
        asyncio.run(digest_traffic(stack, sorted(set(options.members))))


if __name__ == "__main__":
    main(sys.argv[1:])
