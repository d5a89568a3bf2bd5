"""Real NATS, Postgres, api and projector, with no supervisor, so a test can keep any of them away.

There is no controller and no worker: a test moves a task on by putting their commands in the log itself.
"""

import asyncio
import http.client
import os
import signal
import subprocess
import tempfile
import uuid
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import asyncpg

from roost_cli.operator.config import LOOPBACK, Credentials, Launch, StackConfig
from roost_cli.operator.layout import OPS_PORTS
from roost_cli.operator.machine.programs import NATS, as_account, find_postgres
from roost_cli.operator.stack import stores
from roost_cli.operator.stack.plan import Plan
from roost_cli.operator.variables import parse_settings
from roost_domain.tasks import commands, facts, reports
from roost_domain.tasks.evolve import TASK
from roost_domain.tasks.resource import Task
from roost_platform.bus import Bus
from roost_platform.commits import open_log
from roost_platform.repository import Cause, Repository
from roost_platform.settings import PostgresSettings, default_cache_dir
from tests.support.ports import reserved_ports
from tests.support.stack import QUICK_START, Stack
from tests.support.waiting import eventually

PARTS = ("nats", "postgres", "api", "projector")
HOLDER = facts.Holder(name="worker-0", session="a-session", address="@roost-test-nobody", ip=LOOPBACK)
CAUSE = Cause.service("test")


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:10]}"


def manifest(name, labels=None, **spec):
    return {"metadata": {"name": name, "labels": labels or {}}, "spec": spec}


class Rig(Stack):
    def __init__(self, directory, port):
        super().__init__(directory, port)
        config = StackConfig(Credentials.generate(None), port)
        launch = Launch(config, str(NATS.find(default_cache_dir())), str(find_postgres()), False, self.settings)
        for path in (self.layout.nats, self.layout.launch_file.parent, self.layout.log("api").parent):
            path.mkdir(parents=True, exist_ok=True)
        launch.save(self.layout)
        stores.configure_nats(self.layout, config)
        stores.create_postgres(self.layout, config, find_postgres())
        self.specs = {spec.name: spec for spec in Plan(self.layout, launch).specs()}
        self.processes = {}
        self.service_settings = parse_settings(PostgresSettings, self.service_env)

    def start(self, *names, alias=None, env=None, wait=True):
        for name in names:
            spec = self.specs[name]
            with self.layout.log(alias or name).open("ab") as log:
                self.processes[alias or name] = subprocess.Popen(
                    spec.command,
                    env=spec.env | QUICK_START | (env or {}),
                    cwd=spec.cwd,
                    stdout=log,
                    stderr=log,
                    pass_fds=spec.descriptors,
                    **as_account(spec.account),
                )
        for name in names if wait else ():
            eventually(self.specs[name].probe.passes)

    def stop(self, name, how=None):
        """Gives the exit code."""
        process = self.processes.pop(name)
        process.send_signal(how or (self.specs[name].stop_signal if name in self.specs else signal.SIGTERM))
        try:
            return process.wait(30)
        finally:
            process.kill()

    @contextmanager
    def without(self, *names):
        for name in names:
            self.stop(name)
        try:
            yield
        finally:
            self.start(*(name for name in names if name not in self.processes))
            for name in PARTS:
                eventually(self.specs[name].probe.passes)

    def ops(self, service, path):
        with closing(http.client.HTTPConnection(LOOPBACK, self.port + OPS_PORTS[service], timeout=10)) as connection:
            connection.request("GET", path)
            return connection.getresponse().read().decode()

    def sql(self, query, *arguments, database=None):
        async def run():
            connection = await asyncpg.connect(self.service_env["ROOST_POSTGRES_URL"], database=database)
            try:
                return [dict(row) for row in await connection.fetch(query, *arguments)]
            finally:
                await connection.close()

        return asyncio.run(run())

    def with_log(self, work):
        """The result of `await work(log)`."""

        async def run():
            bus = await Bus.connect(self.service_settings, "test")
            try:
                return await work(await open_log(bus))
            finally:
                await bus.close()

        return asyncio.run(run())

    def execute(self, atespace, name, *steps, holder=HOLDER):
        """Run commands on a task. "claim", "finish-deletion" and reports are filled in from its state."""

        async def run(log):
            tasks, key = Repository(log, TASK), (atespace, name)
            for step in steps:
                state = (await tasks.load(key)).state
                if step == "claim":
                    step = reports.Claim(state.id, holder, called=True)
                elif step == "finish-deletion":
                    step = commands.FinishDeletion(state.id)
                elif isinstance(step, reports.Report):
                    step = reports.AsHolder(state.id, state.epoch, step)
                assert (await tasks.execute(key, step, CAUSE)).facts, f"{step} decided nothing"

        self.with_log(run)

    def create_many(self, atespace, count, **spec):
        async def run(log):
            tasks = Repository(log, TASK)
            for number in range(count):
                task = Task(metadata={"name": f"task-{number}", "atespace": atespace}, spec=spec)
                await tasks.execute((atespace, task.metadata.name), commands.Apply(task), CAUSE)

        self.with_log(run)

    def apply(self, atespace, name, labels=None, **spec):
        answer = self.api("PUT", f"/v1/atespaces/{atespace}/tasks/{name}", manifest(name, labels, **spec))
        assert answer.status in (200, 201), answer.text
        return answer.json()

    def pages(self, path, **options):
        token = ""
        while token is not None:
            answer = self.api("GET", f"{path}{'&' if '?' in path else '?'}pageToken={token}", **options)
            assert answer.status == 200, answer.text
            yield answer.json()["items"]
            token = answer.json().get("nextPageToken")

    def names(self, path, **options):
        return [item.get("metadata", item)["name"] for page in self.pages(path, **options) for item in page]

    def close(self):
        with ExitStack() as exits:
            exits.callback(os.close, *self.specs["postgres"].descriptors)
            for name in sorted(self.processes, key=lambda name: name not in ("nats", "postgres")):
                exits.callback(self.stop, name, signal.SIGQUIT if name == "postgres" else None)  # No checkpoint.


@contextmanager
def running_rig():
    with (
        reserved_ports() as port,
        tempfile.TemporaryDirectory(prefix="roost-rig-") as directory,
        closing(Rig(Path(directory), port)) as rig,
    ):
        rig.start(*PARTS)
        yield rig
