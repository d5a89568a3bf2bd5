import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from roost_platform.artifacts import Artifacts
from roost_worker.guests.bundle import ensure_bundle
from tests.runner.client import Client
from tests.runner.gvisor import Sandbox, installed
from tests.support.ports import reserved_ports
from tests.support.waiting import eventually

HOST = "127.0.0.1"
AS_INIT = ["unshare", "--pid", "--kill-child", "--mount-proc", "--uts"]


class Runner(Client):
    """The real runner on loopback, as PID 1 of its own namespace. Its stop takes a second's grace."""

    def __init__(self, port, cwd, wrapper):
        super().__init__(lambda: socket.create_connection((HOST, port), 30), cwd)
        self.port, self.relay_port, self.wall_port = port, port + 1, port + 2
        options = f"--listen {HOST} --wall {HOST} --control-port {port} --relay-port {port + 1} --wall-port {port + 2}"
        command = [*wrapper, sys.executable, "-m", "roost_runner", *options.split(), "--grace", "1"]
        self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE)

    @property
    def pid(self):
        return int(Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text())

    def descriptors(self):
        return len(list(Path(f"/proc/{self.pid}/fd").iterdir()))

    def status(self, name):
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return next(line.split()[1] for line in lines if line.startswith(f"{name}:"))

    def programs(self):
        """The names of all processes but the runner, zombies included."""
        names = []
        for path in Path(f"/proc/{self.pid}/root/proc").glob("[0-9]*"):
            try:
                names += [(path / "comm").read_text().strip()] if path.name != "1" else []
            except OSError:
                continue
        return sorted(names)

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0


@pytest.fixture
def start_runner(tmp_path):
    runners = []

    def start(*wrapper):
        runners.append(Runner(port, tmp_path / "work", [*AS_INIT, *wrapper]))
        eventually(runners[-1].is_listening)
        return runners[-1]

    with reserved_ports() as port:
        yield start
        for runner in runners:
            survived = runner.process.poll() is None
            runner.close()
            if survived:
                os.kill(runner.pid, signal.SIGKILL)  # The namespace goes with its PID 1.
            stderr = runner.process.communicate(timeout=30)[1]
            assert survived and b"ax-task-runner:" not in stderr, stderr


@pytest.fixture
def runner(start_runner):
    runner = start_runner()
    runner.configure()
    return runner


@pytest.fixture(scope="package")
def artifacts(tmp_path_factory):
    return Artifacts(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="package")
def bundle(artifacts):
    return artifacts.tree(ensure_bundle(artifacts))


@pytest.fixture
def boot(bundle, tmp_path):
    sandboxes = []

    def boot(root):
        sandboxes.append(Sandbox(installed("runsc") / "runsc", bundle, root, tmp_path))
        sandboxes[-1].start()
        return sandboxes[-1], Client(sandboxes[-1].dial, "/workspace")

    yield boot
    for sandbox in sandboxes:
        sandbox.stop()
