"""`just bench history`: the wake of an actor with 10,000 earlier wakes, beside a new actor's.

The earlier wakes are real commits by a simulated worker. The timed ones are real. Before every other one the router is
restarted, so that it has to load the actor from the log.
"""

import os
from collections import defaultdict

import uvloop

from benchmarks import figures
from benchmarks.scale import restart, wait_until_quiet
from benchmarks.simulated_worker import simulated_worker
from benchmarks.wake import timed
from tests.support.stack import scratch_stack
from tests.support.tasks import counter

EARLIER, ROUNDS = 10_000, 30


async def age(stack, name):
    async with simulated_worker(stack, slots=0) as worker:
        state = (await worker.tasks.load(("default", name))).state
        for _ in range(EARLIER):
            await worker.put_to_sleep(await worker.start(await worker.take(state.key, state.id)), state.snapshot)
        assert (await worker.tasks.load(state.key)).state.epoch > EARLIER


def main():
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    with scratch_stack() as stack:
        stack.up()
        tasks, samples = [counter(stack, name) for name in ("new", "old")], defaultdict(list)
        for task in tasks:
            assert task.count() == 1
            task.act("suspend")
        uvloop.run(age(stack, "old"))
        wait_until_quiet(stack)
        for number in range(ROUNDS):
            if number % 2:
                restart(stack, "router")
            for task in tasks if number % 4 < 2 else reversed(tasks):
                seconds, count = timed(task.count)
                assert count == number + 2
                samples[task.name].append(seconds)
                task.act("suspend")
    figures.heading()
    figures.row("a new actor", samples["new"])
    figures.row(f"one with {EARLIER:,} earlier wakes", samples["old"], samples["new"])
    figures.target(
        f"Wake after {EARLIER:,} others / a new actor's", figures.ratio(samples["old"], samples["new"]), at_most=1.1
    )


if __name__ == "__main__":
    main()
