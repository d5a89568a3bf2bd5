"""One run: start the load, play the rounds, let everything finish, and gather what the checker needs."""

import asyncio
import os
import random
import secrets
import sys
from contextlib import AsyncExitStack, ExitStack, contextmanager
from math import inf
from pathlib import Path
from unittest.mock import patch

from examples.network import OWN_ADDRESS
from roost.client import Client
from roost_cli.operator.variables import parse_settings
from roost_platform.background import cancel
from roost_platform.settings import PostgresSettings
from tests.chaos import load_counters, read_models, replicas
from tests.chaos.checker import stalled
from tests.chaos.clients import Clients
from tests.chaos.faults import Faults, holds_within, small_disk
from tests.chaos.load_contracts import Contracts
from tests.chaos.load_counters import Counters
from tests.chaos.load_workflows import Workflows
from tests.chaos.load_writes import Writes
from tests.chaos.record import Record
from tests.chaos.schedule import SMALL_DISKS, WORKERS
from tests.cluster import machines

SETTLE_SECONDS = 180
"""For each stage before and after the faults."""
ALARMS = ("permissions violation", "came from another log", "the actor failed")
"""In a log, these show a bug that a client would take for an outage."""
ENV = {"ROOST_SNAPSHOT_SECONDS": "15", "ROOST_SNAPSHOT_GRACE_SECONDS": "30"}
ENV |= {"ROOST_SLOTS": "4", "ROOST_SPARES": "1", **load_counters.worker_env(OWN_ADDRESS)}


@contextmanager
def chaos_cluster(env=None):
    with machines.cluster(ENV | (env or {}), start=False) as cluster:
        disks, close = ExitStack(), cluster.close
        cluster.close = disks.close  # The disks go after the processes, and before the directory.
        try:
            for name in SMALL_DISKS:
                disks.enter_context(small_disk(cluster.processes[name].data))
        finally:
            disks.callback(close)
        cluster.start()
        with patch.dict(os.environ, AX_CA_FILE=cluster.client_env["AX_CA_FILE"]):
            yield cluster


def switch_fencing_off(cluster):
    """Restarts the workers."""
    for name in WORKERS:
        worker = cluster.processes[name]
        worker.kill()
        worker.command = [sys.executable, "-P", Path(__file__).with_name("unfenced.py"), *worker.command[1:]]
        worker.start()
    cluster.wait_ready()


async def run(cluster, rounds, seed=0, say=print):
    """In an atespace of its own, so one cluster serves for several."""
    record, atespace, env = Record(), f"chaos-{secrets.token_hex(3)}", dict(cluster.operator_env)
    env["ROOST_POSTGRES_URL"] += f"&sslrootcert={env['PGSSLROOTCERT']}"
    settings = parse_settings(PostgresSettings, env)

    async def within(what, *works):
        tasks = [asyncio.ensure_future(each) for each in works]
        done, late = await asyncio.wait(tasks, timeout=SETTLE_SECONDS)
        record.stuck += [f"{what}: {each.get_coro().__qualname__} took over {SETTLE_SECONDS} s" for each in late]
        record.surprises += [f"{what}: {each.exception()!r}" for each in done if each.exception()]
        await cancel(*late)

    async def compare():
        record.log = await clients.insist("log", lambda: replicas.versions_of_the_log(settings), SETTLE_SECONDS)
        record.read_models, record.rebuilt = await clients.insist(
            "rebuild", lambda: read_models.kept_and_rebuilt(settings), SETTLE_SECONDS
        )

    async with AsyncExitStack() as exits:
        api, patient = [
            await exits.enter_async_context(
                await Client.connect(cluster.server, cluster.token, atespace, retry_seconds=seconds)
            )
            for seconds in (0, 10)
        ]
        clients = Clients(api, patient, cluster.client_env, record, random.Random(seed))
        faults = Faults(cluster, settings, clients, say)
        async with asyncio.timeout(SETTLE_SECONDS):
            starting = (
                Counters(clients).started(OWN_ADDRESS, cluster.trust),
                Workflows(clients).started(),
                Contracts(clients).started(),
            )
            loads = [Writes(clients), *[await exits.enter_async_context(each) for each in starting]]
        running = [asyncio.create_task(each.run()) for each in loads]
        exits.push_async_callback(cancel, asyncio.create_task(faults.supervise()), *running)
        await holds_within(lambda: not stalled(record.progress, 0, inf), SETTLE_SECONDS)
        for each in rounds:
            await faults.play(each)
        say("Everything is mended. Waiting for the work to finish.")
        clients.stopping.set()
        await within("finishing", *running)
        await within("reading back", *(each.conclude() for each in loads))
        await within("comparing", compare())
    for name, process in cluster.processes.items():
        logged = process.log.read_text(errors="replace").splitlines()
        record.surprises += [f"{name} logged {alarm!r}" for alarm in ALARMS for line in logged if alarm in line]
    return record
