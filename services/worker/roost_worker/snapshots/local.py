"""Snapshots on the worker's disk, ready to restore.

One that the store lacks, or that is being read, is pinned. The others are a cache, bounded by size.
"""

import asyncio
import os
import secrets
import shutil
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from roost_domain.errors import RoostError
from roost_domain.events import Record
from roost_domain.units import format_bytes
from roost_platform.snapshots.manifest import Origin

_LABEL = "snapshot.json"
_DROPPED = ".dropped"
_DISK_RESERVE = 32 * 2**20
"""Left free, because the log may be on the same disk."""


class DiskFullError(RoostError):
    code = "disk_full"


class _Label(Record):
    format: Literal[1] = 1
    origin: Origin
    boot: str | None
    """Files that have not been synced are trusted only until the machine restarts."""
    files: dict[str, tuple[int, int]]


def _boot() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def _measure(directory: Path) -> dict[str, tuple[int, int]]:
    stats = {path.name: path.stat() for path in directory.iterdir() if path.name != _LABEL}
    return {name: (stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()}


@dataclass
class LocalSnapshot:
    directory: Path
    label: _Label
    stored: bool = False
    readers: int = 0

    @property
    def origin(self) -> Origin:
        return self.label.origin

    @property
    def files(self) -> list[Path]:
        return [self.directory / name for name in sorted(self.label.files)]

    @property
    def size(self) -> int:
        return sum(size for size, _ in self.label.files.values())

    @property
    def intact(self) -> bool:
        return self.directory.exists() and _measure(self.directory) == self.label.files

    def make_durable(self) -> None:
        """For one that the store would not take, and that so may have to outlast a restart of the machine."""
        if self.label.boot:
            with suppress(OSError):
                for path in self.files:
                    with path.open("rb") as file:
                        os.fsync(file.fileno())
                self.label = self.label.model_copy(update={"boot": None})
                with (self.directory / _LABEL).open("r+") as label:  # In place: the disk may be full.
                    label.write(self.label.model_dump_json())
                    label.truncate()


class LocalSnapshots:
    def __init__(self, directory: Path, capacity: int, worker: str) -> None:
        self._worker = worker
        self._promised = 0
        self._directory = directory
        self._capacity = capacity
        self._by_id: OrderedDict[str, LocalSnapshot] = OrderedDict()

    def scan(self) -> list[LocalSnapshot]:
        """Take in what an earlier process left. Each is pinned until it is known to be stored, or dropped."""
        self._directory.mkdir(parents=True, exist_ok=True)
        for directory in self._directory.iterdir():
            try:
                label = _Label.model_validate_json((directory / _LABEL).read_bytes())
            except (OSError, ValidationError):
                label = None
            if label and label.boot in (None, _boot()) and directory.suffix != _DROPPED:
                self._by_id[label.origin.id] = LocalSnapshot(directory, label)
            else:
                shutil.rmtree(directory, ignore_errors=True)
        return list(self._by_id.values())

    @property
    def size(self) -> int:
        return sum(each.size for each in self._by_id.values())

    def get(self, snapshot_id: str) -> LocalSnapshot | None:
        snapshot = self._by_id.get(snapshot_id)
        if snapshot and not snapshot.intact:
            self.drop(snapshot)
            return None
        if snapshot:
            self._by_id.move_to_end(snapshot_id)
        return snapshot

    def unstored(self) -> list[LocalSnapshot]:
        return [each for each in self._by_id.values() if not each.stored]

    def of_task(self, task_id: str) -> list[LocalSnapshot]:
        return [each for each in self._by_id.values() if each.origin.task_id == task_id]

    @contextmanager
    def writing(self, origin: Origin, size: int) -> Iterator[Path]:
        """An empty directory for about `size` bytes of files. If all goes well, `get` then finds the snapshot."""
        free = shutil.disk_usage(self._directory).free - self._promised - _DISK_RESERVE
        if free < size and free + self.trim(size - free) < size:
            raise DiskFullError(
                f"the disk of {self._worker} is full: the snapshot needs about {format_bytes(size)}, "
                f"and {format_bytes(max(free, 0))} is free; make room there"
            )
        directory = self._directory / f"{origin.id}.{secrets.token_hex(2)}"  # A dropped copy may still be in use.
        directory.mkdir()
        self._promised += size
        try:
            yield directory
            label = _Label(origin=origin, boot=_boot(), files=_measure(directory))
            (directory / _LABEL).write_text(label.model_dump_json())
        except BaseException:
            shutil.rmtree(directory, ignore_errors=True)
            raise
        finally:
            self._promised -= size
        if twin := self._by_id.get(origin.id):
            self.drop(twin)
        self._by_id[origin.id] = LocalSnapshot(directory, label)

    @contextmanager
    def reading(self, snapshot: LocalSnapshot) -> Iterator[None]:
        snapshot.readers += 1
        try:
            yield
        finally:
            snapshot.readers -= 1
            if self._by_id.get(snapshot.origin.id) is not snapshot:
                self.drop(snapshot)

    def drop(self, snapshot: LocalSnapshot) -> None:
        """Forget it now, and delete it when its last reader is done."""
        if self._by_id.get(snapshot.origin.id) is snapshot:
            del self._by_id[snapshot.origin.id]
        if not snapshot.readers:
            doomed = snapshot.directory.with_name(snapshot.directory.name + _DROPPED)
            if snapshot.directory.exists() and not doomed.exists():
                snapshot.directory.rename(doomed)
                asyncio.get_running_loop().run_in_executor(None, shutil.rmtree, doomed, True)

    def trim(self, to_free: int = 0) -> int:
        """Drop the longest unused, to get under the bound and by at least `to_free` bytes. Returns the bytes freed."""
        wanted, freed = max(self.size - self._capacity, to_free), 0
        for snapshot in list(self._by_id.values()):
            if freed >= wanted:
                break
            if snapshot.stored and not snapshot.readers:
                freed += snapshot.size
                self.drop(snapshot)
        return freed
