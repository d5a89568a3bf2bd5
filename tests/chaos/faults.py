"""Carries faults out on a cluster, and restarts what exits by itself, as a service manager would."""

import asyncio
import json
import os
import shutil
import subprocess
import time
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress

from roost_platform.bus import Bus
from tests.chaos.checker import stalled
from tests.chaos.lineage import lines
from tests.chaos.load_counters import TICKERS
from tests.chaos.schedule import ALL_NATS, HOLDER, LEADER, NATS, STRAND, WITHOUT_POSTGRES, WORKERS

_NOBODY = "02:00:00:00:00:ff"
DISK_BYTES = 2 * 2**30
OVERLAP_STEPS = 10
"""A new copy makes this many while the old one is still there."""
PATIENCE_SECONDS = 120
"""For what the rest of the cluster must do during a fault."""


@contextmanager
def small_disk(directory):
    """A tmpfs in the directory's place, with the same contents."""
    before, aside = directory.stat(), directory.with_name(f"{directory.name}.aside")
    directory.rename(aside)
    directory.mkdir()
    options = f"size={DISK_BYTES},mode={before.st_mode & 0o777:o},uid={before.st_uid},gid={before.st_gid}"
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "chaos", directory], check=True)
    try:
        subprocess.run(["cp", "-a", f"{aside}/.", directory], check=True)
        yield
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


def _resize(directory, size):
    return subprocess.run(["mount", "-o", f"remount,size={size}", directory], capture_output=True).returncode == 0


def _fill(directory):
    """It is shrunk first, to spare memory. That fails if it has grown meanwhile."""
    assert os.path.ismount(directory), f"{directory} is not a disk of its own"
    while not _resize(directory, shutil.disk_usage(directory).used + 2**20):
        time.sleep(0.1)
    with suppress(OSError), (directory / "ballast").open("wb", buffering=0) as ballast:
        while True:
            ballast.write(bytes(4096))


@contextmanager
def stranded(cluster, name):
    """What it sends to NATS servers vanishes. A worker still has its callers, and a NATS server its clients."""
    machine, others = cluster.machines[name], [cluster.machines[each].address for each in NATS if each != name]
    for address in others:
        machine.run("ip", "neighbour", "replace", address, "lladdr", _NOBODY, "dev", "uplink")
    yield
    for address in others:
        machine.run("ip", "neighbour", "delete", address, "dev", "uplink")


async def leader_of(bus, stream):
    return json.loads((await bus.request(f"$JS.API.STREAM.INFO.{stream}", b"")).data).get("cluster", {}).get("leader")


async def holds_within(condition, seconds):
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not condition():
                await asyncio.sleep(0.2)
    return condition()


class Faults:
    def __init__(self, cluster, settings, clients, say):
        self.cluster = cluster
        self.settings = settings
        self.clients = clients
        self.record = clients.record
        self.say = say
        self.held_down = set()
        self.may_exit = set(WORKERS)  # As they do on finding their lease ended.

    async def supervise(self):
        while True:
            for name, process in self.cluster.processes.items():
                if name not in self.held_down and process.has_exited:
                    self.say(f"  {name} has exited with {process.child.returncode}")
                    if name not in self.may_exit:
                        self.record.surprises.append(f"{name} exited with {process.child.returncode}")
                    process.start()
            await asyncio.sleep(1)

    async def play(self, round):
        targets = [await self.resolve(fault.target) for fault in round.faults]
        self.say(f"{round}{f' ({targets[0][0]})' if round.faults[0].target in (LEADER, HOLDER) else ''}")
        async with AsyncExitStack() as mending:
            for fault, names in zip(round.faults, targets, strict=True):
                for name in names:
                    await mending.enter_async_context(getattr(self, fault.kind)(name))
            began = time.time()
            if round.faults[0] == STRAND:
                await self.until_replaced(began)
            await asyncio.sleep(round.seconds)
            if round.faults[0] in WITHOUT_POSTGRES:
                await holds_within(lambda: not stalled(self.record.progress, began, time.time()), PATIENCE_SECONDS)
                self.record.postgres_away.append((began, time.time()))
        await asyncio.sleep(round.rest)

    async def until_replaced(self, began):
        steps = self.record.counters[TICKERS[0]].steps

        def has_run_a_while():
            newest = lines(steps)[-1]
            return newest[0].made > began and len(newest) >= OVERLAP_STEPS

        if not await holds_within(has_run_a_while, PATIENCE_SECONDS):
            self.record.stuck.append(f"{TICKERS[0]} was not taken from a worker that had lost NATS")

    async def resolve(self, target):
        if target == ALL_NATS:
            return NATS
        if target not in (LEADER, HOLDER):
            return [target]
        async with asyncio.timeout(PATIENCE_SECONDS):
            while not (name := await self.clients.insist("look-up", self.leader if target == LEADER else self.holder)):
                await asyncio.sleep(0.5)
        return [name]

    async def holder(self):
        """Of a ticker that is heard from, so that it does run there."""
        seen = self.record.counters[TICKERS[0]].seen
        worker, before = (await self.clients.api.get_task(TICKERS[0])).status.worker, len(seen)
        is_heard = await holds_within(lambda: len(seen) > before + 1, 3)
        return is_heard and worker == (await self.clients.api.get_task(TICKERS[0])).status.worker and worker

    async def leader(self):
        bus = await Bus.connect(self.settings, "chaos")
        try:
            return await leader_of(bus, "ROOST_LOG")
        finally:
            await bus.close()

    @asynccontextmanager
    async def kill(self, name):
        self.held_down.add(name)
        self.cluster.processes[name].kill()
        yield
        self.cluster.processes[name].start()
        self.held_down.remove(name)

    @asynccontextmanager
    async def pause(self, name):
        self.cluster.processes[name].pause()
        yield
        self.cluster.processes[name].resume()

    @asynccontextmanager
    async def cut(self, name):
        self.cluster.machines[name].cut()
        yield
        self.cluster.machines[name].mend()

    @asynccontextmanager
    async def strand(self, name):
        with stranded(self.cluster, name):
            yield

    @asynccontextmanager
    async def fill(self, name):
        directory = self.cluster.processes[name].data
        self.may_exit.add(name)
        await asyncio.to_thread(_fill, directory)
        yield
        (directory / "ballast").unlink(missing_ok=True)
        assert _resize(directory, DISK_BYTES)
        if name in NATS:  # After a write has failed, it stores nothing more until it is restarted.
            async with self.kill(name):
                pass
