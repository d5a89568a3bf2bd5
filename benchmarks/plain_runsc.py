"""The baseline: the counter in the default image, woken by runsc alone."""

import asyncio
import json
import secrets
import time
from contextlib import asynccontextmanager, suppress

from roost_domain.tasks.spec import Limits
from roost_platform.artifacts import Artifacts
from roost_platform.settings import default_cache_dir
from roost_platform.snapshots.manifest import Shape
from roost_worker.guests.bundle import ensure_bundle
from roost_worker.sandbox import oci
from roost_worker.sandbox.cgroup import Cgroup
from roost_worker.sandbox.network import Network
from roost_worker.sandbox.processes import Child, adopt_orphans
from roost_worker.sandbox.runsc import Sandbox, remove
from tests.support.tasks import COUNTER

# As in the worker, /proc/sys/net is hidden. The shell says the time itself, so its own start is not counted.
_SCRIPT = """
mount -t tmpfs none /proc/sys/net
date +%s.%N
set -e
for step; do "$0" --root state --overlay2=root:memory --net-disconnect-ok $step </dev/null >/dev/null 2>&1; done
"""
_ON_CUE = 'mount -t tmpfs none /proc/sys/net; read -r _; exec "$0" --root state --net-disconnect-ok $1 </dev/null'


class PlainRunsc:
    def __init__(self, directory):
        adopt_orphans()
        self.artifacts = Artifacts(default_cache_dir())
        self.runsc = str(self.artifacts.tree(self.artifacts.named("runsc")) / "runsc")
        self.directory = directory
        self.snapshot = directory / "snapshot"

    async def prepare(self):
        async with self._sandbox("start") as (name, _):
            await self._checkpoint(name, self.snapshot)

    async def _checkpoint(self, name, into):
        flags = ["--root", "state", "checkpoint", "--compression=none", "--image-path", str(into)]
        await Child([self.runsc, *flags, name], self.directory / name).finish()

    async def turn(self):
        """Create, restore, a response, a checkpoint and the removal."""
        async with self._sandbox(f"restore --detach --image-path {self.snapshot}") as (name, _):
            await self._checkpoint(name, self.directory / name / "next")

    async def turn_of(self, snapshot):
        """The same for a worker's snapshot, which also has a runner, a disk and limits."""
        async with self.restored(snapshot) as (sandbox, _):
            await self._checkpoint(sandbox.directory.name, sandbox.directory / "next")

    async def rate(self, turn, lanes, seconds):
        async def lane():
            turns = 0
            while time.monotonic() < began + seconds:
                await turn()
                turns += 1
            return turns

        began = time.monotonic()
        return sum(await asyncio.gather(*(lane() for _ in range(lanes)))) / (time.monotonic() - began)

    @asynccontextmanager
    async def restored(self, snapshot, settle=0):
        """A worker's snapshot, in a sandbox made in advance. Gives that, and the seconds to its first response."""
        shape = Shape.model_validate(json.loads((snapshot / "snapshot.json").read_text())["origin"]["shape"])
        sandbox = await Sandbox.create(self.directory, shape, self.artifacts)
        try:
            # Not through the sandbox's own launcher, in which runsc has a head start.
            step = f"restore --detach --image-path {snapshot} {sandbox.directory.name}"
            shell = Child(["unshare", "--mount", "sh", "-c", _ON_CUE, self.runsc, step], sandbox.directory)
            Cgroup(sandbox.directory.name).limit_cpu(None)
            await asyncio.sleep(settle)
            sandbox.freeze(False)
            began = time.perf_counter()
            await shell.finish("\n")
            await _first_response(sandbox.network)
            yield sandbox, time.perf_counter() - began
        finally:
            await sandbox.destroy()

    async def wake(self):
        """Seconds for create, restore and the first response. The namespaces are made beforehand."""
        async with self._sandbox(f"restore --detach --image-path {self.snapshot}") as (_, seconds):
            return seconds

    @asynccontextmanager
    async def _sandbox(self, verb):
        name = f"roost-{secrets.token_hex(8)}"
        directory, network = self.directory / name, await Network.create()
        try:
            directory.mkdir()
            (directory / "config.json").write_text(json.dumps(self._spec(name, network)))
            shell = ["unshare", "--mount", "sh", "-c", _SCRIPT, self.runsc, f"create {name}", f"{verb} {name}"]
            began = float(await Child(shell, directory).finish())
            await _first_response(network)
            yield name, time.time() - began
        finally:
            network.close()
            await remove(directory)

    def _spec(self, name, network):
        image = self.artifacts.tree(self.artifacts.named("default-image"))
        spec = oci.spec(name, image, self.artifacts.tree(ensure_bundle(self.artifacts)), Limits(), network.guest_path)
        # No runner, and no limits to slow it down.
        spec["process"] |= {"args": COUNTER, "env": ["PATH=/usr/bin", "PORT=8080"]}
        spec["mounts"] = spec["mounts"][:1]
        del spec["linux"]["resources"]
        return spec


def suspended_into(task):
    """Suspend a task, and give the directory of its local snapshot."""
    task.act("suspend")
    origins = {}
    for label in task.stack.dir.glob("workers/*/snapshots/[!g]*/snapshot.json"):
        with suppress(FileNotFoundError):  # The one before it is being dropped.
            origins[label.parent] = json.loads(label.read_text())["origin"]
    return max((path for path in origins if origins[path]["name"] == task.name), key=lambda path: origins[path]["time"])


async def _first_response(network):
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        with suppress(ConnectionRefusedError):
            reader, writer = await network.dial(8080)
            writer.write(b"GET / HTTP/1.0\r\n\r\n")
            response = await reader.read()
            writer.close()
            assert response.startswith((b"HTTP/1.0 200", b"HTTP/1.1 200")), response
            return
    raise TimeoutError("the counter never listened")
