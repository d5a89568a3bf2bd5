"""The tasks in the log: their snapshots, and those whose memory is newer than the store's."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from datetime import datetime

from roost_domain.events import Fact
from roost_domain.tasks import facts
from roost_domain.tasks.commands import is_ahead_of_store, request_snapshot
from roost_domain.tasks.evolve import TASK
from roost_domain.tasks.state import TaskState
from roost_platform.commits import Commit
from roost_platform.feed import scan
from roost_platform.repository import Cause, Head, Key, Repository
from roost_platform.streams import Stream

_SUBJECTS = f"roost.log.{TASK.kind}.>"
_AT_ONCE = 32


def _key(subject: str) -> Key:
    return tuple(subject.split(".")[3:5])


async def _heads(log: Stream) -> AsyncIterator[Head[TaskState]]:
    keys: set[Key] = set()
    await scan(log, _SUBJECTS, lambda subject, *_: keys.add(_key(subject)))
    tasks, left = Repository(log, TASK), sorted(keys)
    for start in range(0, len(left), _AT_ONCE):
        for head in await asyncio.gather(*map(tasks.load, left[start : start + _AT_ONCE])):
            yield head


def _release(state: TaskState | None, now: datetime) -> list[Fact]:
    if state is None or state.holder is None:
        return []
    return [
        facts.ActorLost(cause="it was restored from a backup") if is_ahead_of_store(state) else facts.ActorReleased()
    ]


async def release_all(log: Stream) -> None:
    """Take every task from its holder, which was a worker of the old cluster."""
    tasks = Repository(log, TASK)
    async for head in _heads(log):
        if head.state and head.state.holder:
            await tasks.execute(head.state.key, _release, Cause.service("restore"))


@dataclass
class Known:
    sequence: int
    manifest: str | None


class Tasks:
    def __init__(self, log: Stream) -> None:
        self.known: dict[str, Known] = {}
        """By the subject of each task that exists."""
        self.ahead: list[Key] = []
        self._log = log
        self._position = 0

    async def load(self) -> None:
        self._position = await self._log.last_sequence()
        async for head in _heads(self._log):
            if state := head.state:
                self.known[head.subject] = Known(head.sequence, state.snapshot.manifest if state.snapshot else None)
                if is_ahead_of_store(state):
                    self.ahead.append(state.key)

    async def advance(self, end: int) -> None:
        """To the log as of a sequence that is no older than `load`."""
        while self._position < end:
            messages = await self._log.read_on(_SUBJECTS, self._position)
            for message in messages:
                known = self.known.get(message.subject) or Known(0, None)
                if not known.sequence < message.sequence <= end:
                    continue
                for event in Commit.model_validate_json(message.data).events:
                    if event.type == facts.TaskCreated.__name__:
                        self.known[message.subject] = known
                    elif event.type == facts.TaskDeleted.__name__:
                        self.known.pop(message.subject, None)
                    elif event.type in (facts.SnapshotStored.__name__, facts.TaskForked.__name__):
                        known.manifest = event.data["snapshot"]["manifest"]
            self._position = min(messages[-1].sequence, end) if messages else end

    def owners(self, manifest: str) -> list[str]:
        return ["/".join(_key(subject)) for subject, known in self.known.items() if known.manifest == manifest]

    async def have_moved_on(self, manifest: str) -> bool:
        """Whether no task that had this snapshot needs it now."""
        tasks, is_needed = Repository(self._log, TASK), False
        for subject in [subject for subject, known in self.known.items() if known.manifest == manifest]:
            head = await tasks.load(_key(subject))
            if head.state is None or head.subject != subject:  # If it has been purged too, `advance` sees no end.
                del self.known[subject]
            elif head.state.snapshot and head.state.snapshot.manifest == manifest:
                is_needed = True
        return not is_needed

    async def save_memory(self, seconds: float, progress: Callable[[str], None]) -> list[str]:
        """Have the workers store what only they have. Returns why they did not, for each such task."""
        tasks, deadline = Repository(self._log, TASK), time.monotonic() + seconds
        waiting: dict[Key, TaskState] = {}
        problems = []
        for key in self.ahead:
            outcome = await tasks.execute(key, request_snapshot, Cause.user("roost:backup"))
            if outcome.facts and outcome.head.state:
                waiting[key] = outcome.head.state
        while waiting:
            progress(f"{len(waiting)} left")
            await asyncio.sleep(0.1 + len(waiting) / 500)
            is_late = time.monotonic() > deadline
            for key, asked in list(waiting.items()):
                state = (await tasks.load(key)).state
                if state and state.id == asked.id and not state.terminating:
                    if state.snapshot_answers < asked.snapshot_requests:
                        if not is_late:
                            continue
                        problems.append(_behind(state, f"its worker stored none in {seconds:g} s; raise --timeout"))
                    elif state.snapshot_failure:
                        problems.append(_behind(state, state.snapshot_failure))
                del waiting[key]
        return problems


def _behind(state: TaskState, why: str) -> str:
    saved = f"as of {state.snapshot.time:%Y-%m-%dT%H:%M:%SZ}" if state.snapshot else "without its memory and files"
    return f"task {state.actor} is saved {saved}, for lack of a new snapshot: {why}"
