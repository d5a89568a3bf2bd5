"""One epoch of one actor, as the log has it. Everything that a worker says of the actor passes through here."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial

from opentelemetry.context import Context
from opentelemetry.trace import Span

from roost_domain.config.bindings import Bindings
from roost_domain.errors import UnavailableError
from roost_domain.tasks.facts import ReferencesChecked
from roost_domain.tasks.reports import AsHolder, Note, Report, held
from roost_domain.tasks.state import TaskState
from roost_platform import telemetry
from roost_platform.background import Nudge, persistently
from roost_platform.catalog import Catalog
from roost_platform.repository import Cause, Head, Repository

_REBIND_SECONDS = 10


class Tenure:
    def __init__(self, tasks: Repository[TaskState], catalog: Catalog, cause: Cause, head: Head[TaskState]) -> None:
        assert head.state is not None
        self.state = head.state
        """The latest that was seen of this epoch."""
        self.bindings = Bindings()
        self.on_rebind: list[Callable[[], object]] = []
        self.epoch = head.state.epoch
        self.cause = cause
        self.traceparent = head.traceparent
        """Of its claim."""
        self._tasks = tasks
        self._catalog = catalog
        self._head = head
        self._binding = asyncio.Lock()
        self._rebind = Nudge()

    @property
    def task_cause(self) -> Cause:
        """For what the task itself asks of other aggregates. It joins the task's session."""
        return Cause.user(f"task:{self.state.actor}").after(self._head.origin)

    async def refresh(self, *, or_since: bool = False) -> None:
        """Raises FencedError if the actor has moved on. While NATS is away, what was last seen stands."""
        with suppress(UnavailableError):
            head = await self._tasks.load(self.state.key)
            held(head.state, self.state.id, self.epoch, or_since=or_since)
            self._see(head)

    async def report(self, report: Report) -> None:
        """Returns once it is in the log, however long that takes. Raises FencedError if the actor has moved on."""
        command = AsHolder(self.state.id, self.epoch, report)
        self._see((await persistently(partial(self._tasks.execute, self.state.key, command, self.cause))).head)

    async def bind(self) -> None:
        """Look up what the task refers to, and report what is missing."""
        async with self._binding:
            spec = self.state.spec
            bindings = await persistently(partial(self._catalog.bind, self.state.atespace, spec))
            if bindings != self.bindings:
                self.bindings = bindings
                for listener in self.on_rebind:
                    listener()
            if (missing := bindings.missing(spec)) != self.state.lacks:
                await self.report(Note(ReferencesChecked(missing=missing)))

    async def keep_bound(self) -> None:
        """Until cancelled."""
        async with self._catalog.changes(self.state.atespace) as self._rebind:
            while True:
                await self.bind()
                await self._rebind.wait(_REBIND_SECONDS)

    @property
    def latest_span(self) -> Context:
        """Of the commit that was last seen."""
        return telemetry.continued(self._head.traceparent)

    def span(self, name: str) -> AbstractContextManager[Span]:
        return telemetry.tracer.start_as_current_span(name, self.latest_span)

    def _see(self, head: Head[TaskState]) -> None:
        if head.state and head.state.id == self.state.id and head.sequence > self._head.sequence:
            if head.state.spec is not self.state.spec:
                self._rebind()
            self._head, self.state = head, head.state
