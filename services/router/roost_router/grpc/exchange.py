"""One call, through a tunnel and an HTTP/2 connection of its own.

The tunnel closes when the call ends, because the worker counts it as work in flight. The router does not look into
messages, so the four kinds of call are one. Whenever a call fails, the client gets a status that says why.
"""

import asyncio
import logging
import time
from contextlib import suppress

from h2.errors import ErrorCodes

from roost_domain.errors import RoostError, TimedOutError, UnreachableError
from roost_platform import telemetry
from roost_platform.background import cancel
from roost_platform.tasks.tunnel import Tunnel
from roost_router import observe
from roost_router.grpc import metadata
from roost_router.grpc.frames import NotHttp2Error, ViolationError
from roost_router.grpc.link import ClosedError, Link, Stream
from roost_router.grpc.metadata import Code, Fields
from roost_router.listening import OpenTunnel, response_timeout, stopping
from roost_router.settings import RouterSettings

logger = logging.getLogger(__name__)


class Exchange:
    def __init__(self, client: Stream, client_ip: bytes, settings: RouterSettings) -> None:
        self._client = client
        self._client_ip = client_ip
        self._settings = settings
        self._head = metadata.RequestHead(client.head)
        self._outcome = observe.CallOutcome(time.monotonic())
        self._deadline: float | None = None
        self._reached = False

    async def run(self, open_tunnel: OpenTunnel) -> None:
        with observe.observing_grpc(self._head.call, self._head.traceparent, self._outcome):
            work = None
            try:
                self._head.check(self._settings.max_head_bytes)
                if (timeout := self._head.timeout()) is not None:
                    self._deadline = self._outcome.began + timeout
                work = asyncio.create_task(self._reach_and_relay(open_tunnel))
                await asyncio.wait((work, self._client.closed), timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
                if work.done():
                    work.result()
                elif self._client.closed.done():
                    raise ClosedError
                else:
                    raise self._too_late()
            except ClosedError:
                self._conclude(Code.CANCELLED, observe.CLIENT_GONE)
            except RoostError as error:
                self._refuse(error)
            except asyncio.CancelledError:
                self._refuse(stopping())
                raise
            except Exception:
                logger.exception("a call failed")
                self._refuse(RoostError("the router failed; its log says why"))
            finally:
                self._client.close()
                if work:
                    await _abandon(work)

    def _too_late(self) -> RoostError:
        when = "before the task finished it" if self._reached else "while it waited for the task to wake and listen"
        return TimedOutError(f"the call's deadline passed {when}", code="deadline_exceeded")

    def _conclude(self, code: Code, error: str = "") -> bool:
        """False if the call had ended already."""
        if self._outcome.code:
            return False
        self._outcome.code, self._outcome.error = code.name, error
        return True

    def _refuse(self, error: RoostError) -> None:
        if self._conclude(metadata.code_for(error), error.code):
            with suppress(ClosedError):
                self._client.end(metadata.refusal(error, with_head=not self._outcome.status))

    async def _reach_and_relay(self, open_tunnel: OpenTunnel) -> None:
        tunnel = await open_tunnel(self._head.call)
        self._reached = True
        limit = self._settings.response_timeout_seconds
        try:
            async with asyncio.timeout(limit):
                await self._relay(tunnel)
        except TimeoutError:
            raise response_timeout(limit) from None
        finally:
            tunnel.close()

    async def _relay(self, tunnel: Tunnel) -> None:
        link = Link(tunnel.reader, tunnel.writer, max_head=self._settings.max_head_bytes, max_streams=0)
        reading = asyncio.create_task(link.run())
        reading.add_done_callback(lambda _: tunnel.close())  # However long the client takes to read the rest.
        helpers: list[asyncio.Task[object]] = [reading, asyncio.create_task(link.greeted.wait())]
        try:
            # Nothing is sent until the task has shown that it speaks HTTP/2.
            await asyncio.wait(helpers, return_when=asyncio.FIRST_COMPLETED)
            if reading.done():
                raise ClosedError
            left = None if self._deadline is None else self._deadline - time.monotonic()
            task = link.open(self._head.for_task(self._client_ip, self._settings.scheme, telemetry.traceparent(), left))
            helpers.append(asyncio.create_task(self._upload(task)))
            await self._download(task)
        except ViolationError as violation:
            raise metadata.bad_response(str(violation)) from None
        except ClosedError:
            if self._client.closed.done() or not reading.done():
                raise
            raise self._why_ended(link, reading.exception()) from None
        finally:
            tunnel.close()
            await _abandon(*helpers)

    async def _upload(self, task: Stream) -> None:
        with suppress(ClosedError):
            while data := await self._client.receive():
                await task.send(data)
            task.end(metadata.for_task(self._client.trailers))

    async def _download(self, task: Stream) -> None:
        client = self._client
        try:
            last = self._for_client(await task.receive_head())
            if not task.head_ended_it:
                client.send_head(last)
            self._outcome.answered(int(dict(last)[b":status"]))
            if not task.head_ended_it:
                while data := await task.receive():
                    await client.send(data)
                last = self._for_client(task.trailers)
        except ClosedError:
            if task.reset_code is None or client.closed.done():
                raise
            client.close(task.reset_code)
            self._conclude(Code.CANCELLED if task.reset_code == ErrorCodes.CANCEL else Code.INTERNAL, "task_reset")
        else:
            client.end(last)
            self._conclude(metadata.code_in(last))

    def _for_client(self, fields: Fields) -> Fields:
        return metadata.for_client(fields, min(self._settings.max_head_bytes, self._client.max_head_for_peer))

    def _why_ended(self, link: Link, error: BaseException | None) -> BaseException:
        actor = self._head.call.actor
        if isinstance(error, NotHttp2Error):
            return UnreachableError(
                f"task {actor} does not speak gRPC: its server did not answer in cleartext HTTP/2; "
                "serve gRPC on $PORT without TLS, or send HTTP/1.1 to AX_ROUTER",
                code="not_http2",
            )
        if isinstance(error, ViolationError):
            return metadata.bad_response(str(error))
        when = "before the call did" if link.greeted.is_set() else "before it had spoken HTTP/2, which gRPC needs"
        return error or UnreachableError(
            f"the connection to task {actor} ended {when}; `ax logs` and `ax describe` may show why",
            code="response_cut",
        )


async def _abandon(*tasks: asyncio.Task[object]) -> None:
    """Cancel tasks whose failures no longer matter."""
    for task in tasks:
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
    await cancel(*tasks)
