"""The router of a real stack, in front of real sandboxes."""

import http.client
import random
import re
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import aiohttp
import pytest

from tests.router.wires import Wire
from tests.support.waiting import eventually

APP = Path(__file__).with_name("app.py").read_text()
ROUTER = 2


def path_of(actor):
    return "/v1/atespaces/{}/tasks/{}".format(*actor.split("/"))


def apply(stack, atespace, name="app", **spec):
    task = {"metadata": {"name": name, "atespace": atespace}, "spec": {"command": ["python3", "-c", APP]} | spec}
    applied = stack.api("PUT", path_of(actor := f"{atespace}/{name}"), task)
    assert applied.status == 201, applied.text
    return actor


def act(stack, actor, action):
    done = stack.api("POST", f"{path_of(actor)}/{action}")
    assert done.status == 200, done.text


def refusal(response):
    assert response.json()["code"] == response.headers["Roost-Error"]
    return response.status, response.headers["Roost-Error"]


def routing(stack, actor):
    return {"ate-target-actor": actor, "Roost-Token": stack.token}


def begin(stack, actor, line, *fields):
    head = [f"{line} HTTP/1.1", "Host: h", *map(": ".join, routing(stack, actor).items()), *fields, "", ""]
    return closing(Wire(socket.create_connection(("127.0.0.1", stack.port + ROUTER))).send("\r\n".join(head).encode()))


@pytest.fixture(scope="module")
def app(stack):
    """One task for the tests that leave it running."""
    atespace = f"router-{uuid.uuid4().hex[:10]}"
    actor = apply(stack, atespace)
    assert stack.request(actor, "/count").status == 200
    yield actor
    stack.empty(atespace)


@pytest.fixture
def new_token(stack, cleanup):
    def make(role, atespace):
        grant = {"name": f"router-{uuid.uuid4().hex[:10]}", "roles": [role], "atespaces": [atespace]}
        cleanup.callback(stack.api, "DELETE", f"/v1/tokens/{grant['name']}")
        return stack.api("POST", "/v1/tokens", grant).json()["token"]

    return make


def test_a_request_waits_until_the_port_listens(stack, atespace):
    actor = apply(stack, atespace, env=[{"name": "LISTEN_AFTER", "value": "2"}])
    assert stack.request(actor, "/count").text == "1"


def test_a_burst_of_requests_wakes_a_suspended_task_once_with_its_memory(stack, app):
    before = int(stack.request(app, "/count").text)
    act(stack, app, "suspend")
    with ThreadPoolExecutor(8) as threads:
        counts = sorted(threads.map(lambda _: int(stack.request(app, "/count").text), range(8)))
    assert counts == list(range(before + 1, before + 9))
    assert stack.api("GET", path_of(app)).json()["status"]["phase"] == "Running"


def test_a_held_task_is_refused_until_it_is_resumed(stack, app):
    before = int(stack.request(app, "/count").text)
    act(stack, app, "suspend?hold=true")
    try:
        assert refusal(stack.request(app, "/count")) == (409, "held")
        assert stack.api("GET", path_of(app)).json()["status"]["phase"] == "Suspended"
    finally:
        act(stack, app, "resume")
    assert stack.request(app, "/count").text == str(before + 1)


def test_only_those_who_may_call_a_task_learn_whether_it_exists(stack, app, new_token):
    atespace = app.partition("/")[0]
    refused = {
        None: (401, "unauthenticated"),
        "wrong": (401, "unauthenticated"),
        new_token("read", atespace): (403, "forbidden"),
        new_token("write", "another"): (403, "forbidden"),
    }
    for token, expected in refused.items():
        for actor in (app, f"{atespace}/missing"):
            assert refusal(stack.request(actor, "/count", headers={"Roost-Token": token})) == expected
    allowed = {"Roost-Token": new_token("write", atespace)}
    assert stack.request(app, "/count", headers=allowed).status == 200
    for actor in (f"{atespace}/missing", "malformed", None):
        assert refusal(stack.request(actor, headers=allowed)) == (404, "not_found")
    assert stack.token not in stack.log("router")


def test_the_task_gets_its_own_authorization_and_the_trace_but_no_roost_token(stack, app):
    trace, parent = uuid.uuid4().hex, "1" * 16
    sent = {"Authorization": "Bearer own", "traceparent": f"00-{trace}-{parent}-01"}
    response = stack.request(app, "/headers", headers=sent)
    assert stack.token not in response.text and "Roost-Error" not in response.headers
    assert response.json()["authorization"] == "Bearer own"
    assert re.fullmatch(f"00-{trace}-(?!{parent})[0-9a-f]{{16}}-01", response.json()["traceparent"])


def test_port_80_serves_metadata_and_the_runners_port_is_closed(stack, app):
    metadata = stack.request(app, "/metadata/v1alpha1/ax/task", headers={"ate-target-port": "80"})
    assert metadata.status == 200 and app.partition("/")[0] in metadata.text
    assert refusal(stack.request(app, headers={"ate-target-port": "1023"})) == (403, "port_not_allowed")


def test_a_large_body_streams_in_and_out_at_once(stack, app):
    data = random.Random(1).randbytes(2**24)
    with ThreadPoolExecutor() as threads, begin(stack, app, "POST /", f"Content-Length: {len(data)}") as client:
        threads.submit(client.send, data)
        assert client.message()[1] == data


def test_a_task_can_refuse_an_upload_before_reading_it(stack, app):
    response = stack.request(app, "/refuse", "POST", bytes(2**24))
    assert (response.status, response.text) == (413, "too large")


def test_a_response_that_is_cut_short_is_an_error(stack, app):
    with pytest.raises((ConnectionResetError, http.client.IncompleteRead)):
        stack.request(app, "/cut")


def test_an_event_arrives_while_the_stream_is_open(stack, app):
    with begin(stack, app, "GET /events") as client:
        assert client.head().get("content-type") == "text/event-stream"
        assert client.chunk() == b"data: first\n\n"
        stack.request(app, "/next")
        assert client.chunks() == b"data: second\n\n"


def test_a_stream_that_is_cut_from_outside_does_not_look_complete(stack, atespace):
    actor = apply(stack, atespace)
    with begin(stack, actor, "GET /events") as client:
        client.head()
        assert client.chunk() == b"data: first\n\n"
        stack.api("DELETE", path_of(actor))
        with pytest.raises(ConnectionResetError):
            client.chunk()


async def test_a_websocket_talks_and_closes_cleanly(stack, app):
    async with aiohttp.ClientSession(headers=routing(stack, app)) as session:
        websocket = await session.ws_connect(f"{stack.router}/shout")
        for word in ("hello", "again"):
            await websocket.send_str(word)
            assert await websocket.receive_str(timeout=30) == word.upper()
        await websocket.close()
        assert websocket.close_code == 1000


def test_a_client_that_leaves_gives_up_its_place_in_the_parking_lot(stack, atespace):
    actor = apply(stack, atespace, workerSelector={"no": "such-worker"})
    with begin(stack, actor, "GET /count"):
        eventually(lambda: stack.metrics("router")["roost_parked_requests"] == 1)
    # Sooner than the lot would give up by itself.
    eventually(lambda: stack.metrics("router")["roost_parked_requests"] == 0, timeout=15)
    assert stack.metrics("router")["roost_router_requests_in_flight"] == 0
