"""Starting and finding workflows."""

import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from datetime import timedelta
from functools import cached_property
from typing import Any, TypedDict, TypeVar, Unpack

from roost._definitions import signature_of
from roost._payloads import UNSET, Signature, check_options, checked, seconds
from roost.client._base import BaseClient
from roost.client._workflow_gateway import HttpGateway, WorkflowGateway
from roost.client._workflow_handle import WAIT_SECONDS, WorkflowHandle
from roost.common import WorkflowIDReusePolicy
from roost.exceptions import WorkflowAlreadyStartedError
from roost_domain.errors import ConflictError
from roost_domain.workflows import resource
from roost_domain.workflows.commands import Address

R = TypeVar("R")


class StartOptions(TypedDict, total=False):
    result_type: Any
    execution_timeout: timedelta | None
    """For all the runs that continue one another."""
    run_timeout: timedelta | None
    id_reuse_policy: WorkflowIDReusePolicy
    cron_schedule: str | None
    start_signal: Callable[..., Any] | str | None
    """Goes to the id's open run if it has one, and else into the commit that starts one."""
    start_signal_args: Sequence[Any]
    request_id: str | None
    """Starting again with the same one gives the same run."""
    request_eager_start: bool
    """If a Worker of this client serves the run, it makes the first decision at once, in the commit of the start."""
    atespace: str | None


EagerStarter = Callable[[resource.WorkflowStart, bool], Awaitable[resource.WorkflowOutcome | None]]
"""Takes a start, and whether to wait for its result. Gives None if the api must be asked."""


class WorkflowCalls(BaseClient):
    @cached_property
    def _eager_starters(self) -> dict[tuple[str, str], list[EagerStarter]]:
        """Of this client's running workers, by task queue and type."""
        return {}

    @cached_property
    def _gateway(self) -> WorkflowGateway:
        return HttpGateway(self._http)

    async def start_workflow(
        self,
        workflow: Callable[..., Awaitable[R]] | str,
        arg: Any = UNSET,
        *,
        args: Sequence[Any] = (),
        id: str,
        task_queue: str,
        **options: Unpack[StartOptions],
    ) -> WorkflowHandle[R]:
        """Returns once the start is on disk. Raises WorkflowAlreadyStartedError."""
        return (await self._start(workflow, arg, args, id, task_queue, options, 0))[0]

    async def execute_workflow(
        self,
        workflow: Callable[..., Awaitable[R]] | str,
        arg: Any = UNSET,
        *,
        args: Sequence[Any] = (),
        id: str,
        task_queue: str,
        **options: Unpack[StartOptions],
    ) -> R:
        """Start a run and wait for its result. Raises WorkflowFailureError."""
        handle, outcome = await self._start(workflow, arg, args, id, task_queue, options, WAIT_SECONDS)
        result: R = await handle._result_from(outcome, follow_runs=True)
        return result

    def get_workflow_handle(
        self, workflow_id: str, *, run_id: str | None = None, result_type: Any = None, atespace: str | None = None
    ) -> WorkflowHandle[Any]:
        address = Address(self._scope(atespace), workflow_id, run_id)
        return WorkflowHandle(self._gateway, address, Signature("workflow", workflow_id), result_type)

    def get_workflow_handle_for(
        self,
        workflow: Callable[..., Awaitable[R]],
        workflow_id: str,
        *,
        run_id: str | None = None,
        atespace: str | None = None,
    ) -> WorkflowHandle[R]:
        """Its result has the type that `workflow` returns."""
        address = Address(self._scope(atespace), workflow_id, run_id)
        return WorkflowHandle(self._gateway, address, signature_of(workflow, "workflow"))

    def list_workflows(
        self,
        *,
        status: str | None = None,
        stalled: bool | None = None,
        workflow_id: str | None = None,
        workflow_type: str | None = None,
        task_queue: str | None = None,
        atespace: str | None = None,
        all_atespaces: bool = False,
    ) -> AsyncIterator[resource.WorkflowSummary]:
        """Runs, newest first, a page at a time: use `async for`."""
        named = {"workflowId": workflow_id, "workflowType": workflow_type, "taskQueue": task_queue}
        scope = None if all_atespaces else self._scope(atespace)
        return self._gateway.runs(scope, {"status": status, "stalled": stalled, **named})

    async def _start(
        self, workflow: object, arg: Any, args: Sequence[Any], id: str, queue: str, options: StartOptions, wait: float
    ) -> tuple[WorkflowHandle[Any], resource.WorkflowOutcome]:
        check_options(options, StartOptions, "a workflow")
        signature, atespace, signal = signature_of(workflow, "workflow"), self._scope(options.get("atespace")), None
        if options.get("start_signal"):
            handler = signature_of(options["start_signal"], "signal")
            signal = {"name": handler.name, "args": handler.encode_args(UNSET, options.get("start_signal_args", ()))}
        start = checked(
            resource.WorkflowStart,
            workflow_id=id,
            workflow_type=signature.name,
            task_queue=queue,
            args=signature.encode_args(arg, args),
            execution_timeout_seconds=seconds(options.get("execution_timeout")),
            run_timeout_seconds=seconds(options.get("run_timeout")),
            cron_schedule=options.get("cron_schedule") or None,
            id_reuse_policy=str(options.get("id_reuse_policy", "allow")),
            signal=signal,
            request_id=options.get("request_id") or secrets.token_hex(12),
        )
        try:
            starters = options.get("request_eager_start") and self._eager_starters.get((queue, signature.name))
            outcome = await starters[0](start, wait > 0) if starters and atespace == self.atespace else None
            outcome = outcome or await self._gateway.start(atespace, start, wait)
        except ConflictError as error:
            if error.code != WorkflowAlreadyStartedError.code:
                raise
            raise WorkflowAlreadyStartedError(error.message) from None
        address = Address(atespace, id)
        return WorkflowHandle(self._gateway, address, signature, options.get("result_type"), outcome.run_id), outcome
