"""The routes for members, their capabilities, and the digest."""

from collections.abc import Sequence

from aiohttp import web
from pydantic import Field

from roost_contracts.backend import Call, enter
from roost_contracts.members.callers import TaskGrant, is_admin
from roost_contracts.node import Node
from roost_domain.errors import ForbiddenError, InvalidError, NotFoundError
from roost_domain.relay import identity, members
from roost_domain.relay.capabilities import Capability
from roost_domain.relay.identity import Signed
from roost_domain.relay.members import Member
from roost_domain.relay.resources import (
    Admission,
    Caller,
    CapabilitiesVersion,
    CapabilityView,
    Declaration,
    MemberView,
    NodeView,
    Revocation,
)
from roost_domain.resources import Name, Word
from roost_platform.http.calls import answer_whole
from roost_platform.http.dispatch import bearer_token
from roost_platform.http.routing import Content, Routes
from roost_platform.reads import Page, Paging, page_by_name
from roost_platform.repository import Cause

routes = Routes()
MEMBER = "/v1/members/{atespace}/{name}"
_ONE = {200: Content("The member.", MemberView)}


class MembersQuery(Paging):
    atespace: Name | None = Field(None, description="By default, all that the token covers.")


class CapabilitiesQuery(MembersQuery):
    function: Word | None = None


def _view(node: Node, member: Member) -> MemberView:
    status: str = member.status
    if member.status == "admitted":
        is_there = node.presence.of(member).is_linked
        status = "offline" if not is_there else "asleep" if member.task and not node.links.of(member.id) else "online"
    shown = {"member": member.id, "status": status, "task": member.task.name if member.task else None}
    return MemberView.model_validate(dict(member) | shown)


def _capability(member: Member, capability: Capability) -> CapabilityView:
    version = member.capabilities_version
    return CapabilityView(member=member.id, version=version, capability_hash=capability.hash, **capability.model_dump())


def _visible(call: Call, node: Node, query: MembersQuery) -> list[Member]:
    call.grant.require("read", query.atespace)
    known = node.roster.members.values()
    return [each for each in known if call.grant.covers(each.atespace) and query.atespace in (None, each.atespace)]


def _known(call: Call, node: Node) -> Member:
    if member := node.roster.members.get("/".join(call.key)):
        return member
    raise NotFoundError(f"{'/'.join(call.key)} is not a member; `relay-cli members` lists them", code="not_a_member")


def _check_task(call: Call, member: str, capabilities: Sequence[Capability]) -> None:
    if isinstance(grant := call.grant, TaskGrant):
        if member != grant.member:
            raise ForbiddenError(f"a task can be only the member {grant.member}; leave the agent's name to the SDK")
        for each in capabilities:
            if each.function not in grant.task.functions:
                raise ForbiddenError(f"this task may not declare {each.function}; add it to spec.relay.functions")


@routes.add("GET", "/v1/node", role="read", answers={200: Content("The node.", NodeView)})
async def get_node(call: Call) -> web.Response:
    """Get the root key, and learn who the node takes the caller for."""
    node, grant = await enter(call, tasks_too=True), call.grant
    task = {"member": grant.member, "task_id": grant.task.id} if isinstance(grant, TaskGrant) else {}
    view = NodeView(
        name=node.authority.name,
        root_public_key=identity.public_pem(node.authority.root),
        root_fingerprint=identity.fingerprint(node.authority.root),
        certificate=node.authority.certificate,
        fragmentation=node.settings.enable_fragmentation,
        cut_off=node.engine.is_cut_off(),
        caller=Caller(principal=grant.name, **task),
    )
    return answer_whole(view)


@routes.add("GET", "/v1/digest", role="read", answers={200: Content("A Digest, signed by the root.", Signed)})
async def get_digest(call: Call) -> web.Response:
    """Get the signed digest of the members in every atespace that the token covers."""
    signed = (await enter(call)).signed_members
    assert signed is not None, "an edge node forwards this route"
    return answer_whole(signed.digest(call.grant))


@routes.add("GET", "/v1/members", role="read", answers={200: Content("By name.", Page[MemberView])})
async def list_members(call: Call, query: MembersQuery) -> web.Response:
    """List members, with those that were revoked or have left."""
    node = await enter(call)
    page = page_by_name({each.id: each for each in _visible(call, node, query)}, query)
    return answer_whole(Page(items=[_view(node, each) for each in page.items], next_page_token=page.next_page_token))


@routes.add("PUT", MEMBER, role="write", answers=_ONE)
async def admit_member(call: Call, body: Admission) -> web.Response:
    """Admit an agent, or give it a new session key, long-term key or capabilities.

    Only the token that admitted a member, the one that has its name, or an admin's, can change it.
    """
    node = await enter(call, tasks_too=True)
    _check_task(call, "/".join(call.key), body.capabilities or ())
    if "PRIVATE KEY" in body.public_key:
        raise InvalidError("public_key holds a private key; send only its public half, and replace the key")
    if node.uplink:
        member = await node.uplink.admit((call.key[0], call.key[1]), body, call.grant, bearer_token(call.request))
    else:
        member = await node.roster.admit(call.key, body, call.grant, node.peers.name)
    return answer_whole(_view(node, member))


@routes.add("GET", MEMBER, role="read", answers=_ONE)
async def get_member(call: Call) -> web.Response:
    """Get a member."""
    node = await enter(call)
    return answer_whole(_view(node, _known(call, node)))


@routes.add("POST", MEMBER + "/revoke", role="admin", answers=_ONE)
async def revoke_member(call: Call, body: Revocation) -> web.Response:
    """Revoke a member's key for good. Its link ends, and its contracts look for a substitute."""
    node = await enter(call)
    revoked = await node.roster.change(
        call.key, members.Revoke("/".join(call.key), body.reason), Cause.user(call.principal)
    )
    return answer_whole(_view(node, revoked))


@routes.add(
    "GET", MEMBER + "/capabilities", role="read", answers={200: Content("Oldest first.", Page[CapabilitiesVersion])}
)
async def list_capability_versions(call: Call, query: Paging) -> web.Response:
    """List the last 1,000 sets of capabilities that a member has declared."""
    node = await enter(call)
    versions = await node.roster.versions(_known(call, node).key)
    return answer_whole(page_by_name({f"{each.version:012}": each for each in versions}, query))


@routes.add("POST", "/v1/capabilities", role="write", answers={201: Content("As declared.", CapabilityView)})
async def declare_capability(call: Call, body: Declaration) -> web.Response:
    """Declare a capability for a member, in place of any that it has with the same function."""
    node, key = await enter(call), (body.atespace, body.agent or call.principal)
    call.grant.require("write", body.atespace)
    capability = Capability(function=body.function, constraints=body.constraints, context=body.context)
    declare = members.Declare("/".join(key), capability, call.principal, is_admin(call.grant))
    return answer_whole(
        _capability(await node.roster.change(key, declare, Cause.user(call.principal)), capability), 201
    )


@routes.add("GET", "/v1/capabilities", role="read", answers={200: Content("By member.", Page[CapabilityView])})
async def list_capabilities(call: Call, query: CapabilitiesQuery) -> web.Response:
    """List what members can do, whether they are online, offline or asleep."""
    declared = {
        f"{member.id} {each.function}": _capability(member, each)
        for member in _visible(call, await enter(call), query)
        for each in member.capabilities
        if query.function in (None, each.function)
    }
    return answer_whole(page_by_name(declared, query))
