"""Sandboxes created in advance, outside the slot count. Each serves one actor.

The pool follows demand: it holds one for each of the last few shapes that went to sleep or were asked for.
"""

import asyncio
import logging
from collections import Counter, deque
from pathlib import Path

from prometheus_client import Counter as Metric

from roost_platform.artifacts import Artifacts
from roost_platform.background import Background, Nudge
from roost_platform.snapshots.manifest import Shape
from roost_worker.sandbox.processes import SandboxError
from roost_worker.sandbox.runsc import Sandbox

logger = logging.getLogger(__name__)
_TAKEN = Metric("roost_sandboxes_taken", "Sandboxes handed to actors, by whether a spare was ready.", ["spare"])


class Spares:
    def __init__(self, directory: Path, artifacts: Artifacts, size: int) -> None:
        self._directory = directory
        self._artifacts = artifacts
        self._wanted: deque[Shape] = deque(maxlen=size)
        self._ready: list[Sandbox] = []
        self._making: tuple[Shape, asyncio.Task[Sandbox]] | None = None
        self._changed = Nudge()
        self._work = Background()

    def start(self, shape: Shape) -> None:
        self._wanted.extend([shape] * (self._wanted.maxlen or 0))
        self._work.spawn(self._keep_filled())

    def stop_refilling(self) -> None:
        self._wanted = deque(maxlen=0)

    async def close(self) -> None:
        await self._work.close()
        await asyncio.gather(*(sandbox.destroy() for sandbox in self._ready))

    def expect(self, shape: Shape) -> None:
        """Refill, with this shape among those wanted."""
        self._wanted.append(shape)
        self._changed()

    async def take(self, shape: Shape) -> Sandbox:
        for sandbox in self._ready:
            if sandbox.shape == shape and not sandbox.ended.done():
                self._ready.remove(sandbox)
                _TAKEN.labels("hit").inc()
                return sandbox
        _TAKEN.labels("miss").inc()
        if self._making and self._making[0] == shape:
            (_, making), self._making = self._making, None
            return await making
        return await self.create(shape)

    async def create(self, shape: Shape) -> Sandbox:
        return await Sandbox.create(self._directory, shape, self._artifacts)

    async def _keep_filled(self) -> None:
        while True:
            try:
                if await self._step():
                    continue
            except (SandboxError, OSError) as error:
                logger.warning("could not make a spare sandbox: %s", error)
            await self._changed.wait(None)

    async def _step(self) -> bool:
        """Drop or make one spare. False if there was nothing to do."""
        missing = Counter(self._wanted)
        for sandbox in self._ready:
            missing[sandbox.shape] -= 1
            if missing[sandbox.shape] < 0 or sandbox.ended.done():
                self._ready.remove(sandbox)
                await sandbox.destroy()
                return True
        shape = next((shape for shape in reversed(self._wanted) if missing[shape] > 0), None)
        if shape is None:
            return False
        making = self._work.spawn(self.create(shape))
        self._making = shape, making
        await asyncio.wait([making])
        if self._making is None:  # Taken while it was being made. Its taker asks for the next when it is done.
            return False
        self._making = None
        self._ready.append(making.result())
        return True
