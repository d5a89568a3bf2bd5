"""Commits what workers report, and the attempts that they bring with them."""

import asyncio
import logging
from contextlib import nullcontext
from datetime import UTC, datetime
from itertools import islice

from roost_domain.errors import UnavailableError
from roost_domain.events import Command, Fact
from roost_domain.workflows import facts, protocol
from roost_domain.workflows.agenda import lane
from roost_domain.workflows.attempts import Adopt
from roost_domain.workflows.limits import run_key
from roost_domain.workflows.reports import Accept, AcceptOpening
from roost_domain.workflows.state import Run
from roost_domain.workflows.steps import Launch
from roost_platform import telemetry
from roost_platform.quotas.ceilings import Ceilings
from roost_platform.repository import Cause, Key, Origin, Outcome
from roost_platform.workflows.runs import Runs
from roost_workflows.board import Board
from roost_workflows.dispatcher import Dispatcher
from roost_workflows.session import Session

logger = logging.getLogger(__name__)
_STRAIGHT_BACK = 3
"""Of a decision's activities. The rest go through the queue, so that other workers get a share."""
_ADOPTIONS_AT_ONCE = 64


class Intake:
    def __init__(self, runs: Runs, board: Board, dispatcher: Dispatcher, ceilings: Ceilings) -> None:
        self._runs = runs
        self._board = board
        self._dispatcher = dispatcher
        self._holdings = dispatcher.holdings
        self._ceilings = ceilings

    async def adopt_carried(self, session: Session) -> None:
        carried: dict[Key, list[protocol.Attempt]] = {}
        for attempt in session.hello.carried:
            carried.setdefault(run_key(session.atespace, attempt.run.workflow_id), []).append(attempt)
        keys = list(carried)
        for start in range(0, len(keys), _ADOPTIONS_AT_ONCE):
            some = keys[start : start + _ADOPTIONS_AT_ONCE]
            if not all(await asyncio.gather(*(self._adopt(key, session, carried[key]) for key in some))):
                raise UnavailableError("NATS did not answer; try again shortly")
            session.send(protocol.Note(op="pulse"))  # Its own are not answered yet.

    async def _adopt(self, key: Key, session: Session, attempts: list[protocol.Attempt]) -> bool:
        def adopt(run: Run | None, now: datetime) -> list[Fact]:
            return [fact for each in attempts for fact in Adopt(*each.id, session.id)(run, now)]

        with self._dispatcher.working(key):
            try:
                head = (await self._runs.change(key, adopt, session.cause)).head
            except UnavailableError:
                return False
            for attempt in attempts:
                self._holdings.hold(key, session, attempt)
            self._holdings.stop_unwanted(key, head.state)
            self._dispatcher.settle(key, head)
            return True

    async def take_stall(self, session: Session, report: protocol.Report) -> None:
        """Of a worker whose loop is blocked, and so reads no receipt."""
        key = run_key(session.atespace, report.run.workflow_id)
        await self._runs.change(key, Accept(report, session.id), session.cause)

    async def take(self, session: Session, report: protocol.Report) -> None:
        """One commit takes a start or a result, the decision that follows from it, and the next attempts' claims."""
        key, opening, ending = run_key(session.atespace, report.run.workflow_id), report.opening, report.ending
        if opening and not self._may_start(session, opening.launch):
            session.send(protocol.Receipt(id=report.id, time=datetime.now(UTC)))
            return
        if ending:
            self._holdings.release(key, session, (report.run.run_id, ending.seq, ending.delivery))
        with self._dispatcher.working(key):
            outcome = await self._commit(key, session, report)
            run, decided, started = outcome.head.state, False, []
            for fact in outcome.facts:
                if type(fact) is facts.WorkflowDecided:
                    decided = True
                elif type(fact) is facts.ActivityScheduled and fact.worker:
                    started.append(fact.seq)
                    self._holdings.hold(key, session, protocol.Attempt(run=report.run, seq=fact.seq, delivery=1))
                elif type(fact) is facts.WorkflowStalled:
                    logger.warning("workflow %s has stalled (%s) at %s", "/".join(key), fact.kind, fact.place)
            now, crowded = datetime.now(UTC), bool(run and run.crowded)
            session.send(protocol.Receipt(id=report.id, time=now, decided=decided, crowded=crowded, started=started))
            self._dispatcher.settle(key, outcome.head, just_stored=bool(outcome.facts))
            if opening or ending:
                self._dispatcher.pump_soon(session.lanes)
            else:
                in_vain = bool(run and run.stall) or not (report.decision or outcome.facts)
                self._dispatcher.end_decision(key, session, in_vain=in_vain)

    def _may_start(self, session: Session, launch: Launch) -> bool:
        """The api counts requests against a quota, and refuses a start for which there is no room."""
        its_lane = lane(session.atespace, "workflow", launch.task_queue, launch.workflow_type)
        return (
            self._ceilings.of(session.atespace).rate is None
            and len(self._board.entries) < session.max_open_runs
            and self._dispatcher.is_first_in_line(session, its_lane)
        )

    async def _commit(self, key: Key, session: Session, report: protocol.Report) -> Outcome[Run]:
        ordered = report.decision.activities(session.atespace) if report.decision else ()
        its_own = (seq for seq, each in ordered if self._dispatcher.is_first_in_line(session, each))
        straight_back = list(islice(its_own, max(min(_STRAIGHT_BACK, session.free_attempts), 0)))
        accept = Accept(report, session.id, straight_back)
        command: Command[Run] = accept
        known, cause = self._runs.repository.cached(key), session.cause
        if report.opening:
            command, known, cause = AcceptOpening(session.atespace, accept), None, Cause.user(cause.principal)
        elif report.ending and known and known.state and (activity := known.state.activities.get(report.ending.seq)):
            cause = cause.after(Origin(known.state.session_id, activity.span_id))
        session.free_attempts -= len(straight_back)
        try:
            with telemetry.continuing(known.traceparent) if known and telemetry.is_exporting() else nullcontext():
                return await self._runs.change(key, command, cause, likely_new=report.opening is not None)
        finally:
            session.free_attempts += len(straight_back)
