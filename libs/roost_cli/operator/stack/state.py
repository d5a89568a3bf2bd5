"""What the supervisor tells other commands (`run/state.json`), and the lock that allows one supervisor a directory.

A process id alone is never trusted, since the system reuses them: it is recorded with its boot and its start time.
"""

import fcntl
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Literal

from roost_cli.operator.files import read_document, write_document
from roost_cli.operator.layout import Layout
from roost_cli.operator.stack.health import Probe

Phase = Literal["running", "stopping", "stopped"]


def _stat(pid: int) -> list[str]:
    """The fields of /proc/PID/stat from the third on; none if the process has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except (FileNotFoundError, ProcessLookupError):
        return []
    return [] if fields[0] in "ZX" else fields


def children_of(parent: int) -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit() and _stat(int(name))[1:2] == [str(parent)]]


@dataclass(frozen=True)
class Process:
    pid: int
    started: str | None

    @classmethod
    def of(cls, pid: int) -> "Process":
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        fields = _stat(pid)
        return cls(pid, f"{boot}/{fields[19]}" if fields else None)

    def alive(self) -> bool:
        return self.started is not None and self == Process.of(self.pid)

    def signal(self, number: int) -> None:
        if self.alive():
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


@dataclass(frozen=True)
class Member:
    """One supervised process."""

    name: str
    process: Process | None
    probe: Probe
    restarts: int

    @property
    def pid(self) -> int | None:
        return self.process.pid if self.process and self.process.alive() else None

    def healthy(self) -> bool:
        return self.pid is not None and self.probe.passes()


@dataclass(frozen=True)
class State:
    supervisor: Process
    phase: Phase
    activity: str
    members: list[Member]
    losses: list[str]  # What could not be saved while stopping.

    @classmethod
    def load(cls, layout: Layout) -> "State | None":
        # The file is not synced, so a power cut can empty it. No process outlives that.
        if not layout.state_file.exists() or not layout.state_file.stat().st_size:
            return None
        fields = read_document(layout.state_file)
        if fields is None:
            return None
        members = [
            Member(row["name"], row["process"] and Process(**row["process"]), Probe(**row["probe"]), row["restarts"])
            for row in fields["members"]
        ]
        return cls(Process(**fields["supervisor"]), fields["phase"], fields["activity"], members, fields["losses"])

    def save(self, layout: Layout) -> None:
        write_document(layout.state_file, asdict(self), durable=False)


def try_lock(layout: Layout) -> IO[str] | None:
    """Take the directory's lock. It is held until every copy of the file is closed."""
    lock = layout.lock_file.open("a")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        return None
    return lock
