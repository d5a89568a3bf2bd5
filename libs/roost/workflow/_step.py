"""What workflow code awaits: an activity, a child, an approval or a step on a task."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any, Generic, Literal, TypeVar

from roost._failures import from_failure
from roost.exceptions import FailureError
from roost.workflow import _places
from roost.workflow._faults import PASSED_AT
from roost.workflow._instance import Instance, current
from roost.workflow._loop import Future
from roost_domain.errors import RoostError
from roost_domain.workflows import facts
from roost_domain.workflows.facts import Failure
from roost_domain.workflows.steps import Request

T = TypeVar("T")
OnCancel = Literal["try", "wait", "abandon"]


class Step(Future[T], Generic[T]):
    def __init__(
        self,
        instance: Instance,
        decode: Callable[[Any], T],
        explain: Callable[[Failure], BaseException],
        on_cancel: OnCancel = "try",
        *,
        is_activity: bool = False,
    ) -> None:
        super().__init__(instance.loop)
        self._instance = instance
        self._decode = decode
        self._explain = explain
        self._on_cancel = on_cancel
        self._is_activity = is_activity
        self._seq = 0
        self._begun: str | None = None
        self._cancelling = False
        self._beginning: asyncio.Future[None] | None = None

    def _until_begun(self) -> asyncio.Future[None]:
        """Or until it has failed to."""
        self._beginning = self._instance.loop.create_future()
        return self._beginning

    def _begin(self, value: str | None) -> None:
        self._begun = value
        if self._beginning and not self._beginning.done():
            self._beginning.set_result(None)

    def cancel(self, msg: Any | None = None) -> bool:
        if self.done():
            return False
        if self._on_cancel != "abandon" and not self._instance.is_over:
            wait = self._on_cancel == "wait" and (self._is_activity or self._begun is not None)
            if not self._cancelling:
                self._cancelling = True
                self._instance.give(facts.CancelOrdered(seq=self._seq, wait=wait))
            if wait:
                return True
            del self._instance.steps[self._seq]
        return super().cancel(msg)

    def _end(self, data: Mapping[str, Any]) -> None:
        self._begin(self._begun)
        if self.done():
            return
        if self._cancelling:  # However it ended, the cancellation must reach whoever waits.
            super().cancel()
        elif "failure" in data:
            self.set_exception(self._explain(Failure.model_validate(data["failure"])))
        else:
            try:
                self.set_result(self._decode(data["result"]))
            except (RoostError, FailureError) as error:
                self.set_exception(error)


def ask(
    request: Callable[[], Request],
    decode: Callable[[Any], T],
    explain: Callable[[Failure], BaseException] = from_failure,
    on_cancel: OnCancel = "try",
) -> Coroutine[Any, Any, T]:
    """A step that the workflows service carries out. `request` is called when the coroutine begins."""

    def start() -> Step[T]:
        step = Step(current(), decode, explain, on_cancel)
        current().begin(step, facts.StepRequested, request=request())
        return step

    return from_here(start)


def from_here(start: Callable[[], Awaitable[T]]) -> Coroutine[Any, Any, T]:
    """A coroutine that remembers where it was made. Under `gather` it runs with none of its caller's frames."""
    instance, place = current(), _places.here()

    async def run() -> T:
        instance.place = place
        try:
            step = start()
        except Exception as error:
            error.add_note(PASSED_AT + place)
            raise
        finally:
            instance.place = ""
        return await step

    return run()
