"""Tasks in the run's atespace as steps. Each is carried out by the workflows service, once, and raises TaskError."""

import base64
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from pydantic_core import to_json

from roost import _payloads
from roost._payloads import UNSET, checked
from roost.client._sandbox import TaskResponse
from roost.exceptions import TaskError
from roost.workflow._instance import current
from roost.workflow._step import ask
from roost_domain.errors import InvalidError
from roost_domain.tasks.spec import TaskSpec
from roost_domain.workflows import steps
from roost_domain.workflows.limits import measure

T = TypeVar("T")
Spec = TaskSpec | Mapping[str, Any]
_SHOWN_CHARS = 500


@dataclass(frozen=True)
class TaskResult:
    name: str
    exit_code: int
    output: str
    """The last 256 KiB of stdout and stderr together."""


def _nothing(_: object) -> None:
    return None


def _step(request: Callable[[], steps.TaskRequest], decode: Callable[[Any], T]) -> Coroutine[Any, Any, T]:
    return ask(request, decode, lambda failure: TaskError(failure.message, code=failure.type))


def task_name(prefix: str) -> str:
    """A name that only this run uses, and the same on every call."""
    return f"{prefix}-{current().started.run_id[:12]}"


def start_task(name: str, spec: Spec, *, labels: Mapping[str, str] | None = None) -> Coroutine[Any, Any, None]:
    """Create a task, which outlives the run. `spec` is as in a manifest."""
    return _step(
        lambda: checked(steps.StartTask, kind="start_task", name=name, spec=spec, labels=labels or {}), _nothing
    )


def run_task(
    name: str, spec: Spec, *, labels: Mapping[str, str] | None = None, check: bool = True
) -> Coroutine[Any, Any, TaskResult]:
    """Create a task and wait until its command exits. With `check`, an exit code other than 0 raises TaskError.

    If the wait is cancelled or the run closes first, the task is deleted. A finished one stays.
    """

    def decode(data: Any) -> TaskResult:
        result: TaskResult = _payloads.decode(data, TaskResult, "the task's result")
        if check and result.exit_code:
            message = f"task {name} exited with code {result.exit_code}: {result.output[-_SHOWN_CHARS:].strip()}"
            raise TaskError(message, code="exit_code")
        return result

    return _step(lambda: checked(steps.StartTask, kind="run_task", name=name, spec=spec, labels=labels or {}), decode)


def call_task(
    name: str,
    path: str = "/",
    *,
    method: str | None = None,
    json: Any = UNSET,
    body: str | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: timedelta | float = timedelta(minutes=10),
    idempotent: bool = False,
) -> Coroutine[Any, Any, TaskResponse]:
    """Send one HTTP request to a task, waking it if it sleeps. The method is POST if there is a body, else GET.

    If the answer is lost, it raises TaskError with the code `outcome_unknown`, or if `idempotent` sends it again.
    """

    def request() -> steps.CallTask:
        if json is not UNSET and body is not None:
            raise InvalidError("a call takes json= or body=, not both")
        if not path.startswith("/"):
            raise InvalidError(f"the path {path[:80]!r} must begin with /")
        text = body if json is UNSET else to_json(_payloads.encode(json, "the call's JSON")).decode()
        sent = ({} if json is UNSET else {"content-type": "application/json"}) | dict(headers or {})
        call = checked(
            steps.CallTask,
            name=name,
            method=method or ("GET" if text is None else "POST"),
            path=path,
            headers=sent,
            body=text or "",
            seconds=_payloads.seconds(timeout),
            idempotent=idempotent,
        )
        measure(call.model_dump(), "the call")
        return call

    def decode(answer: Any) -> TaskResponse:
        data = base64.b64decode(answer["base64"]) if "base64" in answer else answer["text"].encode()
        return TaskResponse(answer["status"], dict(answer["headers"]), data)

    return _step(request, decode)


def suspend_task(name: str, *, hold: bool = False) -> Coroutine[Any, Any, None]:
    """Returns once the store has its snapshot. A call wakes it again, unless it is on `hold`."""
    return _step(lambda: checked(steps.SuspendTask, name=name, hold=hold), _nothing)


def fork_task(name: str, copy: str) -> Coroutine[Any, Any, None]:
    """Copy a task with its memory."""
    return _step(lambda: checked(steps.ForkTask, name=name, copy_name=copy), _nothing)


def delete_task(name: str) -> Coroutine[Any, Any, None]:
    """Returns once it is gone, and at once if there is none."""
    return _step(lambda: checked(steps.DeleteTask, name=name), _nothing)
