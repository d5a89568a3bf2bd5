"""The guest's end of a model call. Once it has hung up, what is written to it is dropped."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import web

_STALL_SECONDS = 60
"""How long, in all, a guest may keep its answer waiting. It could otherwise hold back the usage at the end."""


@dataclass(frozen=True)
class Answer:
    status: int
    headers: dict[str, str]
    body: bytes


class Caller:
    def __init__(self, request: web.BaseRequest) -> None:
        self.response = web.StreamResponse()
        self._request = request
        self._patience: float = _STALL_SECONDS

    async def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.response.set_status(status)
        self.response.headers.update(headers)
        self.response.force_close()
        with suppress(ConnectionError):
            await self.response.prepare(self._request)

    async def write(self, data: bytes) -> None:
        if not (data and self.response.prepared):
            return
        began = time.monotonic()
        try:
            async with asyncio.timeout(self._patience):
                await self.response.write(data)
        except (ConnectionError, TimeoutError):
            self.cut()
        self._patience -= time.monotonic() - began

    async def end(self, answer: Answer | None) -> None:
        if answer:
            await self.begin(answer.status, answer.headers | {"Content-Length": str(len(answer.body))})
            await self.write(answer.body)
        if self.response.prepared:
            with suppress(ConnectionError):
                await self.response.write_eof()

    def cut(self) -> None:
        """So that part of an answer is never taken for the whole."""
        if transport := self._request.transport:
            transport.abort()
