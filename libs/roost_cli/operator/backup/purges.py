"""Notes what retention purges while the streams are being saved, so that a restore can purge it again.

A snapshot may have the beginning of such a history without its end, which would bring a deleted task back to life.
The log keeps only its newest tombstones, so they are read as they come.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from roost_cli.operator.backup.archive import Purge, Writer
from roost_cli.operator.errors import OperatorError
from roost_platform.background import cancel
from roost_platform.commits import Commit
from roost_platform.snapshots.blobs import patiently
from roost_platform.streams import Stream
from roost_platform.tombstones import Tombstone, Tombstones


@asynccontextmanager
async def watching(log: Stream) -> AsyncIterator[list[Tombstone]]:
    """Afterwards the list has every tombstone that may have been carried out meanwhile."""
    tombstones = Tombstones(log)
    seen = [await patiently(tombstones.last)]

    async def read() -> None:
        while message := await log.next(tombstones.subject, seen[-1].sequence):
            seen.append(Tombstone.of(message.sequence, Commit.model_validate_json(message.data)))

    async def watch() -> None:
        async with log.changes(tombstones.subject) as changed:
            while True:
                await patiently(read)
                await changed.wait(1)

    watcher = asyncio.create_task(watch())
    try:
        yield seen
    finally:
        await cancel(watcher)
    await patiently(read)


def save(seen: list[Tombstone], end: int, writer: Writer) -> None:
    """Those up to the log's `end`."""
    previous = seen[0].previous
    for tombstone in seen:
        if previous < end and tombstone.previous != previous:
            raise OperatorError("retention purged histories faster than the backup could follow; try again")
        previous = tombstone.sequence
        for cut in tombstone.cuts if tombstone.sequence <= end else ():
            writer.add(Purge(stream=cut.stream, subject=cut.subject, before=cut.before or tombstone.sequence))
