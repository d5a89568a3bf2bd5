"""One run of workflow code, moved on a decision at a time. This is engine 1, and histories depend on its rules:

1. Of the inputs that are delivered together, the signals come first, all at once, and before `run` begins.
2. Each other input follows in the history's order, and the code runs until it is still before the next.
3. Once the code has closed the run, nothing more of it runs.

So a run never closes past a signal, and a cancellation never meets a future that is half done.
"""

import asyncio
import contextvars
import inspect
import logging
import random
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, TypeVar

from roost._definitions import WorkflowDefinition
from roost._failures import to_failure
from roost._payloads import BAD_ANNOTATION, Signature, checked
from roost.exceptions import FailureError
from roost.workflow import _places
from roost.workflow._faults import Faults
from roost.workflow._journal import Journal, MismatchError, is_note
from roost.workflow._loop import Abort, Loop
from roost_domain.errors import InvalidError, RoostError, TooLargeError
from roost_domain.events import Event, Fact
from roost_domain.workflows import facts
from roost_domain.workflows.limits import MAX_PENDING_STEPS
from roost_domain.workflows.protocol import Order
from roost_domain.workflows.state import Input
from roost_domain.workflows.steps import Launch

if TYPE_CHECKING:
    from roost.workflow._step import Step

logger = logging.getLogger("roost.workflow")
T = TypeVar("T")
_ADVICE = "; put the old code back, or guard the change with workflow.patched"


class ContinueAsNewError(BaseException):
    """Raised by `continue_as_new`. Do not catch it."""

    def __init__(self, launch: Launch) -> None:
        super().__init__("the run continues as new")
        self.launch = launch


class Guard(Protocol):
    def run(self, instance: "Instance", work: Callable[[], object]) -> None:
        """Runs `work`. If that takes too long, calls `instance.faults.note_stuck` and raises Abort inside it."""


class Instance:
    def __init__(self, definition: WorkflowDefinition, start: Input, guard: Guard | None) -> None:
        self.definition = definition
        self.started = facts.WorkflowStarted.model_validate(start.data)
        self.started_at = self.now = start.time
        self.loop = Loop(self, int(self.started.run_id[:10], 16))  # type: ignore[abstract]
        self.decisions = 0
        self.length = 0
        self.crowded = False
        self.closed = False
        self.is_silent = False
        """It replays, or runs only to answer a query."""
        self.cancel_reason: str | None = None
        self.steps: dict[int, Step[Any]] = {}
        self.notes: dict[tuple[str, str], Any] = {}
        self.signals: dict[str, tuple[Signature, Callable[..., Any]]] = {}
        self.queries: dict[str, tuple[Signature, Callable[..., Any]]] = {}
        self.unfinished_handlers = 0
        self.journal = Journal(None)
        self.faults = Faults(definition.run.title)
        self._guard = guard
        self._context = contextvars.Context()
        self.is_frozen = False
        self.place = ""
        """Of the call that is being carried out, if the stack no longer shows it."""
        self._discarded = False
        self._seq = 0
        self._timers: dict[int, asyncio.TimerHandle] = {}
        self._timer_seqs: dict[int, int] = {}
        self._buffered: dict[str, list[Input]] = {}
        self._main: asyncio.Task[None] | None = None
        self._cancel_is_coming = False

    @cached_property
    def random(self) -> random.Random:
        return random.Random(self.started.run_id)

    @property
    def is_over(self) -> bool:
        return self.closed or self.faults.first is not None or self._discarded

    @property
    def seconds(self) -> float:
        return self.now.timestamp()

    def waits_only_for(self, seq: int) -> bool:
        """Whether this activity's result is likely to be its next input."""
        return [each for each, step in self.steps.items() if step._is_activity] == [seq]

    # What the worker calls

    def decide(
        self,
        inputs: Sequence[Input],
        now: datetime,
        crowded: bool,
        recorded: Sequence[tuple[int, Event]] | None = None,
        *,
        silent: bool = False,
    ) -> list[Order]:
        """Deliver inputs, and give what the code orders, or check that against `recorded`. Raises StalledError."""
        self.now, self.crowded, self.journal = now, crowded, Journal(recorded)
        self.started_at = min(self.started_at, now)  # After an eager start, the code first ran before the event.
        self.is_silent = silent or recorded is not None
        self.length += len(inputs) + 1
        for _, event in recorded or ():
            if is_note(event.type, event.data):
                self.notes[event.data["kind"], event.data["id"]] = event.data["value"]
        self._enter(partial(self._deliver, inputs))
        if missed := self.journal.left_over():
            self.faults.note_omission(missed[0] + _ADVICE, missed[1])
        self.faults.raise_first()
        self.length += len(self.journal.orders if recorded is None else recorded)
        self.decisions += 1
        return self.journal.orders

    def query(self, name: str, args: Sequence[Any]) -> Any:
        if name not in self.queries:
            known = ", ".join(sorted(self.queries)) or "none"
            raise InvalidError(f"{self.definition.run.title} has no query {name!r}; it has {known}")
        signature, handler = self.queries[name]
        results: list[Any] = []
        self.is_frozen, self.is_silent = True, False
        self._enter(lambda: results.append(signature.encode_result(handler(*signature.decode_args(args)))))
        self.faults.raise_first()
        return results[0]

    def discard(self) -> None:
        """Once only. It also cuts the cycles, so that a busy worker leaves the garbage collector nothing."""
        self._discarded = self.is_silent = True
        self._enter(self.loop.discard)
        for held in (self.steps, self.signals, self.queries, self._timers):
            held.clear()
        del self.loop, self._main

    def _enter(self, work: Callable[[], object]) -> None:
        with self.loop.entered():
            try:
                self._context.run(self._run_guarded, work)
            except BaseException as error:
                if isinstance(error, KeyboardInterrupt):
                    raise
                self.faults.note_bug(error)

    def _run_guarded(self, work: Callable[[], object]) -> None:
        """`_places` knows this name."""
        if self._guard:
            self._guard.run(self, work)
        else:
            work()

    # What workflow code calls

    def require_live(self) -> None:
        if self.is_frozen:
            raise InvalidError("a query or a side effect cannot change its run; do that in the workflow's own code")
        if self.is_over:
            raise Abort

    def give(self, fact: Fact) -> None:
        self.require_live()
        self.check(partial(self.journal.give, fact))

    def check(self, match: Callable[[], T]) -> T:
        try:
            return match()
        except MismatchError as error:
            self.mismatch(f"{error}{_ADVICE}")

    def mismatch(self, cause: str) -> NoReturn:
        self.faults.note_mismatch(cause, self.place)
        raise Abort

    def frozen(self, function: Callable[[], T]) -> T:
        """For code that replay does not run, and that so must order nothing."""
        self.is_frozen = True
        try:
            return function()
        finally:
            self.is_frozen = False

    def _begin(self, kind: type[Fact], **fields: object) -> int:
        if len(self.steps) + len(self._timers) >= MAX_PENDING_STEPS:
            raise TooLargeError(
                f"{MAX_PENDING_STEPS:,} activities, timers and steps are pending; await some, or use child workflows"
            )
        self.give(checked(kind, seq=self._seq + 1, **fields))
        self._seq += 1
        return self._seq

    def begin(self, step: "Step[Any]", kind: type[Fact], **fields: object) -> None:
        step._seq = self._begin(kind, place=self.place or _places.here(), **fields)
        self.steps[step._seq] = step

    @property
    def next_seq(self) -> int:
        return self._seq + 1

    def start_timer(self, seconds: float, handle: asyncio.TimerHandle) -> None:
        seq = self._begin(facts.TimerStarted, seconds=seconds)
        self._timers[seq], self._timer_seqs[id(handle)] = handle, seq

    def cancel_timer(self, handle: asyncio.TimerHandle) -> None:
        if (seq := self._timer_seqs.pop(id(handle), None)) and not self.is_over:
            del self._timers[seq]
            self.give(facts.CancelOrdered(seq=seq))

    def set_signal_handler(self, signature: Signature, handler: Callable[..., Any]) -> None:
        self.signals[signature.name] = signature, handler
        for each in self._buffered.pop(signature.name, ()):
            self._signal(each)

    # Delivering

    def _deliver(self, inputs: Sequence[Input]) -> None:
        self._cancel_is_coming = any(each.type == "CancelRequested" for each in inputs)
        workflow = self._construct() if self._main is None else None
        for each in inputs:
            if each.type == "SignalReceived":
                self._signal(each)
        if self._main is None and not self.is_over:
            self._main = self.loop.create_task(self._supervise(partial(self._run, workflow), is_main=True))
        self.loop.run_until_still()
        for each in inputs:
            if each.type not in ("SignalReceived", "WorkflowStarted") and not self.is_over:
                self._resolve(each)
                self.loop.run_until_still()

    def _construct(self) -> object:
        definition = self.definition
        workflow = definition.cls()
        for handlers, signatures in ((self.signals, definition.signals), (self.queries, definition.queries)):
            for name, signature in signatures.items():
                assert signature.function
                handlers[name] = signature, partial(signature.function, workflow)
        return workflow

    async def _run(self, workflow: object) -> None:
        run = self.definition.run
        assert run.function
        result = await run.function(workflow, *run.decode_args(self.started.launch.args))
        self._close(facts.WorkflowCompleted(result=run.encode_result(result)))

    def _signal(self, signal: Input) -> None:
        name, key = signal.data["name"], ("ignored_signal", str(signal.number))
        if name not in self.signals:
            self._buffered.setdefault(name, []).append(signal)
            return
        if key in self.notes:
            return
        signature, handler = self.signals[name]
        try:
            args = signature.decode_args(signal.data["args"])
        except RoostError as error:
            if self.journal.is_replay or error.code == BAD_ANNOTATION:
                raise
            # A sender's mistake must not stall the run for good. The history shows it.
            self.give(facts.MarkerRecorded(kind="ignored_signal", id=key[1], value=error.message))
            if not self.is_silent:
                logger.warning("workflow %r ignores a signal: %s", self.started.workflow_id, error.message)
            return

        async def handle() -> None:
            try:
                if inspect.isawaitable(result := handler(*args)):
                    await result
            finally:
                self.unfinished_handlers -= 1

        self.unfinished_handlers += 1
        self.loop.create_task(self._supervise(handle, is_main=False))

    def _resolve(self, each: Input) -> None:
        """What it names may have been cancelled meanwhile."""
        seq = each.data.get("seq", 0)
        if each.type == "CancelRequested":
            assert self._main
            self.cancel_reason, self._cancel_is_coming = each.data["reason"], False
            self._main.cancel()
        elif each.type == "TimerFired":
            if handle := self._timers.pop(seq, None):
                del self._timer_seqs[id(handle)]
                self.loop.make_ready(handle)
        elif each.type == "StepBegun":
            if seq in self.steps:
                self.steps[seq]._begin(each.data["value"])
        elif step := self.steps.pop(seq, None):
            step._end(each.data)

    async def _supervise(self, work: Callable[[], Awaitable[None]], *, is_main: bool) -> None:
        try:
            await work()
        except (GeneratorExit, KeyboardInterrupt):
            raise
        except BaseException as error:
            if self.is_over or (isinstance(error, asyncio.CancelledError) and not is_main):
                return
            try:
                self._close_by(error)
            except BaseException as another:
                self.faults.note_bug(another)

    def _close_by(self, error: BaseException) -> None:
        while isinstance(error, BaseExceptionGroup) and error.split((FailureError, ContinueAsNewError))[1] is None:
            error = error.exceptions[0]
        if isinstance(error, ContinueAsNewError):
            # The next run would know nothing of a cancellation that this one has not seen.
            following = facts.WorkflowContinuedAsNew(launch=error.launch)
            self._close(facts.WorkflowCancelled() if self._cancel_is_coming else following)
        elif isinstance(error, asyncio.CancelledError) and self.cancel_reason is not None:
            self._close(facts.WorkflowCancelled())
        elif isinstance(error, FailureError | asyncio.CancelledError):
            self._close(facts.WorkflowFailed(failure=to_failure(error)))
        else:
            self.faults.note_bug(error)

    def _close(self, fact: Fact) -> None:
        self.give(fact)
        self.closed = True
        if not self.is_silent and (self._buffered or self.unfinished_handlers):
            what = f"no handler for signals {sorted(self._buffered)}" if self._buffered else "unfinished handlers"
            logger.warning("workflow %r closes with %s", self.started.workflow_id, what)


def current() -> Instance:
    loop = asyncio._get_running_loop()
    if not isinstance(loop, Loop):
        raise InvalidError("this works only in workflow code that a Worker runs", code="not_in_workflow")
    assert isinstance(loop.owner, Instance)
    return loop.owner
