"""Any one process may be killed at any point."""

import asyncio
import http.client
import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import nats
import pytest

from tests.support.nats_server import subscribe
from tests.support.tasks import COUNTER, SLEEP, TaskHandle, counter, shell_task
from tests.support.waiting import eventually

# Every commit of apply, suspend, wake and delete but the last, with how often it has come by then.
POINTS = [
    ("TaskCreated", 1),
    ("ActorClaimed", 1),
    ("ActorStarted", 1),
    ("SuspendRequested", 1),
    ("ActorCheckpointed", 1),
    ("ActorReleased", 1),
    ("ActorClaimed", 2),
    ("ActorStarted", 2),
    ("DeletionRequested", 1),
    ("ActorReleased", 2),
]
OTHER_VICTIMS = {
    "nats": POINTS[1::3],
    "controller": [POINTS[0], POINTS[1], POINTS[8], POINTS[9]],
    "api": [POINTS[0], POINTS[3], POINTS[8]],
    "router": [POINTS[1], POINTS[6], POINTS[7]],
    "projector": [POINTS[0], POINTS[9]],
    "postgres": [POINTS[0], POINTS[8]],
}


@contextmanager
def killing_at(stack, victim, name, event, nth):
    """Kill a process the moment that the log stores a certain event of a task."""
    listening, pid = threading.Event(), stack.pid(victim)

    async def watch():
        connection = await nats.connect(stack.service_env["ROOST_NATS_URL"])
        commits = await subscribe(connection, f"roost.log.task.default.{name}.*")
        listening.set()
        seen = 0
        while seen < nth:
            commit = json.loads((await commits.next_msg(120)).data)
            seen += sum(each["type"] == event for each in commit["events"])
        await asyncio.sleep(0.002)  # The subscription hears of a commit just before it is on disk.
        assert stack.kill(victim) == pid
        with suppress(OSError, RuntimeError, nats.errors.Error):
            await connection.close()

    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(asyncio.run, watch())
        assert listening.wait(60)
        yield
        watching.result()


def acknowledged(call):
    """Repeat a call, as a client would, until it gets a definite answer."""

    def attempt():
        try:
            response = call()
        except (OSError, http.client.HTTPException):
            return None
        return response if response.status < 500 else None

    return eventually(attempt)


def live_through(task):
    """Returns the counts that were answered, and how many requests were sent."""
    stack, sent, counts = task.stack, 0, []

    def request():
        nonlocal sent
        sent += 1
        assert len(task.sandboxes()) <= 1
        return stack.request(task.actor)

    manifest = {"metadata": {"name": task.name}, "spec": {"command": COUNTER}}
    assert acknowledged(lambda: stack.api("PUT", task.path, manifest)).status in (200, 201)
    counts.append(int(acknowledged(request).text))
    assert acknowledged(lambda: stack.api("POST", f"{task.path}/suspend")).json()["status"]["phase"] == "Suspended"
    counts.append(int(acknowledged(request).text))
    status = acknowledged(lambda: stack.api("GET", task.path)).json()["status"]
    assert "StatePreserved" not in [each["type"] for each in status["conditions"]], status
    assert acknowledged(lambda: stack.api("DELETE", task.path)).status in (202, 404)
    eventually(lambda: acknowledged(lambda: stack.api("GET", task.path)).status == 404)
    return counts, sent


def in_turns():
    """The worker's kills lie between the others', since the supervisor holds back what dies again within 5 s."""
    others = [(victim, point) for victim, points in OTHER_VICTIMS.items() for point in points]
    for number, point in enumerate(POINTS):
        yield "worker-0", *point
        yield from ((victim, *at) for victim, at in others[number :: len(POINTS)])


@pytest.mark.parametrize(("victim", "event", "nth"), list(in_turns()))
def test_a_kill_at_any_commit_settles_without_help_or_loss(file_stack, victim, event, nth):
    stack = file_stack(slots=2)
    task = TaskHandle(stack, f"{victim}-{event.lower()}-{nth}")
    with killing_at(stack, victim, task.name, event, nth):
        (first, second), sent = live_through(task)
    # A request whose answer was lost may have counted, but none counts twice and the count never goes back.
    assert 0 < first < second <= sent
    stack.wait_healthy()
    eventually(lambda: task.sandboxes() == [])
    assert acknowledged(lambda: stack.api("GET", "/v1/tasks")).json()["items"] == []


def test_a_killed_worker_saves_what_it_left_running(file_stack):
    stack = file_stack(slots=2)
    task = counter(stack)
    assert task.count() == 1
    stack.kill("worker-0")
    assert task.count() == 2
    assert task.condition("StatePreserved") is None


def test_down_and_up_keep_memory_and_alarms(file_stack):
    stack = file_stack(slots=2)
    running, suspended = counter(stack, "running"), counter(stack, "suspended")
    assert (running.count(), suspended.count()) == (1, 1)
    suspended.act("suspend")
    napper = shell_task(stack, f"{SLEEP}?until=$(date -Iseconds -d '15 seconds')", "napper")
    eventually(lambda: "ActorReleased" in napper.event_types())
    stack.down()
    stack.up()
    running.wait(reason="TaskRunning")
    assert suspended.status["phase"] == "Suspended"
    assert (running.count(), suspended.count()) == (2, 2)
    suspended.delete()
    napper.wait(phase="Completed")
    assert napper.logs() == "awake\n"


def test_controllers_share_the_work_and_pick_up_what_came_while_they_were_down(file_stack, cleanup):
    stack = file_stack(slots=2)
    stack.kill("controller", signal.SIGSTOP)
    cleanup.callback(stack.kill, "controller", signal.SIGCONT)
    tasks = [shell_task(stack, "exec sleep 1000", f"task-{number}") for number in range(3)]
    assert {task.status["phase"] for task in tasks} == {"Pending"}

    for number in range(2):
        log = cleanup.enter_context(stack.layout.log(f"replica-{number}").open("w"))
        command = [sys.executable, "-c", "from roost_controller.service import main; main()"]
        replica = subprocess.Popen(command, env=stack.environment() | stack.service_env, stderr=log)
        cleanup.callback(replica.wait, 30)
        cleanup.callback(replica.terminate)

    eventually(lambda: sum("worker" in task.status for task in tasks) == 2)
    waiting, *running = sorted(tasks, key=lambda task: "worker" in task.status)
    for task in running:
        task.ready()
    waiting.wait(phase="Pending", reason="WaitingForSlot")
    running[0].delete()
    waiting.ready()
    assert waiting.event_types().count("ActorClaimed") == 1
