"""Actors move between workers."""

import signal
from concurrent.futures import ThreadPoolExecutor

from tests.support.tasks import COUNTER, TaskHandle, counter, limits
from tests.support.waiting import eventually

NODE = "let n = 0; require('http').createServer((_, response) => response.end(`${++n}`)).listen(process.env.PORT)"
# The count lives in the shell. Python only carries requests to it.
SHELL = """
mkfifo asked told
python3 -c '
import http.server
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        open("asked", "w").write("\\n")
        body = open("told", "rb").read()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)
http.server.HTTPServer(("", 8080), Handler).serve_forever()' &
n=0
while read _ < asked; do echo $((n += 1)) > told; done
"""
WORKLOADS = {"python": COUNTER, "node": ["node", "-e", NODE], "shell": ["bash", "-c", SHELL]}
TWO_WORKERS = {"workers": 2, "slots": 3, "env": {"ROOST_WORKER_LABELS": '{"zone": "a"}'}}


def drain(stack, worker):
    assert stack.api("POST", f"/v1/workers/{worker}/drain").status < 300


def undrain(stack, worker):
    assert stack.api("POST", f"/v1/workers/{worker}/undrain").status < 300


def test_python_node_and_shell_move_under_load_without_loss(file_stack):
    stack = file_stack(**TWO_WORKERS)
    drain(stack, "worker-1")
    tasks = [TaskHandle(stack, name).apply(command=command) for name, command in WORKLOADS.items()]
    batch = TaskHandle(stack, "batch").apply(command=["sh", "-c", "echo began; exec sleep 1000"]).ready()
    assert [task.count() for task in tasks] == [1, 1, 1]
    undrain(stack, "worker-1")

    with ThreadPoolExecutor() as pool:
        draining = pool.submit(stack.roost, "drain", "worker-0")
        count = 1
        while not draining.done() or count < 4:
            count += 1
            assert [task.count() for task in tasks] == [count] * 3
        draining.result()

    batch.wait(worker="worker-1", tier="running")
    assert eventually(batch.logs) == "began\n"
    for task in (*tasks, batch):
        assert task.status.get("worker") != "worker-0" and task.condition("StatePreserved") is None
    undrain(stack, "worker-0")


def test_placement_prefers_the_snapshots_worker_and_respects_requests_and_selectors(file_stack):
    stack = file_stack(**TWO_WORKERS)
    tasks = [counter(stack, name, workerSelector={"zone": "a"}).ready() for name in "ab"]
    homes = [task.status["worker"] for task in tasks]
    assert sorted(homes) == ["worker-0", "worker-1"]
    for task in tasks:
        task.act("suspend")
    for task, home in reversed(list(zip(tasks, homes, strict=True))):
        assert (task.count(), task.status["worker"]) == (1, home)
        task.act("suspend")

    elsewhere = counter(stack, "elsewhere", workerSelector={"zone": "b"})
    huge = counter(stack, "huge", resources={"requests": {"memory": "3Ti"}} | limits(memory="3Ti"))
    for task, why in ((elsewhere, "workerSelector"), (huge, "requests")):
        task.wait(phase="Pending", reason="WaitingForSlot")
        assert why in task.condition()["message"]


def test_a_worker_that_is_cut_off_loses_its_actor_and_never_serves_the_stale_copy(file_stack):
    stack = file_stack(**TWO_WORKERS)
    task = counter(stack)
    assert (task.count(), task.count()) == (1, 2)
    # A fork takes a snapshot that the task runs on after, as a periodic one does, but at a known count.
    assert stack.api("POST", f"{task.path}/fork", {"name": "copy"}).status == 201
    TaskHandle(stack, "copy").delete()
    assert (task.count(), task.count()) == (3, 4)
    old = task.status["worker"]
    stale = stack.kill(old, signal.SIGSTOP)
    try:
        assert task.count() == 3
        assert task.status["worker"] != old
        message = task.condition("StatePreserved")["message"]
        assert old in message and "went back" in message
    finally:
        stack.kill(old, signal.SIGCONT)
    assert [task.count() for _ in range(3)] == [4, 5, 6]
    eventually(lambda: stack.pid(old) != stale and len(task.sandboxes()) == 1)
    stack.wait_healthy()
    assert task.count() == 7


def test_periodic_snapshots_cut_no_request_and_skip_a_frozen_actor(file_stack):
    stack = file_stack(env={"ROOST_SNAPSHOT_SECONDS": "0.5"})
    task = counter(stack, idle={"freezeAfter": "1s"})

    def snapshots(of=task):
        return of.event_types().count("SnapshotStored")

    count = 0
    while snapshots() < 3:
        for _ in range(10):
            assert task.count() == (count := count + 1)
    task.wait(tier="frozen")
    # Another actor's snapshots show that the time for more has come and gone.
    clock = TaskHandle(stack, "clock").apply(command=["sleep", "1000"])
    eventually(lambda: snapshots(clock) >= 2)
    before = snapshots()
    eventually(lambda: snapshots(clock) >= 5)
    assert snapshots() == before
