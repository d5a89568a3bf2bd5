"""Draining and scaling on real stacks. A stack is slow to start, so each test is a story."""

import json
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from prometheus_client.parser import text_string_to_metric_families

from roost_cli.operator.stack.state import State
from tests.support.tasks import counter, shell_task
from tests.support.waiting import eventually

QUICK = {"ROOST_SCALE_DOWN_SECONDS": "2", "ROOST_SPARES": "0"}


def apply_pool(stack, name, **spec):
    pool = {"apiVersion": "ax.io/v1alpha1", "kind": "WorkerPool", "metadata": {"name": name}, "spec": spec}
    return stack.ax("apply", "-f", "-", input=json.dumps(pool))


def states(stack):
    return {each["name"]: each["state"] for each in stack.api("GET", "/v1/workers").json()["items"]}


def processes(stack):
    return {each.name: each.process for each in State.load(stack.layout).members if each.name.startswith("worker")}


def wanted(stack):
    with urllib.request.urlopen(f"http://127.0.0.1:{stack.port + 9}/metrics", timeout=60) as response:
        families = text_string_to_metric_families(response.read().decode())
    (family,) = (each for each in families if each.name == "roost_pool_wanted_workers")
    return {each.labels["pool"]: each.value for each in family.samples}


def test_a_drain_moves_tasks_without_loss_and_says_what_stands_in_its_way(new_stack):
    stack = new_stack(workers=2, slots=2, env=QUICK)
    task = counter(stack, atespace="red")
    assert task.count() == 1
    first = task.status["worker"]
    (second,) = {"worker-0", "worker-1"} - {first}
    eventually(lambda: wanted(stack) == {"": 1})

    heading, *rows = (line.split() for line in stack.ax("get", "workers").stdout.splitlines())
    assert heading == ["NAME", "IP", "SLOTS", "USED", "FROZEN", "STATE", "LABELS"]
    assert {row[0]: (row[3], row[5]) for row in rows} == {first: ("1", "Ready"), second: ("0", "Ready")}
    page = stack.api("GET", "/v1/workers?limit=1").json()
    rest = stack.api("GET", f"/v1/workers?limit=1&pageToken={page['nextPageToken']}").json()
    assert [each["name"] for each in page["items"] + rest["items"]] == ["worker-0", "worker-1"]
    assert "nextPageToken" not in rest
    (actor,) = json.loads(stack.ax("top", "-A", "-o", "json").stdout)["actors"]
    assert (actor["name"], actor["worker"]) == ("counter", first) and actor["memoryBytes"] > 2**20
    assert "counter" in stack.ax("top", "-a", "red").stdout and "counter" not in stack.ax("top").stdout
    outsider = stack.new_token(["admin"], ["blue"])["token"]
    assert stack.api("GET", "/v1/top", token=outsider).json()["actors"] == []
    assert stack.api("POST", f"/v1/workers/{first}/drain", token=outsider).status == 403

    unknown = stack.roost("drain", "worker-7", check=False)
    assert unknown.returncode == 1 and "these are: worker-0, worker-1" in unknown.stderr
    with stack.small_snapshot_disk(first):
        refused = stack.roost("drain", first, check=False)
        assert refused.returncode == 1 and "could not save red/counter" in refused.stderr
        assert stack.api("GET", f"/v1/workers/{first}").json()["unsaved"] == ["red/counter"]
        assert stack.api("GET", f"/v1/workers/{first}", token=outsider).json()["unsaved"] == []
    assert "Warning" not in stack.roost("drain", first).stderr
    assert states(stack) == {first: "Drained", second: "Ready"}
    assert (task.count(), task.status["worker"]) == (2, second)

    assert "Warning: no other worker" in stack.roost("drain", second).stderr
    with ThreadPoolExecutor() as threads:
        parked = [threads.submit(task.count) for _ in range(2)]
        eventually(lambda: stack.api("GET", "/v1/top").json()["parked"] == {"actors": 1, "requests": 2})
        stack.roost("drain", first, "--undo")
        assert sorted(each.result() for each in parked) == [3, 4]
    assert task.status["worker"] == first


def test_pools_grow_for_what_waits_and_shrink_without_losing_a_count(new_stack):
    stack = new_stack(workers=1, slots=1, env=QUICK)
    original = processes(stack)
    batch = shell_task(stack, "sleep 1000", "batch").ready()  # It never gives up its slot.
    task = counter(stack, idle={"freezeAfter": "never"})
    with ThreadPoolExecutor() as threads:
        parked = threads.submit(task.count)
        eventually(lambda: stack.api("GET", "/v1/top").json()["parked"] == {"actors": 1, "requests": 1})
        created = apply_pool(stack, "main", maxWorkers=3, targetUtilization=1)
        assert created.stdout == "workerpool.ax.io/main created\n"
        assert parked.result() == 1
    assert (task.status["worker"], wanted(stack)) == ("worker-1", {"main": 2})
    assert original.items() <= processes(stack).items()
    assert stack.ax("get", "workerpools").stdout.split()[9:16] == ["main", "default", "1", "3", "100%", "2", "2"]
    printed = stack.ax("get", "workerpool", "main").stdout
    assert stack.ax("apply", "-f", "-", input=printed).stdout == "workerpool.ax.io/main unchanged\n"
    assert "WorkerPoolCreated" in stack.ax("describe", "workerpool", "main").stdout

    batch.delete()
    eventually(lambda: processes(stack).keys() == {"worker-1"})
    assert task.count() == 2

    # From zero, on the port of the worker that was drained and stopped.
    added = apply_pool(stack, "gpu", minWorkers=0, maxWorkers=6, workerLabels={"gpu": "yes"})
    assert "runs at most 7" in added.stderr
    picky = counter(stack, "picky", workerSelector={"gpu": "yes"}, idle={"freezeAfter": "never"})
    assert picky.count() == 1
    (labelled,) = stack.api("GET", "/v1/workers?labelSelector=gpu").json()["items"]
    assert (labelled["name"], labelled["labels"]) == (picky.status["worker"], {"gpu": "yes"})

    # The next supervisor saves the tasks of scaled workers, and brings those workers back with their labels.
    stack.kill("supervisor")
    stack.up()
    assert processes(stack).keys() == {"worker-0", "worker-1"}
    assert picky.count() == 2
    picky.delete()
    assert task.count() == 3

    # Without pools it is --workers 1 again, but a worker that cannot save its task stays.
    assert task.status["worker"] == "worker-1"
    with stack.small_snapshot_disk("worker-1"):
        kept = processes(stack)["worker-1"]
        stack.ax("delete", "workerpool", "main", "gpu")
        eventually(lambda: "drain of worker-1 failed" in stack.log("supervisor"))
        eventually(lambda: states(stack) == {"worker-0": "Ready", "worker-1": "Ready"})
        assert (task.count(), processes(stack)["worker-1"]) == (4, kept)
    eventually(lambda: processes(stack).keys() == {"worker-0"})
    assert (task.count(), task.status["worker"]) == (5, "worker-0")
    assert stack.api("GET", "/v1/workers/worker-0").json()["labels"] == {}
