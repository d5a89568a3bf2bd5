import asyncio
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from roost.client import Client
from roost_domain.errors import ConflictError
from tests.support.tasks import TaskHandle, counter, shell_task
from tests.support.waiting import eventually

AGENT = """
import itertools, json, os, random
from http.server import BaseHTTPRequestHandler, HTTPServer

numbers = itertools.count(1)

class Agent(BaseHTTPRequestHandler):
    def do_GET(self):
        print("heard", self.path, flush=True)
        with open("diary", "a+") as diary:
            diary.write(self.path)
            diary.seek(0)
            facts = {"count": next(numbers), "diary": diary.read()}
        body = json.dumps(facts | {"own": random.random(), "kernel": os.urandom(16).hex()}).encode()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)

HTTPServer(("0.0.0.0", int(os.environ["PORT"])), Agent).serve_forever()
"""


def fork(parent, name, **body):
    response = parent.stack.api("POST", f"{parent.path}/fork", {"name": name, **body})
    assert response.status == 201, response.text
    return TaskHandle(parent.stack, name, parent.atespace)


def refusal(parent, body, query="", **options):
    response = parent.stack.api("POST", f"{parent.path}/fork{query}", body, **options)
    return response.status, response.json().get("code")


def described(task):
    text = task.stack.ax("describe", "task", task.name, "-a", task.atespace).stdout
    return dict(re.findall(r"^(\w[\w ]*): +(.*)$", text, re.MULTILINE))


def test_a_fork_has_its_parents_past_and_a_future_of_its_own(stack, atespace):
    a = TaskHandle(stack, "a", atespace).apply(command=["python3", "-c", AGENT], debug=True)
    b = TaskHandle(stack, "b", atespace)
    a.get("/before")
    eventually(lambda: "heard /before" in a.logs())

    assert stack.ax("fork", "task", "a", "b", "-a", atespace).stdout == "task.ax.io/b forked from a\n"

    from_a, from_b = json.loads(a.get("/a")), json.loads(b.get("/b"))
    assert (from_a["count"], from_a["diary"]) == (2, "/before/a")
    assert (from_b["count"], from_b["diary"]) == (2, "/before/b")
    assert from_a["own"] == from_b["own"]
    assert from_a["kernel"] != from_b["kernel"]

    eventually(lambda: "heard /a" in a.logs() and "heard /b" in b.logs())
    assert re.findall("heard (.*)", a.logs()) == ["/before", "/a"]
    assert re.findall("heard (.*)", b.logs()) == ["/b"]
    for task in (a, b):
        seen = yaml.safe_load(task.sh("curl -sS $AX_METADATA_URL/metadata/v1alpha1/ax/task"))
        assert (seen["metadata"]["name"], seen["status"]["id"]) == (task.name, task.status["id"])
    assert a.status["id"] != b.status["id"]
    view = described(b)
    assert view["Forked From"] == "a"
    assert re.search(r"\(\d+[sm] ago\)$", view["Snapshot"])

    (requested,) = (event for event in a.events() if event["type"] == "ForkRequested")
    first = b.events()[0]
    assert (first["type"], first["causality_id"]) == ("TaskCreated", requested["span_id"])
    assert first["principal"] == requested["principal"]
    assert {event["session_id"] for event in a.events() + b.events()} == {a.status["sessionId"]}

    a.delete()
    b.act("suspend")
    assert json.loads(b.get("/alone"))["diary"] == "/before/b/alone"


def test_a_suspended_task_is_forked_without_waking_and_labels_are_copied_or_given(stack, atespace):
    parent = counter(stack, "parent", atespace)
    assert parent.count() == 1
    manifest = stack.api("GET", parent.path).json()
    manifest["metadata"]["labels"] = {"team": "red"}
    assert stack.api("PUT", parent.path, manifest).status == 200
    parent.act("suspend?hold=true")

    async def fork_twice():
        async with await Client.connect(stack.server, stack.token, atespace) as client:
            copies = [await client.fork_task("parent", "same"), await client.fork_task("parent", "bare", labels={})]
            with pytest.raises(ConflictError, match="choose another name"):
                await client.fork_task("parent", "same")
            return copies

    same, bare = asyncio.run(fork_twice())
    assert (same.metadata.labels, bare.metadata.labels, same.status.forked_from) == ({"team": "red"}, {}, "parent")
    assert parent.status["phase"] == "Suspended"
    assert parent.event_types()[-3:] == ["ActorReleased", "ForkRequested", "ForkRequested"]
    parent.delete()
    assert [TaskHandle(stack, name, atespace).count() for name in ("same", "same", "bare")] == [2, 3, 2]


def test_a_sleeping_task_and_a_fork_of_it_can_be_forked_by_several_at_once(stack, atespace):
    parent = counter(stack, "parent", atespace, idle={"freezeAfter": "0.2s", "sleepAfter": "0.5s"})
    assert parent.count() == 1
    eventually(lambda: parent.status["tier"] in ("asleep", "elsewhere"))
    child = fork(parent, "child")
    assert child.count() == 2
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda name: refusal(child, {"name": name}), ["one", "two", "two"]))
    assert (answers[0], sorted(answers[1:])) == ((201, None), [(201, None), (409, "already_exists")])
    assert [TaskHandle(stack, name, atespace).count() for name in ("one", "two", "parent")] == [3, 3, 2]


def test_a_batch_command_goes_on_in_its_fork_and_a_finished_one_does_not_run_again(stack, atespace):
    script = "echo began >>runs; echo waiting; until [ -s code ]; do sleep 0.3; done; echo ending; exit $(cat code)"
    parent = shell_task(stack, script, "parent", atespace)
    eventually(lambda: "waiting" in parent.logs())
    midway = fork(parent, "midway")
    midway.sh("echo 3 >code")
    assert midway.wait(phase="Failed")["exitCode"] == 3
    assert (midway.logs(), parent.status["phase"]) == ("ending\n", "Running")
    parent.sh("echo 0 >code")
    parent.wait(phase="Completed")

    finished = fork(parent, "finished")
    assert finished.sh("cat runs code") == "began\n0"
    assert (finished.status["phase"], finished.status["exitCode"], finished.logs()) == ("Completed", 0, "")


def test_a_fork_of_a_task_that_waits_for_an_alarm_waits_for_the_same_time(stack, atespace):
    script = 'curl -sS -X POST "$AX_METADATA_URL/metadata/v1alpha1/ax/sleep?for=1h"'
    parent = shell_task(stack, script, "parent", atespace)
    wake_at = eventually(lambda: parent.status.get("wakeAt"))
    copy = fork(parent, "copy")
    assert eventually(lambda: copy.status.get("wakeAt")) == wake_at
    assert described(copy)["Wakes At"] == wake_at


def test_a_fork_that_cannot_be_is_refused_and_leaves_nothing(stack, atespace):
    parent, unstarted = counter(stack, "parent", atespace), counter(stack, "unstarted", atespace, suspend=True)
    assert parent.count() == 1
    grant = {"name": atespace, "roles": ["read"], "atespaces": [atespace]}
    reader = stack.api("POST", "/v1/tokens", grant).json()["token"]

    assert refusal(parent, {"name": "copy"}, token=reader) == (403, "forbidden")
    assert refusal(TaskHandle(stack, "absent", atespace), {"name": "parent"}) == (404, "not_found")
    assert refusal(unstarted, {"name": "copy"}) == (409, "not_started")
    for name in ("parent", "unstarted"):
        assert refusal(parent, {"name": name}) == (409, "already_exists")
    for body in ({}, {"name": "Not.a.name"}, {"name": "copy", "atespace": "b"}, {"name": "copy", "labels": {"": ""}}):
        assert refusal(parent, body) == (400, "invalid")
    for words, complaint in ((["parent"], "COPY"), (["task", "parent", "x", "y"], "exactly one task")):
        done = stack.ax("fork", *words, "-a", atespace, check=False)
        assert done.returncode == 1 and complaint in done.stderr
    assert "ForkRequested" not in parent.event_types() + unstarted.event_types()

    late = stack.api("POST", f"{parent.path}/fork?timeoutSeconds=0", {"name": "copy"})
    assert late.status == 504 and "no copy was made" in late.json()["detail"]
    eventually(lambda: "SnapshotStored" in parent.event_types())
    assert stack.api("GET", TaskHandle(stack, "copy", atespace).path).status == 404
    assert parent.count() == 2
    assert stack.api("DELETE", f"/v1/tokens/{atespace}").status == 204
