"""The routes for workflows, and for the SDK workers that run their code."""

from aiohttp import web
from pydantic import Field

from roost_api.backend import Call
from roost_api.workflows.relay import hang_up, reach_service, relay
from roost_domain.events import Event
from roost_domain.resources import Document
from roost_domain.workflows import protocol, resource
from roost_domain.workflows.commands import Address
from roost_domain.workflows.limits import MAX_PAYLOAD_BYTES, RunId, Title
from roost_domain.workflows.resource import WorkflowOutcome, WorkflowSummary
from roost_domain.workflows.state import Status
from roost_platform.http.calls import answer, answer_whole
from roost_platform.http.routing import Content, Routes
from roost_platform.reads import Page, Paging
from roost_platform.workflows.presence import BLOCKED, Admission, BlockedWorker

routes = Routes()
WORKFLOWS = "/v1/atespaces/{atespace}/workflows"
WORKFLOW = WORKFLOWS + "/{workflowId}"
WORKERS = "/v1/atespaces/{atespace}/workflow-workers"
_BODY_BYTES = 4 * MAX_PAYLOAD_BYTES  # A payload, with room for escapes.
_LISTED = {200: Content("Runs, newest first.", Page[WorkflowSummary])}
_TAKEN = {200: Content("It is in the history.", WorkflowSummary)}


class RunQuery(Document):
    run_id: RunId | None = Field(None, description="The latest run, if left out.")


class WaitQuery(Document):
    wait_seconds: float = Field(0, ge=0, le=3600, description="How long to wait for the run to close.")


class ResultQuery(RunQuery, WaitQuery):
    pass


class HistoryQuery(Paging, RunQuery):
    pass


class RunsQuery(Paging):
    status: Status | None = None
    stalled: bool | None = None
    workflow_id: Title | None = None
    workflow_type: Title | None = None
    task_queue: Title | None = None

    @property
    def columns(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in RunsQuery.model_fields.keys() - Paging.model_fields.keys()}


def _address(call: Call, query: RunQuery) -> Address:
    return Address(call.names["atespace"], call.names["workflowId"], query.run_id)


@routes.add("GET", "/v1/workflows", role="read", answers=_LISTED)
async def list_all_workflows(call: Call, query: RunsQuery) -> web.Response:
    """List the runs in every atespace that the token covers."""
    return answer(await call.backend.workflows.page(call.grant.atespaces, query.columns, query))


@routes.add("GET", WORKFLOWS, role="read", answers=_LISTED)
async def list_workflows(call: Call, query: RunsQuery) -> web.Response:
    """List an atespace's runs."""
    return answer(await call.backend.workflows.page([call.names["atespace"]], query.columns, query))


@routes.add(
    "POST",
    WORKFLOWS,
    role="write",
    answers={200: Content("The run, and how it ended if it has.", WorkflowOutcome)},
    max_body=2 * _BODY_BYTES,
)
async def start_workflow(call: Call, query: WaitQuery, body: resource.WorkflowStart) -> web.Response:
    """Start a run, or with `signal`, signal the open one or start one with it."""
    return answer(await call.backend.workflows.start(call.names["atespace"], body, call.principal, query.wait_seconds))


@routes.add("GET", WORKFLOW, role="read", answers={200: Content("The run.", resource.WorkflowDescription)})
async def describe_workflow(call: Call, query: RunQuery) -> web.Response:
    """Show a run, what it waits for, and what keeps it from going on."""
    return answer(await call.backend.workflows.describe(_address(call, query)))


@routes.add("GET", WORKFLOW + "/history", role="read", answers={200: Content("Oldest first.", Page[Event])})
async def get_workflow_history(call: Call, query: HistoryQuery) -> web.Response:
    """List a run's events."""
    return answer(await call.backend.workflows.history(_address(call, query), query))


@routes.add("GET", WORKFLOW + "/result", role="read", answers={200: Content("`Running` if it is.", WorkflowOutcome)})
async def get_workflow_result(call: Call, query: ResultQuery) -> web.Response:
    """Get how a run ended."""
    return answer(await call.backend.workflows.result(_address(call, query), query.wait_seconds))


@routes.add("POST", WORKFLOW + "/signal", role="write", answers=_TAKEN, max_body=_BODY_BYTES)
async def signal_workflow(call: Call, query: RunQuery, body: resource.WorkflowSignal) -> web.Response:
    """Send an open run a signal."""
    return answer(await call.backend.workflows.signal(_address(call, query), body, call.principal))


@routes.add(
    "POST",
    WORKFLOW + "/query",
    role="read",
    answers={200: Content("What the query returned.", resource.QueryResult)},
    max_body=_BODY_BYTES,
)
async def query_workflow(call: Call, query: RunQuery, body: resource.NamedCall) -> web.Response:
    """Ask a run, open or closed, a question. It needs a worker."""
    return answer_whole(await call.backend.workflows.query(_address(call, query), body))


@routes.add("POST", WORKFLOW + "/cancel", role="write", answers=_TAKEN)
async def cancel_workflow(call: Call, query: RunQuery, body: resource.WorkflowStop) -> web.Response:
    """Ask a run to stop. Its code may clean up first."""
    return answer(await call.backend.workflows.cancel(_address(call, query), body.reason, call.principal))


@routes.add("POST", WORKFLOW + "/terminate", role="write", answers=_TAKEN)
async def terminate_workflow(call: Call, query: RunQuery, body: resource.WorkflowStop) -> web.Response:
    """Close a run at once, without running its code."""
    return answer(await call.backend.workflows.terminate(_address(call, query), body.reason, call.principal))


@routes.add("GET", WORKERS, role="write", answers={101: Content("A WebSocket, for the SDK's Worker.")})
async def connect_workflow_worker(call: Call) -> web.StreamResponse:
    """Take work from a task queue."""
    socket = call.websocket(protocol.MAX_FRAME_BYTES)
    workflows = call.backend.workflows
    admission = Admission(
        atespace=call.names["atespace"], principal=call.principal, max_open_runs=workflows.limits.max_open_workflows
    )
    tunnel = await reach_service(workflows.presence, call.backend.session_key, admission, call.backend.session_tls)
    try:
        await call.upgrade(socket)
        await relay(socket, tunnel)
    finally:
        transport = call.request.transport
        hang_up(tunnel, worker_left=socket.closed or transport is None or transport.is_closing())
    await socket.close()
    return socket


# Not paced, or a busy atespace's workers would lose their activities.
@routes.add(
    "POST", WORKERS + "/{session}/pulse", role="write", paced=False, answers={204: Content("It was passed on.")}
)
async def pulse_workflow_worker(call: Call, body: protocol.Blocked) -> web.Response:
    """Keep the lease of an SDK worker whose event loop is blocked."""
    said = BlockedWorker(atespace=call.names["atespace"], session=call.names["session"], blocked=body)
    await call.backend.bus.announce(BLOCKED, said.model_dump_json().encode())
    return web.Response(status=204)
