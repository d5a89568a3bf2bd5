"""Golden snapshots: a runner that has booted and has not been given a task. Restoring one is quicker than booting.

They stay on this worker, in the cache of local snapshots. A task's identity and environment arrive afterwards, and
its random numbers come from the host, so the tasks that start from one share nothing that matters.
A finished set-up of workspaces is kept in the same way, under a hash of all that went into it.
"""

import hashlib
import logging
import secrets
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from roost_domain.errors import RoostError
from roost_platform.background import Background
from roost_platform.snapshots.manifest import Origin, Shape
from roost_worker.guests import runner
from roost_worker.sandbox.runsc import Sandbox
from roost_worker.sandbox.spares import Spares
from roost_worker.snapshots import cpu
from roost_worker.snapshots.local import LocalSnapshot, LocalSnapshots

logger = logging.getLogger(__name__)
BASE = "base"
"""A note that descends from a golden snapshot to all that go on from it: its name in the store, as a base."""
_KEPT = 64


def golden_id(shape: Shape) -> str:
    return f"golden-{hashlib.sha256(shape.model_dump_json().encode()).hexdigest()[:24]}"


class Goldens:
    def __init__(self, local: LocalSnapshots, spares: Spares) -> None:
        self._local = local
        self._spares = spares
        self._missed: deque[Shape] = deque(maxlen=_KEPT)
        self._work = Background()

    def get(self, shape: Shape) -> LocalSnapshot | None:
        """A shape that is missed twice gets one."""
        golden = self._local.get(golden_id(shape))
        if golden is None:
            if shape in self._missed:
                self.make(shape)
            self._missed.append(shape)
        return golden

    def make(self, shape: Shape) -> None:
        """In the background, one at a time."""
        if not len(self._work) and self._local.get(golden_id(shape)) is None:
            self._work.spawn(self._make(shape))

    async def close(self) -> None:
        await self._work.close()

    def prepared(self, key: str) -> LocalSnapshot | None:
        return self._local.get(f"setup-{key}")

    async def keep(self, key: str, sandbox: Sandbox, notes: dict[str, Any]) -> None:
        """Leaves the sandbox paused. A failure costs only speed."""
        if self.prepared(key) is None:
            with _only_logged():
                await self._take(f"setup-{key}", sandbox, notes)

    async def _make(self, shape: Shape) -> None:
        with _only_logged():
            sandbox = await self._spares.create(shape)
            try:
                await sandbox.start(None)
                await runner.ask(sandbox, {"op": "ports"})
                await self._take(golden_id(shape), sandbox, {BASE: secrets.token_hex(32)})
            finally:
                await sandbox.destroy()

    async def _take(self, snapshot_id: str, sandbox: Sandbox, notes: dict[str, Any]) -> None:
        origin = Origin(
            id=snapshot_id,
            atespace="",
            name="",
            task_id="",
            epoch=0,
            time=datetime.now(UTC),
            shape=sandbox.shape,
            cpu_features=cpu.features(),
            run=0,
            finished=False,
            notes=notes,
        )
        with self._local.writing(origin, sandbox.memory_used() + sandbox.disk_used()) as directory:
            await sandbox.checkpoint(directory)
        goldens = self._local.of_task("")
        for golden in goldens:
            golden.stored = True  # It can be made again, so the cache may drop it.
        for golden in goldens[:-_KEPT]:
            self._local.drop(golden)
        self._local.trim()


@contextmanager
def _only_logged() -> Iterator[None]:
    try:
        yield
    except (RoostError, OSError) as error:
        logger.warning("could not make a golden snapshot: %s", error)
