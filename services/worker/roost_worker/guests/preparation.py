"""Runs a guest's set-up beside its actor, which meanwhile goes on heeding suspends and deletions."""

import logging
from collections.abc import Callable

from roost_domain.errors import RoostError
from roost_domain.tasks.facts import SetupFailed
from roost_domain.tasks.reports import FencedError, Note
from roost_platform.background import Background
from roost_platform.secrets.reading import Secrets
from roost_worker.guests.stay import Stay
from roost_worker.setup.run import run_setup

logger = logging.getLogger(__name__)
_DONE = "prepared"


class Preparation:
    def __init__(self, stay: Stay, secrets: Secrets, key: str | None, on_change: Callable[[], object]) -> None:
        self.key = key
        self.has_run = False
        """The set-up has come to its end, and may now be kept for later tasks."""
        self._stay = stay
        self._secrets = secrets
        self._on_change = on_change
        self._work = Background()

    @property
    def is_done(self) -> bool:
        """The command may start."""
        return not self._stay.state.spec.workspaces or bool(self._stay.notes.get(_DONE))

    @property
    def is_running(self) -> bool:
        return bool(len(self._work))

    def go_on(self) -> None:
        if not (self.is_done or self.has_run or self.is_running or self._stay.state.setup_failure):
            self._work.spawn(self._run()).add_done_callback(lambda _: self._on_change())

    def finish(self) -> None:
        self._stay.notes.set(_DONE, True)

    async def interrupt(self) -> None:
        if self.is_running:
            self.key = None  # A step that was cut and run again is no pattern for others.
        await self._work.close()

    async def _run(self) -> None:
        stay = self._stay
        try:
            with stay.rest.working(), stay.tenure.span("set up"):
                if not await run_setup(stay, self._secrets):
                    self.key = None
            self.has_run = True
        except FencedError:
            raise
        except Exception as error:
            if not isinstance(error, RoostError):
                logger.exception("the set-up failed")
            self.key = None
            if not stay.sandbox.ended.done():
                await stay.tenure.report(Note(SetupFailed(message=str(error) or repr(error))))
