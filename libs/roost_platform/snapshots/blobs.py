"""Where sealed bytes are kept."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, Protocol, TypeVar

from roost_domain.errors import RoostError, UnavailableError

T = TypeVar("T")
CHUNKS, MANIFESTS, ARTIFACTS = "chunks/", "manifests/", "artifacts/"
PATIENCE_SECONDS = 30


class StoreFullError(RoostError):
    code = "store_full"


class StoreRefusedError(RoostError):
    """The settings are wrong, so waiting will not help."""

    code = "store_refused"


class Stored(NamedTuple):
    name: str
    version: str
    """Changes when the name is written again."""
    size: int


class Blobs(Protocol):
    """Trouble that may pass is raised as UnavailableError."""

    async def check(self) -> None:
        """Raises StoreRefusedError unless the store is there, and is this cluster's to use."""

    async def put(self, name: str, data: bytes) -> None: ...

    async def get(self, name: str) -> bytes | None: ...

    async def has(self, name: str) -> bool: ...

    async def list(self) -> Sequence[Stored]:
        """All that Roost has put there, with whatever unfinished puts have left."""

    async def delete(self, blobs: Sequence[Stored]) -> None:
        """One that is gone already is no error."""


async def patiently(work: Callable[[], Awaitable[T]], seconds: float = PATIENCE_SECONDS) -> T:
    """Outlast a restart of the store, rather than begin a long transfer again."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + seconds
    while True:
        try:
            return await work()
        except UnavailableError:
            if clock() > deadline:
                raise
            await asyncio.sleep(0.25)
