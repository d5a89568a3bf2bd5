"""`just bench activations`: how many actors a second the control plane wakes, with the SANDBOX SIMULATED.

Each request goes through the real router to a sleeping task, and costs a claim, a start, a checkpoint and a release
in the real log. The projector and the controller follow that as usual.
"""

import asyncio
import os
import time
from collections import deque

import uvloop

from benchmarks import figures, usage
from benchmarks.scale import add_tasks
from benchmarks.simulated_worker import simulated_worker
from roost_platform.streams import Stream
from tests.support.stack import scratch_stack

ACTORS, CLIENTS, ACTIVATIONS, TARGET = 1000, 32, 5000, 500
APPENDS, COMMITS_EACH = 3000, 4


async def bare_appends(bus):
    """How many a second NATS stores, when it does nothing else. It syncs them one by one."""
    stream, left = Stream(bus, "bare"), iter(range(APPENDS))
    await stream.ensure()

    async def lane():
        for number in left:
            await stream.append(f"{stream.prefix}.{number % ACTORS}", bytes(1024), {})

    began = time.perf_counter()
    await asyncio.gather(*(lane() for _ in range(CLIENTS)))
    return APPENDS / (time.perf_counter() - began)


async def measure(stack):
    names, latencies = deque(f"task-{number % ACTORS}" for number in range(ACTIVATIONS)), []

    async def client():
        reader, writer = await asyncio.open_connection("127.0.0.1", stack.port + 2)
        while names:
            began = time.perf_counter()
            writer.write(
                f"GET / HTTP/1.1\r\nHost: h\r\nate-target-actor: default/{names.popleft()}\r\n".encode() + token
            )
            assert (head := await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200"), head
            latencies.append(time.perf_counter() - began)
        writer.close()

    token = f"Roost-Token: {stack.token}\r\n\r\n".encode()
    async with simulated_worker(stack, slots=4 * CLIENTS) as worker:
        await add_tasks(stack, worker.tasks, range(ACTORS))
        before, began = usage.cpu_seconds(stack), time.perf_counter()
        await asyncio.gather(*(client() for _ in range(CLIENTS)))
        rate, used = ACTIVATIONS / (time.perf_counter() - began), usage.cpu_seconds(stack) - before
        states = [(await worker.tasks.load(("default", f"task-{number}"))).state for number in range(ACTORS)]
        appends = await bare_appends(worker.tasks.log.bus)
    assert sum(state.epoch for state in states) == ACTIVATIONS
    figures.heading()
    figures.row(f"an activation, {CLIENTS} at once", latencies)
    figures.target("Activations a second (sandbox simulated)", rate, at_least=TARGET)
    print(f"NATS alone stores {appends:.0f} messages a second, which would be {appends / COMMITS_EACH:.0f} activations")
    usage.print_cpu("ms of CPU for each (the benchmark is the worker and the clients)", used, ACTIVATIONS)


if __name__ == "__main__":
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    with scratch_stack(workers=0) as running:
        running.up()
        uvloop.run(measure(running))
