"""The routes for workflows, with no workflows service. tests/workflows/test_http.py has those that need one."""

import asyncio
import base64
import json
from contextlib import ExitStack

import pytest

from roost.client import Client
from roost.errors import ConflictError
from roost.worker import Worker
from roost_domain.workflows.limits import MAX_PAYLOAD_BYTES
from tests.api.wire import refusal
from tests.api.workflow_routes import Routes, nested
from tests.cli.workflow_worker import Echo
from tests.projector.rig import unique
from tests.support.waiting import eventually


@pytest.fixture
def routes(rig, space):
    return Routes(rig, space)


@pytest.mark.parametrize("id", ["%2E", "%2E%2E", "%ff", "a%0Ab", "%00", "%E2%80%AE", "a" * 256], ids=lambda id: id[:9])
def test_a_path_that_cannot_hold_an_id_is_refused(routes, id):
    assert "printable characters" in refusal(routes.stack.api("GET", f"{routes.path}/{id}"), 400, "invalid")


@pytest.mark.parametrize(
    ("fields", "status", "code", "said"),
    [
        ({"workflowId": ""}, 400, "invalid", "workflowId: '' cannot be an id"),
        ({"workflowId": "a\x1b[2J"}, 400, "invalid", "printable characters"),
        ({"workflowId": 7}, 400, "invalid", "workflowId: "),
        ({"taskQueue": None}, 400, "invalid", "taskQueue: "),
        ({"input": [1]}, 400, "invalid", "input: not a known field"),
        ({"args": {"a": 1}}, 400, "invalid", "args: "),
        ({"args": [float("nan")]}, 400, "bad_payload", "cannot be stored as JSON"),
        ({"args": [nested(150)]}, 400, "bad_payload", "nested more than 100 deep"),
        ({"args": ["a" * MAX_PAYLOAD_BYTES]}, 413, "too_large", "pass a reference"),
        ({"signal": {"name": "add", "args": ["a" * MAX_PAYLOAD_BYTES]}}, 413, "too_large", "signal 'add'"),
        ({"runTimeoutSeconds": 0}, 400, "invalid", "runTimeoutSeconds: "),
        ({"executionTimeoutSeconds": 1e300}, 400, "invalid", "executionTimeoutSeconds: "),
        ({"cronSchedule": "0 0 31 2 *"}, 400, "invalid", "not a cron schedule"),
        ({"cronSchedule": "CRON_TZ=Mars/Base @daily"}, 400, "invalid", "not a cron schedule"),
        ({"idReusePolicy": "never"}, 400, "invalid", "'allow_after_failure'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_start_is_refused_with_its_cause_and_stores_nothing(routes, fields, status, code, said):
    assert said in refusal(routes.send_start("one", **fields), status, code)
    assert routes.items() == []


def test_a_run_id_reads_an_earlier_run_and_never_changes_a_later_one(routes):
    first = routes.start("one", requestId="first")
    assert routes.start("one", requestId="first") == first
    refusal(routes.send_start("one"), 409, "already_started")
    second = routes.start("one", idReusePolicy="terminate_open")
    earlier = f"?runId={first['runId']}"
    assert routes("one", f"/result{earlier}")["status"] == "Terminated"
    refusal(routes.send("one", f"/terminate{earlier}", {}), 409, "workflow_closed")
    assert (routes("one")["runId"], routes("one")["status"]) == (second["runId"], "Running")


def test_a_page_token_of_another_list_is_refused(routes):
    earlier = routes.start("one", signal={"name": "add"})["runId"]
    of_history = routes("one", "/history?limit=1")["nextPageToken"]
    later = routes.start("one", idReusePolicy="terminate_open")["runId"]
    forged = base64.urlsafe_b64encode(f'[{2**70}, "{earlier}"]'.encode()).decode()
    history = ["/one/history?pageToken=a", f"/one/history?runId={later}&pageToken={of_history}"]
    for path in (f"?pageToken={of_history}", f"?pageToken={forged}", *history):
        assert "pageToken" in refusal(routes.stack.api("GET", routes.path + path), 400, "invalid")


def test_lists_are_newest_first_filtered_and_paged(routes):
    for id in "abcde":
        routes.start(id, "Odd" if id in "ace" else "Even")
    routes("c", "/terminate", {})
    assert [len(page) for page in routes.pages("?limit=2")] == [2, 2, 1]
    assert routes.ids("limit=2") == routes.ids("stalled=false") == [*"edcba"]
    assert routes.ids("limit=1&workflowType=Odd&status=Running") == [*"ea"]
    assert routes.ids("status=Terminated") == ["c"]
    assert routes.ids("stalled=true") == []


def test_the_history_names_the_token_behind_each_change(routes):
    grant = {"name": unique("writer"), "roles": ["write"], "atespaces": [routes.atespace]}
    token = routes.stack.api("POST", "/v1/tokens", grant).json()["token"]
    routes.start("one")
    for action, body in (("/signal", {"name": "add"}), ("/cancel", {}), ("/terminate", {"reason": "enough"})):
        routes("one", action, body, token=token)
    by_it = [each["principal"] == grant["name"] for each in routes("one", "/history")["items"]]
    assert by_it == [False, True, True, True]
    assert routes("one", "/result")["failure"]["message"] == f"{grant['name']} terminated it: enough"


def test_a_page_of_large_events_ends_early(routes):
    routes.start("large")
    for number in range(4):
        routes("large", "/signal", {"name": "add", "args": [str(number) * (MAX_PAYLOAD_BYTES - 4)]})
    pages = list(routes.pages("/large/history?limit=100"))
    assert [event["data"]["args"][0][0] for page in pages for event in page if "args" in event["data"]] == [*"0123"]
    assert max(len(json.dumps(page)) for page in pages) < 7 * 2**20
    routes("large", "/terminate", {})
    assert routes.ids("status=Terminated") == ["large"]


def test_only_lists_need_postgres(rig, routes):
    with rig.without("postgres"):
        routes.start("one")
        routes("one", "/signal", {"name": "add", "args": [1]})
        assert [each["kind"] for each in routes("one")["problems"]] == ["no_worker"]
        assert routes("one", "/terminate", {})["status"] == "Terminated"
        assert len(routes("one", "/history")["items"]) == 3
        assert rig.api("GET", routes.path).status == 503
    assert routes.ids("status=Terminated") == ["one"]


def test_a_query_with_no_worker_says_so(routes):
    routes.start("one")
    assert "start a Worker" in refusal(routes.send("one", "/query", {"name": "item"}), 409, "no_worker")


def test_past_the_limit_on_open_runs_only_new_runs_are_refused(rig, routes):
    first = routes.start("one", requestId="first")
    with rig.without("api"), ExitStack() as exits:
        rig.start("workflows", "api", env={"ROOST_MAX_OPEN_WORKFLOWS": "1"})
        exits.callback(rig.stop, "api")
        exits.callback(rig.stop, "workflows")
        eventually(lambda: routes.send_start(unique("more")).status != 200)
        assert "ROOST_MAX_OPEN_WORKFLOWS" in refusal(routes.send_start("two"), 409, "too_many_workflows")
        assert routes.start("one", requestId="first") == first
        assert routes.start("one", signal={"name": "add"}) == first
        with pytest.raises(ConflictError, match="ROOST_MAX_OPEN_WORKFLOWS"):
            asyncio.run(start_eagerly(rig, routes.atespace))


async def start_eagerly(rig, atespace):
    async with (
        await Client.connect(rig.server, rig.token, atespace) as client,
        Worker(client, task_queue="eager", workflows=[Echo]),
    ):
        await client.start_workflow(Echo.run, id="eager", task_queue="eager", request_eager_start=True)
