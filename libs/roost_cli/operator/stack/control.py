"""Starting the supervisor, and stopping a stack through it."""

import signal
import subprocess
import time
from typing import IO, Literal

from roost_cli.operator.errors import OperatorError
from roost_cli.operator.layout import Layout
from roost_cli.operator.serve import python_command
from roost_cli.operator.stack import logs
from roost_cli.operator.stack.state import Process, State, try_lock
from roost_cli.operator.terminal import step

POLL_SECONDS = 0.05


def start_supervisor(layout: Layout, lock: IO[str], mode: Literal["run", "stop"]) -> Process:
    """Start it apart from this terminal, sharing the lock. Returns once its state can be read."""
    with logs.open_log(layout.log("supervisor")) as output:
        supervisor = subprocess.Popen(
            python_command("supervisor", str(layout.root), mode),
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            pass_fds=[lock.fileno()],
        )
    process = Process.of(supervisor.pid)
    deadline = time.monotonic() + 60
    try:
        while True:
            ended = supervisor.poll() is not None
            if (state := State.load(layout)) and state.supervisor == process:
                return process
            if ended or time.monotonic() > deadline:
                raise OperatorError(f"the supervisor did not start. {logs.tail(layout.log('supervisor'))}")
            time.sleep(POLL_SECONDS)
    except BaseException:
        supervisor.terminate()
        raise


def abandoned(layout: Layout) -> bool:
    """Whether the last supervisor ended without stopping the stack. Ask while holding the lock."""
    state = State.load(layout)
    return state is not None and state.phase != "stopped"


def stop_abandoned(layout: Layout, lock: IO[str]) -> list[str]:
    with step("Stopping what the last supervisor left"):
        supervisor = start_supervisor(layout, lock, "stop")
        while supervisor.alive():
            time.sleep(POLL_SECONDS)
    state = State.load(layout)
    if state is None or state.phase != "stopped":
        raise OperatorError(f"the stack did not stop. {logs.tail(layout.log('supervisor'))}")
    return state.losses


def stop(layout: Layout, *, force: bool = False) -> bool:
    """Stop the stack, whatever state it is in. False if nothing ran. `force` discards tasks that cannot be saved."""
    if not layout.lock_file.exists():
        return False
    losses: list[str] | None = None
    if (lock := try_lock(layout)) is None:
        lock = _stop_supervised(layout)
        state = State.load(layout)
        losses = state.losses if state else []
    with lock:
        if abandoned(layout):
            losses = stop_abandoned(layout, lock)
        if force and (workers := {str(left.parents[1]) for left in layout.workers.glob("worker-*/sandboxes/*")}):
            subprocess.run(python_command("supervisor.sweep", *workers), check=True, timeout=300)
    if losses and not force:
        raise OperatorError("\n".join(["the stack has stopped, but:", *losses]))
    return losses is not None


def _stop_supervised(layout: Layout) -> IO[str]:
    """The supervisor bounds each of its steps, so this waits without a limit of its own."""
    with step("Stopping Roost") as progress:
        while (lock := try_lock(layout)) is None:
            state = State.load(layout)
            if state is None or not state.supervisor.alive():
                progress("waiting for another `roost` command in this directory")
            elif state.phase == "running":
                state.supervisor.signal(signal.SIGTERM)
            else:
                progress(state.activity)
            time.sleep(POLL_SECONDS)
    return lock
