"""Who may use each route, what bad input gets, the way through the api, and what stays out of the records."""

import asyncio
import json
import logging
import random

import pytest
from openapi_spec_validator import validate

from roost.relay import Intent, Role
from roost_contracts.service import ROUTES
from roost_domain.relay import identity
from roost_platform.relay.forwarding import PATHS
from tests.relay import wat
from tests.relay.hands import new_key
from tests.relay.rules.table import places
from tests.relay.world import refused
from tests.support.waiting import until

READS = {route.handler.__name__ for route in ROUTES if route.method == "GET"} - {
    "open_link",
    "get_drops",
    "list_nodes",
    "get_ticket",
}
EVERYWHERE = {"get_node", "get_digest", "get_openapi", "list_session_events", "post_envelope"}


@pytest.fixture
async def requests(world):
    """A good request for every route, by its name."""
    hand, view = await world.piped_by_hand(world.sink())
    await world.client.upload_module("mine", wat.answering({}))
    names = {"atespace": world.atespace, "name": "source", "intent": "pipe", "module": "mine"} | dict(view)
    names |= {"resource": "gpu-0", "fence": 1}
    scope, capability = {"atespace": world.atespace}, hand.capability.model_dump()
    bodies = {
        "admit_member": {
            "public_key": identity.public_pem(hand.key.public_key()),
            "session": hand.signer.certificate.model_dump(),
            "capabilities": [capability],
            "metadata": {"rack": 4},
        },
        "declare_capability": scope | capability | {"agent": "source"},
        "define_intent": Intent(name="pipe", roles=[Role(name="sink", function="sink")]).model_dump(),
        "create_contract": scope
        | {"intent": "pipe", "quorum": 1, "timeout_ms": 1, "terms": {"a": 1}, "request_id": None},
        "review_contract": {
            "external_event": "HUMAN_REVIEW_REQUIRED",
            "timeout_ms": 600_000,
            "reason": "",
            "details": {"a": 1},
        },
        "cancel_contract": {"reason": ""},
        "set_resource_policy": {"policy": "first_come"},
        "probe_contract": {"source_node": "hub", "target_node": "hub", "payload_size": 1, "count": 1},
        "revoke_member": {"reason": ""},
    }
    return {
        route.handler.__name__: {
            "method": route.method,
            "path": route.path.format(**names),
            "params": scope if "atespace" in getattr(route.models.get("query"), "model_fields", ()) else {},
            "json": bodies.get(route.handler.__name__),
        }
        for route in ROUTES
    }


async def test_the_openapi_document_is_valid(world):
    status, document = await world.call("GET", "/v1/openapi.json")
    validate(document)
    assert status == 200
    assert [path for path in document["paths"] if not path.startswith(PATHS)] == ["/v1/openapi.json"]


async def test_each_route_takes_only_the_tokens_that_it_should(world, requests):
    async def answers(token):
        return {
            name: await world.call(token=token, **each)
            for name, each in requests.items()
            if name != "watch_contract" or token != reader
        }

    reader = (await world.token("read"))["token"]
    for token in (None, "wrong"):
        assert {status for status, _ in (await answers(token)).values()} == {401}
    statuses = {name: status for name, (status, _) in (await answers(reader)).items()}
    assert statuses == {name: 200 if name in READS else 403 for name in statuses}

    outsider = (await world.token("admin", atespace="elsewhere"))["token"]
    for name, (status, body) in (await answers(outsider)).items():
        if name in EVERYWHERE:
            assert status in (200, 204) and world.atespace not in str(body), name
        elif name != "open_link":
            assert (status, body["code"]) in [(403, "forbidden"), (404, "no_such_contract")], name
    for path in ("/v1/members", "/v1/capabilities", "/v1/contracts"):
        assert (await world.call("GET", path, outsider))[1]["items"] == []
    with refused("no_such_module"):
        await world.client.propose("path_planning", atespace="elsewhere", module="mine")


async def test_no_bad_value_in_a_body_makes_the_node_fail(world, requests):
    deep = json.loads("[" * 150 + "]" * 150)
    values = [
        None,
        True,
        -1,
        2**70,
        1e20,
        float("inf"),
        "",
        "a.>",
        "\0",
        "\ud800",
        "x" * 70_000,
        [],
        [{}],
        {"max_a": "\0"},
        deep,
    ]
    rng, statuses = random.Random(1), set()
    for name in (
        "probe_contract",
        "create_contract",
        "review_contract",
        "cancel_contract",
        "define_intent",
        "declare_capability",
        "admit_member",
    ):
        request = requests[name]
        for *path, last in places(request["json"]):
            for value in rng.sample(values, 5):
                body = holder = json.loads(json.dumps(request["json"]))
                for key in path:
                    holder = holder[key]
                holder[last] = value
                status, answer = await world.call(**request | {"json": body})
                assert status < 500, (name, path, last, answer)
                statuses.add(status)
    assert {200, 400} <= statuses
    assert (await world.client.propose("pipe", terms={"a": "\0"})).terms == {"a": "\0"}
    assert (await world.client.contracts(limit=1))[0].terms == {"a": "\ufffd"}


async def test_the_api_forwards_routes_streams_and_links(world):
    world.url = world.node.server
    world.client, sizes = world.client_for(world.node.token), []

    async def measure(message):
        sizes.append(len(message.data["picture"]))

    pipe = await world.piped(world.source(), world.sink(handler=measure))
    await pipe.send({"n": 1, "picture": "x" * 500_000})
    assert await until(lambda: sizes) == [500_000]
    with refused("too_large", "send it in parts"):
        await pipe.send({"picture": "x" * 600_000})
    assert await world.post(b"rubbish") == "malformed"
    assert (await world.call("GET", "/v1/members", None))[0] == 401
    with refused("no_such_contract"):
        await world.client.contract("ct-nothing")


async def test_payloads_and_secrets_stay_out_of_events_and_logs_but_a_sessions_ids_are_there(world, caplog):
    caplog.set_level(logging.DEBUG, "roost")
    token, key, secret = (await world.token("write"))["token"], new_key(), "a-patients-name"
    sink = world.sink(constraints={"max_dose": 5})
    pipe = await world.piped(world.source(key, token=token), sink)
    await pipe.send({"n": 1, "dose": secret})
    await pipe.send({"n": 2, secret: secret})
    await pipe.publish({secret: secret})
    await pipe.complete()
    pem = identity.private_pem(key).decode()
    status, problem = await world.call("PUT", f"/v1/members/{world.atespace}/careless", json={"public_key": pem})
    assert (status, sink.got) == (400, [2])

    events = [*await world.client.session_events(pipe.view.session_id), *await world.client.messages(pipe.id)]
    assert {"ContractEstablished", "ContractTerminated", "MessageSent"} <= {each.type for each in events}
    stored = await asyncio.to_thread(world.node.sql, "SELECT data::text FROM roost.events")
    log = world.node.log("contracts")
    everything = str([events, stored, problem, await world.client.drops(), log, world.node.log("api"), caplog.text])
    assert [each for each in (secret, token, world.node.token, pem.splitlines()[5]) if each in everything] == []
    lines = [json.loads(line) for line in log.splitlines() if pipe.view.session_id in line]
    logged = {(each["span_id"], each.get("causality_id", "")) for each in lines}
    assert {(each.span_id, each.causality_id) for each in events if each.type != "MessageSent"} <= logged
    assert any("outside_capability" in each["message"] for each in lines)
