"""Work that runs beside a service's requests."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from roost_domain.errors import UnavailableError

logger = logging.getLogger(__name__)
T = TypeVar("T")


class Background:
    """Owns tasks: logs those that fail, and cancels the rest on `close`."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._tasks)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._done)
        return task

    def every(self, seconds: float, work: Callable[[], Awaitable[object]]) -> None:
        """Repeat `work`, whatever it raises."""

        async def repeat() -> None:
            while True:
                try:
                    await work()
                except UnavailableError as error:
                    logger.warning("%s", error)
                except Exception:
                    logger.exception("periodic work failed")
                await asyncio.sleep(seconds)

        self.spawn(repeat())

    def _done(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception():
            logger.error("background work failed", exc_info=task.exception())

    async def close(self) -> None:
        await cancel(*self._tasks)


async def cancel(*tasks: asyncio.Task[Any]) -> None:
    """Cancel tasks and wait for them. Repeats, because nats-py and `wait_for` can swallow a cancellation."""
    pending = {task for task in tasks if not task.done() and task is not asyncio.current_task()}
    while pending:
        for task in pending:
            task.cancel()
        _, pending = await asyncio.wait(pending, timeout=1)


async def persistently(work: Callable[[], Awaitable[T]]) -> T:
    """Repeat `work` for as long as what it needs is unavailable."""
    delay = 0.05
    while True:
        try:
            return await work()
        except UnavailableError as error:
            logger.warning("%s", error)
            await asyncio.sleep(delay)
            delay = min(delay * 2, 2)


class Nudge:
    """Tells one waiter to look again. A nudge that comes before the wait is kept."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def __call__(self) -> None:
        self._event.set()

    async def wait(self, at_most: float | None) -> bool:
        """Whether a nudge came in time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(at_most):
                await self._event.wait()
        nudged = self._event.is_set()
        self._event.clear()
        return nudged
