"""The routes for tasks, but for those that go into the sandbox."""

from aiohttp import web
from pydantic import Field

from roost_api.backend import Call
from roost_api.resources import ActionQuery, ApplyQuery, placed_by_path
from roost_api.tasks.lists import Atespace, TasksQuery
from roost_api.tasks.operations import Applied, TaskChange
from roost_domain.events import Event
from roost_domain.resources import Document, Labels, Name
from roost_domain.tasks.resource import Task
from roost_domain.units import MAX_DURATION_SECONDS
from roost_platform.http.calls import NDJSON, answer
from roost_platform.http.routing import Content, Routes
from roost_platform.reads import Page, Paging

routes = Routes()
TASKS = "/v1/atespaces/{atespace}/tasks"
TASK = TASKS + "/{name}"
_BYTES = "application/octet-stream"
_LISTED = {200: Content("By atespace and name.", Page[Task])}
_ACTED = {200: Content("It is so.", Task), 202: Content("Asked for, with `wait=false`.", Task)}


class EventsQuery(Paging):
    type: str | None = Field(None, pattern="^[A-Za-z]{1,64}$", description="Only this type, such as `EgressDenied`.")


class SuspendQuery(ActionQuery):
    hold: bool = Field(False, description="Requests do not wake the task; only a resume does.")


class ForkQuery(Document):
    timeout_seconds: float = Field(600, ge=0, le=MAX_DURATION_SECONDS, description="How long to wait for the snapshot.")


class TaskFork(Document):
    name: Name = Field(description="The copy's name, in the same atespace.")
    labels: Labels | None = Field(None, description="The copy's labels. Left out, they are the original's.")


class LogsQuery(Document):
    follow: bool = Field(False, description="Go on until the command has finished for good, or the task is gone.")
    tail: int | None = Field(None, ge=0, le=1_000_000, description="Begin this many lines before the end.")


@routes.add("GET", "/v1/atespaces", role="read", answers={200: Content("By name.", Page[Atespace])})
async def list_atespaces(call: Call, query: Paging) -> web.Response:
    """List the atespaces that hold something and that the token covers."""
    return answer(await call.backend.task_lists.atespaces(call.grant.atespaces, query))


@routes.add("GET", "/v1/tasks", role="read", answers=_LISTED)
async def list_all_tasks(call: Call, query: TasksQuery) -> web.Response:
    """List the tasks in every atespace that the token covers."""
    return answer(await call.backend.task_lists.tasks(call.grant.atespaces, query))


@routes.add("GET", TASKS, role="read", answers=_LISTED)
async def list_tasks(call: Call, query: TasksQuery) -> web.Response:
    """List an atespace's tasks."""
    return answer(await call.backend.task_lists.tasks([call.names["atespace"]], query))


@routes.add("GET", TASK, role="read", answers={200: Content("The task.", Task)})
async def get_task(call: Call) -> web.Response:
    """Get a task."""
    return answer(await call.backend.tasks.get(call.key))


@routes.add(
    "PUT", TASK, role="write", answers={200: Content("It existed.", Applied), 201: Content("It is new.", Applied)}
)
async def apply_task(call: Call, query: ApplyQuery, body: Task) -> web.Response:
    """Create a task, or change its labels and spec.

    The body's name and atespace must be the path's. The atespace may be left out.
    """
    task = body.model_copy(update={"metadata": placed_by_path(call.names, body.metadata)})
    applied = await call.backend.tasks.apply(task, call.principal, dry_run=query.dry_run)
    return answer(applied, 201 if applied.result == "created" else 200)


@routes.add("DELETE", TASK, role="write", answers={202: Content("It is Terminating.", Task)})
async def delete_task(call: Call) -> web.Response:
    """Delete a task, with its memory, files and output.

    It is gone once a GET gives 404, or a task with another `status.id`.
    """
    return answer(await call.backend.tasks.delete(call.key, call.principal), 202)


@routes.add("POST", TASK + "/suspend", role="write", answers=_ACTED)
async def suspend_task(call: Call, query: SuspendQuery) -> web.Response:
    """Snapshot a task and free its slot."""
    task = await call.backend.tasks.suspend(call.key, call.principal, query.patience, hold=query.hold)
    return answer(task, query.status)


@routes.add("POST", TASK + "/resume", role="write", answers=_ACTED)
async def resume_task(call: Call, query: ActionQuery) -> web.Response:
    """Wake a task, or try again a start that failed."""
    return answer(await call.backend.tasks.resume(call.key, call.principal, query.patience), query.status)


@routes.add("POST", TASK + "/restart", role="write", answers=_ACTED)
async def restart_task(call: Call, query: ActionQuery) -> web.Response:
    """Run a task's command again, on the same files."""
    return answer(await call.backend.tasks.restart(call.key, call.principal, query.patience), query.status)


@routes.add("POST", TASK + "/fork", role="write", answers={201: Content("The copy.", Task)})
async def fork_task(call: Call, query: ForkQuery, body: TaskFork) -> web.Response:
    """Copy a task with its memory and files. The copy then starts like any new task."""
    copy = await call.backend.tasks.fork(call.key, body.name, body.labels, call.principal, query.timeout_seconds)
    return answer(copy, 201)


@routes.add("GET", TASK + "/watch", role="read", answers={200: Content("One a line.", TaskChange, NDJSON)})
async def watch_task(call: Call) -> web.StreamResponse:
    """Stream a task and each change to it, in order, until it is gone.

    An empty line comes every 15 seconds.
    """
    return await call.stream_documents(call.backend.tasks.watch(call.key))


@routes.add("GET", TASK + "/events", role="read", answers={200: Content("Newest first.", Page[Event])})
async def list_task_events(call: Call, query: EventsQuery) -> web.Response:
    """List a task's events."""
    return answer(await call.backend.task_lists.events(call.key, query, query.type))


@routes.add("GET", TASK + "/logs", role="read", answers={200: Content("stdout and stderr, merged.", None, _BYTES)})
async def get_task_logs(call: Call, query: LogsQuery) -> web.StreamResponse:
    """Stream what a task's command has printed. This never wakes the task."""
    return await call.stream(_BYTES, call.backend.logs.read(call.key, follow=query.follow, tail=query.tail))
