"""The process that keeps a stack running: `python -m roost_cli.operator.supervisor DIR run|stop`.

It inherits the directory's lock, and holds it until it exits. SIGTERM stops the stack in order. In `stop` mode it takes
over whatever a killed supervisor left, and stops that. A full disk must not end it, so no write of its own may raise.
"""

import logging
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from roost_cli.operator.config import Launch
from roost_cli.operator.layout import MAX_WORKERS, Layout
from roost_cli.operator.prctl import adopt_orphans
from roost_cli.operator.serve import python_command
from roost_cli.operator.stack import logs
from roost_cli.operator.stack.plan import SNAPSHOT_SECONDS, Plan, Stage, worker_name
from roost_cli.operator.stack.state import Phase, Process, State, children_of
from roost_cli.operator.supervisor.child import Children, log
from roost_cli.operator.supervisor.scaler import Scaler

_TICK_SECONDS = 0.25
_SWEEP_SECONDS = 120


class Supervisor:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._launch = Launch.load(layout)
        self._plan = Plan(layout, self._launch)
        self._scaler: Scaler | None = None
        self._children = Children(layout)
        self._phase: Phase = "running"
        self._activity = ""
        self._losses: list[str] = []
        self._itself = Process.of(os.getpid())
        self._published: State | None = None
        self._exit_codes: dict[int, int] = {}
        self._told_to_stop = False
        self._wakeups = self._listen_for_signals()

    def run(self) -> None:
        for spec in self._plan.specs():
            self._children.add(spec)
        if self._launch.tasks_can_run:
            self._scaler = Scaler(self._layout, self._plan, self._children, self._launch.config.workers)
            self._scaler.start(holding=set(filter(self._sandboxes, range(MAX_WORKERS))))
        self._tend_until(lambda: self._told_to_stop)

    def take_over(self) -> None:
        """Adopt the processes of the supervisor before. Only NATS is started again, since snapshots go there."""
        previous = State.load(self._layout)
        alive = {member.name: member.process for member in previous.members if member.pid} if previous else {}
        workers = [self._plan.worker(index) for index in range(MAX_WORKERS) if worker_name(index) in alive]
        for spec in self._plan.specs() + workers:
            self._children.add(spec, alive.get(spec.name)).wanted = spec.name == "nats"

    def stop(self) -> None:
        self._phase = "stopping"
        if self._scaler:
            self._scaler.close()
            self._scaler = None
        for stage in Stage:
            self._stop_stage(stage)
            if stage is Stage.WORKERS:
                self._rescue_sandboxes()
                self._sweep()
        self._end_orphans()
        self._phase = "stopped"
        self._publish()

    def _stop_stage(self, stage: Stage) -> None:
        names = [child.spec.name for child in self._children if child.spec.stage is stage]
        for name in names:
            self._children.retire(name)
        verb = "waiting for the snapshots of" if stage is Stage.WORKERS else "stopping"
        self._activity = f"{verb} {', '.join(names)}"
        self._tend_until(lambda: not any(map(self._children.has, names)))

    def _rescue_sandboxes(self) -> None:
        """Start each worker that died with sandboxes once more. A starting worker snapshots what it finds."""
        holding = filter(self._sandboxes, range(MAX_WORKERS))
        rescuers = [self._children.add(self._plan.worker(index)) for index in holding]
        if not rescuers:
            return
        for child in rescuers:
            child.wanted = False
            child.start()
        self._activity = f"saving the sandboxes left by {', '.join(child.spec.name for child in rescuers)}"
        self._tend_until(lambda: all(not c.running or c.spec.probe.passes() for c in rescuers), SNAPSHOT_SECONDS)
        self._stop_stage(Stage.WORKERS)

    def _sweep(self) -> None:
        """Remove what the workers left, but never a task's only copy."""
        directories = []
        for index in range(MAX_WORKERS):
            name = worker_name(index)
            if count := self._sandboxes(index):
                self._losses.append(
                    f"{name} could not save {count} running task(s); see {self._layout.log(name)}. They are kept, cut "
                    "off from the network, for the next `roost up` to save; `roost down --force` discards them"
                )
            elif any((self._layout.workers / name).glob("sandboxes/*")):
                directories.append(str(self._layout.workers / name))
        if not directories:
            return
        self._activity = "removing what the workers left"
        sweeper = subprocess.Popen(python_command("supervisor.sweep", *directories))
        self._tend_until(lambda: sweeper.pid in self._exit_codes, _SWEEP_SECONDS)
        sweeper.returncode = self._exit_codes.get(sweeper.pid, -signal.SIGKILL)
        if sweeper.returncode:
            self._losses.append(f"cannot clear {self._layout.workers}; see {self._layout.log('supervisor')}")

    def _sandboxes(self, index: int) -> int:
        """How many tasks' sandboxes a worker has left. Spares do not count."""
        directory = self._layout.workers / worker_name(index)
        if not any(directory.glob("sandboxes/*")):  # Spares this process the import.
            return 0
        from roost_worker.actors import leftovers

        return sum(leftovers.read_mark(sandbox) is not None for sandbox in leftovers.find(directory))

    def _end_orphans(self) -> None:
        """End what outlived its parent, such as the backends of a killed Postgres. All of it descends from us."""

        def none_left() -> bool:
            orphans = [pid for pid in children_of(os.getpid()) if not _is_sandbox(pid)]
            for pid in orphans:
                os.kill(pid, signal.SIGKILL)
            return not orphans

        self._tend_until(none_left, 10)
        _reap()

    def _tend_until(self, done: Callable[[], bool], seconds: float = float("inf")) -> None:
        deadline = time.monotonic() + seconds
        while True:
            self._tick()
            if done() or time.monotonic() > deadline:
                return
            if select.select([self._wakeups], [], [], _TICK_SECONDS)[0]:
                os.read(self._wakeups, 4096)

    def _tick(self) -> None:
        self._exit_codes = _reap()
        if self._scaler:
            self._scaler.tend(self._exit_codes)
        self._children.tend(self._exit_codes)
        self._publish()
        for name in ("supervisor", *(child.spec.name for child in self._children)):
            with suppress(OSError):
                logs.rotate(self._layout.log(name))

    def _publish(self) -> None:
        members = [child.member() for child in self._children]
        state = State(self._itself, self._phase, self._activity, members, list(self._losses))
        if state != self._published:
            with suppress(OSError):  # Tried again at the next tick.
                state.save(self._layout)
                self._published = state

    def _listen_for_signals(self) -> int:
        """Give a descriptor that becomes readable when a child ends or a stop is asked for."""

        def note(number: int, frame: object) -> None:
            self._told_to_stop |= number != signal.SIGCHLD

        reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT):
            signal.signal(number, note)
        return reader


def _is_sandbox(pid: int) -> bool:
    with suppress(OSError):
        return ":/roost-" in Path(f"/proc/{pid}/cgroup").read_text()
    return False


def _reap() -> dict[int, int]:
    exit_codes = {}
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            exit_codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    return exit_codes


def main(directory: str, mode: str) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.raiseExceptions = False
    # A killed worker's sandboxes become our children. runsc waits for them to be reaped, and init can be slow at it.
    adopt_orphans()
    supervisor = Supervisor(Layout(Path(directory)))
    if mode == "run":
        supervisor.run()
    else:
        supervisor.take_over()
    supervisor.stop()
    log.info("stopped")


if __name__ == "__main__":
    main(*sys.argv[1:])
