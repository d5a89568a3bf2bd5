"""Reading and changing one task. The caller has been authorised. All of it works while Postgres is away."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from typing import Literal

from roost_api.tasks import goals
from roost_api.tasks.goals import Goal
from roost_domain.errors import ConflictError, NotFoundError, TimedOutError, UnavailableError
from roost_domain.events import Command, Event, Fact
from roost_domain.resources import Document
from roost_domain.tasks import commands, facts
from roost_domain.tasks.evolve import TASK
from roost_domain.tasks.fork import Fork, RequestFork
from roost_domain.tasks.resource import Task
from roost_domain.tasks.state import TaskState
from roost_domain.tasks.status import render
from roost_platform.accounts import Accounts
from roost_platform.catalog import Catalog
from roost_platform.images.errors import ImageError, UnusableImageError
from roost_platform.images.lookup import Lookups
from roost_platform.images.rules import ImageSettings
from roost_platform.quotas.census import Census
from roost_platform.repository import Cause, Head, Key, Repository
from roost_platform.settings import read_settings

_LOOKUP_SECONDS = 10


class Applied(Document):
    result: Literal["created", "configured", "unchanged"]
    resource: Task
    warnings: list[str]


class TaskChange(Document):
    action: Literal["INITIAL", "MODIFIED", "DELETED"]
    task: Task


def found(key: Key, state: TaskState | None) -> TaskState:
    if state is None:
        raise NotFoundError(f"there is no task {'/'.join(key)}; `ax get tasks -A` lists them")
    return state


class Tasks:
    """`patience` is how many seconds an action waits until it is so; None answers once it has been asked for."""

    def __init__(self, repository: Repository[TaskState], census: Census) -> None:
        self._census = census
        self._repository = repository
        self._catalog = Catalog(repository.log)
        self._accounts = Accounts(repository.log)
        self._lookups = Lookups(read_settings(ImageSettings, "images"), _LOOKUP_SECONDS)

    async def state(self, key: Key) -> TaskState | None:
        return (await self._repository.load(key)).state

    async def get(self, key: Key) -> Task:
        return render(found(key, await self.state(key)))

    async def apply(self, task: Task, principal: str, *, dry_run: bool = False) -> Applied:
        key = (task.metadata.atespace, task.metadata.name)
        image, warnings = await self._look_up(key, task, principal, dry_run=dry_run)
        command = commands.Apply(task, image)
        if dry_run:
            await self._census.check(key)
            decided, after = await self._rehearse(key, command, principal)
        else:
            async with self._census.admitting(key):
                outcome = await self._repository.execute(key, command, Cause.user(principal))
            decided, after = outcome.facts, outcome.head.state
            if after and any(isinstance(fact, facts.TaskConfigured) for fact in decided):
                await self._accounts.follow_edit(after, Cause.user(principal))
        state = found(key, after)
        created = any(isinstance(fact, facts.TaskCreated) for fact in decided)
        return Applied(
            result="created" if created else "configured" if decided else "unchanged",
            resource=render(state),
            warnings=[*warnings, *await self._lacking(state)],
        )

    async def delete(self, key: Key, principal: str) -> Task:
        return render(found(key, (await self._change(key, commands.delete, principal)).state))

    async def suspend(self, key: Key, principal: str, patience: float | None, *, hold: bool = False) -> Task:
        head = await self._change(key, commands.Suspend(hold), principal)
        return await self._reach(key, head, goals.SUSPENDED, patience)

    async def resume(self, key: Key, principal: str, patience: float | None) -> Task:
        head = await self._change(key, commands.resume, principal)
        return await self._reach(key, head, goals.RESUMED, patience)

    async def restart(self, key: Key, principal: str, patience: float | None) -> Task:
        head = await self._change(key, commands.restart, principal)
        return await self._reach(key, head, goals.restarted(found(key, head.state).run), patience)

    async def fork(self, key: Key, name: str, labels: dict[str, str] | None, principal: str, patience: float) -> Task:
        """Nothing but this call creates the copy, so there is none if it ends early."""
        copy_key = (key[0], name)
        await self.get(key)
        if taken := await self.state(copy_key):  # Before a snapshot cuts the parent's connections.
            raise ConflictError(f"task {taken.actor} exists; choose another name", code="already_exists")
        await self._census.check(copy_key)
        head = await self._change(key, RequestFork(name), principal)
        parent = await self._follow(key, head, goals.copied(found(key, head.state).snapshot_requests), patience)
        cause = Cause.user(principal).after(head.origin)
        async with self._census.admitting(copy_key):
            outcome = await self._repository.execute(copy_key, Fork(parent, name, labels), cause)
        return render(found(copy_key, outcome.head.state))

    async def watch(self, key: Key) -> AsyncGenerator[TaskChange]:
        """The task as it is, and then each change that a user can see, until it is gone."""
        head = await self._repository.load(key)
        shown = render(found(key, head.state))
        yield TaskChange(action="INITIAL", task=shown)
        async with aclosing(self._repository.follow(key, head)) as heads:
            async for head in heads:
                if head.state is None:
                    yield TaskChange(action="DELETED", task=shown)
                elif (task := render(head.state)) != shown:
                    shown = task
                    yield TaskChange(action="MODIFIED", task=task)

    async def _look_up(
        self, key: Key, task: Task, principal: str, *, dry_run: bool
    ) -> tuple[facts.Image | None, list[str]]:
        """What a new or changed `spec.image` stands for, or else a warning. A dry run asks no registry."""
        if task.spec.uses_default_image:
            return None, []
        text = task.spec.image or ""
        decided, after = await self._rehearse(key, commands.Apply(task), principal)
        if not decided or found(key, after).image:
            return None, []
        try:
            reference = self._lookups.admit(text)
            return None if dry_run else await self._lookups.pin(reference), []
        except UnusableImageError as error:
            return None, [f"the image {text!r} cannot be used: {error}"]
        except ImageError as error:
            return None, [f"the image {text!r} is not pinned until a worker can look it up: {error}"]

    async def _lacking(self, state: TaskState) -> list[str]:
        with suppress(UnavailableError):  # The task has been stored, and the answer must say so.
            if missing := (await self._catalog.bind(state.atespace, state.spec)).missing(state.spec):
                return [missing.message]
        return []

    async def _change(self, key: Key, command: Command[TaskState], principal: str) -> Head[TaskState]:
        outcome = await self._repository.execute(
            key, lambda state, now: command(found(key, state), now), Cause.user(principal)
        )
        return outcome.head

    async def _rehearse(
        self, key: Key, command: Command[TaskState], principal: str
    ) -> tuple[Sequence[Fact], TaskState | None]:
        """What `command` would decide, and the state after it. What would be new has no ids."""
        state, now = await self.state(key), datetime.now(UTC)
        decided = command(state, now)
        unstored = Event(
            id="",
            type="",
            version=0,
            time=now,
            principal=principal,
            session_id="",
            span_id="",
            causality_id="",
            data={},
        )
        for fact in decided:
            state = TASK.evolve(state, fact, unstored)
        return decided, state

    async def _reach(self, key: Key, head: Head[TaskState], goal: Goal, patience: float | None) -> Task:
        return render(found(key, head.state) if patience is None else await self._follow(key, head, goal, patience))

    async def _follow(self, key: Key, head: Head[TaskState], goal: Goal, patience: float) -> TaskState:
        """Follows on from the action's own commit, so that a state that lasts only a moment still counts."""
        state = found(key, head.state)
        if goal.is_met(state):
            return state
        try:
            async with asyncio.timeout(patience), aclosing(self._repository.follow(key, head)) as heads:
                # `is_met` refuses a terminating task, and a task is terminating before it is gone.
                while not goal.is_met(state):
                    state = found(key, (await anext(heads)).state)
        except TimeoutError:
            raise TimedOutError(goal.why_late(state, patience)) from None
        return state
