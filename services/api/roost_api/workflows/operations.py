"""Starting, reading and changing runs. The caller has been authorised. Only lists need Postgres.

Changes go straight into the log, so they are taken while no workflows service runs.
"""

import asyncio
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Annotated, Any, Self

from nats.aio.msg import Msg
from pydantic import Field

from roost_api.resources import selected
from roost_domain.errors import ConflictError, InvalidError, UnavailableError
from roost_domain.events import Command, Event, Fact
from roost_domain.workflows import commands, facts, resource
from roost_domain.workflows.agenda import decision_lane
from roost_domain.workflows.commands import Address
from roost_domain.workflows.limits import RunId, measure, run_key
from roost_domain.workflows.resource import WorkflowOutcome, WorkflowSummary
from roost_domain.workflows.state import Run
from roost_platform.commits import Commit
from roost_platform.reads import Listing, Page, Paging, Reads
from roost_platform.repository import RECHECK_SECONDS, Cause, Key
from roost_platform.settings import Settings
from roost_platform.shell import Service
from roost_platform.workflows.presence import Presence, QueryCall, query_subject
from roost_platform.workflows.runs import CLOSED, Runs

_ORDER = {"started_micros": Annotated[int, Field(ge=0, lt=2**63)], "run_id": RunId}
_RUNS = Listing(WorkflowSummary, "resource", "workflows", _ORDER, descending=True)
_HISTORY_TOKEN = re.compile(r"([0-9a-f]{24})-([0-9]{1,18})-([0-9]{1,9})")
_CLOSING_SECONDS = 5
_WORKER_SECONDS = 3
_QUERY_SECONDS = 35


class WorkflowLimits(Settings):
    max_open_workflows: int = Field(1_000_000, ge=1, description="Past it, starts are refused.")


class _Waiter:
    def __init__(self) -> None:
        self.heard: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()

    async def next(self, at_most: float) -> bytes:
        """What was announced, or nothing."""
        if not self.heard.done():
            await asyncio.wait([self.heard], timeout=at_most)
        if not self.heard.done():
            return b""
        said, self.heard = self.heard.result(), asyncio.get_running_loop().create_future()
        return said


class Workflows:
    def __init__(self, service: Service[Any], reads: Reads) -> None:
        self.presence = Presence(service.bus)
        self._log = service.log
        self._runs = Runs(service.log)
        self._reads = reads
        self.limits = WorkflowLimits()
        self._waiters: dict[Key, set[_Waiter]] = {}

    @classmethod
    async def open(cls, service: Service[Any], reads: Reads) -> Self:
        self = cls(service, reads)
        await self.presence.start(service.exits)

        async def forget_silent() -> None:
            self.presence.forget_silent()

        service.background.every(0.5, forget_silent)
        await service.exits.enter_async_context(service.bus.listening(CLOSED, self._hear_closed))
        return self

    async def start(self, atespace: str, asked: resource.WorkflowStart, principal: str, wait: float) -> WorkflowOutcome:
        address = Address(atespace, asked.workflow_id)
        start = asked.command(atespace, asked.request_id or secrets.token_hex(12))

        def start_if_room(run: Run | None, now: datetime) -> list[Fact]:
            decided = start(run, now)
            if any(isinstance(each, facts.WorkflowStarted) for each in decided):  # Not a repeat, or only a signal.
                self._require_room()
            return decided

        with self._waiting(address) as waiter:
            run = await self._change(address, start_if_room, principal, likely_new=True)
            return await self._await_outcome(run, waiter, wait)

    async def signal(self, address: Address, asked: resource.WorkflowSignal, principal: str) -> WorkflowSummary:
        signal = commands.Signal(address, asked.name, asked.args, asked.request_id or secrets.token_hex(12))
        return resource.summary(await self._change(address, signal, principal))

    async def cancel(self, address: Address, reason: str, principal: str) -> WorkflowSummary:
        return resource.summary(await self._change(address, commands.Cancel(address, reason), principal))

    async def terminate(self, address: Address, reason: str, principal: str) -> WorkflowSummary:
        return resource.summary(await self._change(address, commands.Terminate(address, reason), principal))

    async def describe(self, address: Address) -> resource.WorkflowDescription:
        _, run = await self._runs.find(address)
        return resource.describe(run, datetime.now(UTC), lambda lane: bool(self.presence.serving(lane)))

    async def result(self, address: Address, wait: float) -> WorkflowOutcome:
        with self._waiting(address) as waiter:
            _, run = await self._runs.find(address)
            return await self._await_outcome(run, waiter, wait)

    async def query(self, address: Address, asked: resource.NamedCall) -> resource.QueryResult:
        measure(asked.args, f"the argument list of query {asked.name!r}")
        _, run = await self._runs.find(address)
        lane, clock = decision_lane(run), asyncio.get_running_loop().time
        deadline = clock() + _WORKER_SECONDS
        while not (stations := self.presence.serving(lane)):
            if clock() > deadline:
                why = resource.no_worker("workflow", run.launch.workflow_type, run.launch.task_queue)
                raise ConflictError(f"a query runs the workflow's code, and {why}", code="no_worker")
            await asyncio.sleep(0.05)
        call = QueryCall(lane=lane, run=run.ref, through=run.length, name=asked.name, args=asked.args)
        subject = query_subject(secrets.choice(stations).id)
        return await self._log.bus.call(subject, call, resource.QueryResult, _QUERY_SECONDS)

    async def history(self, address: Address, paging: Paging) -> Page[Event]:
        """A page token names its run, so that all pages are of the same one."""
        after = skip = 0
        if paging.page_token:
            token = _HISTORY_TOKEN.fullmatch(paging.page_token)
            if not token or address.run_id not in (None, token[1]):
                raise InvalidError("pageToken does not belong to this list; pass its nextPageToken unchanged")
            address, after, skip = (
                Address(address.atespace, address.workflow_id, token[1]),
                *map(int, token.groups()[1:]),
            )
        head, run = await self._runs.find(address)
        messages = await self._log.read_on(head.subject, after, paging.limit)
        events: list[Event] = []
        for message in messages:
            rest, room = Commit.model_validate_json(message.data).events[skip:], paging.limit - len(events)
            events += rest[:room]
            if len(rest) > room:
                return Page(items=events, next_page_token=f"{run.run_id}-{after}-{skip + room}")
            after, skip = message.sequence, 0
        more = bool(messages) and after < head.sequence
        return Page(items=events, next_page_token=f"{run.run_id}-{after}-0" if more else None)

    async def page(self, atespaces: Sequence[str], columns: dict[str, object], paging: Paging) -> Page[WorkflowSummary]:
        """`columns` are our own names, each with the value that it must have, or None."""
        rows = selected(atespaces, ())
        for column, value in columns.items():
            if value is not None:
                rows.require(column + " = {}", value)
        return await self._reads.page(_RUNS, rows, paging)

    def _require_room(self) -> None:
        if any(each.open_runs >= self.limits.max_open_workflows for each in self.presence.stations.values()):
            raise ConflictError(
                f"{self.limits.max_open_workflows:,} runs are open; close some, or raise ROOST_MAX_OPEN_WORKFLOWS",
                code="too_many_workflows",
            )

    async def _change(self, address: Address, command: Command[Run], principal: str, likely_new: bool = False) -> Run:
        key, clock = run_key(address.atespace, address.workflow_id), asyncio.get_running_loop().time
        deadline = clock() + _CLOSING_SECONDS
        while True:
            try:
                outcome = await self._runs.change(key, command, Cause.user(principal), likely_new=likely_new)
            except UnavailableError as error:
                if error.code != commands.CLOSING or clock() > deadline:
                    raise
                await asyncio.sleep(0.02)
            else:
                assert outcome.head.state is not None
                return outcome.head.state

    def _hear_closed(self, message: Msg) -> None:
        atespace, name, shown = message.data.split(b" ", 2)
        for waiter in self._waiters.get((atespace.decode(), name.decode()), ()):
            if not waiter.heard.done():
                waiter.heard.set_result(shown)

    @contextmanager
    def _waiting(self, address: Address) -> Iterator[_Waiter]:
        key, waiter = run_key(address.atespace, address.workflow_id), _Waiter()
        self._waiters.setdefault(key, set()).add(waiter)
        try:
            yield waiter
        finally:
            self._waiters[key].remove(waiter)
            if not self._waiters[key]:
                del self._waiters[key]

    async def _await_outcome(self, run: Run, waiter: _Waiter, wait: float) -> WorkflowOutcome:
        clock = asyncio.get_running_loop().time
        deadline = clock() + wait
        while run.is_open and clock() < deadline:
            if said := await waiter.next(min(RECHECK_SECONDS, deadline - clock())):
                outcome = WorkflowOutcome.model_validate_json(said)
                if outcome.run_id == run.run_id:
                    return outcome
            with suppress(UnavailableError):
                _, run = await self._runs.find(Address(run.atespace, run.workflow_id, run.run_id))
        return resource.outcome(run)
