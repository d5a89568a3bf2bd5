"""What the API does for workflows, in memory, for one token's name."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from typing import Literal, TypeVar

from roost import _wire
from roost._payloads import checked
from roost.testing._service import Service
from roost.testing._session import Session
from roost_domain.errors import InvalidError, UnavailableError
from roost_domain.events import Command, Event
from roost_domain.resources import Document
from roost_domain.workflows import commands, protocol, resource
from roost_domain.workflows.commands import Address
from roost_domain.workflows.limits import check_title, run_key
from roost_domain.workflows.resource import WorkflowOutcome
from roost_domain.workflows.state import Run

D = TypeVar("D", bound=Document)


def _sent(document: D) -> D:
    return document.model_validate_json(document.model_dump_json())


class MemoryGateway:
    def __init__(self, service: Service, principal: str) -> None:
        self._service = service
        self._log = service.log
        self._principal = principal

    async def _reach(self, address: Address) -> None:
        """As a request would, it lets other tasks run. So a test can poll without sleeping."""
        _wire.segment(address.atespace)
        try:
            check_title(address.workflow_id)
        except ValueError as error:
            raise InvalidError(str(error)) from None
        await asyncio.sleep(0)
        self._service.require_running()

    async def _find(self, address: Address) -> Run:
        await self._reach(address)
        return self._log.find(address).state

    async def _change(self, address: Address, command: Command[Run]) -> None:
        while True:
            await self._reach(address)
            try:
                self._log.change_run(run_key(address.atespace, address.workflow_id), command, self._principal)
                return
            except UnavailableError:  # It is closing.
                await asyncio.sleep(0.001)

    async def start(self, atespace: str, start: resource.WorkflowStart, wait: float) -> WorkflowOutcome:
        address = Address(atespace, start.workflow_id)
        await self._change(address, _sent(start).command(atespace, start.request_id or secrets.token_hex(12)))
        return _sent(resource.outcome(self._log.find(address).state))

    async def result(self, address: Address, wait: float) -> WorkflowOutcome:
        run_id = (await self._find(address)).run_id
        if wait:
            await self._service.until_closed(run_id)
        return _sent(resource.outcome(self._log.runs[run_id].state))

    async def signal(self, address: Address, signal: resource.WorkflowSignal) -> None:
        request_id = signal.request_id or secrets.token_hex(12)
        await self._change(address, commands.Signal(address, signal.name, signal.args, request_id))

    async def stop(self, address: Address, how: Literal["cancel", "terminate"], reason: str) -> None:
        checked(resource.WorkflowStop, reason=reason)
        await self._change(address, (commands.Cancel if how == "cancel" else commands.Terminate)(address, reason))

    async def query(self, address: Address, call: resource.NamedCall) -> resource.QueryResult:
        return await self._service.dispatcher.query(await self._find(address), call)

    async def describe(self, address: Address) -> resource.WorkflowDescription:
        run, serving = await self._find(address), self._service.dispatcher.serving
        return _sent(resource.describe(run, self._log.clock.now(), lambda lane: bool(serving(lane))))

    async def history(self, address: Address) -> list[Event]:
        await self._reach(address)
        return self._log.find(address).events()

    async def runs(self, atespace: str | None, wanted: _wire.Query) -> AsyncIterator[resource.WorkflowSummary]:
        await asyncio.sleep(0)
        for stored in list(reversed(self._log.runs.values())):
            summary = resource.summary(stored.state)
            shown = summary.to_json()
            if all(value in (None, shown[name]) for name, value in {"atespace": atespace, **wanted}.items()):
                yield summary

    async def connect(self, atespace: str) -> Session:
        self._service.require_running()
        return Session(atespace, self._principal, self._service.dispatcher.hear, self._log.stirred.set)

    def pulse(self, atespace: str, session: str, blocked: protocol.Blocked) -> None:
        """The service shares the blocked loop, so it takes nothing from the worker meanwhile."""
