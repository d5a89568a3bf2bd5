"""`just bench wake [ROUNDS]`: a wake through the router beside plain runsc, `ax`'s start, and idle memory.

Each round takes one sample of each kind, so that a busy spell slows both sides of a ratio.
"""

import asyncio
import os
import subprocess
import sys
import time
from collections import defaultdict

from benchmarks import figures, usage
from benchmarks.plain_runsc import PlainRunsc, suspended_into
from tests.support.stack import BIN, scratch_stack
from tests.support.tasks import counter

SETTLE_SECONDS = 0.6
"""Lets the previous step's cleaning up, and the making of a spare, finish."""


def timed(call, *arguments, **options):
    time.sleep(SETTLE_SECONDS)
    began = time.perf_counter()
    result = call(*arguments, **options)
    return time.perf_counter() - began, result


def create_until_ready(stack, name):
    task = counter(stack, name)
    with stack.watching(task.path) as changes:
        for change in changes:
            if any(c["type"] == "Ready" and c["status"] == "True" for c in change["task"]["status"]["conditions"]):
                return task
    raise AssertionError("the task was deleted")


async def wakes(stack, rounds):
    plain = PlainRunsc(stack.dir.parent)
    await plain.prepare()
    task, samples, counts = counter(stack, idle={"freezeAfter": "0.3s"}), defaultdict(list), []
    assert task.count() == 1

    def request(kind):
        seconds, count = timed(task.count)
        samples[kind].append(seconds)
        counts.append(count)

    for number in range(rounds):
        print(f"round {number + 1} of {rounds}", end="\r", file=sys.stderr)
        home = task.wait(tier="frozen")["worker"]
        request("frozen")
        seconds, snapshot = timed(suspended_into, task)
        samples["suspend"].append(seconds)
        async with plain.restored(snapshot, SETTLE_SECONDS) as (_, seconds):
            samples["in advance"].append(seconds)
        time.sleep(SETTLE_SECONDS)
        samples["plain"].append(await plain.wake())
        request("local")
        assert task.status["worker"] == home

        task.act("suspend")
        stack.roost("drain", home)
        request("elsewhere")
        assert task.status["worker"] != home
        stack.roost("drain", home, "--undo")

        seconds, new = timed(create_until_ready, stack, f"new-{number}")
        samples["create"].append(seconds)
        new.delete()
    assert counts == list(range(2, len(counts) + 2))
    figures.row("plain runsc create + restore + response", samples["plain"])
    figures.row("wake from frozen", samples["frozen"], samples["plain"], 0.1)
    figures.row("wake from a local snapshot", samples["local"], samples["plain"])
    figures.row("runsc alone, in a sandbox made in advance", samples["in advance"], samples["plain"])
    figures.row("wake on another worker", samples["elsewhere"], samples["plain"], 1)
    figures.row("create until Ready", samples["create"], samples["plain"], 1)
    figures.row("suspend, until the store has it", samples["suspend"], samples["plain"])
    for share in (0.5, 0.95):
        ratio = figures.ratio(samples["local"], samples["in advance"], share)
        figures.target(f"Wake, p{share * 100:.0f} / runsc in a ready sandbox", ratio, at_most=1.15)
    figures.target("Wake, p50 / plain runsc", figures.ratio(samples["local"], samples["plain"]), at_most=0.55)
    figures.record(wakes=samples)


def command_line(stack, rounds):
    commands = {"python": [sys.executable, "-c", "import asyncio"], "ax": [BIN / "ax", "get", "tasks"]}
    # An installed wheel has its bytecode.
    environment = {name: value for name, value in stack.environment().items() if name != "PYTHONDONTWRITEBYTECODE"}
    samples = defaultdict(list)
    for _ in range(rounds):
        for name, command in commands.items():
            began = time.perf_counter()
            subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
            samples[name].append(time.perf_counter() - began)
    figures.row('python -c "import asyncio"', samples["python"])
    figures.row("ax get tasks", samples["ax"], samples["python"], 3)


def main(rounds=50):
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    with scratch_stack(workers=2, slots=4) as stack:
        stack.up()
        figures.heading()
        asyncio.run(wakes(stack, rounds))
        command_line(stack, rounds)
        print("resident MB when idle:", usage.megabytes(stack))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
