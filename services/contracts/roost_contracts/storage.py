"""A node's streams. Each node has its own four, and only that node writes them. `NODE` is its name.

roost.relay-NODE.<kind>.<key>.<incarnation>                commits, which JetStream copies into the shared log
roost.frames-NODE.<session>.<contract>.<role>.<sender>     data for a role: envelopes, as they were sent
roost.kept-NODE.{cursor,state,key,signer,node-key}...      the last value of each
roost.modules-NODE.<hash>                                  WASM
"""

import asyncio
import time
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from roost_domain.errors import UnavailableError
from roost_domain.events import Aggregate, S
from roost_domain.relay.identity import HUB
from roost_platform.background import persistently
from roost_platform.feed import scan
from roost_platform.repository import Cause, Key, Repository
from roost_platform.streams import Stream, stream_of

T = TypeVar("T")
SERVICE = Cause.service("contracts")
KEPT_BYTES = 2 * 2**30
MODULES_BYTES = 512 * 2**20
REPEAT_SECONDS = 120
"""For this long, JetStream knows a message that a repeated handler sends again."""
_COPY_SECONDS = 5
_AT_ONCE = 32
_running: set[asyncio.Task[Any]] = set()


def now_ms() -> int:
    return time.time_ns() // 1_000_000


async def uninterrupted(work: Coroutine[Any, Any, T]) -> T:
    """It goes on if the caller leaves, so that memory and the streams stay in step."""
    task = asyncio.create_task(work)
    _running.add(task)
    task.add_done_callback(_running.discard)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return await asyncio.shield(task)


async def each_of(works: list[Coroutine[Any, Any, T]]) -> list[T]:
    results: list[T] = []
    for start in range(0, len(works), _AT_ONCE):
        results += await asyncio.gather(*works[start : start + _AT_ONCE])
    return results


@dataclass(frozen=True)
class Storage:
    shared: Stream
    own: Stream
    frames: Stream
    kept: Stream
    modules: Stream

    @classmethod
    async def open(cls, shared: Stream, node: str, frames_bytes: int) -> Self:
        own, frames, kept, modules = (
            stream_of(shared.bus, area, node) for area in ("relay", "frames", "kept", "modules")
        )
        await own.ensure(discard="new")
        await frames.ensure(
            discard="new", republish=None, max_bytes=frames_bytes, duplicate_window=REPEAT_SECONDS * 10**9
        )
        await persistently(lambda: frames.resize(frames_bytes))
        await kept.ensure(discard="new", max_bytes=KEPT_BYTES, max_msgs_per_subject=1, allow_msg_ttl=True)
        await modules.ensure(discard="new", max_bytes=MODULES_BYTES, max_msgs_per_subject=1)
        if node == HUB:  # The hub copies an edge node's.
            await persistently(lambda: shared.copy_from(own))
        return cls(shared, own, frames, kept, modules)

    async def keys_of(self, kind: str, header: str | None = None) -> list[Key]:
        """Of this node's aggregates of one kind. With `header`, only those whose last commit has it."""
        keys: dict[Key, None] = {}

        def hear(subject: str, sequence: int, headers: dict[str, str]) -> None:
            if header is None or header in headers:
                keys[tuple(subject.split(".")[3:-1])] = None

        await persistently(lambda: scan(self.own, f"{self.own.prefix}.{kind}.>", hear))
        return list(keys)

    async def load_all(self, aggregate: Aggregate[S]) -> tuple[Repository[S], list[S]]:
        repository = Repository(self.own, aggregate)

        async def load(key: Key) -> S | None:
            return (await persistently(lambda: repository.load(key))).state

        states = await each_of([load(key) for key in await self.keys_of(aggregate.kind)])
        return repository, [each for each in states if each is not None]

    async def copied(self) -> None:
        """Returns once the shared log has all that this node has stored, so that a list shows it."""
        if (last := await self.own.last(f"{self.own.prefix}.>")) is None:
            return
        subject = self.shared.prefix + last.subject.removeprefix(self.own.prefix)
        deadline = time.monotonic() + _COPY_SECONDS
        while time.monotonic() < deadline:
            copy = await self.shared.last(subject)
            if copy and copy.source_sequence >= last.sequence:
                return
            await asyncio.sleep(0.02)
        raise UnavailableError("the shared log is behind this node; try again shortly", code="projector_behind")
