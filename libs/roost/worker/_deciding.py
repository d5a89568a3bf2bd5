"""A worker's workflow side: turns inputs into orders, and answers queries."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any
from weakref import WeakValueDictionary

from roost._definitions import WorkflowDefinition
from roost.client._workflow_gateway import WorkflowGateway
from roost.worker._cache import Cache
from roost.worker._link import Link, LinkLostError
from roost.workflow._faults import StalledError
from roost.workflow._instance import Guard, Instance
from roost.workflow._replay import as_input, new_instance, replay
from roost_domain.errors import RoostError, UnavailableError
from roost_domain.events import Event
from roost_domain.workflows import facts, protocol
from roost_domain.workflows.commands import Address
from roost_domain.workflows.facts import RunRef
from roost_domain.workflows.protocol import ActivityTask, Decision, Ending
from roost_domain.workflows.resource import WorkflowOutcome, WorkflowStart
from roost_domain.workflows.state import Input

logger = logging.getLogger("roost.worker")
_REPLAYS_AT_ONCE = 4
"""After a restart, runs come back a few at a time, and each goes on as soon as it is back."""
_REMEMBERED = 10_000
_OWN_RESULT_SECONDS = 2
"""How long an eager start waits for its run to complete on this worker, before it asks the api."""


class Deciding:
    def __init__(
        self,
        gateway: WorkflowGateway,
        atespace: str,
        definitions: Mapping[str, WorkflowDefinition],
        cache: Cache,
        guard: Guard,
        start_attempt: Callable[[ActivityTask], None],
    ) -> None:
        self._gateway = gateway
        self._atespace = atespace
        self._definitions = definitions
        self._cache = cache
        self._guard = guard
        self._start_attempt = start_attempt
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._replays = asyncio.Semaphore(_REPLAYS_AT_ONCE)
        self._contested: OrderedDict[str, None] = OrderedDict()
        """Runs in which deciding ahead has lost to another input, which costs a replay."""
        self._awaited: dict[str, asyncio.Future[WorkflowOutcome | None]] = {}
        """Eager starts whose runs have not left this worker, by run id."""

    async def start(self, link: Link, start: WorkflowStart, wait: bool) -> WorkflowOutcome | None:
        """None if the run may not have started. Since the request has an id, the api can safely be asked then."""
        if start.signal or start.cron_schedule or not start.request_id:
            return None
        command, now = start.command(self._atespace, start.request_id), link.now()
        opening, (started,) = protocol.Opening(launch=command.launch, request_id=command.request_id), command(None, now)
        first = Input(number=1, type="WorkflowStarted", time=now, data=started.model_dump(mode="json"))
        run = RunRef(workflow_id=start.workflow_id, run_id=first.data["run_id"])
        if run.run_id in self._awaited:
            return None
        self._awaited[run.run_id] = asyncio.get_running_loop().create_future()
        try:
            if not await self._open(link, run, first, opening):
                return None
            if wait:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_OWN_RESULT_SECONDS):
                        if outcome := await self._awaited[run.run_id]:
                            return outcome
            return WorkflowOutcome(workflow_id=run.workflow_id, run_id=run.run_id, status="Running")
        finally:
            del self._awaited[run.run_id]

    async def _open(self, link: Link, run: RunRef, first: Input, opening: protocol.Opening) -> bool:
        async with self._turns.setdefault(run.run_id, asyncio.Lock()):
            instance, taken = new_instance(self._definitions, first, self._guard), False
            try:
                with suppress(StalledError, LinkLostError):  # A stall is reported when the run is decided again.
                    decision = _run_code(instance, [first], 1, first.time, False)
                    taken = await self._commit(link, run, instance, decision, opening=opening)
            finally:
                self._keep(instance, taken)
            return taken

    def _tell_starter(self, run: RunRef, last: protocol.Order | None = None) -> None:
        """The run has closed with that order, or its next decision may be another worker's."""
        if (coming := self._awaited.get(run.run_id)) and not coming.done():
            if last and last.type == "WorkflowCompleted":
                coming.set_result(WorkflowOutcome(**dict(run), status="Completed", result=last.data["result"]))
            else:
                coming.set_result(None)

    async def decide(self, link: Link, task: protocol.DecisionTask) -> None:
        with suppress(LinkLostError):
            async with self._turns.setdefault(task.run.run_id, asyncio.Lock()):
                await self._decide(link, task)

    async def _decide(self, link: Link, task: protocol.DecisionTask) -> None:
        run, inputs, through, follows = task.run, task.inputs, task.through, task.follows
        known = self._cache.peek(run.run_id)
        if known and known.decisions > follows:  # It has decided since the task was sent.
            await link.report(run=run)
            return
        instance, kept = self._cache.take(run.run_id), False
        try:
            if instance and (instance.decisions < follows or inputs is None):
                instance.discard()
                instance = None
            if instance is None and inputs and not follows:
                instance = new_instance(self._definitions, inputs[0], self._guard)
            elif instance is None:
                async with self._replays:
                    if not link.is_open:
                        return
                    events = await self._history(run, through)
                    through, follows = len(events), sum(each.type == "WorkflowDecided" for each in events)
                    instance = new_instance(self._definitions, as_input(1, events[0]), self._guard)
                    inputs = await replay(instance, events)
            if inputs and not instance.closed:
                decision = _run_code(instance, inputs, through, link.now(), task.crowded)
                kept = await self._commit(link, run, instance, decision)
            else:
                await link.report(run=run)
                kept = True
        except StalledError as error:
            logger.error("workflow %r has stalled: %s", run.workflow_id, error, exc_info=error.__cause__)
            await link.report(run=run, stall=error.stall, follows=follows)
        except RoostError as error:
            logger.warning("workflow %r must wait: %s", run.workflow_id, error)
            await link.report(run=run)
        finally:
            self._keep(instance, kept)

    async def report_ending(self, link: Link, run: RunRef, ending: Ending) -> None:
        """If the run waits for just this, its next decision goes along, and both are one commit."""
        instance = self._cache.peek(run.run_id)
        is_result = ending.failure is None and not ending.given_back
        is_free = run.run_id not in self._turns and run.run_id not in self._contested
        if not (instance and is_result and is_free and instance.waits_only_for(ending.seq)):
            self._tell_starter(run)
            await link.report(run=run, ending=ending)
            return
        async with self._turns.setdefault(run.run_id, asyncio.Lock()):
            self._cache.take(run.run_id)
            kept, now = False, link.now()
            data = {"seq": ending.seq, "result": ending.result}
            result = Input(number=0, type="ActivityCompleted", time=now, data=data)
            try:
                decision = _run_code(instance, [result], None, now, instance.crowded)
                kept = await self._commit(link, run, instance, decision, ending=ending)
            except StalledError:
                await link.report(run=run, ending=ending)  # The decision that follows reports the stall.
            finally:
                self._keep(instance, kept)
                if not kept:
                    self._tell_starter(run)
                if not (kept or instance.closed):
                    self._contested[run.run_id] = None
                    if len(self._contested) > _REMEMBERED:
                        self._contested.popitem(last=False)

    async def _commit(self, link: Link, run: RunRef, instance: Instance, decision: Decision, **along: object) -> bool:
        """Whether the decision was taken. `along` is the opening or the ending that it follows from."""

        def start_attempts(receipt: protocol.Receipt) -> None:
            for order in decision.orders if receipt.started else ():
                if order.type == "ActivityScheduled" and order.data["seq"] in receipt.started:
                    task = ActivityTask(
                        attempt=protocol.Attempt(run=run, seq=order.data["seq"], delivery=1),
                        workflow_type=instance.definition.run.name,
                        order=facts.ActivityScheduled.model_validate(order.data),
                        number=1,
                        scheduled_at=receipt.time,
                        started_at=receipt.time,
                        heartbeat_details=[],
                    )
                    self._start_attempt(task)

        receipt = await link.report(start_attempts, run=run, decision=decision, **along)
        instance.crowded = receipt.crowded
        if not receipt.started:
            self._tell_starter(run, decision.orders[-1] if receipt.decided and instance.closed else None)
        return receipt.decided

    def _keep(self, instance: Instance | None, kept: bool) -> None:
        if instance and kept and not instance.closed:
            self._cache.put(instance)
        elif instance:
            instance.discard()

    async def _history(self, run: RunRef, at_least: int) -> list[Event]:
        events = await self._gateway.history(Address(self._atespace, run.workflow_id, run.run_id))
        if len(events) < at_least:
            raise UnavailableError("the history was read from a replica that lags; try again")
        return events

    async def answer(self, link: Link, task: protocol.QueryTask) -> None:
        try:
            link.send(protocol.Answer(id=task.id, result=await self._query(link, task)))
        except (StalledError, RoostError) as error:
            link.send(protocol.Answer(id=task.id, error=f"query {task.name!r} failed: {error}"))

    async def _query(self, link: Link, task: protocol.QueryTask) -> Any:
        """On an instance of its own, so that nothing that the query does can reach the run."""
        async with self._replays:
            events = await self._history(task.run, task.through)
            instance = new_instance(self._definitions, as_input(1, events[0]), self._guard)
            try:
                if (inputs := await replay(instance, events)) and not instance.closed:
                    instance.decide(inputs, _time_of(instance, inputs, link.now()), instance.crowded, silent=True)
                return instance.query(task.name, task.args)
            finally:
                instance.discard()


def _time_of(instance: Instance, inputs: Sequence[Input], now: datetime) -> datetime:
    """A run's clock never goes back, whichever machine's it was read from."""
    return max(now, instance.now, *(each.time for each in inputs))


def _run_code(
    instance: Instance, inputs: Sequence[Input], through: int | None, now: datetime, crowded: bool
) -> Decision:
    follows, now = instance.decisions, _time_of(instance, inputs, now)
    orders = instance.decide(inputs, now, crowded)
    return Decision(follows=follows, through=through, time=now, engine=facts.ENGINE, crowded=crowded, orders=orders)
