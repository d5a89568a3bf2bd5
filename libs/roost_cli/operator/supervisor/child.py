"""Keeping processes running, or bringing them to a stop.

Signals go to the process alone, never to its group or session: a worker's sandboxes must outlive it.
"""

import logging
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from roost_cli.operator.layout import Layout
from roost_cli.operator.machine.programs import as_account
from roost_cli.operator.stack import logs
from roost_cli.operator.stack.plan import Spec
from roost_cli.operator.stack.state import Member, Process

log = logging.getLogger("supervisor")

_FIRST_DELAY_SECONDS = 0.1
_MAX_DELAY_SECONDS = 5
_STEADY_SECONDS = 5  # A process that ran this long is started again at once.


class Child:
    def __init__(self, spec: Spec, log_file: Path, adopted: Process | None = None) -> None:
        self.spec = spec
        self.wanted = True
        self._log_file = log_file
        self._process = adopted
        self._popen: subprocess.Popen[bytes] | None = None
        self._restarts = 0
        self._delay = 0.0
        self._started_at = self._start_at = 0.0
        self._kill_at: float | None = None

    @property
    def running(self) -> bool:
        return self._process is not None

    def member(self) -> Member:
        return Member(self.spec.name, self._process, self.spec.probe, self._restarts)

    def stop(self) -> None:
        """Ask it to stop. `tend` kills it if it takes too long."""
        self.wanted = False
        if self._process and self._kill_at is None:
            self._kill_at = time.monotonic() + self.spec.stop_seconds
            self._process.signal(self.spec.stop_signal)
            self._process.signal(signal.SIGCONT)

    def tend(self, exit_codes: dict[int, int]) -> None:
        """Do whatever is due, given the processes reaped since the last call."""
        if self._popen and self._popen.pid in exit_codes:
            self._popen.returncode = exit_codes[self._popen.pid]
            self._ended(f"ended with code {self._popen.returncode}")
        elif self._process and not self._popen and not self._process.alive():
            self._ended("ended")
        if self._process and self._kill_at is not None and time.monotonic() > self._kill_at:
            log.warning("%s did not stop within %g s; killing it", self.spec.name, self.spec.stop_seconds)
            self._kill_at = None
            self._process.signal(signal.SIGKILL)
        if self.wanted and not self._process and time.monotonic() >= self._start_at:
            self.start()

    def start(self) -> None:
        spec = self.spec
        self._started_at = time.monotonic()
        try:
            with logs.open_log(self._log_file) as output:
                self._popen = subprocess.Popen(
                    spec.command,
                    env=spec.env,
                    cwd=spec.cwd,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                    pass_fds=spec.descriptors,
                    **as_account(spec.account),
                )
        except OSError as error:
            self._ended(f"cannot start: {error}")
            return
        self._process = Process.of(self._popen.pid)
        log.info("%s started as process %d", spec.name, self._popen.pid)

    def _ended(self, how: str) -> None:
        log.log(logging.WARNING if self.wanted else logging.INFO, "%s %s", self.spec.name, how)
        self._process = self._popen = self._kill_at = None
        if self.wanted:
            now = time.monotonic()
            steady = now - self._started_at >= _STEADY_SECONDS
            self._delay = 0 if steady else min(max(2 * self._delay, _FIRST_DELAY_SECONDS), _MAX_DELAY_SECONDS)
            self._start_at = now + self._delay
            self._restarts += 1


class Children:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._by_name: dict[str, Child] = {}
        self._retiring: set[str] = set()

    def __iter__(self) -> Iterator[Child]:
        return iter(self._by_name.values())

    def has(self, name: str) -> bool:
        return name in self._by_name

    def add(self, spec: Spec, adopted: Process | None = None) -> Child:
        """Keep one more process running, from the next `tend` on."""
        self._retiring.discard(spec.name)
        child = self._by_name.setdefault(spec.name, Child(spec, self._layout.log(spec.name), adopted))
        child.wanted = True
        return child

    def retire(self, name: str) -> None:
        """Stop a process gracefully, and forget it once it has ended."""
        self._by_name[name].stop()
        self._retiring.add(name)

    def tend(self, exit_codes: dict[int, int]) -> None:
        for name, child in list(self._by_name.items()):
            child.tend(exit_codes)
            if name in self._retiring and not child.running:
                self._retiring.remove(name)
                del self._by_name[name]
