"""One stay of a task in one sandbox, and the attendants that serve it at the wall."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from aiohttp import web

from roost_domain.config.bindings import Bindings
from roost_domain.tasks.state import TaskState
from roost_platform.leases import Lease
from roost_worker.actors.tenure import Tenure
from roost_worker.egress.outbound import Outbound
from roost_worker.gate import Gate
from roost_worker.guests.notes import Notes
from roost_worker.guests.rest import Rest
from roost_worker.sandbox.runsc import Sandbox

A = TypeVar("A", bound="Attendant")
Handler = Callable[[web.BaseRequest, str], Awaitable[web.StreamResponse]]
"""Takes the request, and the raw path after the route's name. A RoostError becomes a problem document."""


class Attendant:
    """Each part is optional. An attendant is made on the way to every wake, so making one does no I/O."""

    def routes(self) -> Mapping[str, Handler]:
        """By their name under `/metadata/v1alpha1/ax/`."""
        return {}

    def env(self) -> Mapping[str, str]:
        """For the task's processes. The task's own `env` wins."""
        return {}

    def files(self) -> list[dict[str, Any]]:
        """For the runner's `configure`."""
        return []

    async def run(self) -> None:
        """Begins before the sandbox runs, and is cancelled when it has gone."""

    async def settle(self) -> None:
        """The last chance to report before a checkpoint or a deletion."""


@dataclass
class Stay:
    tenure: Tenure
    lease: Lease
    sandbox: Sandbox
    gate: Gate
    rest: Rest
    outbound: Outbound
    notes: Notes
    attendants: list[Attendant] = field(default_factory=list)

    @property
    def state(self) -> TaskState:
        return self.tenure.state

    @property
    def bindings(self) -> Bindings:
        return self.tenure.bindings

    def attendant(self, kind: type[A]) -> A:
        return next(each for each in self.attendants if isinstance(each, kind))

    @contextmanager
    def calling_out(self, cut: Callable[[], object]) -> Iterator[None]:
        """An outbound call is work. A snapshot waits a while for it, and then calls `cut`."""
        with self.gate.inside(cut, ends_by_itself=True), self.rest.working():
            yield
