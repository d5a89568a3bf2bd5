"""The 19 calls. Each checks its names and the caller's role, and then does what its HTTP route does."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from roost_api.backend import Backend
from roost_api.grpc.messages import from_message, to_message
from roost_api.grpc.schema import Message, new
from roost_api.resources import selected
from roost_api.tasks.lists import TASKS
from roost_domain.config.kinds import CONFIG_KINDS
from roost_domain.errors import InvalidError, NotFoundError, TimedOutError, TooLargeError
from roost_domain.resources import DEFAULT_ATESPACE
from roost_domain.selectors import parse_selector
from roost_domain.tasks.resource import Task
from roost_domain.tasks.status import render
from roost_domain.tokens import ALL_ATESPACES, Grant, Role
from roost_domain.units import format_bytes
from roost_platform.http.inputs import parse_names
from roost_platform.reads import Page, Paging

Kind = Literal["Gateway", "Workspace", "Model"]

DEFAULT_LIMIT = 50
MAX_LIST_BYTES = 32 * 2**20
ACTION_SECONDS = 30
_PAGE_ITEMS = 1000
_CONFIGS: tuple[Kind, ...] = ("Gateway", "Workspace", "Model")


@dataclass(frozen=True)
class Call:
    request: Message
    backend: Backend
    grant: Grant
    seconds_left: float | None
    send: Callable[[Message], Awaitable[None]]
    warn: Callable[[list[str]], None]

    def key(self, role: Role, named: Message = None) -> tuple[str, str]:
        """The atespace and name in the request, or in `named`, if the caller has `role` there. Counts the call."""
        named = self.request if named is None else named
        if not named.name:
            raise InvalidError(f"{'' if named is self.request else 'metadata.'}name is empty; give one")
        names = parse_names({"atespace": named.atespace or DEFAULT_ATESPACE, "name": named.name})
        self.grant.require(role, names["atespace"])
        self.backend.rates.count([names["atespace"]])
        return names["atespace"], names["name"]

    def listed_atespaces(self) -> list[str]:
        if self.request.atespace == ALL_ATESPACES:
            self.grant.require("read")
            self.backend.rates.count(self.grant.atespaces)
            return self.grant.atespaces
        atespace = parse_names({"atespace": self.request.atespace or DEFAULT_ATESPACE})["atespace"]
        self.grant.require("read", atespace)
        self.backend.rates.count([atespace])
        return [atespace]

    @property
    def patience(self) -> float:
        return ACTION_SECONDS if self.seconds_left is None else min(ACTION_SECONDS, self.seconds_left / 2)


async def _get_task(call: Call) -> Message:
    return to_message(await call.backend.tasks.get(call.key("read")))


async def _list_tasks(call: Call) -> Message:
    atespaces, asked = call.listed_atespaces(), call.request
    if asked.limit < 0 or asked.offset < 0:
        raise InvalidError("limit and offset must not be negative")
    selector = parse_selector(asked.label_selector)

    async def page(paging: Paging) -> Page[Task]:
        rows = selected(atespaces, selector)
        if asked.offset and not paging.page_token:
            chosen = " AND ".join(f"({each})" for each in rows.conditions) or "true"
            first = f"SELECT atespace, name FROM roost.tasks WHERE {chosen} ORDER BY atespace, name LIMIT 1 OFFSET {{}}"
            rows.require(f"(atespace, name) >= ({first})", asked.offset)
        return await call.backend.reads.page(TASKS, rows, paging)

    return await _gather("Task", page, asked.limit or DEFAULT_LIMIT)


async def _update_task(call: Call) -> Message:
    sent = call.request.task
    state = await call.backend.tasks.state(call.key("write", sent.metadata))
    task = from_message(sent, Task, render(state) if state else None)
    # proto3 sends false as nothing, so nothing means false, as it does to AX. Only a resume ends a hold.
    suspend = None if state and state.hold else sent.spec.suspend
    task = task.model_copy(update={"spec": task.spec.model_copy(update={"suspend": suspend})})
    applied = await call.backend.tasks.apply(task, call.grant.name)
    call.warn(applied.warnings)
    return to_message(applied.resource)


async def _delete_task(call: Call) -> Message:
    await call.backend.tasks.delete(call.key("write"), call.grant.name)
    return new("DeleteTaskResponse")


async def _suspend_task(call: Call) -> Message:
    return await _act(call, partial(call.backend.tasks.suspend, hold=call.request.hold))


async def _resume_task(call: Call) -> Message:
    return await _act(call, call.backend.tasks.resume)


async def _act(call: Call, action: Callable[[tuple[str, str], str, float], Awaitable[Task]]) -> Message:
    """AX's clients expect an answer within their deadline, even from a task that must queue for a slot."""
    key = call.key("write")
    with suppress(TimedOutError):
        return to_message(await action(key, call.grant.name, call.patience))
    return to_message(await call.backend.tasks.get(key))


async def _watch_task(call: Call) -> None:
    async with aclosing(call.backend.tasks.watch(call.key("read"))) as changes:
        async for change in changes:
            response = new("WatchTaskResponse")
            response.action = change.action
            response.task.CopyFrom(to_message(change.task))
            await call.send(response)


async def _get_config(kind: Kind, call: Call) -> Message:
    atespace, name = call.key("read")
    return to_message(await call.backend.configs.get(atespace, kind, name))


async def _list_configs(kind: Kind, call: Call) -> Message:
    atespaces, selector = call.listed_atespaces(), parse_selector(call.request.label_selector)
    return await _gather(kind, partial(call.backend.configs.page, atespaces, kind, selector), None)


async def _update_config(kind: Kind, call: Call) -> Message:
    sent, configs = getattr(call.request, kind.lower()), call.backend.configs
    atespace, name = call.key("write", sent.metadata)
    stored = None
    with suppress(NotFoundError):
        stored = await configs.get(atespace, kind, name)
    applied = await configs.apply(from_message(sent, CONFIG_KINDS[kind], stored), call.grant.name)
    call.warn(applied.warnings)
    return to_message(applied.resource)


async def _delete_config(kind: Kind, call: Call) -> Message:
    atespace, name = call.key("write")
    await call.backend.configs.delete(atespace, kind, name, call.grant.name)
    return new(f"Delete{kind}Response")


async def _gather(kind: str, page: Callable[[Paging], Awaitable[Page[Any]]], limit: int | None) -> Message:
    """AX's lists have no page token, so a client takes a short one for the last. None is ever cut short."""
    response = new(f"List{kind}sResponse")
    items, size = getattr(response, f"{kind.lower()}s"), 0
    token: str | None = ""
    while token is not None and len(items) != limit:
        found = await page(
            Paging(limit=min(_PAGE_ITEMS, limit - len(items) if limit else _PAGE_ITEMS), page_token=token)
        )
        for resource in found.items:
            items.append(to_message(resource))
            size += items[-1].ByteSize()
            await asyncio.sleep(0)  # Converting is slow, and other calls must not wait for a whole page.
        if size > MAX_LIST_BYTES:
            raise TooLargeError(f"the list is over {format_bytes(MAX_LIST_BYTES)}; ask for fewer, or select by label")
        token = found.next_page_token
    return response


Handler = Callable[[Call], Awaitable[Message]]
HANDLERS: dict[str, Handler] = {
    "GetTask": _get_task,
    "ListTasks": _list_tasks,
    "UpdateTask": _update_task,
    "DeleteTask": _delete_task,
    "SuspendTask": _suspend_task,
    "ResumeTask": _resume_task,
    "WatchTask": _watch_task,
    **{f"Get{kind}": partial(_get_config, kind) for kind in _CONFIGS},
    **{f"List{kind}s": partial(_list_configs, kind) for kind in _CONFIGS},
    **{f"Update{kind}": partial(_update_config, kind) for kind in _CONFIGS},
    **{f"Delete{kind}": partial(_delete_config, kind) for kind in _CONFIGS},
}
