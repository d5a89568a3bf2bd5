import os
import signal
import subprocess

from roost_cli.operator.config import Launch
from roost_cli.operator.stack import logs
from roost_cli.operator.stack.state import Process
from tests.operator.helpers import COUNTER, SERVICES, assert_nothing_left, count, processes_of, rows
from tests.support.waiting import eventually


def test_down_saves_the_sandboxes_of_a_dead_worker_even_without_a_supervisor_or_nats(file_stack):
    stack = file_stack()
    stack.ax("apply", "-f", COUNTER)
    assert count(stack) == 1
    seen = processes_of(stack)
    for name in ("supervisor", "worker-0", "nats"):
        stack.kill(name)
    assert "the supervisor is gone" in stack.roost("status").stderr

    stack.down()

    assert_nothing_left(stack, seen)
    stack.up()
    assert count(stack) == 2


def test_down_keeps_a_task_that_cannot_be_saved_and_says_so(file_stack):
    stack = file_stack()
    stack.ax("apply", "-f", COUNTER)
    assert count(stack) == 1
    seen = processes_of(stack)
    stack.kill("supervisor")
    stack.kill("worker-0")
    launch = Launch.load(stack.layout)
    launch.settings["ROOST_SPARES"] = "so many that the worker cannot start"
    launch.save(stack.layout)

    done = stack.roost("down", check=False)

    assert done.returncode == 1 and "worker-0 could not save 1 running task" in done.stderr
    stack.up()
    assert count(stack) == 2
    eventually(lambda: not any(process.alive() for process in seen))


def test_each_killed_process_comes_back_and_down_leaves_nothing(file_stack):
    stack = file_stack()
    stack.ax("apply", "-f", COUNTER)
    assert count(stack) == 1
    before = rows(stack)
    assert set(before) == SERVICES | {"nats", "postgres", "worker-0"}

    for name in before:
        stack.kill(name)
    stack.wait_healthy()

    after = rows(stack)
    assert all(after[name]["pid"] not in (None, row["pid"]) and after[name]["restarts"] for name, row in before.items())
    assert count(stack) == 2
    assert "counter" in stack.ax("get", "tasks").stdout
    seen = processes_of(stack)
    assert any(b"runsc-sandbox" in command for command in seen.values())
    stack.down()
    assert_nothing_left(stack, seen)


def test_up_replaces_what_a_killed_supervisor_left_and_ctrl_c_stops_it(new_stack):
    stack = new_stack(workers=0)
    token, left = stack.token, processes_of(stack)
    stack.kill("supervisor")
    assert stack.api("GET", "/v1/tasks").status == 200

    # No options: the port and the sizes are remembered.
    command = [stack.bin / "roost", "up"]
    with subprocess.Popen(command, env=stack.environment(), stderr=subprocess.PIPE, text=True) as up:
        try:
            assert any("Press Ctrl-C" in line for line in up.stderr)
            assert not any(process.alive() for process in left)
            assert set(rows(stack)) == SERVICES | {"nats", "postgres"}
            assert stack.api("GET", "/v1/tasks", token=token).status == 200
            seen = processes_of(stack)
        finally:
            up.send_signal(signal.SIGINT)
        assert up.wait(60) == 0
    assert_nothing_left(stack, seen)
    assert "no stack is running" in stack.roost("status", check=False).stderr


def test_a_reused_process_id_is_not_signalled():
    with subprocess.Popen(["sleep", "60"]) as bystander:
        earlier_holder = Process(bystander.pid, Process.of(1).started)
        assert not earlier_holder.alive()
        earlier_holder.signal(signal.SIGKILL)
        Process.of(bystander.pid).signal(signal.SIGTERM)
        assert bystander.wait(10) == -signal.SIGTERM


def test_a_full_log_is_rotated_under_its_writer(stack):
    path = stack.layout.log("postgres")
    with logs.open_log(path) as writer:
        with path.open("r+b") as filler:  # Past a hole, so that the log is full in one write.
            os.pwrite(filler.fileno(), b"last\n", 2 * logs.MAX_LOG_BYTES)
        eventually(lambda: os.fstat(writer.fileno()).st_size < logs.MAX_LOG_BYTES)
        writer.write(b"next\n")
    previous = path.with_name("postgres.log.1").read_bytes()
    assert b"last\n" in previous and len(previous) < logs.MAX_LOG_BYTES * 1.1
    assert b"next\n" in path.read_bytes() and path.stat().st_size < logs.MAX_LOG_BYTES
