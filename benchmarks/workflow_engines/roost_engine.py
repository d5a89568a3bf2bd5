import asyncio
import sys
from datetime import timedelta

import uvloop

from benchmarks.workflow_engines.rounds import LANES, measure
from roost import activity, workflow
from roost.client import Client
from roost.worker import Worker


@activity.defn
async def add_one(number: int) -> int:
    return number + 1


@workflow.defn
class Three:
    @workflow.run
    async def run(self, number: int) -> int:
        for _ in range(3):
            number = await workflow.execute_activity(add_one, number, start_to_close_timeout=timedelta(minutes=1))
        return number


@workflow.defn
class Sleeper:
    @workflow.run
    async def run(self) -> None:
        await workflow.sleep(timedelta(days=1))


async def park(server, token, count):
    """Leaves `count` runs that each wait on a timer."""
    numbers = iter(range(count))

    async def lane():
        for number in numbers:
            await client.start_workflow(Sleeper.run, id=f"sleeper-{number}", task_queue="sleepers")

    async with (
        await Client.connect(server, token) as client,
        Worker(client, task_queue="sleepers", workflows=[Sleeper]),
    ):
        await asyncio.gather(*(lane() for _ in range(LANES)))
        # The queue is served in order.
        last = await client.start_workflow(Sleeper.run, id="sleeper-last", task_queue="sleepers")
        while not (await last.describe()).timers:
            await asyncio.sleep(0.1)


async def main(eager):
    async with (
        await Client.connect() as client,
        Worker(client, task_queue="q", workflows=[Three], activities=[add_one]),
    ):
        await measure(
            lambda name: client.execute_workflow(Three.run, 0, id=name, task_queue="q", request_eager_start=eager)
        )


if __name__ == "__main__":
    uvloop.run(main("eager" in sys.argv))
