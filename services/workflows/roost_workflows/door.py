"""Where the api brings workers' connections: reads each, and passes on what it says."""

import asyncio
import itertools
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from nats.aio.msg import Msg
from pydantic import ValidationError

from roost_domain.errors import ConflictError, InvalidError, RoostError, UnavailableError
from roost_domain.workflows import protocol
from roost_domain.workflows.deadlines import Beat
from roost_domain.workflows.limits import measure
from roost_domain.workflows.resource import QueryResult
from roost_platform import frames
from roost_platform.background import Background
from roost_platform.bus import refusal_to_json
from roost_platform.tasks.tunnel import Tunnel, accept_signed
from roost_platform.workflows.presence import Admission, BlockedWorker, QueryCall
from roost_workflows.beats import Beats
from roost_workflows.clock import Clock
from roost_workflows.dispatcher import Dispatcher
from roost_workflows.intake import Intake
from roost_workflows.session import Session

logger = logging.getLogger(__name__)
MAX_SESSIONS = 4096
QUERY_SECONDS = 30
_IN_FLIGHT = 512
"""Of one worker's messages. Past it, no more are read."""
_AT_A_TIME = 4
"""Of a frame's messages. NATS then syncs the first ones while the rest are decided, and neither waits for the other."""
_RECONNECT_SECONDS = 2


class _WorkerLeftError(Exception):
    def __init__(self, grace: float) -> None:
        self.grace = grace


class Door:
    def __init__(
        self,
        key: bytes,
        lease_seconds: float,
        dispatcher: Dispatcher,
        intake: Intake,
        clock: Clock,
        beats: Beats,
        background: Background,
        on_change: Callable[[], None],
    ) -> None:
        self.sessions: dict[str, Session] = {}
        self._key = key
        self._lease = lease_seconds
        self._dispatcher = dispatcher
        self._intake = intake
        self._clock = clock
        self._beats = beats
        self._background = background
        self._on_change = on_change
        self._query_ids = itertools.count(1)
        self._checked = time.monotonic()

    def admit(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._background.spawn(self._admit(Tunnel(reader, writer)))

    async def _admit(self, tunnel: Tunnel) -> None:
        try:
            with suppress(OSError):
                try:
                    admission = Admission.model_validate_json(await accept_signed(tunnel, self._key))
                    if len(self.sessions) >= MAX_SESSIONS:
                        raise UnavailableError(f"this workflows service has {MAX_SESSIONS} workers; run another")
                except RoostError as error:
                    tunnel.writer.write(frames.control({"error": refusal_to_json(error)}))
                    return
                tunnel.writer.write(frames.control({"ok": True}))
                try:
                    async with asyncio.timeout(self._lease):
                        hello, *more = await _read(tunnel) or [protocol.Note(op="bye")]
                    if not isinstance(hello, protocol.Hello) or hello.protocol != protocol.PROTOCOL:
                        raise InvalidError(f"this server speaks worker protocol {protocol.PROTOCOL}; upgrade it")
                    await self._attend(Session(tunnel, admission, hello), tunnel, more)
                except RoostError as error:
                    refusal = protocol.Refusal(status=error.status, code=error.code, message=error.message)
                    if not tunnel.writer.is_closing():
                        tunnel.writer.write(frames.frame(frames.Kind.CONTROL, protocol.downward().dump_json([refusal])))
                except _WorkerLeftError:
                    pass
        finally:
            tunnel.writer.close()

    async def _attend(self, session: Session, tunnel: Tunnel, said: list[protocol.Upward]) -> None:
        self.sessions[session.id] = session
        grace = self._lease
        logger.info("worker %s (%s) joined task queue %r", session.id, session.hello.identity, session.hello.task_queue)
        try:
            self._on_change()
            session.send(protocol.Welcome(session=session.id, lease_seconds=self._lease))
            session.heard = float("inf")  # It is not read while its attempts are adopted.
            await self._intake.adopt_carried(session)
            self._dispatcher.join(session)
            session.heard = time.monotonic()
            self._on_change()
            await self._listen(session, tunnel, said)
        except _WorkerLeftError as left:
            grace = left.grace
        finally:
            session.is_open = False
            del self.sessions[session.id]
            self._dispatcher.leave(session)
            for answer in session.queries.values():
                if not answer.done():
                    answer.set_exception(UnavailableError("the worker left before it answered; try again"))
            self._on_change()
            self._clock.worker_left(session.id, 0 if time.monotonic() - session.heard > self._lease else grace)
            logger.info("worker %s left", session.id)

    async def _listen(self, session: Session, tunnel: Tunnel, messages: list[protocol.Upward]) -> None:
        room = asyncio.Semaphore(_IN_FLIGHT)
        while session.is_open:
            for number, message in enumerate(messages):
                if number and not number % _AT_A_TIME:
                    await asyncio.sleep(0)
                match message:
                    case protocol.Report() | protocol.Heartbeat():
                        session.heard = float("inf")  # While it is not read, it is not silent.
                        await room.acquire()
                        session.heard = time.monotonic()
                        self._background.spawn(self._take(session, message, room))
                    case protocol.Answer(id=query_id):
                        if (answer := session.queries.get(query_id)) and not answer.done():
                            answer.set_result(message)
                    case protocol.Note(op="drain"):
                        self._dispatcher.drain(session)
                        self._on_change()
                    case protocol.Note(op="bye"):
                        raise _WorkerLeftError(0)
                    case protocol.Note(op="pulse"):
                        session.send(message)
            messages = await _read(tunnel)
            session.heard = time.monotonic()

    async def _take(
        self, session: Session, message: protocol.Report | protocol.Heartbeat, room: asyncio.Semaphore
    ) -> None:
        try:
            if isinstance(message, protocol.Report):
                await self._intake.take(session, message)
            elif self._dispatcher.holdings.counts(session, message.attempt):
                with suppress(RoostError):
                    measure(message.details, "the heartbeat's details")
                    await self._beats.write(message.attempt.id, Beat(time=datetime.now(UTC), details=message.details))
        except Exception as error:
            logger.warning("%s", error, exc_info=not isinstance(error, UnavailableError))
            session.hang_up()
        finally:
            room.release()

    def hang_up_on_silent(self) -> None:
        now = time.monotonic()
        paused, self._checked = now - self._checked > 1, now
        for session in self.sessions.values():
            if paused:  # It was this process that did not listen.
                session.heard = max(session.heard, now)
            elif now - session.heard > self._lease:
                session.hang_up()

    def hear_blocked(self, message: Msg) -> None:
        said = BlockedWorker.model_validate_json(message.data)
        session, blocked = self.sessions.get(said.session), said.blocked
        if session is None or session.atespace != said.atespace:
            return
        session.heard = max(session.heard, time.monotonic())
        if blocked.run and blocked.stall:
            report = protocol.Report(id=0, run=blocked.run, stall=blocked.stall, follows=blocked.follows)
            self._background.spawn(self._intake.take_stall(session, report))

    async def query(self, call: QueryCall) -> QueryResult:
        if not (sessions := self._dispatcher.lanes.get(call.lane)):
            raise UnavailableError("the worker has just left; try again")
        query_id = next(self._query_ids)
        session = min(reversed(sessions), key=lambda each: len(each.queries))
        session.queries[query_id] = asyncio.get_running_loop().create_future()
        try:
            session.send(
                protocol.QueryTask(id=query_id, run=call.run, through=call.through, name=call.name, args=call.args)
            )
            async with asyncio.timeout(QUERY_SECONDS):
                answer: protocol.Answer = await session.queries[query_id]
        except TimeoutError:
            raise UnavailableError(f"the worker did not answer the query within {QUERY_SECONDS} s") from None
        finally:
            del session.queries[query_id]
        if answer.error is not None:
            raise ConflictError(answer.error[:8192], code="query_failed")
        measure(answer.result, "the query's result")
        return QueryResult(result=answer.result)


async def _read(tunnel: Tunnel) -> list[protocol.Upward]:
    """An empty frame is the api's word that the worker's own connection has closed."""
    _, payload = await frames.read_frame(tunnel.reader, protocol.MAX_FRAME_BYTES)
    if not payload:
        raise _WorkerLeftError(_RECONNECT_SECONDS)
    try:
        return protocol.upward().validate_json(payload)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(map(str, first["loc"]))
        raise InvalidError(f"the server cannot read the worker's message ({place}: {first['msg']})") from None
