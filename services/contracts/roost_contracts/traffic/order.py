"""One sender's envelopes in one contract: in the order of their numbers, one at a time, and each once."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from roost_domain.errors import UnavailableError
from roost_domain.relay.envelope import DropError

GAP_SECONDS = 1
"""How long an envelope waits for a missing one before it. If that comes later, it counts as replayed."""
MAX_WAITING = 64


class Order:
    def __init__(self, last: int = 0) -> None:
        self.last = last
        self.highest = last
        """This also counts those that wait, or have their turn. A sender that starts anew goes on from here."""
        self._reached = last
        """Unlike `last`, this counts one that must be sent again."""
        self._waiting: list[int] = []
        self._is_taken = False
        self._moved = asyncio.Event()

    def skip_to(self, floor: int) -> None:
        """Its sender may have used numbers that only other nodes stored."""
        self.highest = self._reached = max(self.highest, floor)

    @asynccontextmanager
    async def turn(self, sequence: int) -> AsyncIterator[None]:
        """The number is used up, even by a drop, unless the block raises UnavailableError."""
        self.highest = max(self.highest, sequence)
        if self._is_taken or self._waiting or sequence > self._reached + 1:
            await self._wait(sequence)
        if sequence <= self.last:
            raise DropError("replayed", f"sequence {sequence} has been used or passed")
        self._is_taken, last = True, sequence
        try:
            yield
        except UnavailableError:
            last = self.last
            raise
        finally:
            self._is_taken, self.last, self._reached = False, last, max(self._reached, sequence)
            self._move()

    async def _wait(self, sequence: int) -> None:
        if len(self._waiting) >= MAX_WAITING:
            raise UnavailableError(f"{MAX_WAITING} of the sender's envelopes wait already")
        self._waiting.append(sequence)
        deadline = time.monotonic() + GAP_SECONDS
        try:
            while True:
                left = deadline - time.monotonic()
                is_next = not self._is_taken and sequence == min(self._waiting)
                if is_next and (sequence <= self._reached + 1 or left <= 0):
                    return
                try:
                    async with asyncio.timeout(left if is_next else None):
                        await self._moved.wait()
                except TimeoutError:
                    continue
        finally:
            self._waiting.remove(sequence)
            self._move()

    def _move(self) -> None:
        if self._waiting:
            self._moved.set()
            self._moved = asyncio.Event()
