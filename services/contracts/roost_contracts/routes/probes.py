"""The route for latency probes."""

from aiohttp import web

from roost_contracts.backend import Call, enter
from roost_contracts.traffic.probes import take_samples
from roost_domain.relay.latency import ProbeRequest, Samples
from roost_platform.http.calls import answer_whole
from roost_platform.http.routing import Content, Routes

routes = Routes()


@routes.add("POST", "/v1/contracts/{contract_id}/probes", role="write", answers={200: Content("In order.", Samples)})
async def probe_contract(call: Call, body: ProbeRequest) -> web.Response:
    """Time a payload along the contract's roles, one probe after another. No handler is called."""
    node, id = await enter(call), call.names["contract_id"]
    return answer_whole(await take_samples(node.engine, node.peers, id, list(call.grant.atespaces), body))
