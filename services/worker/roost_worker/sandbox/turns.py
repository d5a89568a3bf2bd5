"""Creating, restoring and saving a sandbox each keep a core busy, so no more of them run at once than there are cores.

In a burst the first then finish sooner, and the rest wait frozen: gVisor's timers cost CPU even when it has no work.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_LONGEST_TURN_SECONDS = 1
"""After this, a big or stuck sandbox goes on beside the others instead of holding them up."""


class Turns:
    def __init__(self, at_once: int = len(os.sched_getaffinity(0))) -> None:
        self._free = asyncio.Semaphore(at_once)

    @property
    def are_taken(self) -> bool:
        return self._free.locked()

    @asynccontextmanager
    async def one(self) -> AsyncIterator[None]:
        await self._free.acquire()
        is_held = True

        def give_up() -> None:
            nonlocal is_held
            if is_held:
                is_held = False
                self._free.release()

        timer = asyncio.get_running_loop().call_later(_LONGEST_TURN_SECONDS, give_up)
        try:
            yield
        finally:
            timer.cancel()
            give_up()
