"""A stack's log and snapshot store, opened from a test."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager
from types import SimpleNamespace

from roost_cli.operator.variables import parse_settings
from roost_domain.tasks.evolve import TASK
from roost_platform.bus import Bus
from roost_platform.commits import open_log
from roost_platform.repository import Repository
from roost_platform.settings import Settings
from roost_platform.snapshots.store import SnapshotStore


@asynccontextmanager
async def opened(stack):
    settings = parse_settings(Settings, stack.service_env)
    async with AsyncExitStack() as exits:
        bus = await Bus.connect(settings, "test")
        exits.push_async_callback(bus.close)
        store = await SnapshotStore.open(SimpleNamespace(settings=settings, exits=exits, bus=bus))
        yield Repository(await open_log(bus), TASK), store


def with_manifest(task, work):
    """Run `await work(store, name, manifest)` on the task's snapshot."""

    async def run():
        async with opened(task.stack) as (tasks, store):
            name = (await tasks.load((task.atespace, task.name))).state.snapshot.manifest
            return await work(store, name, await store.manifest(name))

    return asyncio.run(run())
