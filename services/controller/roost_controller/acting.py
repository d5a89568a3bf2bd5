"""In whose name the controller acts, and how it works through many things of which some may fail."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from roost_domain.errors import UnavailableError
from roost_platform.repository import Cause, Key

logger = logging.getLogger(__name__)
T = TypeVar("T")
CONTROLLER = Cause.service("controller")
_AT_ONCE = 32


async def in_batches(work: Callable[[T], Awaitable[object]], items: Sequence[T]) -> None:
    for start in range(0, len(items), _AT_ONCE):
        await asyncio.gather(*map(work, items[start : start + _AT_ONCE]))


async def try_each(what: str, work: Callable[[Key], Awaitable[None]], keys: Sequence[Key]) -> None:
    """A failure is only logged, since the next sweep tries again."""

    async def attempt(key: Key) -> None:
        try:
            await work(key)
        except UnavailableError as error:
            logger.warning("%s", error)
        except Exception:
            logger.exception("could not %s %s", what, "/".join(key))

    await in_batches(attempt, keys)
