"""One request and its response, through one tunnel.

Both bodies stream at once, each no faster than the other end takes it. The tunnel closes as soon as the response has
ended, because the worker counts it as work in flight. A failure before the response's head is a refusal; one after it
resets the connection, so that a part of a body never looks like the whole.
"""

import asyncio
import logging
import socket
from contextlib import suppress
from functools import cached_property
from http import HTTPStatus

import h11

from roost_domain.errors import RoostError
from roost_platform import telemetry
from roost_platform.background import cancel
from roost_platform.tasks.tunnel import Tunnel
from roost_router.http import heads
from roost_router.http.peers import ClientPeer, Peer, TaskPeer
from roost_router.listening import OpenTunnel, end_sending, response_timeout, stopping
from roost_router.observe import CLIENT_GONE, Outcome
from roost_router.settings import RouterSettings

logger = logging.getLogger(__name__)
_CONTINUE = h11.InformationalResponse(status_code=100, reason=b"Continue", headers=[])
_CONTINUE_AFTER_SECONDS = 0.25
_LAST_WORDS_SECONDS = 2


class Exchange:
    def __init__(self, client: ClientPeer, head: heads.RequestHead, settings: RouterSettings, outcome: Outcome) -> None:
        self._client = client
        self._head = head
        self._settings = settings
        self._outcome = outcome
        self._continued = False
        self.last = False
        """Set it, and the response tells the client that the connection ends."""

    @property
    def upgraded(self) -> bool:
        return self._outcome.status == HTTPStatus.SWITCHING_PROTOCOLS

    async def run(self, open_tunnel: OpenTunnel) -> None:
        try:
            self._head.check()
            # As soon as this task waits for the worker, so that the two work at once.
            preparing = asyncio.get_running_loop().call_soon(self._prepare_early)
            try:
                tunnel = await open_tunnel(self._head.call)
            finally:
                preparing.cancel()
                self._take_end()
            try:
                await self._relay(tunnel)
            finally:
                tunnel.close()
        except RoostError as error:
            self._fail(error)
        except (asyncio.CancelledError, ConnectionError):
            if self._client.http.our_state in (h11.DONE, h11.MUST_CLOSE):
                pass  # The response was whole.
            elif self._client.gone.done():
                self._outcome.error = CLIENT_GONE
                self._client.reset()
            else:
                self._fail(stopping())
            raise
        except Exception:
            logger.exception("a request failed")
            self._fail(RoostError("the router failed; its log says why"))

    def _fail(self, error: RoostError) -> None:
        self._outcome.error = error.code
        if self._outcome.status:
            self._client.reset()
            return
        self._outcome.status = error.status
        last = self.last or self._client.http.their_state in (h11.SEND_BODY, h11.ERROR)
        self._client.send(*heads.refusal(error, last=last, with_body=self._head.call.method != "HEAD"))

    def _take_end(self) -> None:
        if not self._head.has_body and self._client.is_uploading:
            self._client.parsed()

    @cached_property
    def _opening(self) -> tuple[h11.Connection, bytes]:
        """The task's side of HTTP, and the request's head; with its end, if it has no body."""
        http = h11.Connection(h11.CLIENT, self._settings.max_head_bytes - 1)
        head = http.send(self._head.for_task(self._client.ip, self._settings.scheme, telemetry.traceparent()))
        return http, head if self._head.has_body else head + http.send(h11.EndOfMessage())

    def _prepare_early(self) -> None:
        with suppress(h11.ProtocolError):  # `_relay` will meet it again.
            self._take_end()
            _ = self._opening

    async def _relay(self, tunnel: Tunnel) -> None:
        http, request = self._opening
        task = TaskPeer(http, tunnel, self._settings.max_head_bytes)
        helpers: list[asyncio.Task[None]] = []
        if task.tunnel.writer.is_closing():
            pass  # What it said before it closed is still to be read.
        elif self._head.has_body:
            helpers.append(asyncio.create_task(self._upload(task, request)))
            if self._client.http.they_are_waiting_for_100_continue:
                helpers.append(asyncio.create_task(self._continue_unasked()))
        else:
            task.tunnel.writer.write(request)
        limit = self._settings.response_timeout_seconds
        try:
            async with asyncio.timeout(limit) as timeout:
                await self._download(task)
                if self.upgraded and helpers:
                    await helpers[0]
        except TimeoutError:
            if not timeout.expired():
                raise ConnectionResetError from None  # The kernel gave up on the client.
            raise response_timeout(limit) from None
        finally:
            await cancel(*helpers)
        if self.upgraded:
            await self._splice(task)

    async def _upload(self, task: TaskPeer, request: bytes) -> None:
        if task.tunnel.writer.is_closing():
            return
        # A transport stops reading when a write fails, and would lose an early response. So write beside it.
        with task.tunnel.writer.get_extra_info("socket").dup() as sock:
            try:
                listening = await _send(task, sock, request)
                while self._client.is_uploading:
                    event = await self._client.receive()
                    # The rest is read even if the task has had enough: some clients read only once they have sent all.
                    if listening:
                        event = heads.trailers(event) if isinstance(event, h11.EndOfMessage) else event
                        listening = await _send(task, sock, task.encode([event]))
            except RoostError as error:
                task.reader.set_exception(error)
            except OSError:
                pass  # The client has gone, which cancels the exchange.

    async def _continue_unasked(self) -> None:
        """An HTTP/1.0 server never says 100 Continue, and some clients would wait for ever."""
        await asyncio.sleep(_CONTINUE_AFTER_SECONDS)
        if not (self._continued or self._outcome.status):
            self._continued = True
            self._client.send(_CONTINUE)

    async def _download(self, task: TaskPeer) -> None:
        client = self._client
        while isinstance(event := await task.receive(), h11.InformationalResponse):
            repeated = event.status_code == HTTPStatus.CONTINUE and self._continued
            self._continued |= event.status_code == HTTPStatus.CONTINUE
            if not (repeated or self._head.is_old):
                client.send(heads.interim_for_client(event))
            if event.status_code == HTTPStatus.SWITCHING_PROTOCOLS:
                self._outcome.answered(event.status_code)
                return
            await client.writer.drain()
        assert isinstance(event, h11.Response)
        body = task.arrived()
        # A client that is answered early may never send the rest, and then its next request could not be told from it.
        client.send(heads.response_for_client(event, last=self.last or client.is_uploading), *self._for_client(body))
        self._outcome.answered(event.status_code)
        while client.http.our_state is h11.SEND_BODY:
            await client.writer.drain()
            client.send(*self._for_client([await task.receive()]))

    def _for_client(self, body: list[h11.Event]) -> list[h11.Event]:
        if body and isinstance(end := body[-1], h11.EndOfMessage):
            return [*body[:-1], h11.EndOfMessage() if self._head.is_old else heads.trailers(end)]
        return body

    async def _splice(self, task: TaskPeer) -> None:
        """Pass raw bytes. Once one side has ended, the other has a moment to finish."""
        inward = asyncio.create_task(_pump(self._client, task.tunnel.writer))
        outward = asyncio.create_task(_pump(task, self._client.writer))
        try:
            await asyncio.wait((inward, outward, self._client.gone), return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait((inward, outward), timeout=_LAST_WORDS_SECONDS)
        finally:
            await cancel(inward, outward)


async def _send(task: TaskPeer, sock: socket.socket, data: bytes) -> bool:
    """Whether the task still listens."""
    try:
        await asyncio.get_running_loop().sock_sendall(sock, data)
    except OSError as error:
        task.was_reset |= isinstance(error, ConnectionResetError)  # The kernel tells of a reset only once.
        return False
    return True


async def _pump(source: Peer, sink: asyncio.StreamWriter) -> None:
    with suppress(OSError, RoostError):
        data = source.http.trailing_data[0] or await source.read()
        while data and not sink.is_closing():
            sink.write(data)
            await sink.drain()
            data = await source.read()
    if not sink.is_closing():
        with suppress(OSError):
            end_sending(sink)
