"""Follows a task's command: stores what it prints, and notices its exit once all of that is stored."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from roost_domain.errors import RoostError
from roost_platform import frames
from roost_platform.background import Nudge, cancel, persistently
from roost_platform.tasks.output import Output, Position
from roost_platform.tasks.tunnel import Tunnel
from roost_worker.guests import runner
from roost_worker.sandbox.runsc import Sandbox

logger = logging.getLogger(__name__)
_BATCH_BYTES = 512 * 1024
_BATCH_SECONDS = 0.05
"""With the batch's size, this bounds a task's output to 10 MiB a second. Beyond that its writes block."""
_FRAMES_PER_BATCH = 1024
_MAX_CONTROL_BYTES = 256


class CommandWatch:
    def __init__(
        self, sandbox: Sandbox, output: Output, task_id: str, epoch: int, on_exit: Callable[[], object]
    ) -> None:
        self.exited: tuple[int, int] | None = None
        """The run, and its exit code."""
        self._sandbox = sandbox
        self._output = output
        self._task_id = task_id
        self._epoch = epoch
        self._on_exit = on_exit
        self._position = Position()
        self._pending = bytearray()
        self._pending_exit: tuple[int, int] | None = None
        self._arrived = Nudge()
        self._stored = asyncio.Event()
        self._stored.set()

    async def run(self, restored_epoch: int | None) -> None:
        """Goes on through checkpoints, which cut the connection."""
        self._position = await persistently(partial(self._output.position, self._task_id))
        # Output stored after the snapshot was taken belongs to a past that this runner never had.
        in_step = restored_epoch is not None and self._position.epoch <= restored_epoch
        while not self._sandbox.ended.done():
            try:
                offset = self._position.offset if in_step else None
                answer, link = await runner.begin(self._sandbox, {"op": "watch", "offset": offset})
                in_step = True
                await self._follow(link, answer.get("offset"))
            except (RoostError, OSError) as error:
                logger.debug("watching the command: %s", error)
            await asyncio.sleep(0.1)

    async def settle(self) -> None:
        """Wait, briefly, until what has arrived is stored."""
        waiting = asyncio.create_task(self._stored.wait())
        await asyncio.wait([waiting], timeout=1)
        await cancel(waiting)

    async def _follow(self, link: Tunnel, offset: object) -> None:
        receiving = asyncio.create_task(self._receive(link))
        receiving.add_done_callback(lambda _: self._arrived())
        try:
            self._position = replace(self._position, epoch=self._epoch, offset=_number(offset, 2**62))
            while not receiving.done() or self._pending or self._pending_exit:
                await self._arrived.wait(None)
                await self._store(link)
        finally:
            await cancel(receiving)
            link.close()
            self._pending.clear()
            self._stored.set()

    async def _receive(self, link: Tunnel) -> None:
        try:
            while True:
                for _ in range(_FRAMES_PER_BATCH):
                    kind, payload = await frames.read_frame(link.reader)
                    if kind == frames.Kind.STDOUT:
                        self._pending += payload
                    elif len(payload) > _MAX_CONTROL_BYTES:
                        return
                    elif isinstance(exited := frames.parse_control(payload).get("exited"), dict):
                        self._pending_exit = _number(exited.get("run"), 2**31), _number(exited.get("code"), 255)
                    self._stored.clear()
                    self._arrived()
                    if len(self._pending) >= _BATCH_BYTES:
                        await self._stored.wait()
                await asyncio.sleep(_BATCH_SECONDS)  # A flood of tiny frames must not keep the worker busy.
        except OSError:
            return

    async def _store(self, link: Tunnel) -> None:
        data, exited = bytes(self._pending), self._pending_exit
        self._pending.clear()
        self._pending_exit = None
        if data:
            self._position = await persistently(partial(self._output.append, self._task_id, self._position, data))
            if not link.writer.is_closing() and link.writer.transport.get_write_buffer_size() < frames.MAX_PAYLOAD:
                link.writer.write(frames.control({"ack": self._position.offset}))
        if exited and exited != self.exited:
            self.exited = exited
            self._on_exit()
        if not self._pending:
            self._stored.set()
        await asyncio.sleep(_BATCH_SECONDS)


def _number(value: object, highest: int) -> int:
    if type(value) is not int or not 0 <= value <= highest:
        raise frames.BadFrameError("the runner sent a number that is out of range")
    return value
