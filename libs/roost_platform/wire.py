"""nats-py's client, with short cuts on the paths that every commit takes."""

import asyncio
import re
import secrets
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

_LINE = r"([-\w]+): ([!-~][ -~]*(?<! ))\r\n"
_PLAIN_LINE = re.compile(_LINE, re.ASCII)
_PLAIN_HEADERS = re.compile(rf"NATS/1\.0\r\n(?:{_LINE})+\r\n", re.ASCII)
"""Any others are left to nats-py."""
_SOON_SECONDS = 0.005


class QuickClient(Client):
    def __init__(self) -> None:
        super().__init__()
        self._listeners: dict[int, Callable[[Msg], object]] = {}
        self._asked: dict[str, asyncio.Future[Msg]] = {}
        self._answers_at = ""
        self._is_unhurried = False
        self._later: asyncio.TimerHandle | None = None

    async def listen(self, subject: str, hear: Callable[[Msg], object]) -> Subscription:
        """`hear` is called as each message is read, with no queue and no task between."""
        sid, context = self._sid + 1, copy_context()
        self._listeners[sid] = lambda message: context.run(hear, message)
        try:
            return await self.subscribe(subject)
        except BaseException:
            self._remove_sub(sid)
            raise

    async def ask(self, subject: str, payload: bytes, headers: dict[str, str] | None, timeout: float) -> Msg:
        """As `request`."""
        if not self._answers_at:
            self._answers_at = self.new_inbox()
            try:
                await self.listen(f"{self._answers_at}.*", self._answered)
            except BaseException:
                self._answers_at = ""
                raise
        # Whoever has seen one inbox must not be able to answer at the next.
        loop, inbox = asyncio.get_running_loop(), f"{self._answers_at}.{secrets.token_hex(8)}"
        answer: asyncio.Future[Msg] = loop.create_future()
        self._asked[inbox] = answer
        timer = loop.call_later(timeout, _give_up, answer)
        try:
            await self.publish(subject, payload, inbox, headers)
            reply = await answer
        finally:
            timer.cancel()
            del self._asked[inbox]
        if reply.headers and reply.headers.get("Status") == "503":
            raise nats.errors.NoRespondersError
        return reply

    async def publish_soon(self, subject: str, payload: bytes, headers: dict[str, str] | None) -> None:
        """It leaves with the next write, or in a few ms. A write that wakes the server costs more than its bytes."""
        self._is_unhurried = True
        try:
            await self.publish(subject, payload, headers=headers)
        finally:
            self._is_unhurried = False

    async def _flush_pending(self, force_flush: bool = False) -> Any:
        if force_flush or not self._is_unhurried:
            return await super()._flush_pending(force_flush)
        self._later = self._later or asyncio.get_running_loop().call_later(_SOON_SECONDS, self._flush_later)
        return None

    def _flush_later(self) -> None:
        self._later = None
        if self._pending and self.is_connected and self._flush_queue is not None and self._flush_queue.empty():
            self._flush_queue.put_nowait(asyncio.get_running_loop().create_future())

    def _answered(self, reply: Msg) -> None:
        if (answer := self._asked.get(reply.subject)) and not answer.done():
            answer.set_result(reply)

    def _remove_sub(self, sid: int, max_msgs: int = 0) -> None:
        self._listeners.pop(sid, None)
        super()._remove_sub(sid, max_msgs)

    async def _process_msg(self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes) -> None:
        if (hear := self._listeners.get(sid)) is None:
            await super()._process_msg(sid, subject, reply, data, headers)
            return
        self.stats["in_msgs"] += 1
        self.stats["in_bytes"] += len(data)
        if headers and _PLAIN_HEADERS.fullmatch(text := headers.decode("latin-1")):
            fields: dict[str, str] | None = dict(_PLAIN_LINE.findall(text, 10))
        else:
            fields = await self._process_headers(headers) if headers else None
        try:
            hear(Msg(self, subject.decode(), reply.decode(), data, fields))
        except Exception as error:
            await self._error_cb(error)

    async def _send_publish(
        self, subject: str, reply: str, payload: bytes, payload_size: int, headers: dict[str, Any] | None
    ) -> None:
        text = "".join(["NATS/1.0\r\n", *[f"{name}: {value}\r\n" for name, value in (headers or {}).items()], "\r\n"])
        # The count shows that no value holds a line of its own.
        if not (headers and _PLAIN_HEADERS.fullmatch(text) and text.count("\n") == len(headers) + 2):
            await super()._send_publish(subject, reply, payload, payload_size, headers)
            return
        self.stats["out_msgs"] += 1
        self.stats["out_bytes"] += payload_size
        head = f"HPUB {subject} {reply} {len(text)} {len(text) + payload_size}\r\n{text}"
        await self._send_command(b"".join((head.encode(), payload, b"\r\n")))
        if self._flush_queue is not None and self._flush_queue.empty():
            await self._flush_pending()


def _give_up(answer: asyncio.Future[Msg]) -> None:
    if not answer.done():
        answer.set_exception(nats.errors.TimeoutError())
