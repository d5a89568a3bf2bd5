"""Every commit's subject and headers, at least once. Announcements are quick, and reading the log fills their gaps."""

import json
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from nats.aio.msg import Msg

from roost_domain.errors import UnavailableError
from roost_platform.background import Nudge, persistently
from roost_platform.streams import JetStreamError, Stream, announced

Hear = Callable[[str, int, dict[str, str]], object]
_BATCH = 2000


class Feed:
    def __init__(self, log: Stream, hear: Hear, missed: Callable[[], Awaitable[object]] | None = None) -> None:
        """`missed` is called after commits have been purged before they were heard."""
        self._log = log
        self._missed = missed
        self._has_missed = False
        self._hear = hear
        self._all = f"{log.prefix}.>"
        self._position = 0
        self._gap = Nudge()

    async def start(self, exits: AsyncExitStack, kind: str) -> None:
        """Hears the last commit of each aggregate of `kind`. Call `catch_up` for ever afterwards."""
        self._position = await persistently(self._log.last_sequence)
        await persistently(lambda: scan(self._log, f"{self._log.prefix}.{kind}.>", self._hear))
        await exits.enter_async_context(self._log.bus.listening(announced(self._all), self._announced))
        self._gap()

    async def catch_up(self) -> None:
        await self._gap.wait(1)
        end = await self._log.last_sequence()
        while (position := self._position) < end:
            messages = await self._log.read_on(self._all, position)
            for message in messages:
                if message.sequence > self._position:
                    self._has_missed |= message.sequence > self._position + 1
                    self._hear(message.subject, message.sequence, message.headers)
                    self._position = message.sequence
            if not messages:
                self._position = max(self._position, end)
        if self._has_missed and self._missed:
            await self._missed()
        self._has_missed = False

    def _announced(self, message: Msg) -> None:
        headers = message.headers or {}
        sequence = int(headers["Nats-Sequence"])
        if sequence == self._position + 1:
            self._position = sequence
            self._hear(headers["Nats-Subject"], sequence, headers)
        elif sequence > self._position:
            self._gap()


async def scan(log: Stream, subjects: str, hear: Hear) -> None:
    """Hears the last message of each subject."""
    bus, stream = log.bus, log.name
    config = {
        "filter_subject": subjects,
        "deliver_policy": "last_per_subject",
        "headers_only": True,
        "ack_policy": "none",
        "mem_storage": True,
        "num_replicas": 1,
        "inactive_threshold": 30 * 10**9,
    }
    request = json.dumps({"stream_name": stream, "config": config}).encode()
    made = json.loads((await bus.request(f"$JS.API.CONSUMER.CREATE.{stream}", request, timeout=120)).data)
    if "error" in made:
        raise JetStreamError(made["error"])
    left, delivered = made["num_pending"], 0
    while left > 0:
        size = min(left, _BATCH)
        replies = await bus.collect(
            f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{made['name']}",
            json.dumps({"batch": size, "no_wait": True}).encode(),
            is_last=lambda reply, goal=delivered + size: not reply.reply or _delivered(reply) >= goal,  # type: ignore[misc]
        )
        left -= size
        for reply in replies:
            if not reply.reply and await _has_no_more(log, made["name"], delivered):
                left = 0  # The rest were purged meanwhile.
                break
            delivered += 1
            if not reply.reply or _delivered(reply) != delivered:
                raise UnavailableError("the scan of the log was cut short; it starts again")
            hear(reply.subject, reply.metadata.sequence.stream, reply.headers or {})
    await bus.request(f"$JS.API.CONSUMER.DELETE.{stream}.{made['name']}", b"")


async def _has_no_more(log: Stream, consumer: str, heard: int) -> bool:
    info = json.loads((await log.bus.request(f"$JS.API.CONSUMER.INFO.{log.name}.{consumer}", b"")).data)
    return "error" not in info and (info["delivered"]["consumer_seq"], info["num_pending"]) == (heard, 0)


def _delivered(reply: Msg) -> int:
    return reply.metadata.sequence.consumer
