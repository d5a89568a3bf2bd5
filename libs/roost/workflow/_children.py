"""Other runs, from workflow code: children, and signals to any run in the atespace."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from functools import partial
from typing import Any, TypedDict, TypeVar, Unpack

from roost._definitions import signature_of
from roost._failures import from_failure
from roost._payloads import UNSET, check_options, checked, seconds
from roost.common import WorkflowIDReusePolicy
from roost.exceptions import ChildWorkflowError, WorkflowAlreadyStartedError
from roost.workflow._instance import current
from roost.workflow._step import Step, ask, from_here
from roost_domain.workflows import facts, steps

T = TypeVar("T")


class ParentClosePolicy(StrEnum):
    TERMINATE = "terminate"
    REQUEST_CANCEL = "cancel"
    ABANDON = "abandon"


class ChildWorkflowCancellationType(StrEnum):
    WAIT_CANCELLATION_COMPLETED = "wait"
    TRY_CANCEL = "try"
    ABANDON = "abandon"


class ChildWorkflowConfig(TypedDict, total=False):
    id: str | None
    task_queue: str | None
    result_type: Any
    cancellation_type: ChildWorkflowCancellationType
    parent_close_policy: ParentClosePolicy
    execution_timeout: timedelta | None
    run_timeout: timedelta | None
    id_reuse_policy: WorkflowIDReusePolicy
    cron_schedule: str | None


def _send(request: Callable[[], steps.Request]) -> Coroutine[Any, Any, None]:
    return ask(request, lambda _: None, on_cancel="abandon")


@dataclass(frozen=True)
class ExternalWorkflowHandle:
    """If the run is unknown or closed, each call raises an ApplicationError whose `type` says which."""

    id: str
    run_id: str | None = None

    def signal(
        self, signal: Callable[..., Any] | str, arg: Any = UNSET, *, args: Sequence[Any] = ()
    ) -> Coroutine[Any, Any, None]:
        def request() -> steps.SignalRun:
            signature = signature_of(signal, "signal")
            sent = {"name": signature.name, "args": signature.encode_args(arg, args)}
            return checked(steps.SignalRun, workflow_id=self.id, run_id=self.run_id, **sent)

        return _send(request)

    def cancel(self) -> Coroutine[Any, Any, None]:
        return _send(lambda: checked(steps.CancelRun, workflow_id=self.id, run_id=self.run_id))


def get_external_workflow_handle(workflow_id: str, *, run_id: str | None = None) -> ExternalWorkflowHandle:
    return ExternalWorkflowHandle(workflow_id, run_id)


class ChildWorkflowHandle(Step[T]):
    """A future of the child's result."""

    id: str

    @property
    def first_execution_run_id(self) -> str | None:
        return self._begun

    def signal(
        self, signal: Callable[..., Any] | str, arg: Any = UNSET, *, args: Sequence[Any] = ()
    ) -> Coroutine[Any, Any, None]:
        return ExternalWorkflowHandle(self.id).signal(signal, arg, args=args)

    def _failed(self, failure: facts.Failure) -> BaseException:
        if self._begun is None and failure.type == WorkflowAlreadyStartedError.code:
            return WorkflowAlreadyStartedError(failure.message)
        cause = from_failure(failure)
        error = ChildWorkflowError(f"child workflow {self.id!r} failed: {cause}", workflow_id=self.id)
        error.__cause__ = cause
        return error


def _start(workflow: object, arg: Any, args: Sequence[Any], config: ChildWorkflowConfig) -> ChildWorkflowHandle[Any]:
    instance, signature = current(), signature_of(workflow, "workflow")
    check_options(config, ChildWorkflowConfig, "a child workflow")
    launch = checked(
        steps.Launch,
        workflow_type=signature.name,
        task_queue=config.get("task_queue") or instance.started.launch.task_queue,
        args=signature.encode_args(arg, args),
        execution_timeout=seconds(config.get("execution_timeout")),
        run_timeout=seconds(config.get("run_timeout")),
        cron_schedule=config.get("cron_schedule") or None,
    )
    request = checked(
        steps.StartChild,
        workflow_id=config.get("id") or f"{instance.started.run_id}-{instance.next_seq}",
        launch=launch,
        reuse=str(config.get("id_reuse_policy", "allow")),
        on_parent_close=str(config.get("parent_close_policy", "terminate")),
    )
    handle: ChildWorkflowHandle[Any] = ChildWorkflowHandle(
        instance,
        partial(signature.decode_result, hint=config.get("result_type")),
        lambda failure: handle._failed(failure),
        ChildWorkflowCancellationType(config.get("cancellation_type", "wait")).value,
    )
    handle.id = request.workflow_id
    instance.begin(handle, facts.StepRequested, request=request)
    return handle


async def _once_started(handle: ChildWorkflowHandle[T]) -> ChildWorkflowHandle[T]:
    try:
        await handle._until_begun()
    except asyncio.CancelledError:
        handle.cancel()
        raise
    if handle.first_execution_run_id is None:
        await handle
    return handle


def start_child_workflow(
    workflow: Callable[..., Awaitable[T]] | str,
    arg: Any = UNSET,
    *,
    args: Sequence[Any] = (),
    **config: Unpack[ChildWorkflowConfig],
) -> Coroutine[Any, Any, ChildWorkflowHandle[T]]:
    """Gives the handle once the child is in the log. Raises WorkflowAlreadyStartedError."""
    return from_here(lambda: _once_started(_start(workflow, arg, args, config)))


def execute_child_workflow(
    workflow: Callable[..., Awaitable[T]] | str,
    arg: Any = UNSET,
    *,
    args: Sequence[Any] = (),
    **config: Unpack[ChildWorkflowConfig],
) -> Coroutine[Any, Any, T]:
    """Run a child, and give its result. Raises ChildWorkflowError."""
    return from_here(lambda: _start(workflow, arg, args, config))
