"""A real stack, run through the installed commands as a user would run it."""

import http.client
import json as jsonlib
import os
import re
import shutil
import signal as signals
import subprocess
import sys
import tempfile
import uuid
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from roost_cli.operator.config import Launch
from roost_cli.operator.layout import FIRST_WORKER_PORT, OPS_PORTS, Layout
from roost_cli.operator.serve import SERVICES
from roost_cli.operator.stack.state import Process, State
from roost_worker.sandbox.cgroup import Cgroup
from tests.support.ports import reserved_ports
from tests.support.waiting import eventually

BIN = Path(sys.executable).parent
# A guest may reach a test's own servers, as NAME.test, and no image is looked up in a real registry.
ON_LOOPBACK = {
    "ROOST_EGRESS_PRIVATE": "127.0.0.0/8",
    "ROOST_EGRESS_HOSTS": '{"*.test": "127.0.0.1"}',
    "ROOST_IMAGE_REGISTRIES": "registry.invalid",
}
# Loading the public authorities, and looking for pydantic's plugins, take a sixth of each program's start.
QUICK_START = {"SSL_CERT_FILE": os.devnull, "PYDANTIC_DISABLE_PLUGINS": "1"}
_ROUTINE = re.compile(r'"message": "GET [^"]* 200"| \[INF\] | started as process ')
_IDS = re.compile(r', "(trace_id|span_id|session_id|service)": "\w+"')
_TAIL_LINES = 15


@dataclass(frozen=True)
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self):
        return self.body.decode()

    def json(self):
        return jsonlib.loads(self.body)


def clean_environment(downloads=False):
    """This process's environment, without anything that points at a developer's own stack."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("AX_", "ROOST_", "OTEL_", "NATS_"))}
    cache = {k: v for k, v in os.environ.items() if k == "ROOST_CACHE_DIR"}
    return inherited | cache | ({} if downloads else QUICK_START)


class Stack:
    """`settings` are extra variables for `roost`. Changes to it, `workers` or `slots` apply at the next `up()`."""

    def __init__(self, directory, port, workers=1, slots=4, env=None, bin=BIN):
        self.dir = directory
        self.port = port
        self.workers = workers
        self.slots = slots
        self.settings = ON_LOOPBACK | (env or {})
        self.more_env = {}  # What `roost env` cannot know of outside servers.
        self.bin = bin
        self.wrapper = []  # A command that runs the CLIs, such as one that changes the user.
        self.server = f"http://127.0.0.1:{port}"
        self.router = f"http://127.0.0.1:{port + 2}"
        self.layout = Layout(directory)

    @property
    def token(self):
        return Launch.load(self.layout).token

    @property
    def env(self):
        """What `roost env` prints."""
        return Launch.load(self.layout).client_settings() | self.more_env

    @property
    def service_env(self):
        return Launch.load(self.layout).service_settings()

    @property
    def is_up(self):
        return State.load(self.layout).phase == "running"

    def up(self, check=True):
        sizes = ("--port", self.port, "--workers", self.workers, "--slots", self.slots)
        return self.roost("up", "--detach", *sizes, check=check, timeout=600)

    def down(self):
        return self.roost("down", timeout=600)

    def roost(self, *args, check=True, timeout=120):
        """Run `roost` on this stack's directory."""
        return self._run("roost", args, self.settings, None, check, timeout)

    def ax(self, *args, input=None, check=True, timeout=120):
        variables = {name: value for name, value in self.env.items() if name.startswith("AX_")}
        return self._run("ax", args, variables, input, check, timeout)

    def environment(self):
        """For a command that should take this stack for the default one."""
        return clean_environment() | {"ROOST_DIR": str(self.dir)}

    def _run(self, program, args, variables, input, check, timeout):
        done = subprocess.run(
            [*self.wrapper, self.bin / program, *map(str, args)],
            env=self.environment() | variables,
            input=input or "",
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        if check and done.returncode:
            raise AssertionError(f"{program} {args} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done

    def pid(self, name):
        """The id of a process such as `api`, `worker-0` or `supervisor`. Waits for one that is being restarted."""
        state = State.load(self.layout)
        if name == "supervisor":
            return state.supervisor.pid
        assert name in [member.name for member in state.members], f"the stack has no process {name!r}"
        return eventually(lambda: next(m.pid for m in State.load(self.layout).members if m.name == name))

    def kill(self, name, signal=signals.SIGKILL):
        """Signal a process, and give its id. After SIGKILL, returns once it is dead."""
        process = Process.of(self.pid(name))
        process.signal(signal)
        if signal == signals.SIGKILL:
            eventually(lambda: not process.alive())
        return process.pid

    def wait_healthy(self, timeout=120):
        eventually(lambda: all(member.healthy() for member in State.load(self.layout).members), timeout)

    def log(self, name):
        return self.layout.log(name).read_text(errors="replace")

    def refusals(self):
        """What NATS has refused to the services. Much of that would otherwise go unnoticed."""
        logs = "".join(path.read_text(errors="replace") for path in self.dir.glob("logs/nats.log*"))
        return sorted(set(re.findall(rf'user:(?:{"|".join(SERVICES)})" - \w+ Violation[^,\n]*', logs)))

    def metrics(self, name):
        """A service's samples, by name and labels as they are printed."""
        offset = OPS_PORTS.get(name) or FIRST_WORKER_PORT + int(name.removeprefix("worker-"))
        lines = _exchange(self.port + offset, "GET", "/metrics", None, {}, 60).text.splitlines()
        return {key: float(value) for key, _, value in (line.rpartition(" ") for line in lines if line[0] != "#")}

    def log_tails(self):
        """The end of each log, without the ids and the polls that would crowd out what happened."""
        tails = []
        for path in sorted(self.dir.glob("logs/*.log")):
            lines = [line for line in self.log(path.stem).splitlines() if not _ROUTINE.search(line)]
            tails += [f"{path.name}:", *(f"  {_IDS.sub('', line)[:1000]}" for line in lines[-_TAIL_LINES:])]
        return "\n".join(tails)

    def api(self, method, path, json=None, token=..., body=None, headers=None, timeout=120):
        """Call the API as the operator, with another `token`, or with none."""
        token = self.token if token is ... else token
        sent = {"Authorization": f"Bearer {token}"} if token else {}
        if json is not None:
            body, sent["Content-Type"] = jsonlib.dumps(json).encode(), "application/json"
        return _exchange(self.port, method, path, body, sent | (headers or {}), timeout)

    def new_token(self, roles, atespaces=("*",), **more):
        """The grant, whose secret is its `token`."""
        grant = {"name": f"t-{uuid.uuid4().hex[:10]}", "roles": roles, "atespaces": atespaces, **more}
        answer = self.api("POST", "/v1/tokens", grant)
        assert answer.status == 201, answer.text
        return answer.json()

    @contextmanager
    def watching(self, path):
        """The changes to the resource at an API path, as they come."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request("GET", f"{path}/watch", headers={"Authorization": f"Bearer {self.token}"})
            yield (jsonlib.loads(line) for line in connection.getresponse() if line.strip())
        finally:
            connection.close()

    def request(self, actor, path="/", method="GET", body=None, headers=None, timeout=150):
        """Send a request through the router to `atespace/name`. A header given as None is left out."""
        sent = {"ate-target-actor": actor, "Roost-Token": self.token} | (headers or {})
        return _exchange(self.port + 2, method, path, body, sent, timeout)

    @contextmanager
    def small_snapshot_disk(self, worker, options="size=4k"):
        """Put a tmpfs over a worker's local snapshots."""
        disk = self.dir / "workers" / worker / "snapshots"
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "none", disk], check=True)
        try:
            yield disk
        finally:
            subprocess.run(["umount", "--lazy", disk], check=True)

    def empty(self, atespace):
        """Delete an atespace's tasks, and wait until they have given up their slots."""
        tasks = f"/v1/atespaces/{atespace}/tasks"

        def none_left():
            listed = self.api("GET", f"{tasks}?limit=1000")
            assert listed.status == 200, listed.text
            for task in listed.json()["items"]:
                if task["status"]["phase"] != "Terminating":
                    self.api("DELETE", f"{tasks}/{task['metadata']['name']}")
            return not listed.json()["items"]

        eventually(none_left)


def _exchange(port, method, path, body, headers, timeout):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=timeout)
    try:
        connection.request(method, path, body, {name: value for name, value in headers.items() if value is not None})
        response = connection.getresponse()
        return Response(response.status, response.headers, response.read())
    finally:
        connection.close()


@contextmanager
def scratch_stack(stores=nullcontext, **options):
    """A stack that is not yet up, in a private directory. Afterwards it is taken down and its files are removed.

    `stores(stack)` is a context that outlasts it.
    """
    with reserved_ports() as port, ExitStack() as exits:
        parent = Path(tempfile.mkdtemp(prefix="roost-test-")).resolve()
        stack = Stack(parent / "stack", port, **options)
        try:
            exits.enter_context(stores(stack))
            yield stack
            assert stack.refusals() == [], "a service needs more in roost_cli/operator/permissions.py"
        finally:
            try:
                for mark in stack.dir.glob("workers/*/sandboxes/*/actor.json"):
                    Cgroup(mark.parent.name).kill()  # Or `down` would spend seconds on saving each.
                stack.roost("down", "--force", timeout=600)
            finally:
                if not any(member.pid for member in getattr(State.load(stack.layout), "members", [])):
                    shutil.rmtree(parent)
