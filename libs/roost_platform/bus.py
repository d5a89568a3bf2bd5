"""The connection to NATS, and calls between services over it.

Whatever goes wrong with NATS itself surfaces as UnavailableError.
"""

import json
import logging
import re
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Self, TypeVar

import nats.errors
from nats.aio.msg import Msg
from opentelemetry.trace import SpanKind
from pydantic import BaseModel

from roost_domain.errors import RoostError, UnavailableError, error_for
from roost_platform import telemetry, tls
from roost_platform.addresses import host_and_port
from roost_platform.background import Background, Nudge
from roost_platform.failover import Connection
from roost_platform.settings import Settings, inbox_of

logger = logging.getLogger(__name__)
Q = TypeVar("Q", bound=BaseModel)
A = TypeVar("A", bound=BaseModel)

TIMEOUT = 5.0
MAX_CALLS_IN_FLIGHT = 1024
_REFUSAL = "Roost-Refusal"


@contextmanager
def reaching_nats() -> Iterator[None]:
    try:
        yield
    except nats.errors.Error as error:
        raise _unanswered(error) from error


def _unanswered(error: nats.errors.Error) -> UnavailableError:
    return UnavailableError(f"NATS did not answer ({error}); try again shortly")


def refusal_to_json(error: RoostError) -> dict[str, str | int]:
    return {"status": error.status, "code": error.code, "message": error.message}


class Bus:
    def __init__(self, connection: Connection, replicas: int = 1) -> None:
        self.nats = connection
        self.replicas = replicas
        self.jetstream = connection.jetstream(timeout=TIMEOUT)
        self._calls = Background()

    @classmethod
    async def connect(cls, settings: Settings, name: str) -> Self:
        """Waits until NATS is there, and reconnects for ever."""
        last_error = ""

        async def log_once(error: Exception) -> None:
            nonlocal last_error
            if repr(error) != last_error:
                last_error = repr(error)
                logger.warning("NATS: %s", last_error)

        urls = settings.nats_url.get_secret_value()
        user = re.match(r"\w+://(\w+):[^,]*@", urls)
        connection = Connection()
        await connection.connect(
            urls.split(","),
            tls=tls.for_calling(settings),
            inbox_prefix=inbox_of(user[1]) if user else "_INBOX",
            name=name,
            error_cb=log_once,
            max_reconnect_attempts=-1,
            reconnect_time_wait=0.2,  # type: ignore[arg-type]
            ping_interval=5 if settings.stream_replicas == 1 else 2,
            max_outstanding_pings=3,
        )
        return cls(connection, settings.stream_replicas)

    def reachable_at(self, address: str) -> str:
        """Gives `:PORT` the address from which this machine reaches NATS. Any other stays as it is."""
        if not address.startswith(":") or address.count(":") > 1:
            return address
        if (server := self.nats.connected_url) is None:
            raise SystemExit(f"Error: NATS went away before {address} had a host; start again")
        family, kind, _, _, place = socket.getaddrinfo(server.hostname, server.port, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as sock:
            sock.connect(place)  # It only chooses a route, and sends nothing.
            host = sock.getsockname()[0]
        return host_and_port(host, address[1:])

    async def close(self) -> None:
        await self._calls.close()
        with suppress(nats.errors.Error, OSError, RuntimeError):
            await self.nats.close()

    async def request(
        self, subject: str, payload: bytes, headers: dict[str, str] | None = None, timeout: float = TIMEOUT
    ) -> Msg:
        # Queued during an outage, a request would be carried out long after its caller gave up.
        if not self.nats.is_connected:
            raise UnavailableError("NATS is not connected; try again shortly")
        try:
            return await self.nats.ask(subject, payload, headers, timeout)
        except nats.errors.Error as error:
            raise _unanswered(error) from error

    async def announce(
        self, subject: str, payload: bytes, headers: dict[str, str] | None = None, *, urgent: bool = True
    ) -> None:
        """Tell whoever listens. Nothing may depend on its arrival."""
        if self.nats.is_connected:
            with suppress(nats.errors.Error):
                await (self.nats.publish if urgent else self.nats.publish_soon)(subject, payload, headers=headers)

    @asynccontextmanager
    async def listening(self, subject: str, hear: Callable[[Msg], object]) -> AsyncIterator[None]:
        with reaching_nats():
            subscription = await self.nats.listen(subject, hear)
        try:
            yield
        finally:
            with suppress(nats.errors.Error):
                await subscription.unsubscribe()

    @asynccontextmanager
    async def nudges(self, subject: str) -> AsyncIterator[Nudge]:
        nudge = Nudge()
        async with self.listening(subject, lambda _: nudge()):
            yield nudge

    async def call(self, subject: str, question: BaseModel, answer: type[A], timeout: float = TIMEOUT) -> A:
        """Ask another service. Its refusal is raised here."""
        with telemetry.tracer.start_as_current_span(f"call {subject}", kind=SpanKind.CLIENT):
            headers = {"traceparent": telemetry.traceparent()}
            reply = await self.request(subject, question.model_dump_json().encode(), headers, timeout)
        if reply.headers and _REFUSAL in reply.headers:
            raise error_for(**json.loads(reply.data))
        return answer.model_validate_json(reply.data)

    @asynccontextmanager
    async def answering(
        self, subject: str, question: type[Q], handle: Callable[[Q], Awaitable[BaseModel]]
    ) -> AsyncIterator[None]:
        """Answer calls, many at once."""

        async def answer(message: Msg) -> None:
            parent = telemetry.continued((message.headers or {}).get("traceparent"))
            try:
                with telemetry.tracer.start_as_current_span(f"answer {subject}", parent, SpanKind.SERVER):
                    result = await handle(question.model_validate_json(message.data))
            except RoostError as error:
                await self.announce(message.reply, json.dumps(refusal_to_json(error)).encode(), {_REFUSAL: "1"})
            else:
                await self.announce(message.reply, result.model_dump_json().encode())

        def accept(message: Msg) -> None:
            if len(self._calls) < MAX_CALLS_IN_FLIGHT:
                self._calls.spawn(answer(message))

        async with self.listening(subject, accept):
            yield

    async def collect(self, subject: str, payload: bytes, is_last: Callable[[Msg], bool]) -> list[Msg]:
        """Make a request that has several replies."""
        replies: list[Msg] = []
        done = Nudge()

        def hear(message: Msg) -> None:
            replies.append(message)
            if is_last(message):
                done()

        inbox = self.nats.new_inbox()
        async with self.listening(inbox, hear):
            if self.nats.is_connected:
                with reaching_nats():
                    await self.nats.publish(subject, payload, reply=inbox)
                if await done.wait(TIMEOUT):
                    return replies
        raise UnavailableError("NATS did not answer; try again shortly")
