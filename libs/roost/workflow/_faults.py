"""Why a run's code cannot go on, and where. Only the first fault counts: the rest follow from it."""

import sys
from typing import Literal

from roost._failures import message_of, storable
from roost.exceptions import FailureError
from roost.workflow import _places
from roost.workflow._loop import Abort
from roost_domain.workflows.facts import WorkflowStalled

PASSED_AT = "Passed at "
"""Begins an exception's note that names the call whose arguments were at fault."""


class StalledError(Exception):
    def __init__(self, stall: WorkflowStalled, error: BaseException | None) -> None:
        super().__init__(f"{stall.cause} (at {stall.place})" if stall.place else stall.cause)
        self.stall = stall
        self.__cause__ = error


class Faults:
    def __init__(self, title: str) -> None:
        """`title` stands for the place, if none is known."""
        self.first: StalledError | None = None
        self._title = title

    @property
    def stall(self) -> WorkflowStalled | None:
        return self.first.stall if self.first else None

    def raise_first(self) -> None:
        if self.first:
            raise self.first

    def note_bug(self, error: BaseException) -> None:
        if isinstance(error, Abort):
            return
        while isinstance(error, BaseExceptionGroup):
            error = next((each for each in error.exceptions if not isinstance(each, FailureError)), error.exceptions[0])
        said = message_of(error)
        if isinstance(error, TimeoutError) and not said:
            said = "a wait timed out; catch this, and return or raise an ApplicationError"
        place, stack = _places.of_error(error)
        passed = [each for each in getattr(error, "__notes__", ()) if str(each).startswith(PASSED_AT)]
        place = passed[0].removeprefix(PASSED_AT) if passed else place
        self._note("error", f"{type(error).__name__}: {said}", place, stack, error)

    def note_mismatch(self, cause: str, known_place: str) -> None:
        """From the code's own stack."""
        place, stack = _places.of_frame(sys._getframe())
        self._note("mismatch", cause, known_place or place, stack)

    def note_omission(self, cause: str, place: str) -> None:
        self._note("mismatch", cause, place, "")

    def note_stuck(self, thread: int, seconds: float) -> None:
        """From the watchdog's thread."""
        cause = f"the code ran for {seconds:g} s without waiting; await something in the loop, or use an activity"
        self._note("no_yield", cause, *_places.of_thread(thread))

    def _note(
        self,
        kind: Literal["error", "mismatch", "no_yield"],
        cause: str,
        place: str,
        stack: str,
        error: BaseException | None = None,
    ) -> None:
        if self.first is None:
            cause, stack = storable(cause, 4000), storable(stack, 8000)
            stall = WorkflowStalled(kind=kind, cause=cause, place=place or self._title, stack=stack)
            self.first = StalledError(stall, error)
