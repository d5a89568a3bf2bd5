"""Counts an atespace's tasks and their snapshots in the log, and lets new tasks in.

Only an atespace with a quota is ever counted. A process loads each of its tasks once, and then only those that have
changed. It lets in one task of an atespace at a time, so only a race between processes can overshoot.
"""

import asyncio
import math
import time
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from roost_domain.tasks.evolve import TASK
from roost_platform.commits import place_of
from roost_platform.quotas.ceilings import Ceilings
from roost_platform.repository import Key, Repository
from roost_platform.streams import Stream

_RELIST_SECONDS = 10
"""Until then it reads the new commits. After that, comparing the lists of subjects is the shorter way."""
_LOADS_AT_ONCE = 16
_REMEMBERED_ATESPACES = 1024


@dataclass
class _Ledger:
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    sizes: dict[str, int] = field(default_factory=dict)
    """Of each task's snapshot, by the task's name."""
    changed: set[str] = field(default_factory=set)
    commits: dict[str, int] = field(default_factory=dict)
    """How many each subject had when they were listed."""
    listed_at: float = -math.inf
    sequence: int = 0


class Census:
    def __init__(self, log: Stream, ceilings: Ceilings) -> None:
        self._log = log
        self._ceilings = ceilings
        self._tasks = Repository(log, TASK)  # Its own, so that counting empties no cache that wakes rely on.
        self._ledgers: OrderedDict[str, _Ledger] = OrderedDict()

    async def count(self, atespace: str) -> tuple[int, int]:
        """Its tasks, and the bytes of their snapshots."""
        async with self._sizes(atespace) as sizes:
            return len(sizes), sum(sizes.values())

    @asynccontextmanager
    async def admitting(self, key: Key) -> AsyncIterator[None]:
        """Create the task inside this block. A task that exists is never refused."""
        atespace, name = key
        if not self._ceilings.of(atespace).limits_new_tasks:
            yield
            return
        async with self._sizes(atespace) as sizes:
            if name not in sizes:
                self._ceilings.of(atespace).admit_task(atespace, len(sizes), sum(sizes.values()))
            yield

    async def check(self, key: Key) -> None:
        """Refuses now what `admitting` would."""
        async with self.admitting(key):
            pass

    @asynccontextmanager
    async def _sizes(self, atespace: str) -> AsyncIterator[dict[str, int]]:
        ledger = self._ledgers.setdefault(atespace, _Ledger())
        self._ledgers.move_to_end(atespace)
        if len(self._ledgers) > _REMEMBERED_ATESPACES:
            self._ledgers.popitem(last=False)
        async with ledger.turn:
            await self._find_changes(f"{self._log.prefix}.{TASK.kind}.{atespace}.>", ledger)
            names = list(ledger.changed)
            for start in range(0, len(names), _LOADS_AT_ONCE):
                batch = names[start : start + _LOADS_AT_ONCE]
                heads = await asyncio.gather(*(self._tasks.load((atespace, name)) for name in batch))
                for name, head in zip(batch, heads, strict=True):
                    if head.state and not head.state.terminating:
                        ledger.sizes[name] = head.state.snapshot.size if head.state.snapshot else 0
                    else:
                        ledger.sizes.pop(name, None)
                ledger.changed.difference_update(batch)  # So a caller that gives up has still done its part.
            yield ledger.sizes

    async def _find_changes(self, subjects: str, ledger: _Ledger) -> None:
        if time.monotonic() - ledger.listed_at > _RELIST_SECONDS:
            commits, ledger.sequence = await self._list(subjects)
            ledger.changed.update(place_of(subject).name for subject, _ in commits.items() ^ ledger.commits.items())
            # One that came after the last list, and has been purged since, is in neither.
            ledger.changed.update(ledger.sizes.keys() - {place_of(subject).name for subject in commits})
            ledger.commits, ledger.listed_at = commits, time.monotonic()
            return
        last = await self._log.last(subjects)
        while last and ledger.sequence < last.sequence:
            messages = await self._log.read_on(subjects, ledger.sequence) or [last]
            ledger.changed.update(place_of(each.subject).name for each in messages)
            ledger.sequence = messages[-1].sequence

    async def _list(self, subjects: str) -> tuple[dict[str, int], int]:
        """How many commits each subject has, and a sequence up to which that holds."""
        sequence = await self._log.last_sequence()
        commits, _ = await self._log.count_by_subject(subjects)
        return commits, sequence
