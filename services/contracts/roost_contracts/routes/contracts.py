"""The routes for contracts. Only lists and a session's events come from Postgres."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Annotated

from aiohttp import web
from pydantic import BaseModel, Field

from roost_contracts.backend import Call, enter
from roost_contracts.contracts.engine import no_such_contract
from roost_contracts.contracts.homes import ContractOrder
from roost_contracts.hub.calls import DecideCall
from roost_contracts.members.callers import TaskGrant
from roost_contracts.node import Node
from roost_contracts.peers import Done
from roost_domain.errors import ConflictError, ForbiddenError, UnavailableError
from roost_domain.events import Event
from roost_domain.relay.abi import Phase
from roost_domain.relay.contract import Contract
from roost_domain.relay.history import History
from roost_domain.relay.identity import HUB
from roost_domain.relay.resources import (
    Cancellation,
    ContractRequest,
    ContractView,
    ExternalEvent,
    SessionId,
    SharedStates,
    render_contract,
)
from roost_domain.resources import Name
from roost_platform import telemetry
from roost_platform.http.calls import NDJSON, answer_whole
from roost_platform.http.dispatch import bearer_token
from roost_platform.http.routing import Content, Routes
from roost_platform.reads import EVENTS, Listing, Page, Paging, within

routes = Routes()
CONTRACT = "/v1/contracts/{contract_id}"
_ONE = {200: Content("The contract.", ContractView)}
_ORDER = {"created_at": Annotated[int, Field(ge=0, lt=2**63)], "id": Name}
_CONTRACTS = Listing(ContractView, "resource", "contracts", _ORDER, descending=True)


class ContractsQuery(Paging):
    atespace: Name | None = Field(None, description="By default, all that the token covers.")
    state: Phase | None = None
    session_id: SessionId | None = None


async def _load(call: Call, node: Node) -> Contract:
    id, grant = call.names["contract_id"], call.grant
    contract = await node.homes.load(id)
    is_visible = grant.covers(contract.proposal.atespace)
    if isinstance(grant, TaskGrant):
        is_visible = is_visible and (contract.role_of(grant.member) is not None or contract.proposal.by == grant.name)
    if not is_visible:
        raise no_such_contract(id)
    return contract


async def _show(call: Call, node: Node) -> web.Response:
    return answer_whole(render_contract(await _load(call, node)))


@routes.add("POST", "/v1/contracts", role="write", answers={201: Content("Proposed.", ContractView)} | _ONE)
async def create_contract(call: Call, body: ContractRequest) -> web.Response:
    """Propose a contract to the agents that best match an intent.

    If none do, the refusal has the code `no_match`, and says what each candidate missed.
    With a `request_id` that was used before, it answers 200 with that contract.
    """
    node, grant = await enter(call, tasks_too=True), call.grant
    grant.require("write", body.atespace)
    if isinstance(grant, TaskGrant):
        if body.intent not in grant.task.intents or body.module:
            raise ForbiddenError(f"this task may not propose {body.intent}, or choose a module; see spec.relay.intents")
        if body.request_id:  # So that it cannot find another's contract.
            body = body.model_copy(update={"request_id": f"{grant.task.id}/{body.request_id}"})
    elif not body.session_id:  # Like any session that a request begins, it takes the id of that request's trace.
        body = body.model_copy(update={"session_id": telemetry.trace_id()})
    if node.uplink:
        await node.uplink.unlock()
    head, is_new = await node.engine.propose(body, call.request.headers, call.principal)
    assert head.state is not None
    response = answer_whole(render_contract(head.state), 201 if is_new else 200)
    response.headers["Location"] = f"/v1/contracts/{head.state.id}"
    return response


@routes.add("GET", "/v1/contracts", role="read", answers={200: Content("Newest first.", Page[ContractView])})
async def list_contracts(call: Call, query: ContractsQuery) -> web.Response:
    """List contracts."""
    call.grant.require("read", query.atespace)
    await (await enter(call)).storage.copied()
    rows = within([query.atespace] if query.atespace else call.grant.atespaces)
    if query.state:
        rows.require("phase = {}", query.state)
    if query.session_id:
        rows.require("session_id = {}", query.session_id)
    return answer_whole(await call.backend.reads.page(_CONTRACTS, rows, query))


@routes.add("GET", CONTRACT, role="read", answers=_ONE)
async def get_contract(call: Call) -> web.Response:
    """Get a contract, with each party's answer."""
    return await _show(call, await enter(call, tasks_too=True))


@routes.add("GET", CONTRACT + "/watch", role="read", answers={200: Content("One a line.", ContractView, NDJSON)})
async def watch_contract(call: Call) -> web.StreamResponse:
    """Get the contract, and again after each record, until it ends."""
    node = await enter(call, tasks_too=True)
    first = await _load(call, node)

    async def views() -> AsyncGenerator[BaseModel]:
        async with aclosing(node.homes.follow(first)) as contracts:
            async for contract in contracts:
                yield render_contract(contract)

    return await call.stream_documents(views())


@routes.add("PATCH", CONTRACT, role="read", answers=_ONE)
async def review_contract(call: Call, body: ExternalEvent) -> web.Response:
    """Suspend a contract for a person's review, which needs `write`, or decide that review, which needs `approve`."""
    node, by = await enter(call), call.principal
    is_asking = body.external_event == "HUMAN_REVIEW_REQUIRED"
    call.grant.require("write" if is_asking else "approve")
    contract = await _load(call, node)
    if is_asking:
        await node.homes.order(ContractOrder(id=contract.id, action="review", by=by, review=body))
        return await _show(call, node)
    if not (contract.is_open and contract.review):
        raise ConflictError(f"contract {contract.id} is {contract.phase}, and waits for no review", code="no_review")
    if body.reviewer_id not in (None, by):
        raise ForbiddenError(
            f"this token is {by!r}, not {body.reviewer_id!r}; use the reviewer's own", code="not_a_decider"
        )
    decision = DecideCall(
        token=bearer_token(call.request),
        atespace=contract.proposal.atespace,
        approval_id=contract.review.approval_id,
        approved=body.external_event == "HUMAN_REVIEW_APPROVED",
        reason=body.reason,
    )
    await node.peers.call(HUB, "decide", decision, Done)
    with suppress(UnavailableError):  # Its home hears of it when it is back.
        await node.homes.order(ContractOrder(id=contract.id, action="look"))
    return await _show(call, node)


@routes.add("POST", CONTRACT + "/cancel", role="write", answers=_ONE)
async def cancel_contract(call: Call, body: Cancellation) -> web.Response:
    """End a contract. One that has ended stays as it is. A task can cancel only what it has proposed."""
    node = await enter(call, tasks_too=True)
    contract = await _load(call, node)
    if isinstance(call.grant, TaskGrant) and contract.proposal.by != call.principal:
        raise ForbiddenError("a task can cancel only its own proposals; reject or complete this one")
    await node.homes.order(ContractOrder(id=contract.id, action="cancel", by=call.principal, reason=body.reason))
    return await _show(call, node)


@routes.add("GET", CONTRACT + "/history", role="read", answers={200: Content("Signed and sealed.", History)})
async def export_contract(call: Call) -> web.Response:
    """Export all that `relay-cli contract verify` needs, but the root key."""
    node = await enter(call, tasks_too=True)
    return answer_whole(await node.homes.history((await _load(call, node)).id))


@routes.add(
    "GET", CONTRACT + "/states", role="read", answers={200: Content("One for each role at most.", SharedStates)}
)
async def get_shared_states(call: Call) -> web.Response:
    """Get the intermediate state that each party last published. It goes when the contract ends."""
    node = await enter(call, tasks_too=True)
    return answer_whole(await node.homes.states(await _load(call, node)))


@routes.add("GET", CONTRACT + "/messages", role="read", answers={200: Content("Oldest first.", Page[Event])})
async def list_messages(call: Call, query: Paging) -> web.Response:
    """List the contract's messages that the node still has, without their payloads."""
    node = await enter(call)
    page = await node.homes.messages(await _load(call, node), query)
    if not node.uplink:
        await node.storage.copied()  # So that a trace finds the records that caused them.
    return answer_whole(page)


@routes.add(
    "GET", "/v1/sessions/{session_id}/events", role="read", answers={200: Content("Oldest first.", Page[Event])}
)
async def list_session_events(call: Call, query: Paging) -> web.Response:
    """List a session's events, in the atespaces that the token covers."""
    await (await enter(call)).storage.copied()
    rows = within(call.grant.atespaces).require("session_id = {}", call.names["session_id"].replace("-", ""))
    rows.require("split_part(subject, '.', 3) NOT IN ('token', 'node')")  # Those are for the audit.
    return answer_whole(await call.backend.reads.page(replace(EVENTS, descending=False), rows, query))
