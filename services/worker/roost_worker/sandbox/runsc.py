"""One gVisor sandbox: a directory, a control group, a sealed network and a disk of its own.

It is created without a task, and then either started or restored, once. Nothing is mounted where the host can see
it: the disk is a loop device that goes when the sandbox does.
"""

import asyncio
import json
import os
import secrets
import shutil
import socket
from pathlib import Path
from typing import Self

from roost_platform.artifacts import Artifacts
from roost_platform.snapshots.manifest import Shape
from roost_worker.sandbox import oci
from roost_worker.sandbox.cgroup import Cgroup
from roost_worker.sandbox.network import Network
from roost_worker.sandbox.processes import Child, SandboxError, cpu_seconds, exit_of, reap

_TRANSFER_SECONDS = 1800
_MIN_HEADROOM = 128 * 2**20
_WANTED_FLAGS = ("net-disconnect-ok", "cpu-num-from-quota")
_flags: dict[Path, list[str]] = {}

# Runs in a private mount namespace. It creates the sandbox and then waits, so that a wake need not start a shell.
# runsc takes 20 ms to start, so the restore starts now too. It stops at opening its log, a pipe that nobody reads yet.
# The sandbox inherits runsc's descriptors, and the guest could write to those, so they are all /dev/null.
# runsc mistakes any namespace of a new kernel for the host's unless /proc/sys/net is hidden.
_LAUNCHER = """
set -e
id=$1; shift
mkfifo cue
"$@" --log cue restore --detach --image-path snapshot "$id" </dev/null >&2 &
trap 'kill $! 2>/dev/null' EXIT
mkfs.ext4 -q -m 0 -N 64 -O ^has_journal,^resize_inode,sparse_super2 -E nodiscard,num_backup_sb=0 disk.img >&2
mount -o loop,noatime,discard,noinit_itable disk.img disk
"$@" --log create.log create --pid-file pid "$id" </dev/null >/dev/null 2>&1 || { cat create.log >&2; exit 1; }
mount -t tmpfs none /proc/sys/net
exec >&2
read -r verb
[ "$verb" = start ] && kill $! && exec "$@" start "$id"
exec 3<>cue
trap - EXIT
wait $!
"""


async def _supported_flags(runsc: Path) -> list[str]:
    if runsc not in _flags:
        listing = await Child([str(runsc), "flags"]).finish()
        _flags[runsc] = [f"--{flag}" for flag in _WANTED_FLAGS if f"-{flag}\n" in listing]
    return _flags[runsc]


class Sandbox:
    def __init__(self, directory: Path, shape: Shape, artifacts: Artifacts) -> None:
        self.directory = directory
        self.shape = shape
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.frozen = False
        self.busy = False
        """It is being saved, so its use of memory is not the task's doing."""
        self._runsc = artifacts.tree(shape.runsc) / "runsc"
        self._cgroup = Cgroup(directory.name)
        self.network = Network()
        self._launcher: Child | None = None
        self._pid = 0

    @classmethod
    async def create(cls, parent: Path, shape: Shape, artifacts: Artifacts) -> Self:
        """The shape's artifacts must be unpacked."""
        sandbox = cls(parent / f"roost-{secrets.token_hex(8)}", shape, artifacts)
        try:
            await sandbox._create(artifacts)
        except BaseException:
            await sandbox.destroy()
            raise
        return sandbox

    @classmethod
    def find(cls, directory: Path, shape: Shape, artifacts: Artifacts) -> Self | None:
        """One that an earlier process left. It has no network, but it can be saved."""
        sandbox = cls(directory, shape, artifacts)
        pids = sandbox._cgroup.pids()
        if not pids or (pid := int((directory / "pid").read_text())) not in pids:
            return None
        sandbox._pid, sandbox.ended = pid, exit_of(pid)
        return sandbox

    async def _create(self, artifacts: Artifacts) -> None:
        name, shape = self.directory.name, self.shape
        (self.directory / "disk").mkdir(parents=True)
        with (self.directory / "disk.img").open("wb") as disk:
            disk.truncate(shape.limits.disk)
        self.network = await Network.create()
        image, bundle = artifacts.tree(shape.image), artifacts.tree(shape.bundle)
        spec = oci.spec(name, image, bundle, shape.limits, self.network.guest_path)
        (self.directory / "config.json").write_text(json.dumps(spec))
        flags = [f"--overlay2=root:dir={self.directory / 'disk'}", *await _supported_flags(self._runsc)]
        shell = ["unshare", "--mount", "--propagation", "slave", "sh", "-c", _LAUNCHER, "launcher", name]
        # The launcher closes its standard output when the sandbox is there.
        readable, writable = os.pipe()
        with open(readable, "rb", 0) as created:
            try:
                self._launcher = Child([*shell, *self._command(), *flags], self.directory, stdout=writable)
            finally:
                os.close(writable)
            await _until_readable(created.fileno())
        pid_file = self.directory / "pid"
        if not pid_file.exists():
            await self._launcher.finish()
        self._pid = int(pid_file.read_text())
        self.ended = exit_of(self._pid)
        # The guest has seen the stated limit by now. Above it there is room to notice, and to spare the files.
        self._cgroup.raise_memory_limit(self.hard_memory_limit)
        self._cgroup.freeze(True)  # Until it is started, gVisor's timers take several percent of a core.

    @property
    def hard_memory_limit(self) -> int:
        """Where the kernel kills the whole sandbox."""
        memory = self.shape.limits.memory
        return memory + max(memory // 4, _MIN_HEADROOM)

    def _command(self, *arguments: str) -> list[str]:
        # A relative root keeps the control socket's path short, however deep the directory lies.
        return [str(self._runsc), "--root", "state", *arguments]

    async def _call(self, *arguments: str, timeout: float = 60) -> str:
        return await Child(self._command(*arguments, self.directory.name), self.directory).finish(timeout=timeout)

    async def start(self, snapshot: Path | None) -> None:
        """Boot the runner, or go on from a snapshot."""
        if self._launcher is None:
            raise SandboxError("this sandbox has been used")
        if snapshot:
            (self.directory / "snapshot").symlink_to(snapshot)
        self._cgroup.limit_cpu(None)  # Loading is the worker's work, not the task's.
        self.freeze(False)
        launcher, self._launcher = self._launcher, None
        await launcher.finish("restore\n" if snapshot else "start\n", _TRANSFER_SECONDS)
        self._cgroup.limit_cpu(self.shape.limits.millicores)

    async def checkpoint(self, into: Path) -> None:
        """Leaves the sandbox paused, also on failure, so that nothing happens after the snapshot."""
        self.busy = True
        self.freeze(False)
        try:
            await self._call("pause")
        except SandboxError:
            if not await self._is_paused():
                raise
        self._cgroup.limit_cpu(None)
        # Without --leave-running, a checkpoint that fails takes the sandbox with it.
        flags = ("--leave-running", "--compression=none", "--image-path", str(into))
        await self._call("checkpoint", *flags, timeout=_TRANSFER_SECONDS)

    async def _is_paused(self) -> bool:
        return bool(json.loads(await self._call("state"))["status"] == "paused")

    async def resume(self) -> None:
        self._cgroup.limit_cpu(self.shape.limits.millicores)
        if await self._is_paused():
            await self._call("resume")
        self.busy = False

    def freeze(self, frozen: bool) -> None:
        """Take away its CPU, or give it back."""
        self._cgroup.freeze(frozen)
        self.frozen = frozen

    async def dial(self, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        return await self.network.dial(port)

    def listen(self, port: int) -> socket.socket:
        """A socket on the wall, which only this sandbox can reach."""
        return self.network.listen(port)

    def memory_used(self) -> int:
        return self._cgroup.memory_used()

    def cpu_used(self) -> float:
        return self._cgroup.cpu_used()

    def kernel_cpu_used(self) -> float:
        """gVisor's own part of `cpu_used`. The guest's code runs in other processes."""
        return cpu_seconds(self._pid)

    def disk_used(self) -> int:
        return (self.directory / "disk.img").stat().st_blocks * 512

    def ran_out_of_memory(self) -> bool:
        return self._cgroup.ran_out_of_memory()

    def kill(self) -> None:
        self._cgroup.kill()

    async def destroy(self) -> None:
        if self._launcher:
            self._launcher.kill()
        self.network.close()
        await remove(self.directory)


async def remove(directory: Path) -> None:
    """End whatever runs for a sandbox's directory, and delete it. Quicker than `runsc delete`, and needs no state."""
    cgroup = Cgroup(directory.name)
    async with asyncio.timeout(120):
        while True:
            if pids := cgroup.kill():
                await asyncio.wait([exit_of(pid) for pid in pids], timeout=1)
            if await asyncio.to_thread(cgroup.remove):
                break
            await asyncio.sleep(0.01)
    reap()
    await asyncio.to_thread(shutil.rmtree, directory, ignore_errors=True)


async def _until_readable(descriptor: int) -> None:
    loop = asyncio.get_running_loop()
    readable = asyncio.Event()
    loop.add_reader(descriptor, readable.set)
    try:
        async with asyncio.timeout(60):
            await readable.wait()
    finally:
        loop.remove_reader(descriptor)
