"""A thread that watches the worker's event loop.

It interrupts workflow code that never waits. And while an activity blocks the loop, it tells the server that the worker
is still there, so that its activities are not run a second time.
"""

import ctypes
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from roost.workflow._instance import Instance
from roost.workflow._loop import Abort
from roost_domain.workflows.facts import RunRef
from roost_domain.workflows.protocol import Blocked

PATIENCE_SECONDS = 2
_TICK_SECONDS = 0.25
_BLOCKED_SECONDS = 0.9


@dataclass(slots=True)
class _Turn:
    instance: Instance
    thread: int
    ticks: int = 0
    """Not the clock, so that a process that was stopped is not taken for code that was busy."""
    interrupted: bool = False


def _raise_in(thread: int, error: type[BaseException] | None) -> None:
    """None takes back one that has not landed."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(error) if error else None)


class Watchdog:
    def __init__(self, *, interrupts: bool, pulse: Callable[[Blocked], object] | None = None) -> None:
        self.loop_turned = time.monotonic()
        self._interrupts = interrupts
        self._pulse = pulse
        self._turn: _Turn | None = None
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="roost-watchdog", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    def run(self, instance: Instance, work: Callable[[], object]) -> None:
        self._turn = _Turn(instance, threading.get_ident())
        try:
            try:
                work()
            finally:
                self._end_turn()
        except Abort:  # It may have landed in the `finally`.
            self._end_turn()

    def _end_turn(self) -> None:
        with self._lock:
            turn, self._turn = self._turn, None
            if turn and turn.interrupted:
                _raise_in(turn.thread, None)

    def _watch(self) -> None:
        limit = PATIENCE_SECONDS / _TICK_SECONDS
        while not self._stop.wait(_TICK_SECONDS):
            with self._lock:
                if (turn := self._turn) and self._interrupts:
                    turn.ticks += 1
                    if turn.ticks > limit:
                        turn.instance.faults.note_stuck(turn.thread, PATIENCE_SECONDS)
                        turn.interrupted = True
                        _raise_in(turn.thread, Abort)
            if self._pulse is None or time.monotonic() - self.loop_turned < _BLOCKED_SECONDS:
                continue
            if turn is None or turn.ticks <= limit + 1:
                self._pulse(Blocked())
            elif turn.ticks == limit + 2:
                # It is inside a call that cannot be interrupted. Say why, and let other workers take over.
                started = turn.instance.started
                run = RunRef(workflow_id=started.workflow_id, run_id=started.run_id)
                self._pulse(Blocked(run=run, follows=turn.instance.decisions, stall=turn.instance.faults.stall))
