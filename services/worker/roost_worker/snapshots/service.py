"""Takes snapshots, puts them in the store, and brings them back with everything that they need."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from prometheus_client import Histogram

from roost_domain.tasks.facts import SnapshotRef
from roost_domain.tasks.state import TaskState
from roost_platform.artifacts import Artifacts
from roost_platform.snapshots.compression import Base
from roost_platform.snapshots.manifest import Origin, Shape
from roost_platform.snapshots.sealing import UnusableSnapshotError
from roost_platform.snapshots.store import SnapshotStore
from roost_platform.telemetry import tracer
from roost_worker.sandbox.processes import SandboxError
from roost_worker.sandbox.runsc import Sandbox
from roost_worker.snapshots import cpu
from roost_worker.snapshots.goldens import BASE, golden_id
from roost_worker.snapshots.local import LocalSnapshot, LocalSnapshots

_SECONDS = Histogram("roost_snapshot_seconds", "Time spent on snapshots.", ["step"])
_MAX_BASE_BYTES = 12 * 2**20
"""Workers hold bases in memory, and an image can make its golden snapshot as big as it likes."""
_SHARED_FOR_SECONDS = 30
"""How long an artifact is taken to be in the store. One that nothing refers to gets collected."""


class Snapshots:
    def __init__(self, worker: str, local: LocalSnapshots, store: SnapshotStore, artifacts: Artifacts) -> None:
        self.local = local
        self._worker = worker
        self._store = store
        self._artifacts = artifacts
        self._shared: dict[str, float] = {}
        self._uploads: list[float] = []
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def lock(self, name: str) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())

    @property
    def uploading_seconds(self) -> float:
        return time.monotonic() - self._uploads[0] if self._uploads else 0

    def artifacts_in_use(self, sandboxes: Iterable[tuple[Shape, Mapping[str, Any]]]) -> set[str]:
        """What the next snapshots will name, given each sandbox's shape and notes."""
        unstored = [(each.origin.shape, each.origin.notes) for each in self.local.unstored()]
        sources = [*sandboxes, *unstored]
        all_notes = [notes for _, notes in sources] + [golden.origin.notes for golden in self.local.of_task("")]
        bases = {str(notes[BASE]) for notes in all_notes if BASE in notes}
        return bases | {digest for shape, _ in sources for digest in shape.artifacts}

    @contextmanager
    def uploading(self) -> Iterator[None]:
        """Keeps the collector off what is uploaded inside, which nothing refers to until it is committed."""
        self._uploads.append(began := time.monotonic())
        try:
            yield
        finally:
            self._uploads.remove(began)

    async def take(self, sandbox: Sandbox, state: TaskState, notes: dict[str, Any]) -> LocalSnapshot:
        """Leaves the sandbox paused."""
        origin = Origin(
            id=secrets.token_hex(12),
            atespace=state.atespace,
            name=state.name,
            task_id=state.id,
            epoch=state.epoch,
            time=datetime.now(UTC),
            shape=sandbox.shape,
            cpu_features=cpu.features(),
            run=state.started_run if notes.get("prepared") or not state.spec.workspaces else 0,
            finished=state.exit is not None,
            request=state.snapshot_requests,
            notes=notes,
        )
        with self.local.writing(origin, sandbox.memory_used() + sandbox.disk_used()) as directory, _timed("checkpoint"):
            await sandbox.checkpoint(directory)
        snapshot = self.local.get(origin.id)
        assert snapshot is not None
        return snapshot

    async def upload(self, snapshot: LocalSnapshot, previous: SnapshotRef | None) -> SnapshotRef:
        """`previous` is the task's committed snapshot, whose chunks need not be sent again."""
        origin = snapshot.origin
        with self.local.reading(snapshot), self.uploading(), _timed("upload"):
            await self.share(origin.shape)
            try:
                known = await self._store.manifest(previous.manifest) if previous else None
            except UnusableSnapshotError:
                known = None
            name, manifest = await self._store.upload(origin, snapshot.files, known, await self._base(origin))
        return SnapshotRef(
            id=origin.id,
            manifest=name,
            epoch=origin.epoch,
            time=origin.time,
            size=sum({chunk.blob: chunk.stored for chunk in manifest.chunks}.values()),
            worker=self._worker,
            cpu=cpu.fingerprint(origin.cpu_features),
            request=origin.request,
        )

    def committed(self, snapshot: LocalSnapshot) -> None:
        """The log now names it, so the task's earlier ones are of no more use."""
        snapshot.stored = True
        for other in self.local.of_task(snapshot.origin.task_id):
            if other.stored and other is not snapshot:
                self.local.drop(other)
        self.local.trim()

    def forget(self, task_id: str) -> None:
        for snapshot in self.local.of_task(task_id):
            self.local.drop(snapshot)

    async def share(self, shape: Shape) -> None:
        """Put a shape's artifacts in the store, so that its snapshots can wake anywhere and after any upgrade."""
        for digest in shape.artifacts:
            await self._share(digest, partial(self._store.upload_artifact, digest, self._artifacts.archive(digest)))

    async def _share(self, digest: str, ensure: Callable[[], Awaitable[None]]) -> None:
        async with self.lock(f"share {digest}"):
            self._shared = {each: until for each, until in self._shared.items() if until > time.monotonic()}
            if digest not in self._shared:
                with self.uploading():
                    await ensure()
                self._shared[digest] = time.monotonic() + _SHARED_FOR_SECONDS

    async def _base(self, origin: Origin) -> Base | None:
        """What to compress a snapshot against. Having none costs only bytes."""
        # A base takes five times the CPU. While uploads queue, that is better spent on wakes.
        if BASE not in origin.notes or len(self._uploads) > 1:
            return None
        name = str(origin.notes[BASE])
        with suppress(UnusableSnapshotError, OSError):
            await self._share(name, partial(self._ensure_base, name, origin.shape))
            return await self._store.base(name)
        return None

    async def _ensure_base(self, name: str, shape: Shape) -> None:
        if await self._store.has_artifact(name):
            return
        golden = self.local.get(golden_id(shape))
        if golden is None or golden.origin.notes.get(BASE) != name or golden.size > _MAX_BASE_BYTES:
            raise UnusableSnapshotError(f"base {name} is not in the store, and this worker cannot put it there")
        with self.local.reading(golden), self._artifacts.scratch() as scratch:
            joined = scratch / "base"
            await asyncio.to_thread(lambda: joined.write_bytes(b"".join(map(Path.read_bytes, golden.files))))
            await self._store.upload_artifact(name, joined)

    @asynccontextmanager
    async def latest(self, state: TaskState) -> AsyncIterator[LocalSnapshot | None]:
        """The snapshot to go on from, on this disk; None if the task has none."""
        if state.local_snapshot:
            snapshot = self.local.get(state.local_snapshot)
            if snapshot is None:
                raise LocalSnapshotGoneError
        elif state.snapshot:
            snapshot = self.local.get(state.snapshot.id) or await self._download(state.snapshot)
        else:
            yield None
            return
        with self.local.reading(snapshot):
            self.local.trim()
            await self.prepare(snapshot.origin.shape)
            yield snapshot

    async def restore(self, snapshot: LocalSnapshot | None, into: Sandbox) -> None:
        """With no snapshot, the sandbox boots."""
        if snapshot is None:
            with _timed("boot"):
                await into.start(None)
            return
        with self.local.reading(snapshot), _timed("restore"):
            try:
                await into.start(snapshot.directory)
            except SandboxError:
                if snapshot.stored:  # The next attempt fetches a checked copy.
                    self.local.drop(snapshot)
                raise

    async def prepare(self, shape: Shape) -> None:
        """Unpack a shape's artifacts, fetching those that this machine lacks."""
        for digest in shape.artifacts:
            async with self.lock(f"unpack {digest}"):
                if not self._artifacts.is_unpacked(digest):
                    if not self._artifacts.archive(digest).exists():
                        await self._download_artifact(digest)
                    await asyncio.to_thread(self._artifacts.tree, digest)

    async def _download(self, ref: SnapshotRef) -> LocalSnapshot:
        manifest = await self._store.manifest(ref.manifest)
        if lacking := cpu.lacking(manifest.origin.cpu_features):
            raise UnusableSnapshotError(
                f"the snapshot needs CPU features that {self._worker} lacks ({', '.join(lacking)}); "
                "add a worker with the kind of CPU that it was taken on"
            )
        size = sum(file.size for file in manifest.files.values())
        async with self.lock(f"download {ref.id}"):
            while (snapshot := self.local.get(ref.id)) is None:
                with self.local.writing(manifest.origin, size) as directory, _timed("download"):
                    await self._store.download(manifest.files, directory)
        snapshot.stored = True
        return snapshot

    async def _download_artifact(self, digest: str) -> None:
        with self._artifacts.scratch() as scratch:
            await self._store.download({"archive": await self._store.artifact(digest)}, scratch)
            if await asyncio.to_thread(self._artifacts.adopt, scratch / "archive") != digest:
                raise UnusableSnapshotError(f"the snapshot is damaged: artifact {digest} holds other bytes")


class LocalSnapshotGoneError(Exception):
    """The latest snapshot was only on this disk, and is not there any more."""


@contextmanager
def _timed(step: str) -> Iterator[None]:
    with tracer.start_as_current_span(step), _SECONDS.labels(step).time():
        yield
