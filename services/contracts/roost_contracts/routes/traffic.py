"""The routes for envelopes."""

from aiohttp import web

from roost_contracts.backend import Call, enter
from roost_contracts.storage import uninterrupted
from roost_contracts.traffic.conversation import Conversation
from roost_domain.errors import TooLargeError, UnavailableError
from roost_domain.relay.envelope import MAX_ENVELOPE_BYTES, DropError
from roost_domain.relay.fragments import MTU
from roost_domain.relay.resources import DropsView
from roost_platform.http.calls import answer_whole
from roost_platform.http.inputs import whole_body
from roost_platform.http.routing import Content, Routes

routes = Routes()


@routes.add("GET", "/v1/link", role="write", answers={101: Content("A WebSocket of Packets: see link.proto.")})
async def open_link(call: Call) -> web.StreamResponse:
    """Link an agent to the node."""
    node, socket = await enter(call, tasks_too=True), call.websocket(2 * MTU)
    call.speaks_frames = False
    await call.upgrade(socket)
    await Conversation(node, socket, call.grant).run()
    return socket


@routes.add(
    "POST",
    "/v1/envelopes",
    role="write",
    answers={204: Content("It was taken or dropped. The answer does not say which.")},
    upload=Content("An Envelope: see link.proto.", media_type="application/x-protobuf"),
)
async def post_envelope(call: Call) -> web.Response:
    """Send one envelope without a link. After a 503, send it again before any with a higher sequence."""
    node = await enter(call, tasks_too=True)
    limit = MAX_ENVELOPE_BYTES if node.settings.enable_fragmentation else MTU
    try:
        raw = await whole_body(call.request, limit)
    except TooLargeError:
        node.drops.add(DropError("too_large", f"{call.principal} posted over {limit} bytes"))
    else:
        if (receipt := await uninterrupted(node.intake.take(raw, call.grant))) and receipt.busy:
            raise UnavailableError("the node has no room for it just now; send it again shortly", code="busy")
    return web.Response(status=204)


@routes.add("GET", "/v1/drops", role="admin", everywhere=True, answers={200: Content("Since it started.", DropsView)})
async def get_drops(call: Call) -> web.Response:
    """See what the node has dropped, and why."""
    return answer_whole((await enter(call)).drops.view())
