"""SDK workers and further workflows services as processes, in an atespace of their own on a private stack."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import nats

from roost_cli.operator.layout import OPS_PORTS
from roost_cli.operator.stack.health import Probe
from tests.support.ports import reserved_ports
from tests.support.stack import BIN, Stack, clean_environment
from tests.support.tasks import TaskHandle
from tests.support.waiting import eventually
from tests.workflows.stack_programs import QUEUE, Tally

ROOT = Path(__file__).parents[2]


class DyingService:
    def __init__(self, directory):
        self._directory = directory

    @property
    def deaths(self):
        """The types of the events that it has died of."""
        return {word.partition(":")[0] for word in (self._directory / "deaths").read_text().split()}

    @contextmanager
    def dead_after(self, event):
        eventually(lambda: event in self.deaths)
        yield
        (self._directory / event).touch()


class Rig:
    def __init__(self, stack, client, directory, exits):
        self.stack = stack
        self.client = client
        self._directory = directory
        self._exits = exits
        (directory / "journal").touch()

    def _spawn(self, command, env):
        process = subprocess.Popen(command, env=clean_environment() | env, cwd=ROOT, process_group=0)
        self._exits.callback(kill, process)
        return process

    def worker(self, wait=True):
        command = [sys.executable, "-m", "tests.workflows.stack_programs", self._directory, self.client.atespace]
        process = self._spawn(command, {"AX_SERVER": self.stack.server, "AX_TOKEN": self.stack.token})
        if wait:
            eventually((self._directory / f"ready-{process.pid}").exists)
        return process

    def service(self):
        """One more. Gives its process, and a function that gives how many workers it has."""
        port = self._exits.enter_context(reserved_ports())
        settings = self.stack.service_env | {"ROOST_OPS_PORT": str(port + OPS_PORTS["workflows"])}
        process, beside = self._spawn([BIN / "roost", "serve", "workflows"], settings), Stack(self._directory, port)

        def workers():
            with suppress(OSError):
                return beside.metrics("workflows").get("roost_workflow_workers")

        eventually(Probe("http", "127.0.0.1", port + OPS_PORTS["workflows"]).passes)
        return process, workers

    @contextmanager
    def stopped(self, name):
        self.stack.kill(name, signal.SIGSTOP)
        try:
            yield
        finally:
            self.stack.kill(name, signal.SIGCONT)

    @contextmanager
    def dying_service(self, stay_dead_after=()):
        """In place of the stack's own. Given types of events, it dies only of those, and waits for `dead_after`."""
        (self._directory / "deaths").touch()
        with self.stopped("workflows"):
            command = [sys.executable, "-m", "tests.workflows.dying_service", self._directory, *stay_dead_after]
            process = self._spawn(command, self.stack.service_env | {"ROOST_LOG_LEVEL": "WARNING"})
            yield DyingService(self._directory)
            kill(process)

    async def start(self, workflow, *args, id, **options):
        return await self.client.start_workflow(workflow.run, args=args, id=id, task_queue=QUEUE, **options)

    async def run(self, workflow, *args, id):
        return await (await self.start(workflow, *args, id=id)).result()

    def get(self, path):
        response = self.stack.api("GET", f"/v1/atespaces/{self.client.atespace}/{path}")
        assert response.status == 200, response.text
        return response.json()

    def describe(self, id):
        return self.get(f"workflows/{quote(id)}")

    def events(self, id, type=None):
        events = self.get(f"workflows/{quote(id)}/history?limit=1000")["items"]
        return [each for each in events if type in (None, each["type"])]

    async def heartbeat_stored(self, run_id):
        async with await nats.connect(self.stack.service_env["ROOST_NATS_URL"]) as connection:
            streams = connection.jetstream()
            while not (await streams.stream_info("ROOST_HEARTBEATS", f"roost.heartbeats.{run_id}.>")).state.subjects:
                await asyncio.sleep(0.05)

    def task(self, name):
        return TaskHandle(self.stack, name, self.client.atespace)

    def open_gate(self, name):
        (self._directory / name).touch()

    def journal(self, at):
        """What activities have written down at that point."""
        lines = (self._directory / "journal").read_text().split("\n")[:-1]
        return [entry for entry in map(json.loads, lines) if entry["at"] == at]


def kill(process):
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def tally_of(number):
    return [(2 * number) ** 2 * (2 if number % 10 == 0 else 1), ["first", "last"]]


async def tally(rig, number):
    handle = await rig.start(Tally, number, id=f"tally-{number}")
    await handle.signal(Tally.hear, "first")
    await handle.signal(Tally.hear, "last")
    return await handle.result()
