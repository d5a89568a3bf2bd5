"""One attempt at an activity, on a worker."""

import asyncio
import contextvars
import inspect
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any

from roost import activity
from roost._failures import to_failure
from roost._payloads import Signature
from roost.exceptions import CancelledError
from roost_domain.errors import RoostError
from roost_domain.workflows import protocol
from roost_domain.workflows.facts import Failure
from roost_domain.workflows.protocol import ActivityTask, Ending

logger = logging.getLogger("roost.activity")
_LONGEST_QUIET_SECONDS = 5


@dataclass(frozen=True)
class Registered:
    signature: Signature
    function: Callable[..., Any]

    @cached_property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.function)


def _duration(seconds: float | None) -> timedelta | None:
    return None if seconds is None else timedelta(seconds=seconds)


class Attempt:
    def __init__(
        self,
        task: ActivityTask,
        registered: Registered,
        atespace: str,
        stopping: threading.Event,
        send: Callable[[protocol.Heartbeat], None],
    ) -> None:
        self.task = task
        self.has_ended = False
        self._registered = registered
        self._atespace = atespace
        self._send = send
        self._loop = asyncio.get_running_loop()
        self._stopping = stopping
        self._cancelled = threading.Event()
        self._running: asyncio.Task[Any] | None = None
        self._given_back = False
        self._details: list[Any] | None = None
        self._quiet = min((task.order.heartbeat or _LONGEST_QUIET_SECONDS * 4) / 4, _LONGEST_QUIET_SECONDS)
        self._sent_at = -self._quiet
        self._beat_is_due = False

    def stop(self, *, give_back: bool = False) -> None:
        if not (self._cancelled.is_set() or self.has_ended):
            self._given_back = give_back
            self._cancelled.set()
            if self._running:
                self._running.cancel()

    async def run(self, executor: Executor) -> Ending:
        signature, result, failure = self._registered.signature, None, None
        try:
            args = signature.decode_args(self.task.order.args)
            try:
                returned = await self._call(args, executor)
            except (Exception, asyncio.CancelledError, SystemExit) as error:
                failure = to_failure(error)
                if not self._cancelled.is_set():
                    logger.warning("%s failed in attempt %d", signature.title, self.task.number, exc_info=error)
            else:
                result = signature.encode_result(returned)
        except RoostError as error:  # Another attempt would fare no better.
            logger.error("%s", error)
            failure = Failure(kind="application", type="BadPayload", message=error.message, non_retryable=True)
        self.has_ended, self._running = True, None  # The task's context refers back to this attempt.
        return Ending(
            seq=self.task.attempt.seq,
            delivery=self.task.attempt.delivery,
            result=result,
            failure=failure,
            heartbeat_details=self._details if failure else None,
            given_back=self._given_back and failure is not None,
        )

    async def _call(self, args: list[Any], executor: Executor) -> Any:
        if self._cancelled.is_set():
            raise CancelledError("the attempt was cancelled before it began")
        function, context = self._registered.function, contextvars.copy_context()
        inside = activity._Context(
            self._info,
            self._beat,
            self._stopping,
            self._cancelled,
            is_threaded=not self._registered.is_async,
            attempt=self.task.attempt.id,
            flush_beat=self._flush_beat,
        )
        context.run(activity._context.set, inside)
        if not self._registered.is_async:
            return await self._loop.run_in_executor(executor, context.run, _in_thread, function, args)
        self._running = self._loop.create_task(function(*args), context=context)
        return await self._running

    def _beat(self, details: list[Any]) -> None:
        """From any thread. The latest details are sent, but only so often."""
        self._details = details
        if not self._beat_is_due and not self.has_ended:
            self._beat_is_due = True
            pause = max(self._sent_at + self._quiet - time.monotonic(), 0)
            self._loop.call_soon_threadsafe(self._loop.call_later, pause, self._flush_beat)

    def _flush_beat(self) -> None:
        if self._beat_is_due:
            self.send_beat()

    def send_beat(self) -> None:
        self._beat_is_due, self._sent_at = False, time.monotonic()
        if self._details is not None and not self.has_ended:
            self._send(protocol.Heartbeat(attempt=self.task.attempt, details=self._details))

    def _info(self) -> activity.Info:
        task, order, run = self.task, self.task.order, self.task.attempt.run
        return activity.Info(
            activity_id=f"{run.run_id}-{order.seq}",
            activity_type=order.name,
            attempt=task.number,
            heartbeat_details=task.heartbeat_details,
            task_queue=order.task_queue,
            atespace=self._atespace,
            workflow_id=run.workflow_id,
            workflow_run_id=run.run_id,
            workflow_type=task.workflow_type,
            scheduled_time=task.scheduled_at,
            started_time=task.started_at,
            start_to_close_timeout=_duration(order.start_to_close),
            schedule_to_close_timeout=_duration(order.schedule_to_close),
            heartbeat_timeout=_duration(order.heartbeat),
        )


def _in_thread(function: Callable[..., Any], args: list[Any]) -> Any:
    try:
        return function(*args)
    except StopIteration as error:  # A future cannot hold this one, and would never finish.
        raise RuntimeError("the activity raised StopIteration") from error
