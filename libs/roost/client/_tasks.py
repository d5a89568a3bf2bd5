"""Reading tasks, following them, and changing their state."""

import asyncio
import math
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from typing import Literal

from roost import _wire
from roost.client._base import DEFAULT_TIMEOUT, BaseClient, deadline
from roost.client._goals import check_goal, reached, standing
from roost.client._http import decode
from roost_domain.errors import ConflictError, NotFoundError, UnavailableError
from roost_domain.events import Event
from roost_domain.resources import Document
from roost_domain.tasks.resource import Task


class TaskChange(Document):
    action: Literal["INITIAL", "MODIFIED", "DELETED"]
    task: Task


class TaskCalls(BaseClient):
    async def get_task(self, name: str, *, atespace: str | None = None) -> Task:
        return await self._get(Task, "tasks", name, atespace)

    async def list_tasks(
        self, *, selector: str | None = None, atespace: str | None = None, all_atespaces: bool = False
    ) -> list[Task]:
        """`selector` picks by label, as in `team=search,tier in (a,b)`."""
        return await self._list(Task, "tasks", atespace, all_atespaces, {"labelSelector": selector})

    async def list_task_events(
        self, name: str, *, limit: int | None = None, atespace: str | None = None
    ) -> list[Event]:
        """Newest first."""
        return await self._events("tasks", name, limit, atespace)

    async def watch_task(self, name: str, *, atespace: str | None = None) -> AsyncGenerator[TaskChange, None]:
        """The task as it is, then each change, ending with DELETED. Changes made during an outage arrive as one."""
        path = self._path("tasks", name, atespace) + "/watch"
        patience = _wire.Patience(self._http.retry_seconds)
        last: Task | None = None
        while True:
            try:
                async with aclosing(self._http.watch(path, TaskChange)) as changes:
                    async for change in changes:
                        patience.reset()
                        if last is not None and change.action == "INITIAL":
                            if change.task == last:
                                continue
                            change = _catch_up(last, change.task)
                        last = change.task
                        yield change
                        if change.action == "DELETED":
                            return
            except NotFoundError:
                if last is None:
                    raise
                yield TaskChange(action="DELETED", task=last)
                return
            except UnavailableError as error:
                await asyncio.sleep(patience.pause_after(error))

    async def wait_task(
        self, name: str, until: str = "Ready", *, timeout: float | None = DEFAULT_TIMEOUT, atespace: str | None = None
    ) -> Task:
        """Wait for a phase, or for a condition to be True. Raises ConflictError once that can no longer happen."""
        goal = check_goal(until)
        seen = f"no word of task {name!r}"
        async with (
            deadline(timeout, lambda: f"waiting for {goal}, and {seen}"),
            aclosing(self.watch_task(name, atespace=atespace)) as changes,
        ):
            async for change in changes:
                if change.action != "DELETED" and reached(change.task, goal):
                    return change.task
                seen = standing(change.task)
        raise ConflictError(f"task {name!r} was deleted, so it will not become {goal}", code="wait_failed")

    async def wait_task_deleted(
        self, name: str, *, timeout: float | None = DEFAULT_TIMEOUT, atespace: str | None = None
    ) -> None:
        """Returns at once if there is no such task."""
        async with deadline(timeout, lambda: f"task {name!r} still exists"):
            with suppress(NotFoundError):
                task = await self.get_task(name, atespace=atespace)
                await self._until_gone(self._path("tasks", name, atespace), task.status.id)

    async def delete_task(
        self, name: str, *, wait: bool = True, timeout: float | None = DEFAULT_TIMEOUT, atespace: str | None = None
    ) -> None:
        await self._delete(self._path("tasks", name, atespace), wait=wait, timeout=timeout)

    async def suspend_task(
        self,
        name: str,
        *,
        hold: bool = False,
        wait: bool = True,
        timeout: float = DEFAULT_TIMEOUT,
        atespace: str | None = None,
    ) -> Task:
        """Snapshot the task and free its slot. A request wakes it again, unless it is on `hold`."""
        return await self._act(name, atespace, "suspend", {"hold": hold or None, "wait": wait}, timeout)

    async def resume_task(
        self, name: str, *, wait: bool = True, timeout: float = DEFAULT_TIMEOUT, atespace: str | None = None
    ) -> Task:
        return await self._act(name, atespace, "resume", {"wait": wait}, timeout)

    async def restart_task(
        self, name: str, *, wait: bool = True, timeout: float = DEFAULT_TIMEOUT, atespace: str | None = None
    ) -> Task:
        """Run the command again on the same files."""
        return await self._act(name, atespace, "restart", {"wait": wait}, timeout, idempotent=False)

    async def fork_task(
        self,
        name: str,
        copy: str,
        *,
        labels: Mapping[str, str] | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        atespace: str | None = None,
    ) -> Task:
        """Create the task `copy` from this one's memory and files. Without `labels`, it has this one's."""
        body = {"name": copy} if labels is None else {"name": copy, "labels": dict(labels)}
        return await self._act(name, atespace, "fork", {}, timeout, body=body, idempotent=False)

    async def _act(
        self,
        name: str,
        atespace: str | None,
        action: str,
        query: _wire.Query,
        timeout: float,
        *,
        body: object = None,
        idempotent: bool = True,
    ) -> Task:
        answer = await self._http.call(
            "POST",
            f"{self._path('tasks', name, atespace)}/{action}",
            {**query, "timeoutSeconds": max(1, math.ceil(timeout))},
            json=body,
            idempotent=idempotent,
            silence=timeout + _wire.ANSWER_SECONDS,
        )
        return decode(Task, answer)


def _catch_up(last: Task, current: Task) -> TaskChange:
    if current.status.id != last.status.id:
        return TaskChange(action="DELETED", task=last)  # and its name was used again
    return TaskChange(action="MODIFIED", task=current)
