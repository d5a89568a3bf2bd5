"""The worker's end of a tunnel: it checks the caller and the epoch, waits for the actor, and passes bytes."""

import asyncio
from contextlib import suppress

from opentelemetry.trace import SpanKind

from roost_domain.errors import ConflictError, ForbiddenError, InvalidError, RoostError, TimedOutError, UnreachableError
from roost_domain.tasks.state import TaskState
from roost_platform import frames, telemetry
from roost_platform.background import cancel
from roost_platform.bus import refusal_to_json
from roost_platform.sockets import reset, reset_on_close
from roost_platform.tasks.tunnel import KEY_PURPOSE, Target, Tunnel, TunnelRequest, accept_tunnel, moved
from roost_worker.actors.actor import Actor
from roost_worker.actors.slots import Slots
from roost_worker.guests import runner
from roost_worker.host import Host

_BEAT_SECONDS = 1
_READ_BYTES = 256 * 1024
_AGREED = frames.control({"ok": True})


def _authorise(state: TaskState, operation: str | None) -> None:
    if operation not in ("exec", "attach", "read", "write"):
        raise InvalidError(f"{operation!r} is not an operation that users can ask for")
    if operation in ("exec", "write") and not state.spec.debug:
        raise ForbiddenError(f"task {state.actor} does not allow this; set spec.debug to true", code="debug_required")
    if operation == "attach" and not state.spec.tty:
        raise ConflictError(f"task {state.actor} has no terminal; create it with spec.tty", code="no_terminal")


class Ingress:
    def __init__(self, host: Host, slots: Slots) -> None:
        self._host = host
        self._slots = slots
        self._key = host.settings.derive_key(KEY_PURPOSE)

    async def handle(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        caller = Tunnel(reader, writer)
        try:
            request = await accept_tunnel(caller, self._key)
            actor = self._slots.find(request.task_id, request.epoch)
            if actor is None:
                raise moved("this worker does not have that epoch of the actor")
            await _Visit(self._host, actor, caller, request).run()
        except RoostError as error:
            if not writer.is_closing():
                writer.write(frames.control({"error": refusal_to_json(error)}))
        except OSError:
            pass  # Either side went away.
        finally:
            writer.close()


class _Visit:
    """One request or session."""

    def __init__(self, host: Host, actor: Actor, caller: Tunnel, request: TunnelRequest) -> None:
        self._host = host
        self._actor = actor
        self._caller = caller
        self._request = request
        self._guest: Tunnel | None = None
        self._begun = self._agreed = False
        self._is_remote = not host.holder.address.startswith("@")

    async def run(self) -> None:
        # The caller sends nothing until it has its answer, so from the start this also notices it leaving.
        outward, inward = asyncio.create_task(self._outward()), asyncio.create_task(self._inward())
        try:
            while not (await asyncio.wait((inward, outward), timeout=_BEAT_SECONDS, return_when="FIRST_COMPLETED"))[0]:
                if self._caller.was_cut():  # Its input has backed up, so no read will tell.
                    return
                if not self._agreed:
                    self._caller.writer.write(frames.control({}))
            if outward.done() and not outward.cancelled():
                if outward.result() and not self._caller.writer.is_closing():
                    # The caller closes first: closing on unread input could cost it the end of the answer.
                    self._caller.writer.write_eof()
                    await inward
            elif outward.done() and not self._agreed:
                if self._begun:  # It may have had effects, so it is not to be tried again unasked.
                    raise UnreachableError("the task was suspended as the operation began", code="disconnected")
                raise moved("the actor is being saved")
        finally:
            await cancel(inward, outward)
            if self._guest and self._request.target.operation:
                reset(self._guest.writer)  # A plain close could queue behind input that the process never reads.
            elif self._guest:
                self._guest.writer.close()

    async def _inward(self) -> None:
        with suppress(OSError):
            while (data := await self._caller.reader.read(_READ_BYTES)) and self._guest:
                with suppress(ConnectionError):  # What the guest no longer takes is dropped.
                    await self._pass(data, self._guest)

    async def _outward(self) -> bool:
        """Whether the guest ended the connection in good order."""
        gate, task, target = self._actor.gate, asyncio.current_task(), self._request.target
        assert task is not None
        operation = target.operation or {}
        is_terminal = operation.get("op") == "attach" or bool(operation.get("tty"))
        parent = telemetry.continued(self._request.traceparent)
        while True:
            await gate.wait()
            assert self._actor.guest is not None
            with gate.inside(task.cancel, ends_by_itself=not is_terminal), self._actor.guest.rest.working():
                with telemetry.tracer.start_as_current_span("connect", parent, SpanKind.SERVER):
                    guest = self._guest = await self._connect(target)
                if guest is None:
                    continue
                self._agreed = True
                self._caller.writer.write(_AGREED)
                if self._is_remote and not self._caller.writer.is_closing():
                    # Over TCP, that is how a cut shows, even if this process dies.
                    reset_on_close(self._caller.writer.get_extra_info("socket"))
                with suppress(OSError):
                    while data := await guest.reader.read(_READ_BYTES):
                        await self._pass(data, self._caller)
                    reset(guest.writer)  # It closed first. This spares it a TIME_WAIT, which snapshots would carry.
                    return True
                return False

    async def _connect(self, target: Target) -> Tunnel | None:
        """None if the gate was shut before the port listened."""
        actor, guest = self._actor, self._actor.guest
        if guest is None or not self._host.lease.valid:
            raise moved("this worker's lease has run out")
        if target.port is None:
            operation = target.operation or {}
            await actor.refresh()  # `debug` may have changed a moment ago.
            _authorise(actor.state, operation.get("op"))
            await guest.configure()
            self._begun = True
            actor.gate.visited |= operation["op"] in ("exec", "write")
            return (await runner.begin(guest.sandbox, operation))[1]
        clock = asyncio.get_running_loop().time
        deadline, attempt = clock() + self._host.settings.listen_seconds, 0
        while actor.gate.is_open:
            if link := await runner.try_dial(guest.sandbox, target.port, 0.25):
                return link
            state = actor.state
            nobody = f"nothing listens on port {target.port} of task {state.actor}"
            if state.setup_failure:
                raise UnreachableError(f"{nobody}: its set-up failed: {state.setup_failure}", code="task_failed")
            if not state.started_run:
                deadline = clock() + self._host.settings.listen_seconds
            elif state.finished or not state.command:
                why = f"its command exited with code {state.exit.code}" if state.exit else "it has no command"
                raise UnreachableError(f"{nobody}: {why}", code="not_listening")
            if clock() > deadline:
                raise TimedOutError(f"{nobody}; have its command listen on 0.0.0.0:$PORT", code="not_listening")
            await asyncio.sleep(runner.retry_delay(attempt := attempt + 1))
        return None

    async def _pass(self, data: bytes, to: Tunnel) -> None:
        # Without a lease another copy of the actor may be running, so nothing more passes.
        if to.writer.is_closing() or not self._host.lease.valid:
            to.close()
            raise ConnectionAbortedError
        to.writer.write(data)
        await to.writer.drain()
