"""Passes a connection's bytes untouched, and counts it as the task's work while a call seems to be in flight."""

import asyncio
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack

from roost_domain.egress.pace import ANSWER_SECONDS, QUIET_SECONDS, Exchange
from roost_worker.egress.sockets import READ_BYTES
from roost_worker.guests.stay import Stay


class Relay:
    def __init__(self, stay: Stay, cut: Callable[[], object]) -> None:
        self._stay = stay
        self._cut = cut
        self._loop = asyncio.get_running_loop()
        self._exchange = Exchange(time.monotonic())
        self._work = ExitStack()
        self._next_look: asyncio.TimerHandle | None = None

    async def run(self, guest: socket.socket, host: socket.socket) -> None:
        """Until both sides have ended. Raises OSError if either broke off."""
        up = asyncio.create_task(self._pass(guest, host, self._exchange.sent))
        down = asyncio.create_task(self._pass(host, guest, self._exchange.received))
        down.add_done_callback(lambda _: self._exchange.ended(time.monotonic()))
        try:
            self._stir()
            done, _ = await asyncio.wait((up, down), return_when=asyncio.FIRST_COMPLETED)
            await asyncio.gather(*done)
            await up
            # The guest may have gone for good, and nothing would tell.
            while not (await asyncio.wait([down], timeout=ANSWER_SECONDS))[0]:
                if time.monotonic() > self._exchange.busy_until + ANSWER_SECONDS:
                    raise TimeoutError
            await down
        finally:
            if self._next_look:
                self._next_look.cancel()
            self._work.close()
            up.cancel()
            down.cancel()
            await asyncio.gather(up, down, return_exceptions=True)

    async def _pass(self, source: socket.socket, sink: socket.socket, note: Callable[[bytes, float], None]) -> None:
        while data := await self._loop.sock_recv(source, READ_BYTES):
            if not self._stay.lease.valid:  # Another copy of the task may be running.
                raise ConnectionAbortedError
            note(data, time.monotonic())
            self._stir()
            await self._loop.sock_sendall(sink, data)
        sink.shutdown(socket.SHUT_WR)

    def _stir(self) -> None:
        """This also thaws a frozen guest."""
        if self._next_look is None:
            self._work.enter_context(self._stay.calling_out(self._cut))
            self._next_look = self._loop.call_later(QUIET_SECONDS, self._look)

    def _look(self) -> None:
        if (left := self._exchange.busy_until - time.monotonic()) > 0:
            self._next_look = self._loop.call_later(min(left, QUIET_SECONDS), self._look)
        else:
            self._next_look = None
            self._work.close()
