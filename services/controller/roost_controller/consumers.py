"""The log's commits, through consumers that the replicas share and that keep their place while they are down.

Each function follows until NATS goes away.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from itertools import count
from typing import Any

import nats.errors
from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import AckPolicy, ConsumerConfig

from roost_domain.approvals import APPROVAL
from roost_domain.tasks.evolve import TASK
from roost_platform.background import Background
from roost_platform.bus import reaching_nats
from roost_platform.commits import SETTLED
from roost_platform.repository import Key
from roost_platform.streams import Stream

_TASKS = "controller"
_APPROVALS_AT_ONCE = 32
_FETCH = 128
_POLL_SECONDS = 2
_GATHER_SECONDS = 0.02
"""While the log is busy with commits that need nothing. Passing over many at once costs far less."""


async def follow_tasks(log: Stream, look: Callable[[dict[Key, bool]], Awaitable[bool]]) -> None:
    """`look` is told whether each task's commit is marked as settled, and says whether any needed a look."""
    config = ConsumerConfig(ack_policy=AckPolicy.EXPLICIT, ack_wait=10, max_deliver=3)
    async with _consuming(log, TASK.kind, _TASKS, config) as subscription:
        while log.bus.nats.is_connected:
            with suppress(TimeoutError):
                # nats-py holds back a batch that is not full, so it fetches only the first.
                messages = await subscription.fetch(1, timeout=_POLL_SECONDS)
                if messages[0].metadata.num_pending:
                    messages += await _backlog(log, _TASKS)
                looked = await look({_key(each): SETTLED in (each.headers or {}) for each in messages})
                for message in messages:
                    await message.ack()
                if 1 < len(messages) <= _FETCH and not looked:
                    await asyncio.sleep(_GATHER_SECONDS)


async def follow_approvals(log: Stream, consumer: str, handle: Callable[[Key, Msg], Coroutine[Any, Any, None]]) -> None:
    """A message that `handle` does not acknowledge comes again."""
    config = ConsumerConfig(ack_policy=AckPolicy.EXPLICIT, ack_wait=20, max_ack_pending=100_000)
    handling, room = Background(), asyncio.Semaphore(_APPROVALS_AT_ONCE)
    async with _consuming(log, APPROVAL.kind, consumer, config) as subscription:
        try:
            while log.bus.nats.is_connected:
                await room.acquire()
                try:
                    (message,) = await subscription.fetch(1, timeout=_POLL_SECONDS)
                except TimeoutError:
                    room.release()
                    continue
                handling.spawn(handle(_key(message), message)).add_done_callback(lambda _: room.release())
        finally:
            await handling.close()


@asynccontextmanager
async def _consuming(
    log: Stream, kind: str, consumer: str, config: ConsumerConfig
) -> AsyncIterator[JetStreamContext.PullSubscription]:
    with reaching_nats():
        subscription = await log.bus.jetstream.pull_subscribe(f"{log.prefix}.{kind}.>", consumer, log.name, config)
        try:
            yield subscription
        finally:
            with suppress(nats.errors.Error):
                await subscription.unsubscribe()


async def _backlog(log: Stream, consumer: str) -> list[Msg]:
    """What waits in it now. A reply that cannot be acknowledged says that there is no more."""
    left = count(_FETCH - 1, -1)
    replies = await log.bus.collect(
        f"$JS.API.CONSUMER.MSG.NEXT.{log.name}.{consumer}",
        json.dumps({"batch": _FETCH, "no_wait": True}).encode(),
        is_last=lambda reply: not (reply.reply and next(left)),
    )
    return [each for each in replies if each.reply]


def _key(message: Msg) -> Key:
    return tuple(message.subject.split(".")[3:5])
