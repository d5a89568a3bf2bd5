"""`just bench density`: many counters on 8 slots, where nearly every request evicts one actor and wakes another.

They are first started and suspended one by one, which gives the bytes that an unhurried worker stores.
A request's latency includes its wait for a slot. The baseline is a loop of runsc alone, at its best concurrency.
"""

import asyncio
import json
import os
import statistics
from collections import Counter
from functools import partial

from benchmarks import figures, usage
from benchmarks.plain_runsc import PlainRunsc
from examples.density_load import SLOTS, SLOTS_EACH, WORKERS, open_load, size_options
from tests.support.snapshots import opened
from tests.support.stack import scratch_stack

LOOP_SECONDS = 6


def sandboxes_taken(stack):
    """By the value of the label `spare`."""
    taken = Counter()
    for number in range(WORKERS):
        for sample, value in stack.metrics(f"worker-{number}").items():
            if sample.startswith("roost_sandboxes_taken_total{"):
                taken[sample.split('"')[1]] += value
    return taken


async def bytes_each(stack, names):
    """Stored, with an equal share of the bases but not of the image; and raw."""
    async with opened(stack) as (tasks, store):
        states = [(await tasks.load(("default", name))).state for name in names]
        manifests = [await store.manifest(state.snapshot.manifest) for state in states]
        chunks = [chunk for manifest in manifests for chunk in manifest.chunks]
        for base in {chunk.base for chunk in chunks} - {None}:
            chunks += (await store.artifact(base)).chunks
        sizes = {blob.name: blob.size for blob in await store.blobs.list()}
    blobs = {chunk.blob for chunk in chunks} | {state.snapshot.manifest for state in states}
    raw = statistics.mean(sum(file.size for file in manifest.files.values()) for manifest in manifests)
    return sum(sizes[name] for name in blobs) / len(names), raw


def a_counters_snapshot(stack):
    labels = stack.dir.glob("workers/*/snapshots/*/snapshot.json")
    return next(path.parent for path in labels if json.loads(path.read_text())["origin"]["name"])


async def measure(stack, size):
    plain = PlainRunsc(stack.dir.parent)
    await plain.prepare()
    async with open_load(stack.dir, size.actors, size.clients) as load:
        starts = await load.start_counters(in_turn=True)
        stored, raw = await bytes_each(stack, load.names)
        taken, used, own = sandboxes_taken(stack), usage.cpu_seconds(stack), usage.workers_own_cpu_seconds(stack)
        result = await load.send_at_random(size.requests)
        taken, used = sandboxes_taken(stack) - taken, usage.cpu_seconds(stack) - used
        own = usage.workers_own_cpu_seconds(stack) - own
        most = await load.check_slots()
        for name in load.names:  # So that the store has every last snapshot, and no upload competes with the loop.
            await load.client.suspend_task(name)
    hurried, _ = await bytes_each(stack, load.names)
    loops = {lanes: await plain.rate(plain.turn, lanes, LOOP_SECONDS) for lanes in (1, 2, 4, 8)}
    best = max(loops, key=loops.get)
    like_for_like = await plain.rate(partial(plain.turn_of, a_counters_snapshot(stack)), best, LOOP_SECONDS)
    rate = result.wakes / result.seconds

    figures.heading()
    figures.row("first request, which starts the counter", starts.latencies)
    figures.row("request to a counter picked at random", result.latencies)
    print(f"wakes a second: {rate:.2f} ({result.wakes} in {result.seconds:.0f} s); most slots held: {most} of {SLOTS}")
    print("plain runsc: " + ", ".join(f"{each:.2f} in {lanes} lanes" for lanes, each in loops.items()))
    print(f"runsc alone on a counter's own snapshot, in {best} lanes: {like_for_like:.2f}")
    print(f"spares' hit rate: {taken['hit'] / max(taken.total(), 1):.0%}")
    print(f"bytes for each sleeping actor: {raw:,.0f} raw, {stored:,.0f} stored, {hurried:,.0f} after the load")
    used["sandboxes"] = sum(used.pop(f"worker-{number}") for number in range(WORKERS)) - own
    used["workers"] = own
    usage.print_cpu("ms of CPU for each wake", used, result.wakes)
    figures.target("Sustained wakes a second / a plain runsc loop", rate / loops[best], at_least=1)
    figures.target("Bytes stored / the raw checkpoint", stored / raw, at_most=0.15)
    figures.target("The same, after that load", hurried / raw, at_most=0.15)


def main():
    parser = size_options(__doc__)
    parser.set_defaults(requests=250)
    size = parser.parse_args()
    print(f"{size.actors} actors, {size.clients} clients; {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    with scratch_stack(workers=WORKERS, slots=SLOTS_EACH) as stack:
        stack.up()
        asyncio.run(measure(stack, size))


if __name__ == "__main__":
    main()
