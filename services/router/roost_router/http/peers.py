"""The two ends of a relay: each is an h11 state machine over a stream.

Nothing is read until what came before has been passed on, so an end holds little more than one read.
"""

import asyncio
import select
from collections.abc import Iterable

import h11

from roost_domain.errors import InvalidError, RoostError, UnreachableError
from roost_platform.sockets import is_hung_up, reset
from roost_platform.tasks.tunnel import Tunnel
from roost_router.access import HeadTooLargeError
from roost_router.listening import drain_wholly

READ_BYTES = 64 * 1024
_EVENTS_PER_TURN = 64


class Peer:
    def __init__(self, http: h11.Connection, reader: asyncio.StreamReader, max_head: int) -> None:
        self.http = http
        self.reader = reader
        self._max_head = max_head
        self._events = 0

    def parsed(self) -> h11.Event | None:
        """The next event, if it has all been read."""
        try:
            event = self.http.next_event()
        except h11.RemoteProtocolError as error:
            raise self._fault(error) from None
        return event if isinstance(event, h11.Event) else None

    async def receive(self) -> h11.Event:
        # Reads do not yield while there is data, and a stream of one-byte chunks must not starve other requests.
        self._events += 1
        if self._events % _EVENTS_PER_TURN == 0:
            await asyncio.sleep(0)
        while (event := self.parsed()) is None:
            await self.fill()
        return event

    async def fill(self) -> None:
        # h11 measures only a head that is incomplete, so it never gets more than the limit at once.
        self.http.receive_data(await self.read(self._max_head - len(self.http.trailing_data[0])))

    async def read(self, size: int = READ_BYTES) -> bytes:
        return await self.reader.read(size)

    def encode(self, events: Iterable[h11.Event]) -> bytes:
        return b"".join([self.http.send(event) or b"" for event in events])

    def _fault(self, error: h11.RemoteProtocolError) -> RoostError:
        raise NotImplementedError


class ClientPeer(Peer):
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, max_head: int) -> None:
        super().__init__(h11.Connection(h11.SERVER, max_head - 1), reader, max_head)
        self.writer = writer
        self.ip: bytes = (writer.get_extra_info("peername") or ("unknown",))[0].encode()
        self.gone: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        drain_wholly(writer)

    @property
    def is_uploading(self) -> bool:
        return self.http.their_state is h11.SEND_BODY

    def send(self, *events: h11.Event) -> None:
        self.write(self.encode(events))

    def write(self, data: bytes) -> None:
        if not self.writer.is_closing():
            self.writer.write(data)

    def hung_up_unheard(self) -> bool:
        """Whether the connection has ended behind data that is not being read."""
        transport = self.writer.transport
        if transport.is_closing() or transport.is_reading():  # type: ignore[attr-defined]
            return False
        return is_hung_up(self.writer.get_extra_info("socket"), select.POLLRDHUP)

    def reset(self) -> None:
        reset(self.writer)

    def _fault(self, error: h11.RemoteProtocolError) -> RoostError:
        if error.error_status_hint == HeadTooLargeError.status:
            return HeadTooLargeError(
                f"the request's head is over {self._max_head} bytes; shorten it, or raise ROOST_MAX_HEAD_BYTES"
            )
        # After its colon, h11's message quotes the request, which may hold a token.
        return InvalidError(f"the request is not valid HTTP: {str(error).partition(':')[0]}", code="bad_request")


class TaskPeer(Peer):
    def __init__(self, http: h11.Connection, tunnel: Tunnel, max_head: int) -> None:
        super().__init__(http, tunnel.reader, max_head)
        self.tunnel = tunnel
        self.was_reset = False
        self._ended = False

    def arrived(self) -> list[h11.Event]:
        """The part of the body that came with the head, so that a short response leaves in one write."""
        events: list[h11.Event] = []
        while self.http.their_state is h11.SEND_BODY and len(events) < _EVENTS_PER_TURN and (event := self.parsed()):
            events.append(event)
        return events

    async def read(self, size: int = READ_BYTES) -> bytes:
        try:
            data = await self.reader.read(size)
        except OSError:
            # A reader that has failed hides what came before, such as the answer of a task that refused an upload.
            self.was_reset = True
            self.reader.set_exception(None)  # type: ignore[arg-type]
            self.reader.feed_eof()
            data = await self.reader.read(size)
        self._ended = not data
        if self._ended and (self.was_reset or self.tunnel.was_cut()):
            raise _cut_short()
        return data

    def _fault(self, error: h11.RemoteProtocolError) -> RoostError:
        if self._ended:
            return _cut_short()
        too_long = error.error_status_hint == HeadTooLargeError.status
        fault = f"its head is over {self._max_head} bytes" if too_long else str(error)[:200]
        return UnreachableError(f"the task's response is not valid HTTP: {fault}", code="bad_response")


def _cut_short() -> RoostError:
    return UnreachableError(
        "the task's connection ended before its response did; `ax logs` and `ax describe` may show why",
        code="response_cut",
    )
