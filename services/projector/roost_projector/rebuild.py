"""Building the read models afresh. It takes turns with any projector that runs, and needs none."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack

from roost_domain.errors import UnavailableError
from roost_platform.bus import Bus
from roost_platform.commits import open_log
from roost_platform.postgres import open_pool
from roost_platform.settings import PostgresSettings
from roost_projector.projection import Projection
from roost_projector.store import Store

_CONNECT_SECONDS = 10


async def rebuild(settings: PostgresSettings, progress: Callable[[int, int], None]) -> None:
    """Returns once the read models show all that the log held at the start. `progress` gets (done, total).

    Raises UnavailableError if NATS or Postgres is away; a projector then carries on from where this stopped.
    """
    async with AsyncExitStack() as exits:
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                bus = await Bus.connect(settings, "rebuild")
                exits.push_async_callback(bus.close)
                log = await open_log(bus)
        except TimeoutError:
            raise UnavailableError("NATS did not answer; check that it runs") from None
        pool = await open_pool(settings)
        exits.callback(pool.terminate)
        store = Store(pool, settings)
        await store.position()  # Creates the database, if that is gone too.
        await store.reset()
        projection = Projection(log, store)
        done, total = 0, await log.last_sequence()
        progress(done, total)
        while done < total:
            done = min((await projection.step()).done, total)
            progress(done, total)
