"""Counters that live only in memory share 8 slots, and lose nothing when a worker is drained under load.

Run it as root with `./bootstrap demo-density`. It uses a stack of its own in a temporary directory, and removes it
afterwards.
"""

import asyncio
import statistics
from argparse import Namespace
from functools import partial

from examples.density_load import SLOTS, SLOTS_EACH, WORKERS, Round, open_load, size_options
from examples.harness import Demo, Failure, live_sandboxes, need_root, own_stack

DRAINED = "worker-0"


def report(result: Round) -> None:
    print(
        f"  {len(result.latencies)} requests in {result.seconds:.1f} s, with {result.wakes} wakes; "
        f"median {statistics.median(result.latencies) * 1000:.0f} ms. None failed, and every count is right."
    )


async def tell(demo: Demo, size: Namespace) -> None:
    async with open_load(demo.directory, size.actors, size.clients) as load:
        print(f"Starting {size.actors} counters on {SLOTS} slots, with one request each")
        report(await load.start_counters())

        print(
            f"Sending {size.requests} requests from {size.clients} clients, {size.burst} at a time to a random counter"
        )
        report(await load.send_at_random(size.requests, size.burst))

        print(f"The same again, with `roost drain {DRAINED}` a quarter of the way in")
        drain = partial(asyncio.to_thread, demo.run, "roost", "drain", DRAINED)
        report(await load.send_at_random(size.requests, size.burst, drain))
        held = (await load.client.get_worker(DRAINED)).held
        left = [sandbox for sandbox in live_sandboxes(demo.directory) if DRAINED in sandbox.parts]
        if held or left:
            raise Failure(f"{DRAINED} still has {held} actors and {len(left)} sandboxes.")
        print(f"  {DRAINED} holds nothing.")

        most = await load.check_slots()
        print(f"At most {most} actors held slots at once by the log, and {load.most_sandboxes} by their sandboxes.")


def main() -> None:
    parser = size_options(__doc__)
    parser.add_argument("--burst", type=int, choices=range(1, 17), default=4, help="requests in a row to one counter")
    parser.add_argument("--port", type=int, help="the first of the stack's ports (default: free ones)")
    options = parser.parse_args()
    need_root("demo-density")
    with own_stack(options.port, f"--workers {WORKERS} --slots {SLOTS_EACH}") as demo:
        asyncio.run(tell(demo, options))


if __name__ == "__main__":
    main()
