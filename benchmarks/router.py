"""`just bench router`: what the router and the worker add to a request to a running task.

The baseline goes straight to the socket of a copy of that task, from this process. The two take turns, so that load
falls on both. Each request is a new connection to the task, since that is what the router makes.
"""

import asyncio
import os
import statistics
import time

import uvloop

from benchmarks import figures, usage
from benchmarks.plain_runsc import PlainRunsc, suspended_into
from tests.support.stack import scratch_stack
from tests.support.tasks import TaskHandle

REQUESTS, LANES = 2000, 8
LARGE = 2**29
SERVER = """
require("http").createServer((request, response) => {
  let left = Number(request.url.slice(1));
  const block = Buffer.alloc(Math.min(left, 2 ** 20));
  response.setHeader("Content-Length", left);
  const more = () => (left -= block.length) ? response.write(block, more) : response.end(block);
  more();
}).listen(process.env.PORT);
"""


async def timed(work):
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


async def measure(stack, task, copy):
    rest = f"HTTP/1.1\r\nHost: h\r\nate-target-actor: {task.actor}\r\nRoost-Token: {stack.token}\r\n"
    kept_alive = [await asyncio.open_connection("127.0.0.1", stack.port + 2) for _ in range(LANES)]

    async def fetch(reader, writer, size, extra=""):
        writer.write(f"GET /{size} {rest}{extra}\r\n".encode())
        assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200")
        while size:
            size -= len(data := await reader.read(2**20))
            assert data

    async def direct(size, lane=0):
        reader, writer = await copy.dial(8080)
        await fetch(reader, writer, size, "Connection: close\r\n")
        writer.close()

    async def routed(size, lane=0):
        await fetch(*kept_alive[lane], size)

    async def rate(request):
        async def lane(number):
            for _ in range(REQUESTS // LANES):
                await request(2, number)

        return REQUESTS / await timed(asyncio.gather(*map(lane, range(LANES))))

    straight, through = zip(*[(await timed(direct(2)), await timed(routed(2))) for _ in range(REQUESTS)], strict=True)
    figures.heading()
    figures.row("straight to its socket", straight)
    figures.row("through the router", through, straight)
    more = statistics.median(through) - statistics.median(straight)
    figures.target("Request to a running actor, ms more", more * 1000, at_most=1)
    alone, before = await rate(direct), usage.cpu_seconds(stack)
    ours, used = await rate(routed), usage.cpu_seconds(stack) - before
    print(f"{ours:.0f} a second beside {alone:.0f}, in {LANES} lanes")
    figures.target("Requests a second / straight to the socket", ours / alone, at_least=0.5)
    usage.print_cpu("ms of CPU for each (the worker's includes the sandbox)", used, REQUESTS)
    print(f"a download has {await timed(direct(LARGE)) / await timed(routed(LARGE)):.2f} of the direct speed")


async def main(stack):
    task = TaskHandle(stack, "server").apply(command=["node", "-e", SERVER])
    task.get("/1")
    async with PlainRunsc(stack.dir.parent).restored(suspended_into(task)) as (copy, _):
        task.get("/1")
        await measure(stack, task, copy)


if __name__ == "__main__":
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    with scratch_stack() as running:
        running.up()
        uvloop.run(main(running))
