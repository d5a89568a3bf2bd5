"""A task creates, calls and awaits other tasks, under `/metadata/v1alpha1/ax/children`.

Each call may come twice, since the runner repeats it after a checkpoint. A parent that waits gives up its slot.
"""

import asyncio
import random
import re
import secrets
import time
from collections.abc import Mapping

from aiohttp import web
from pydantic import Field, ValidationError

from roost_domain.errors import ConflictError, ForbiddenError, InvalidError, NotFoundError
from roost_domain.resources import Document, Labels, Name
from roost_domain.tasks.family import AddChild, CreateChild, DeleteDescendant, RemoveChild, child_spec, ref
from roost_domain.tasks.spec import TaskSpec
from roost_domain.tasks.state import TaskState
from roost_domain.tasks.status import render
from roost_domain.token_bucket import TokenBucket
from roost_platform.background import cancel, persistently
from roost_platform.repository import RECHECK_SECONDS
from roost_platform.settings import Settings
from roost_platform.tasks.output import Output
from roost_platform.tasks.reach import Reach
from roost_platform.tasks.tunnel import DEFAULT_PORT, Target, Tunnel
from roost_worker.bodies import read_request
from roost_worker.guests.stay import Attendant, Handler, Stay
from roost_worker.metadata.child_calls import relay

_PATH = re.compile(r"(?:/([^/?]+)(?:/(logs|call)([/?].*)?)?)?/?(?:\?.*)?")
_MAX_BODY = 512 * 1024
_SLOT_PATIENCE_SECONDS = 1
_BIRTHS_PER_SECOND = 1


class TreeSettings(Settings):
    max_children: int = Field(100, ge=1, le=2000, description="In one tree, at all levels.")
    max_child_depth: int = Field(5, ge=1, le=100)


class _NewChild(Document):
    name: Name | None = None
    labels: Labels = {}
    spec: TaskSpec


class Parent(Attendant):
    def __init__(self, settings: TreeSettings, reach: Reach, output: Output, stay: Stay) -> None:
        self._settings = settings
        self._reach = reach
        self._output = output
        self._tasks = reach.tasks
        self._stay = stay
        self._births = TokenBucket(_BIRTHS_PER_SECOND, settings.max_children)

    def routes(self) -> Mapping[str, Handler]:
        return {"children": self._handle}

    async def _handle(self, request: web.BaseRequest, path: str) -> web.StreamResponse:
        if not self._stay.state.spec.allow_children:
            raise ForbiddenError("this task may not have children; set spec.allowChildren to true")
        parts = _PATH.fullmatch(path)
        name, verb, rest = parts.groups() if parts else (None, "", None)
        match request.method, name, verb:
            case "POST", None, None:
                return await self._show(request, await self._create(request), 201)
            case "GET", None, None:
                children = [await self._find(each) for each in self._stay.state.children]
                return web.json_response({"items": [render(each).to_json() for each in children if each]})
            case "GET", str(name), None:
                return await self._show(request, await self._child(name), 200)
            case "DELETE", str(name), None:
                await self._delete(name)
                return web.Response(status=202)
            case "GET", str(name), "logs":
                return await self._logs(request, await self._child(name))
            case _, str(name), "call":
                return await self._call(request, await self._child(name), "/" + (rest or "").removeprefix("/"))
        raise NotFoundError("use POST or GET on children, GET or DELETE on children/NAME, NAME/logs, or NAME/call/PATH")

    async def _find(self, name: str) -> TaskState | None:
        state = (await persistently(lambda: self._tasks.load((self._stay.state.atespace, name)))).state
        return state if state and state.parent == ref(self._stay.state) and not state.terminating else None

    async def _child(self, name: str) -> TaskState:
        if (child := await self._find(name)) is None:
            raise NotFoundError(f"this task has no child {name!r}")
        return child

    async def _create(self, request: web.BaseRequest) -> TaskState:
        parent, settings = self._stay.state, self._settings
        asked = await _read_child(request)
        if parent.depth >= settings.max_child_depth:
            raise ConflictError(f"a tree has at most {settings.max_child_depth} levels of children", code="too_deep")
        call_id = re.match("[0-9a-f]{8}", request.headers.get("Roost-Call", ""))
        name = asked.name or f"{parent.name[:54].rstrip('-')}-{call_id[0] if call_id else secrets.token_hex(4)}"
        create = CreateChild(parent, name, asked.labels, child_spec(asked.spec, parent.spec))
        key, cause = (parent.atespace, name), self._stay.tenure.task_cause
        if is_new := (await self._tasks.load(key)).state is None:
            await asyncio.sleep(self._births.take(time.monotonic()))  # Each birth stays in the log for good.
        async with self._reach.census.admitting(key):
            if is_new:
                for ancestor in dict.fromkeys([parent.root or ref(parent), ref(parent)]):
                    add = AddChild(ancestor.id, name, settings.max_children)
                    await self._tasks.execute((parent.atespace, ancestor.name), add, cause)
                await self._stay.tenure.refresh()
            found = (await self._tasks.execute(key, create, self._stay.tenure.task_cause)).head.state
        assert found is not None
        return found

    async def _delete(self, name: str) -> None:
        parent, cause = self._stay.state, self._stay.tenure.task_cause
        key = parent.atespace, name
        child = (await self._tasks.load(key)).state
        if child and child.parent == ref(parent):
            await self._tasks.execute(key, DeleteDescendant(parent), cause)
        elif child is None and name in parent.children:  # Listed, but its creation was cut short.
            for ancestor in filter(None, {parent.root, ref(parent)}):
                await self._tasks.execute((parent.atespace, ancestor.name), RemoveChild(ancestor.id, name), cause)
        else:
            raise NotFoundError(f"this task has no child {name!r}")

    async def _show(self, request: web.BaseRequest, child: TaskState, status: int) -> web.Response:
        if request.query.get("wait") not in (None, "false"):
            child = await self._until_ended(child)
        return web.json_response(render(child).to_json(), status=status)

    async def _until_ended(self, child: TaskState) -> TaskState:
        if not child.ended:
            with self._stay.rest.waiting():
                async with self._tasks.changes(child.key) as changed:
                    while not (child := await self._child(child.name)).ended:
                        await changed.wait(RECHECK_SECONDS)
        return child

    async def _logs(self, request: web.BaseRequest, child: TaskState) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "application/octet-stream"})
        response.force_close()
        await response.prepare(request)
        async for _, data in self._output.read(child.id):
            await response.write(data)
        return response

    async def _call(self, request: web.BaseRequest, child: TaskState, path: str) -> web.StreamResponse:
        task = asyncio.current_task()
        assert task is not None
        while True:
            with self._stay.calling_out(task.cancel):
                if tunnel := await self._tunnel_to(child):
                    return await relay(request, path, tunnel)
            # Parents that all hold slots while they call would leave none for their children. So make way.
            until = time.time() + self._stay.rest.shortest_nap * random.uniform(1.5, 3)
            with self._stay.rest.waiting(until):
                await asyncio.sleep(until - time.time())

    async def _tunnel_to(self, child: TaskState) -> Tunnel | None:
        """None if the child gets no slot."""
        cause, target = self._stay.tenure.task_cause, Target(port=DEFAULT_PORT)
        opening = asyncio.create_task(self._reach.open(child.key, target, cause.principal, cause.event))
        try:
            while not (await asyncio.wait([opening], timeout=_SLOT_PATIENCE_SECONDS))[0]:
                if not (await self._child(child.name)).has_slot and not opening.done():
                    return None
            return opening.result()
        finally:
            await cancel(opening)


async def _read_child(request: web.BaseRequest) -> _NewChild:
    try:
        return _NewChild.model_validate_json(await read_request(request, _MAX_BODY, "send a smaller spec"))
    except ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, each['loc'])) or 'body'}: {each['msg']}" for each in error.errors()[:5])
        raise InvalidError(f'{faults}. Send JSON like {{"name": "helper", "spec": {{"command": ["true"]}}}}') from None
