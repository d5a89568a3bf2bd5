"""Machines as network namespaces on a private bridge. They have no names, so they end with their last process."""

import ctypes
import os
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

OWN_ADDRESS = "10.78.0.1"
_CLONE_NEWNET = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), "cannot make or enter a network namespace; that takes root")


def _current() -> int:
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


def _ip(*lines: str, pass_fds: Sequence[int] = ()) -> None:
    subprocess.run(["ip", "-batch", "-"], input="\n".join(lines), text=True, check=True, timeout=60, pass_fds=pass_fds)


@contextmanager
def _entered(namespace: int | None = None) -> Iterator[None]:
    """Moves this thread, and whatever it starts, into that namespace or a new one."""
    before = _current()
    try:
        _checked(_libc.unshare(_CLONE_NEWNET) if namespace is None else _libc.setns(namespace, _CLONE_NEWNET))
        yield
    finally:
        _checked(_libc.setns(before, _CLONE_NEWNET))
        os.close(before)


@dataclass(frozen=True)
class Machine:
    name: str
    address: str
    namespace: int
    hub: int

    @property
    def inside(self) -> tuple[str, ...]:
        """Runs the command that follows it on this machine."""
        return "nsenter", f"--net=/proc/{os.getpid()}/fd/{self.namespace}"

    def entered(self) -> AbstractContextManager[None]:
        """Not across an `await`: other tasks would run inside too."""
        return _entered(self.namespace)

    def run(self, *command: str) -> str:
        with self.entered():
            return subprocess.run(command, check=True, capture_output=True, text=True, timeout=60).stdout

    def cut(self) -> None:
        """Its packets vanish, and neither side is told."""
        with _entered(self.hub):
            _ip(f"link set {self.name} nomaster")

    def mend(self) -> None:
        with _entered(self.hub):
            _ip(f"link set {self.name} master hub")


@contextmanager
def network(names: Iterable[str]) -> Iterator[dict[str, Machine]]:
    """Gives the machines by name. Meanwhile this thread is on their bridge, at OWN_ADDRESS, and on no other network."""
    with _entered():
        hub, machines = _current(), {}
        try:
            _ip("link set lo up", "link add hub address 02:00:00:00:00:01 up type bridge")
            _ip(f"address add {OWN_ADDRESS}/24 dev hub")
            for number, name in enumerate(names, 2):
                with _entered():
                    each = machines[name] = Machine(name, f"10.78.0.{number}", _current(), hub)
                peer = f"peer name uplink netns /proc/self/fd/{each.namespace}"
                _ip(f"link add {name} up master hub type veth {peer}", pass_fds=[each.namespace])
                with each.entered():
                    _ip("link set lo up", f"address add {each.address}/24 dev uplink", "link set uplink up")
            yield machines
        finally:
            for namespace in (hub, *(each.namespace for each in machines.values())):
                os.close(namespace)
