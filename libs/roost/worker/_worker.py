"""The worker: stays connected, hands what comes to workflow and activity code, and stops in good order."""

import asyncio
import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, Self

from roost._definitions import definition_of, signature_of
from roost._payloads import checked
from roost.client import Client
from roost.worker._attempt import Attempt, Registered
from roost.worker._cache import Cache
from roost.worker._deciding import Deciding
from roost.worker._link import Link, LinkLostError
from roost.worker._watchdog import Watchdog
from roost_domain.errors import InvalidError, UnavailableError
from roost_domain.workflows import protocol, resource

logger = logging.getLogger("roost.worker")
_LAST_REPORTS_SECONDS = 5


class Worker:
    """Serves one task queue: `async with Worker(...)`, or `await worker.run()` until `shutdown()`.

    It rides out any outage. It stops by itself only if the server refuses it, as when its token is revoked.
    """

    def __init__(
        self,
        client: Client,
        *,
        task_queue: str,
        workflows: Sequence[type] = (),
        activities: Sequence[Callable[..., Any]] = (),
        activity_executor: ThreadPoolExecutor | None = None,
        max_cached_workflows: int = 1000,
        max_concurrent_workflow_tasks: int = 100,
        max_concurrent_activities: int = 100,
        graceful_shutdown_timeout: timedelta = timedelta(seconds=5),
        identity: str | None = None,
        debug_mode: bool = False,
    ) -> None:
        """`debug_mode` lets workflow code stand at a breakpoint without being taken for an endless loop."""
        definitions = {each.run.name: each for each in map(definition_of, workflows)}
        registered = [Registered(signature_of(each, "activity"), each) for each in activities]
        self._activities = {each.signature.name: each for each in registered}
        if len(definitions) < len(workflows) or len(self._activities) < len(activities):
            raise InvalidError("two workflows or two activities have the same name; rename one with name=")
        if not (workflows or activities):
            raise InvalidError("a worker needs workflows=, activities= or both")
        if min(max_concurrent_workflow_tasks, max_concurrent_activities) < 1 or max_cached_workflows < 0:
            raise InvalidError("a limit on concurrency must be 1 or more, and the cache's size 0 or more")
        self.client = client
        self.task_queue = task_queue
        self._hello = checked(
            protocol.Hello,
            identity=identity or f"{os.getpid()}@{socket.gethostname()}",
            task_queue=task_queue,
            workflows=list(definitions),
            activities=list(self._activities),
            max_decisions=max_concurrent_workflow_tasks,
            max_activities=max_concurrent_activities,
        )
        self._gateway, self._atespace = client._gateway, client.atespace
        self._own_executor = activity_executor is None
        self._executor = activity_executor or ThreadPoolExecutor(max_concurrent_activities, "roost-activity")
        self._grace = graceful_shutdown_timeout.total_seconds()
        self._cache = Cache(max_cached_workflows)
        self._watchdog = Watchdog(interrupts=not debug_mode, pulse=self._pulse_from_thread)
        self._deciding = Deciding(
            self._gateway, self._atespace, definitions, self._cache, self._watchdog, self._start_attempt
        )
        self._link: Link | None = None
        self._connected = asyncio.Event()
        self._attempts: dict[tuple[str, int, int], Attempt] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._changed = asyncio.Event()
        self._stop_asked = asyncio.Event()
        self._stopping = threading.Event()
        self._running: asyncio.Task[None] | None = None
        self._entered: asyncio.Task[Any] | None = None

    @property
    def is_running(self) -> bool:
        return self._running is not None and not self._running.done()

    async def run(self) -> None:
        """Cancelling it stops the worker in the same good order as `shutdown`."""
        running = self._start()
        try:
            await asyncio.shield(running)
        finally:
            await self.shutdown()

    async def shutdown(self) -> None:
        """Take no more work, give activities `graceful_shutdown_timeout` to end, and hand the rest to other workers.

        It waits for activities that ignore their cancellation, since a thread cannot be killed.
        """
        self._stop_asked.set()
        if self._running:
            await asyncio.wait([self._running])

    async def __aenter__(self) -> Self:
        """Returns once the server has taken the worker."""
        running, connected = self._start(), asyncio.create_task(self._connected.wait())
        try:
            patience = self.client._http.retry_seconds
            await asyncio.wait([running, connected], timeout=patience, return_when=asyncio.FIRST_COMPLETED)
            if running.done():
                running.result()
            if not connected.done():
                raise UnavailableError(f"no workflows service took the worker in {patience:g} s; check that one runs")
        except BaseException:
            await self.shutdown()
            raise
        finally:
            connected.cancel()
        self._entered = asyncio.current_task()
        running.add_done_callback(self._interrupt_block)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._entered = None
        await self.shutdown()
        if self._running:
            self._running.result()

    def _interrupt_block(self, running: asyncio.Task[None]) -> None:
        if self._entered and not running.cancelled() and running.exception():
            self._entered.cancel()  # `__aexit__` then raises the reason.

    def _start(self) -> asyncio.Task[None]:
        if self._running:
            raise InvalidError("a Worker runs only once; make a new one")
        self._running = asyncio.create_task(self._run())
        return self._running

    async def _run(self) -> None:
        with self._watchdog, self._taking_eager_starts():
            serving, asked = asyncio.create_task(self._serve()), asyncio.create_task(self._stop_asked.wait())
            try:
                await asyncio.wait([serving, asked], return_when=asyncio.FIRST_COMPLETED)
                await self._wind_down(serving)
                if serving.done():
                    serving.result()
            finally:
                self._send(protocol.Note(op="bye"))
                rest = [serving, asked, *self._tasks]
                for attempt in self._attempts.values():
                    attempt.stop()
                for task in rest:
                    task.cancel()
                await asyncio.gather(*rest, return_exceptions=True)
                self._cache.drop_idle(0)
                if self._own_executor:
                    self._executor.shutdown(wait=all(each.has_ended for each in self._attempts.values()))

    @contextmanager
    def _taking_eager_starts(self) -> Iterator[None]:
        lists = [self.client._eager_starters.setdefault((self.task_queue, each), []) for each in self._hello.workflows]
        for starters in lists:
            starters.append(self._start_eagerly)
        try:
            yield
        finally:
            for starters in lists:
                starters.remove(self._start_eagerly)

    async def _start_eagerly(self, start: resource.WorkflowStart, wait: bool) -> resource.WorkflowOutcome | None:
        if self._link is None or not self._connected.is_set() or self._stopping.is_set():
            return None
        return await self._deciding.start(self._link, start, wait)

    async def _wind_down(self, serving: asyncio.Task[None]) -> None:
        self._stopping.set()
        self._send(protocol.Note(op="drain"))

        def all_ended() -> bool:
            return all(each.has_ended for each in self._attempts.values())

        if not await self._until(all_ended, self._grace):
            for attempt in self._attempts.values():
                attempt.stop(give_back=True)
            while not await self._until(all_ended, 10):
                names = sorted({each.task.order.name for each in self._attempts.values() if not each.has_ended})
                logger.warning("the worker waits for cancelled activities to end: %s", ", ".join(names))
        await self._until(lambda: not self._tasks or serving.done(), _LAST_REPORTS_SECONDS)

    async def _until(self, condition: Callable[[], bool], seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    self._changed.clear()
                    await self._changed.wait()
        return condition()

    async def _serve(self) -> None:
        pause, said = 0.0, ""
        while True:
            try:
                connection = await self._gateway.connect(self._atespace)
                carried = [each.task.attempt for each in self._attempts.values()]
                link = self._link = Link(connection, self._hello.model_copy(update={"carried": carried}), self._hear)
                if self._stopping.is_set():
                    link.send(protocol.Note(op="drain"))
                try:
                    await link.run(self._on_pulse)
                finally:
                    self._connected.clear()
                    if link.session:
                        pause, said = 0, ""
            except UnavailableError as error:
                if error.code != said:
                    logger.warning("%s; the worker keeps trying", error)
                said = error.code
            pause = min(pause * 1.5 + 0.02, 0.5)
            self._on_pulse()
            await asyncio.sleep(pause)

    def _on_pulse(self) -> None:
        self._watchdog.loop_turned = time.monotonic()
        self._cache.drop_idle()

    def _pulse_from_thread(self, blocked: protocol.Blocked) -> None:
        if (link := self._link) and link.session and link.is_open:
            self._gateway.pulse(self._atespace, link.session, blocked)

    def _send(self, message: protocol.Upward) -> None:
        if self._link:
            self._link.send(message)

    def _hear(self, link: Link, message: protocol.Downward) -> None:
        match message:
            case protocol.DecisionTask():
                self._spawn(self._deciding.decide(link, message))
            case protocol.ActivityTask():
                self._start_attempt(message)
            case protocol.StopAttempt(attempt=attempt) if attempt.id in self._attempts:
                self._attempts[attempt.id].stop()
            case protocol.QueryTask():
                self._spawn(self._deciding.answer(link, message))
            case protocol.Welcome():
                self._connected.set()
                for each in self._attempts.values():
                    each.send_beat()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._task_ended)

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        self._changed.set()
        if not task.cancelled() and task.exception():
            logger.error("the worker failed at a piece of work", exc_info=task.exception())
            if self._link:
                self._link.drop()  # The server waits for its answer. A new connection frees the work.

    def _start_attempt(self, task: protocol.ActivityTask) -> None:
        attempt = Attempt(task, self._activities[task.order.name], self._atespace, self._stopping, self._send)
        self._attempts[task.attempt.id] = attempt
        if self._stopping.is_set():
            attempt.stop(give_back=True)
        self._spawn(self._attempt(attempt))

    async def _attempt(self, attempt: Attempt) -> None:
        """The ending is kept until a service has taken it."""
        try:
            ending = await attempt.run(self._executor)
            self._changed.set()
            this = asyncio.current_task()
            while this and not this.cancelling():
                await self._connected.wait()
                assert self._link
                try:
                    return await self._deciding.report_ending(self._link, attempt.task.attempt.run, ending)
                except LinkLostError:
                    await asyncio.sleep(0.05)
        finally:
            del self._attempts[attempt.task.attempt.id]
