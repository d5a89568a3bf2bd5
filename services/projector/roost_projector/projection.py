"""Moves the read models along the log, a batch at a time. Only the position is remembered, and each write checks it."""

import asyncio
import logging
import time
from dataclasses import dataclass

from prometheus_client import Counter

from roost_platform.postgres import PROJECTED
from roost_platform.repository import RECHECK_SECONDS
from roost_platform.streams import Stream
from roost_platform.tombstones import Tombstones
from roost_projector.rows import Entry
from roost_projector.store import Position, Store

logger = logging.getLogger(__name__)
_COMMITS = Counter("roost_projected_commits", "Commits that this process wrote to the read models.")
_BATCH = 1024


@dataclass(frozen=True, slots=True)
class Progress:
    """In sequences of the log."""

    done: int = 0
    total: int = 0

    @property
    def lag(self) -> int:
        return max(self.total - self.done, 0)


class Projection:
    def __init__(self, log: Stream, store: Store) -> None:
        self.subjects = f"{log.prefix}.>"
        self.progress = Progress()
        self._log = log
        self._store = store
        self._tombstones = Tombstones(log)
        self._reached: Position | None = None
        self._checked_at = 0.0

    async def step(self) -> Progress:
        start = await self._start()
        end = await self._log.last_sequence()
        self.progress = Progress(start.sequence, end)
        # All before the last tombstone have been carried out, so a new build will read nothing that they name.
        honoured = start.tombstone if start.sequence else (await self._tombstones.last()).previous
        # The commit at the position comes along, to show that this is still the same log.
        entries = [Entry.of(each) for each in await self._log.read(self.subjects, max(start.sequence - 1, 0), _BATCH)]
        overlap = entries.pop(0) if entries and entries[0].sequence == start.sequence else None
        if await self._is_another_log(start, end, overlap):
            await self._start_again("came from another log", end)
        elif not entries and start.sequence >= end:
            self._reached = start
        else:
            # With none, either the replica lags, or the log's end has been purged.
            entries = entries or [Entry.of(each) for each in await self._log.read_on(self.subjects, start.sequence)]
            for entry in (each for each in entries if each.is_tombstone):
                if entry.commit.previous > honoured:
                    return await self._start_again("missed a tombstone that is no longer kept", end)
                honoured = max(honoured, entry.sequence)
            sequence, commit_id = (entries[-1].sequence, entries[-1].id) if entries else (end, "")
            reached = Position(sequence, commit_id, honoured)
            if await self._store.advance(start, entries, reached):
                self._reached = reached
                _COMMITS.inc(len(entries))
                await self._log.bus.announce(PROJECTED, b"")
                self.progress = Progress(reached.sequence, max(end, reached.sequence))
        return self.progress

    async def _is_another_log(self, start: Position, end: int, overlap: Entry | None) -> bool:
        if overlap:
            return overlap.id != start.commit_id
        if start.sequence > end and self._log.bus.replicas > 1:  # A replica can be ahead of its leader for a moment.
            await asyncio.sleep(RECHECK_SECONDS)
            end = await self._log.last_sequence()
        return start.sequence > end

    async def _start_again(self, fault: str, end: int) -> Progress:
        logger.warning("the read models %s", fault)
        await self._store.reset()
        self.progress = Progress(0, end)
        return self.progress

    async def _start(self) -> Position:
        """Where the last step ended, if it ended well and the tables were seen to be whole a moment ago."""
        reached, self._reached = self._reached, None
        if reached and time.monotonic() - self._checked_at < RECHECK_SECONDS:
            return reached
        # Before Postgres is asked, so that the lag goes on rising while it is away.
        self.progress = Progress(self.progress.done, await self._log.last_sequence())
        self._checked_at = time.monotonic()
        return await self._store.position()
