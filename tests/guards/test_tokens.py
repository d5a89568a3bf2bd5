"""The doors that tests/api/test_access.py, tests/grpc_api and tests/relay/test_routes.py do not try."""

import asyncio
import re

from grpc import StatusCode

from roost_api.service import ROUTES as API_ROUTES
from roost_contracts.service import ROUTES as RELAY_ROUTES
from tests.relay.world import World
from tests.router.channels import client_of, refusal
from tests.support.tasks import TaskHandle
from tests.support.waiting import eventually


def test_the_routers_grpc_wakes_nothing_for_a_reader_or_an_outsider(stack, atespace, cleanup):
    client, task = client_of(stack, cleanup), TaskHandle(stack, "asleep", atespace).apply(suspend=True)
    for role, covers in (("read", atespace), ("admin", "elsewhere")):
        client.routing = [("roost-token", stack.new_token([role], [covers])["token"])]
        for actor in (task.actor, f"{atespace}/missing"):
            assert refusal(client.ask(actor)) == (StatusCode.PERMISSION_DENIED, "forbidden")
    assert task.status["phase"] == "Suspended"


def test_the_api_lends_nothing_of_its_own_to_the_relay_routes_that_it_forwards(stack, atespace):
    reader = stack.new_token(["read"], [atespace])["token"]
    for route in RELAY_ROUTES:
        path = re.sub(r"\{\w+\}", "1", route.path.replace("{atespace}", atespace))
        assert stack.api(route.method, path, token=None).status == 401, path
        if route.role != "read" or route.everywhere:
            assert stack.api(route.method, path, token=reader).status == 403, path


def test_no_route_outside_an_atespace_tells_an_outsider_of_it(stack, atespace):
    """Such routes are open to every token, and filter their answers. The ids are real, as if they had leaked."""

    async def make_contract():
        async with World(stack, atespace) as world:
            return (await world.piped_by_hand(world.sink()))[1]

    contract, task = asyncio.run(make_contract()), TaskHandle(stack, "hidden", atespace).apply(debug=True).ready()
    start = {"workflowId": "hidden", "workflowType": "Any", "taskQueue": "any"}
    assert stack.api("POST", f"/v1/atespaces/{atespace}/workflows", start).status == 200
    event, outsider = eventually(task.events)[0], stack.new_token(["admin"], ["elsewhere"])["token"]
    names = {"name": "worker-0", "eventId": event["id"], "contract_id": contract.contract_id}
    paths = {
        route.path.format(**names, sessionId=session, session_id=session)
        for session in (event["session_id"], contract.session_id)
        for route in (*API_ROUTES, *RELAY_ROUTES)
        if route.method == "GET"
        and set(route.parameters) <= {*names, "sessionId", "session_id"}
        and not route.path.endswith(("/watch", "/changes"))
    }
    paths |= {f"/v1/traces?id={id}" for id in (contract.contract_id, event["session_id"], "hidden")}
    paths |= {f"/v1/{each}?atespace={atespace}" for each in ("audit", "members", "contracts")}

    def telling(token):
        answers = {path: stack.api("GET", path, token=token) for path in paths}
        assert all(answer.status < 500 for answer in answers.values())
        return {path for path, answer in answers.items() if answer.status == 200 and atespace in answer.text}

    assert telling(outsider) == set()
    insiders = telling(stack.new_token(["read"], [atespace])["token"])
    assert {"/v1/tasks", "/v1/top", "/v1/audit", "/v1/members", f"/v1/events/{event['id']}"} <= insiders
    for session in (event["session_id"], contract.session_id):
        assert stack.api("GET", f"/v1/traces/{session}/watch", token=outsider, timeout=20).status == 404
