"""Tasks that sleep by themselves."""

import pytest

from tests.support.tasks import COUNTER, SLEEP, TaskHandle, counter, limits, shell_task, wait_for_golden
from tests.support.waiting import eventually

FREEZES = {"freezeAfter": "0.5s"}


def starts(stack):
    metrics = stack.metrics("worker-0")
    return {step: metrics.get(f'roost_snapshot_seconds_count{{step="{step}"}}', 0) for step in ("restore", "boot")}


def test_an_idle_server_freezes_then_sleeps_and_stays_running_and_ready(stack, atespace):
    task = counter(stack, atespace=atespace, idle=FREEZES)
    assert task.count() == 1
    since = task.condition()["lastTransitionTime"]
    task.wait(tier="frozen", phase="Running", reason="TaskRunning")
    assert task.count() == 2
    counter(stack, atespace=atespace, idle=FREEZES | {"sleepAfter": "1s"})
    task.wait(tier="elsewhere", phase="Running", reason="TaskRunning", worker=None)
    assert task.sandboxes() == []
    assert task.count() == 3
    assert task.condition()["lastTransitionTime"] == since
    assert {"ActorFrozen", "ActorThawed"} <= set(task.event_types())

    counter(stack, atespace=atespace, idle=FREEZES)
    assert task.count() == 4
    task.wait(tier="frozen")
    assert task.act("suspend")["phase"] == "Suspended"
    assert task.count() == 5
    task.wait(tier="frozen")
    task.delete()


@pytest.mark.parametrize("work", ["sh -c 'while :; do :; done'", "dd if=/dev/urandom of=/dev/null bs=16M"])
def test_a_server_that_computes_between_requests_is_not_idle_even_if_only_in_system_calls(stack, atespace, work):
    busy = f"timeout 5 {work}; echo done"
    task = TaskHandle(stack, "busy", atespace).apply(
        command=["sh", "-c", f'({busy}) & exec "$@"', "-", *COUNTER], idle={"freezeAfter": "2s"}
    )
    task.wait(tier="frozen")
    eventually(lambda: "done" in task.logs())  # Frozen too soon, it would never say so.


def test_other_work_puts_off_a_nap_but_not_for_ever(stack, atespace):
    work = "timeout 2 sh -c 'while :; do :; done'; echo done; while :; do :; done"
    task = shell_task(stack, f"{SLEEP}?for=1h & {work}", atespace=atespace, resources=limits(cpu="200m"))
    task.wait(tier="elsewhere")
    assert task.logs() == "done\n"


def test_the_longest_idle_is_evicted_and_a_batch_command_never_is(file_stack):
    stack = file_stack(slots=3)
    batch = shell_task(stack, "until [ -e go ]; do sleep 1; done; echo finished", "batch").ready()
    first, second = (counter(stack, name, idle={"freezeAfter": "0.5s"}) for name in ("first", "second"))
    for task in (second, first, second):
        task.count()
        task.wait(tier="frozen")
    parked = counter(stack, "parked", suspend=True)
    assert (parked.status["phase"], "ActorClaimed" in parked.event_types()) == ("Suspended", False)

    assert parked.count() == 1
    first.wait(tier="elsewhere", phase="Running", reason="TaskRunning")
    assert (second.status["tier"], batch.status["tier"]) == ("frozen", "running")
    assert first.count() == 2

    # Batch commands take the servers' slots, and then queue.
    others = [shell_task(stack, "exec sleep 1000", f"other-{number}").ready() for number in range(2)]
    last = shell_task(stack, "echo ran", "last")
    last.wait(phase="Pending", reason="WaitingForSlot")
    assert [task.status["tier"] for task in (batch, *others)] == ["running"] * 3
    batch.sh("touch go")
    last.wait(phase="Completed")
    batch.wait(phase="Completed", tier="elsewhere")
    assert batch.logs() == "finished\n"
    assert (first.count(), second.count(), parked.count()) == (3, 3, 2)


def test_a_command_that_has_stopped_listening_is_not_stranded(stack, atespace):
    script = "import socket, time\ns = socket.create_server(('', 8080)); time.sleep(1); s.close(); time.sleep(11)"
    task = TaskHandle(stack, "once", atespace).apply(command=["python3", "-c", script])
    task.wait(phase="Completed")
    assert "ActorFrozen" not in task.event_types()


def test_a_task_asks_to_sleep_and_is_woken_at_its_time(stack, atespace):
    task = shell_task(
        stack, f"{SLEEP}?for=soon; a=$(date +%s); {SLEEP}?for=10s; echo $(($(date +%s) - a))", atespace=atespace
    )
    visited = shell_task(stack, f"{SLEEP}?for=1h", "visited", atespace)
    wake_at = visited.wait(tier="elsewhere", phase="Running", reason="TaskRunning")["wakeAt"]
    assert visited.sandboxes() == []
    # A visit wakes it early. It goes back to sleep, until the same time.
    assert visited.sh("pgrep -c curl") == "1"
    visited.wait(tier="elsewhere", wakeAt=wake_at)
    task.wait(phase="Completed")
    refusal, answer, seconds = task.logs().splitlines()
    assert ("not a duration" in refusal, answer, int(seconds) >= 10) == (True, "awake", True)
    assert task.event_types().count("AlarmRang") == 1


def test_tasks_from_one_golden_snapshot_have_their_own_identity_environment_and_randomness(file_stack):
    stack = file_stack(slots=3)
    wait_for_golden(stack)
    before = starts(stack)
    script = (
        "echo $WHO; curl -s $AX_METADATA_URL/metadata/v1alpha1/ax/task | grep '^  name:'; "
        "python3 -c 'import os, random; print(os.urandom(8).hex(), random.random(), hash(\"a\"))'; ls"
    )
    tasks = [shell_task(stack, f"{script}; touch mine", name, env=[{"name": "WHO", "value": name}]) for name in "ab"]
    for task in tasks:
        task.wait(phase="Completed")
    (who_a, name_a, random_a), (who_b, name_b, random_b) = (task.logs().splitlines() for task in tasks)
    assert (who_a, name_a, who_b, name_b) == ("a", "  name: a", "b", "  name: b")
    assert not set(random_a.split()) & set(random_b.split())
    assert starts(stack) == {"restore": before["restore"] + 2, "boot": before["boot"]}
