"""Running an agent's handlers, and owning the tasks that do."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

Handler = Callable[[Any], Any]


async def call(handler: Handler, argument: object) -> Any:
    if inspect.iscoroutinefunction(handler):
        return await handler(argument)
    result = await asyncio.to_thread(handler, argument)
    return await result if isinstance(result, Awaitable) else result


class Tasks(set[asyncio.Task[None]]):
    """Those that still run."""

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self.add(task)
        task.add_done_callback(self.discard)
        return task
