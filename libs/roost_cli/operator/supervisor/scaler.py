"""Starts and stops the supervisor's workers, as the controller's file (`run/scale.json`) asks.

A worker is stopped only after a drain has emptied it. One that cannot be emptied goes back to work. Drains are other
processes, so nothing here waits for the network. A drain outlasts a restart, so each is noted in `run/roster.json`
before it begins, and undone when that worker is next wanted.
"""

import json
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from roost_cli.operator.errors import OperatorError
from roost_cli.operator.files import read_document, write_document
from roost_cli.operator.layout import MAX_WORKERS, Layout
from roost_cli.operator.serve import python_command
from roost_cli.operator.stack.plan import Plan, worker_name
from roost_cli.operator.stack.state import Process
from roost_cli.operator.supervisor import staffing
from roost_cli.operator.supervisor.child import Children, log
from roost_cli.operator.supervisor.staffing import Labels, Pool, Seen

_Action = Literal["drain", "undo"]
_FIRST_RETRY_SECONDS = 4
_MAX_RETRY_SECONDS = 300


@dataclass(frozen=True)
class Wishes:
    pools: list[Pool] = field(default_factory=list)
    seen: dict[int, Seen] = field(default_factory=dict)

    @classmethod
    def load(cls, layout: Layout) -> "Wishes | None":
        """None if there is no file, or if a power cut has emptied it. The controller writes it again."""
        with suppress(OSError, OperatorError):
            if fields := read_document(layout.scale_file):
                heard = {index: fields["workers"].get(worker_name(index)) for index in range(MAX_WORKERS)}
                seen = {index: Seen(**worker) for index, worker in heard.items() if worker}
                return cls([Pool(**pool) for pool in fields["pools"]], seen)
        return None


@dataclass
class Record:
    """What the next supervisor needs to go on from here."""

    workers: dict[int, Labels] = field(default_factory=dict)
    drained: set[int] = field(default_factory=set)

    @classmethod
    def load(cls, layout: Layout) -> "Record":
        fields = read_document(layout.roster_file) or {"workers": {}, "drained": []}
        return cls({int(index): labels for index, labels in fields["workers"].items()}, set(fields["drained"]))

    def save(self, layout: Layout) -> None:
        write_document(layout.roster_file, {"workers": self.workers, "drained": sorted(self.drained)})


class Scaler:
    def __init__(self, layout: Layout, plan: Plan, processes: Children, without_pools: int) -> None:
        self._layout = layout
        self._plan = plan
        self._processes = processes
        self._without_pools = without_pools
        self._wishes = Wishes.load(layout) or Wishes()
        remembered = Record.load(layout)
        self._workers: dict[int, Labels] = {}
        self._drained = remembered.drained
        self._saved = remembered
        self._undone: set[int] = set()
        self._stopping: set[int] = set()
        self._jobs: dict[int, tuple[_Action, subprocess.Popen[bytes]]] = {}
        self._retries: dict[tuple[int, _Action], tuple[float, float]] = {}
        """When a job that failed may run again, and the pause before that."""

    def start(self, holding: set[int]) -> None:
        """With pools, the workers that ran last. Those `holding` a task's only copy start too, to save it."""
        last = self._saved.workers
        for index in range(MAX_WORKERS):
            if self._wishes.pools and index in last:
                self._start(index, last[index])
            elif (not self._wishes.pools and index < self._without_pools) or index in holding:
                self._start(index, {})

    def tend(self, exit_codes: dict[int, int]) -> None:
        """Do whatever is due, given the processes reaped since the last call."""
        self._wishes = Wishes.load(self._layout) or self._wishes
        for index in [index for index in self._stopping if not self._processes.has(worker_name(index))]:
            self._stopping.remove(index)
            del self._workers[index]
        if self._wishes.pools:
            moves = staffing.follow(self._wishes.pools, self._workers, self._wishes.seen, self._drained)
        else:
            moves = staffing.hold_at(self._without_pools, self._workers)
        for index, labels in moves.start.items():
            self._start(index, labels)
        # What is drained needs somewhere to go.
        settled = self._workers.keys() - moves.surplus <= self._wishes.seen.keys()
        for index in self._workers.keys() - self._stopping:
            surplus = index in moves.surplus
            if index in self._jobs:
                self._check_job(index, exit_codes, surplus=surplus)
            elif surplus and self._is_due(index, "drain") and settled and index in self._wishes.seen:
                self._drain(index)
            elif index in self._drained:
                self._undo(index)
        self._save()

    def close(self) -> None:
        for _, process in self._jobs.values():
            _kill(process)

    def _start(self, index: int, labels: Labels) -> None:
        if labels:
            log.info("%s gets the labels %s", worker_name(index), json.dumps(labels))
        self._workers[index] = labels
        self._processes.add(self._plan.worker(index, labels))

    def _drain(self, index: int) -> None:
        self._drained.add(index)
        self._undone.discard(index)
        if self._save():
            self._run(index, "drain")

    def _undo(self, index: int) -> None:
        if index not in self._undone:
            if self._is_due(index, "undo"):
                self._run(index, "undo")
        elif not self._wishes.seen.get(index, Seen(draining=True)).draining:
            # Only now, or it would pass for a worker that an operator has drained.
            self._undone.remove(index)
            self._drained.remove(index)

    def _run(self, index: int, action: _Action) -> None:
        command = python_command("admin.drain", str(self._layout.root), worker_name(index), action)
        try:
            self._jobs[index] = (action, subprocess.Popen(command))
        except OSError as error:
            self._failed(index, action, str(error))

    def _check_job(self, index: int, exit_codes: dict[int, int], *, surplus: bool) -> None:
        action, process = self._jobs[index]
        called_back = action == "drain" and not surplus
        if process.pid not in exit_codes:
            if called_back:
                _kill(process)
            return
        process.returncode = exit_codes[process.pid]
        del self._jobs[index]
        if not process.returncode:
            self._retries.pop((index, action), None)
        if called_back:
            log.info("%s is needed again", worker_name(index))
        elif process.returncode:
            self._failed(index, action, f"exit code {process.returncode}")
        elif action == "undo":
            self._undone.add(index)
        else:
            self._stopping.add(index)
            self._processes.retire(worker_name(index))

    def _failed(self, index: int, action: _Action, why: str) -> None:
        log.warning("%s of %s failed (%s); it stays, and is tried again", action, worker_name(index), why)
        _, last = self._retries.get((index, action), (0, 0))
        pause = min(max(2 * last, _FIRST_RETRY_SECONDS), _MAX_RETRY_SECONDS)
        self._retries[index, action] = (time.monotonic() + pause, pause)

    def _is_due(self, index: int, action: _Action) -> bool:
        return time.monotonic() >= self._retries.get((index, action), (0, 0))[0]

    def _save(self) -> bool:
        record = Record(dict(self._workers), set(self._drained))
        if record != self._saved:
            with suppress(OSError):  # Tried again at the next tick.
                record.save(self._layout)
                self._saved = record
        return record == self._saved


def _kill(process: subprocess.Popen[bytes]) -> None:
    """`Popen.kill` might reap it, and the supervisor would then never hear that it has ended."""
    Process.of(process.pid).signal(signal.SIGKILL)
