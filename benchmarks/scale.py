"""`just bench scale`: everyday work with 100,000 tasks stored, beside the same with 1,000.

Two stacks run side by side and take turns, so that a busy spell slows both sides of a ratio.
"""

import argparse
import asyncio
import os
import random
import time
from collections import defaultdict

import uvloop

from benchmarks import figures, usage
from benchmarks.simulated_worker import simulated_worker
from benchmarks.wake import timed
from roost_domain.tasks.commands import Apply
from roost_domain.tasks.resource import Task
from roost_platform.repository import Cause
from tests.support.stack import scratch_stack
from tests.support.tasks import COUNTER, TaskHandle, counter
from tests.support.waiting import eventually

FEW, LANES, CALLS, WAKES, RESTARTS = 1000, 64, 200, 15, 5
SERVICES = ("api", "router", "controller", "projector", "workflows", "worker-0", "nats")


async def add_tasks(stack, tasks, numbers):
    """Suspended, and straight into the log. Returns once the read models have them."""
    numbers = iter(numbers)

    async def lane():
        for number in numbers:
            task = Task.model_validate(
                {"metadata": {"name": f"task-{number}"}, "spec": {"command": COUNTER, "suspend": True}}
            )
            await tasks.execute(("default", f"task-{number}"), Apply(task), Cause.user("operator"), likely_new=True)

    await asyncio.gather(*(lane() for _ in range(LANES)))
    await asyncio.to_thread(eventually, lambda: stack.api("GET", "/v1/tasks?limit=1").status == 200, 1800)


async def fill(stack, count):
    async with simulated_worker(stack, slots=0) as worker:
        await add_tasks(stack, worker.tasks, range(count))


def wait_until_quiet(stack):
    """The controller looks at each new task once."""

    def is_quiet():
        before = usage.cpu_seconds(stack)
        time.sleep(2)
        return (usage.cpu_seconds(stack) - before).total() < 0.4

    eventually(is_quiet, 1800)


def restart(stack, name):
    stack.kill(name)
    stack.wait_healthy()


def measure(stacks):
    samples, chance = defaultdict(lambda: defaultdict(list)), random.Random(1)

    def call(stack, path):
        assert stack.api("GET", path).status == 200

    def sample(what, size, work, *arguments, **options):
        began = time.perf_counter()
        work(*arguments, **options)
        samples[what][size].append(time.perf_counter() - began)

    for number in range(CALLS):
        for size, stack in stacks.items():
            sample("apply", size, TaskHandle(stack, f"new-{number}").apply, command=COUNTER, suspend=True)
            sample("get", size, call, stack, f"/v1/atespaces/default/tasks/task-{chance.randrange(size)}")
            sample("list a page", size, call, stack, "/v1/atespaces/default/tasks?limit=100")
    counters = {size: counter(stack) for size, stack in stacks.items()}
    for count in range(1, WAKES + 1):
        for size, task in counters.items():
            seconds, answer = timed(task.count)
            assert answer == count
            samples["wake"][size] += [seconds] if count > 1 else []
            task.act("suspend")
    memory = {size: usage.megabytes(stack) for size, stack in stacks.items()}
    for name in SERVICES * RESTARTS:
        for size, stack in stacks.items():
            sample(f"restart {name}", size, restart, stack, name)
    few, many = stacks
    figures.heading()
    for what, by_size in samples.items():
        figures.row(f"{what}, {few:,} tasks", by_size[few])
        figures.row(f"{what}, {many:,} tasks", by_size[many], by_size[few], 1.5)
    ratios = {what: figures.ratio(by_size[many], by_size[few]) for what, by_size in samples.items()}
    figures.target(f"Restart of NATS, {many:,} tasks / {few:,}", ratios.pop("restart nats"), at_most=1.5)
    figures.target(f"Worst of the other work, {many:,} tasks / {few:,}", max(ratios.values()), at_most=1.5)
    print("resident MB:", ", ".join(f"{name} {memory[few][name]} and {memory[many][name]}" for name in memory[few]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=100_000)
    many = parser.parse_args().tasks
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    with scratch_stack() as small, scratch_stack() as large:
        stacks = {FEW: small, many: large}
        for size, stack in stacks.items():
            stack.up()
            uvloop.run(fill(stack, size))
            wait_until_quiet(stack)
        measure(stacks)


if __name__ == "__main__":
    main()
