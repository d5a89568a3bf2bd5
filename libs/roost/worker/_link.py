"""One connection from a worker to a workflows service."""

import asyncio
import itertools
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import aiohttp
from pydantic import ValidationError

from roost.client._workflow_gateway import Socket
from roost_domain.errors import RoostError, UnavailableError, error_for
from roost_domain.workflows import protocol
from roost_domain.workflows.protocol import Receipt

_WELCOME_SECONDS = 15
_CLOSE_SECONDS = 1
OnReceipt = Callable[[Receipt], object]


class LinkLostError(Exception):
    """What was sent may have been committed or not."""


class Link:
    def __init__(
        self, socket: Socket, hello: protocol.Hello, hear: Callable[["Link", protocol.Downward], None]
    ) -> None:
        self.session = ""
        self.is_open = True
        self._socket = socket
        self._hear = hear
        self._outbox: list[bytes] = []
        self._to_send = asyncio.Event()
        self._ids = itertools.count(1)
        self._reports: dict[int, tuple[asyncio.Future[Receipt], OnReceipt | None]] = {}
        self._server_time = datetime.now(UTC), time.monotonic()
        self._lease: float = _WELCOME_SECONDS
        self._silent_pulses = 0
        self.send(hello)

    def now(self) -> datetime:
        """By the server's clock."""
        then, at = self._server_time
        return then + timedelta(seconds=time.monotonic() - at)

    def send(self, message: protocol.Upward) -> None:
        if self.is_open:
            self._outbox.append(message.as_bytes())
            self._to_send.set()

    async def report(self, on_receipt: OnReceipt | None = None, **fields: object) -> Receipt:
        """`on_receipt` is called before any later message is read."""
        if not self.is_open:
            raise LinkLostError
        report = protocol.Report.model_validate({"id": next(self._ids), **fields})
        receipt: asyncio.Future[Receipt] = asyncio.get_running_loop().create_future()
        self._reports[report.id] = receipt, on_receipt
        self.send(report)
        return await receipt

    def drop(self) -> None:
        self._lease = -1

    async def run(self, on_pulse: Callable[[], object]) -> None:
        """Until the connection ends. Raises the server's refusal."""
        tasks = [asyncio.create_task(each) for each in (self._read(), self._write(), self._pulse(on_pulse))]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            with suppress(OSError, aiohttp.ClientError):
                for task in done:
                    task.result()
        finally:
            self.is_open = False
            for receipt, _ in self._reports.values():
                if not receipt.done():
                    receipt.set_exception(LinkLostError())
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            with suppress(OSError, aiohttp.ClientError):
                async with asyncio.timeout(_CLOSE_SECONDS):
                    await self._flush()
                    await self._socket.close()

    async def _read(self) -> None:
        while frame := await self._socket.receive():
            self._silent_pulses = 0
            try:
                messages = protocol.downward().validate_json(frame)
            except ValidationError:
                raise RoostError(
                    "the worker cannot read the server's messages; upgrade it", code="bad_answer"
                ) from None
            for message in messages:
                self._take(message)

    def _take(self, message: protocol.Downward) -> None:
        match message:
            case Receipt():
                self._server_time = message.time, time.monotonic()
                receipt, on_receipt = self._reports.pop(message.id)
                if on_receipt:
                    on_receipt(message)
                if not receipt.done():
                    receipt.set_result(message)
                return
            case protocol.Refusal():
                raise error_for(message.status, message.code, message.message)
            case protocol.Welcome():
                self.session, self._lease = message.session, message.lease_seconds
            case protocol.DecisionTask():
                self._server_time = message.time, time.monotonic()
            case protocol.ActivityTask():
                self._server_time = message.started_at, time.monotonic()
        self._hear(self, message)

    async def _write(self) -> None:
        while await self._to_send.wait():
            await self._flush()

    async def _flush(self) -> None:
        self._to_send.clear()
        messages, self._outbox = self._outbox, []
        for frame in protocol.frames(messages):
            await self._socket.send(frame)

    async def _pulse(self, on_pulse: Callable[[], object]) -> None:
        # Pulses are counted, so that time in which this loop was blocked is not taken for the server's silence.
        while self._silent_pulses * protocol.PULSE_SECONDS <= self._lease:
            on_pulse()
            await asyncio.sleep(protocol.PULSE_SECONDS)
            self._silent_pulses += 1
            self.send(protocol.Note(op="pulse"))
        raise UnavailableError("the workflows service has gone silent")
