"""The routes for edge nodes."""

from aiohttp import web

from roost_contracts.backend import Call, enter
from roost_contracts.hub.edges import Edges
from roost_contracts.members.callers import NodeGrant
from roost_contracts.node import Node
from roost_domain.errors import ForbiddenError, InvalidError
from roost_domain.relay.nodes import EdgeNode, EdgeView, JoinAnswer, NodeAdmission, RevokeNode
from roost_domain.relay.resources import Revocation
from roost_platform.http.calls import answer_whole
from roost_platform.http.routing import Content, Routes
from roost_platform.reads import Page, Paging, page_by_name
from roost_platform.repository import Cause

routes = Routes()
_ONE = {200: Content("The node.", EdgeView)}


def _edges(node: Node) -> Edges:
    assert node.edges is not None, "an edge node forwards these routes"
    return node.edges


def _view(node: Node, edge: EdgeNode) -> EdgeView:
    status = "revoked" if edge.is_revoked else "online" if node.peers.has_heard(edge.name) else "offline"
    return EdgeView.model_validate(dict(edge) | {"status": status})


@routes.add("GET", "/v1/nodes", role="read", everywhere=True, answers={200: Content("By name.", Page[EdgeView])})
async def list_nodes(call: Call, query: Paging) -> web.Response:
    """List the edge nodes."""
    node = await enter(call)
    return answer_whole(page_by_name({name: _view(node, each) for name, each in _edges(node).nodes.items()}, query))


@routes.add("PUT", "/v1/nodes/{name}", role="admin", everywhere=True, answers=_ONE)
async def admit_node(call: Call, body: NodeAdmission) -> web.Response:
    """Admit an edge node by its key, or change its key or its atespaces."""
    node = await enter(call)
    if "PRIVATE KEY" in body.public_key:
        raise InvalidError("public_key holds a private key; send only its public half, and replace the key")
    return answer_whole(_view(node, await _edges(node).admit(call.names["name"], body, Cause.user(call.principal))))


@routes.add("POST", "/v1/nodes/{name}/revoke", role="admin", everywhere=True, answers=_ONE)
async def revoke_node(call: Call, body: Revocation) -> web.Response:
    """Stop hearing an edge node, and copying its records."""
    node, revoke = await enter(call), RevokeNode(body.reason)
    return answer_whole(_view(node, await _edges(node).change(call.names["name"], revoke, Cause.user(call.principal))))


@routes.add("GET", "/v1/node/ticket", role="read", answers={200: Content("Signed by the root.", JoinAnswer)})
async def get_ticket(call: Call) -> web.Response:
    """Get an edge node's certificate and its password for NATS. The token is the node's proof of its key."""
    if not isinstance(call.grant, NodeGrant):
        raise ForbiddenError("only an edge node gets a ticket; `relay-cli node up` asks for it")
    return answer_whole(_edges(await call.backend.node()).ticket(call.grant.node))
