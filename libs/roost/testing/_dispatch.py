"""Hands work to the connected workers, and commits what they report."""

import asyncio
import itertools
from collections.abc import Collection
from datetime import datetime, timedelta

from roost.testing._log import SERVICE, Log
from roost.testing._session import AttemptId, Session
from roost_domain.errors import ConflictError, UnavailableError
from roost_domain.workflows import facts, protocol, resource
from roost_domain.workflows.agenda import activity_lane, decision_lane
from roost_domain.workflows.attempts import Adopt, Claim, held, is_ready
from roost_domain.workflows.deadlines import Beat
from roost_domain.workflows.errands import Key
from roost_domain.workflows.limits import run_key
from roost_domain.workflows.reports import Accept
from roost_domain.workflows.state import Run

_LEASE_SECONDS = 3600
_RECONNECT = timedelta(seconds=2)


class Dispatcher:
    def __init__(self, log: Log) -> None:
        self.sessions: dict[str, Session] = {}
        self.absent: dict[str, datetime] = {}
        """Workers that have left, each with the time at which its attempts are taken from it."""
        self._log = log
        self._beats: dict[AttemptId, Beat] = {}
        self._query_ids = itertools.count(1)

    def serving(self, lane: str) -> list[Session]:
        return [each for each in self.sessions.values() if lane in each.lanes]

    def beats(self, run: Run) -> dict[int, Beat]:
        ids = {seq: (run.run_id, seq, each.delivery) for seq, each in run.activities.items() if each.worker}
        return {seq: self._beats[each] for seq, each in ids.items() if each in self._beats}

    @property
    def is_deciding(self) -> bool:
        return any(each.deciding for each in self.sessions.values())

    def is_at_work(self, asleep: Collection[object]) -> bool:
        """`asleep` has the attempts that wait for the clock."""
        return any(
            each.deciding or each.queries or each.has_unread or any(attempt not in asleep for attempt in each.attempts)
            for each in self.sessions.values()
        )

    # Taking in

    def hear(self, session: Session, message: protocol.Upward | None) -> None:
        match message:
            case protocol.Hello():
                self._join(session, message)
            case protocol.Report(opening=protocol.Opening()):  # Time skips only for a client that waits here.
                session.tell(protocol.Receipt(id=message.id, time=self._log.clock.now()))
            case protocol.Report():
                self._report(session, message)
            case protocol.Heartbeat(attempt=attempt) if attempt.id in session.attempts:
                self._beats[attempt.id] = Beat(time=self._log.clock.now(), details=message.details)
            case protocol.Answer(id=query_id) if query_id in session.queries:
                if not (answer := session.queries.pop(query_id)).done():
                    answer.set_result(message)
            case protocol.Note(op="pulse"):
                session.tell(message)
            case protocol.Note(op="drain"):
                session.lanes.clear()
            case protocol.Note(op="bye"):
                self._leave(session, timedelta())
            case None:
                self._leave(session, _RECONNECT)
        self._log.stirred.set()

    def _join(self, session: Session, hello: protocol.Hello) -> None:
        self.sessions[session.id] = session
        session.max_decisions, session.max_attempts = hello.max_decisions, hello.max_activities
        session.lanes = set(hello.lanes(session.atespace))
        session.tell(protocol.Welcome(session=session.id, lease_seconds=_LEASE_SECONDS))
        for attempt in hello.carried:
            key = run_key(session.atespace, attempt.run.workflow_id)
            self._log.change_run(key, Adopt(*attempt.id, session.id), session.principal)
            session.attempts[attempt.id] = key, attempt

    def _leave(self, session: Session, grace: timedelta) -> None:
        if self.sessions.pop(session.id, None):
            self.absent[session.id] = self._log.clock.now() + grace
            for answer in session.queries.values():
                if not answer.done():
                    answer.set_exception(UnavailableError("the worker left before it answered; try again"))

    def _report(self, session: Session, report: protocol.Report) -> None:
        key, run_id = run_key(session.atespace, report.run.workflow_id), report.run.run_id
        if ending := report.ending:
            attempt = run_id, ending.seq, ending.delivery
            session.attempts.pop(attempt, None)
            session.told_to_stop.discard(attempt)
            self._beats.pop(attempt, None)
            if report.decision and report.decision.time < self._log.clock.jumped_to:
                report = report.model_copy(update={"decision": None})  # The worker has not heard of the jump.
        else:
            session.deciding.discard(run_id)
        ordered = report.decision.activities(session.atespace) if report.decision else ()
        own = [seq for seq, each in ordered if each in session.lanes][: max(session.free_attempts, 0)]
        stored = self._log.change_run(key, Accept(report, session.id, own), session.principal)
        started = [each.seq for each in stored if isinstance(each, facts.ActivityScheduled) and each.worker]
        for seq in started:
            session.attempts[run_id, seq, 1] = key, protocol.Attempt(run=report.run, seq=seq, delivery=1)
        run = self._log.runs[run_id].state
        if not run.is_open:
            session.shown.pop(run_id, None)
        elif any(isinstance(each, facts.WorkflowStalled) for each in stored) and run_id in session.shown:
            session.shown[run_id] += 1
        decided = any(isinstance(each, facts.WorkflowDecided) for each in stored)
        now = self._log.clock.now()
        session.tell(protocol.Receipt(id=report.id, time=now, decided=decided, crowded=run.crowded, started=started))

    # Handing out

    def stop_unwanted(self) -> None:
        for session in self.sessions.values():
            for key, attempt in session.attempts.values():
                activity = held(self._log.latest(key), *attempt.id)
                if (activity is None or activity.cancelling) and attempt.id not in session.told_to_stop:
                    session.told_to_stop.add(attempt.id)
                    session.tell(protocol.StopAttempt(attempt=attempt))

    def hand_out(self, run: Run) -> None:
        now = self._log.clock.now()
        if run.wants_decision(now) and not any(run.run_id in each.deciding for each in self.sessions.values()):
            self._send_decision(run, now)
        for seq, activity in run.activities.items():
            if is_ready(activity, now) and (sessions := self.serving(activity_lane(run, activity))):
                session = max(sessions, key=lambda each: each.free_attempts)
                if session.free_attempts > 0:
                    self._send_attempt(run.key, run.run_id, seq, session)

    def _send_decision(self, run: Run, now: datetime) -> None:
        free = [
            each
            for each in self.serving(decision_lane(run))
            if len(each.deciding) < each.max_decisions and each.shown.get(run.run_id) != run.length
        ]
        if not free:
            return
        session = min(free, key=lambda each: (each.id != run.worker, len(each.deciding)))
        session.deciding.add(run.run_id)
        session.shown[run.run_id] = run.length
        session.tell(protocol.DecisionTask.of(run, now))

    def _send_attempt(self, key: Key, run_id: str, seq: int, session: Session) -> None:
        if not self._log.change_run(key, Claim(run_id, {seq: session.id}), SERVICE):
            return
        task = protocol.ActivityTask.of(self._log.runs[run_id].state, seq)
        session.attempts[task.attempt.id] = key, task.attempt
        session.tell(task)

    async def query(self, run: Run, call: resource.NamedCall) -> resource.QueryResult:
        if not (sessions := self.serving(decision_lane(run))):
            why = resource.no_worker("workflow", run.launch.workflow_type, run.launch.task_queue)
            raise ConflictError(f"a query runs the workflow's code, and {why}", code="no_worker")
        session, query_id = sessions[-1], next(self._query_ids)
        coming = session.queries[query_id] = asyncio.get_running_loop().create_future()
        session.tell(protocol.QueryTask(id=query_id, run=run.ref, through=run.length, name=call.name, args=call.args))
        answer = await coming
        if answer.error is not None:
            raise ConflictError(answer.error, code="query_failed")
        return resource.QueryResult(result=answer.result)
